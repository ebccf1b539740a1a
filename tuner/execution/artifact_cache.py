"""Built artifacts on disk, by the hash of their recipes. Losing any of them costs only a build."""

import contextlib
import io
import json
import os
import zipfile
from pathlib import Path

import platformdirs

from tiletune.backends.interface import Artifact
from tiletune.common.atomic_write import write_atomically
from tiletune.common.errors import InputError, StorageError

DEFAULT_LIMIT_MB = 2048
# An entry stands for the checks of its build too, and holds the resources that those read. Raise
# this number when either changes, so that older entries are built again.
_MANIFEST = "manifest-2.json"
_FILES = "files/"


class ArtifactCache:
    """An entry is a zip file, whose checksums show damage."""

    def __init__(self) -> None:
        root = os.environ.get("TILETUNE_CACHE") or platformdirs.user_cache_dir("tiletune")
        self.folder = Path(root, "artifacts")
        limit = os.environ.get("TILETUNE_CACHE_MB", str(DEFAULT_LIMIT_MB))
        if not limit.isdecimal():
            raise InputError(f"TILETUNE_CACHE_MB must be a whole number, and is {limit!r}.")
        self.limit_bytes = int(limit) << 20
        # Listing the folder for every entry would cost more than a small build.
        self._bytes_until_trim = 0

    def load(self, key: str) -> Artifact | None:
        path = self.folder / f"{key}.zip"
        try:
            with zipfile.ZipFile(path) as archive:
                manifest = json.loads(archive.read(_MANIFEST))
                files = {name: archive.read(_FILES + name) for name in manifest.pop("files")}
            artifact = Artifact(files=files, **manifest)
        # Damage shows as any of a dozen exceptions, and each means the same: build again.
        except Exception:
            return None
        with contextlib.suppress(OSError):
            path.touch()
        return artifact

    def store(self, key: str, artifact: Artifact) -> None:
        """Does nothing where the disk is full or the folder is read-only."""
        data = io.BytesIO()
        with zipfile.ZipFile(data, "w") as archive:
            archive.writestr(_MANIFEST, json.dumps(vars(artifact) | {"files": [*artifact.files]}))
            for name, contents in artifact.files.items():
                archive.writestr(_FILES + name, contents)
        with contextlib.suppress(OSError, StorageError):
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self.folder / f"{key}.zip", data.getvalue())
            self._bytes_until_trim -= data.tell()
            if self._bytes_until_trim < 0:
                self._bytes_until_trim = self.limit_bytes // 10
                self.trim(self.limit_bytes - self._bytes_until_trim)

    def entries(self) -> list[tuple[Path, int]]:
        """Each file with its size, the one used last first. A crash may have left a draft."""
        found = []
        for path in (*self.folder.glob("*.zip"), *self.folder.glob(".*.tmp")):
            with contextlib.suppress(FileNotFoundError):
                found.append((path.stat(), path))
        found.sort(key=lambda entry: -entry[0].st_mtime_ns)
        return [(path, status.st_size) for status, path in found]

    def trim(self, keep_bytes: int) -> None:
        for path, size in self.entries():
            keep_bytes -= size
            if keep_bytes <= 0:
                path.unlink(missing_ok=True)
