"""Writes a file so that a crash leaves the old contents or the new, never a part."""

import contextlib
import os
import shutil
import stat
import uuid
from pathlib import Path

from tiletune.common.errors import StorageError
from tiletune.common.output_files import require_safe_output


def write_atomically(
    path: str | os.PathLike[str], contents: str | bytes, *, private: bool = False
) -> None:
    """A file that exists keeps its permissions. A `private` one is for its owner alone."""
    require_safe_output(path)
    data = contents.encode() if isinstance(contents, str) else contents
    try:
        # Renaming would replace a device such as /dev/stdout, or a pipe.
        if Path(path).exists() and not Path(path).is_file():
            Path(path).write_bytes(data)
        else:
            _replace(Path(os.path.realpath(path)), data, private)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from None


def _replace(final: Path, data: bytes, private: bool) -> None:
    draft = final.parent / f".{uuid.uuid4().hex}.tmp"
    inherits = final.exists() and not private
    # Whoever opens the draft while it is empty can read it later, so it starts out closed.
    mode = 0o600 if private or inherits else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if inherits:
                _copy_permissions(final, draft)
            file.write(data)
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(final: Path, draft: Path) -> None:
    old = final.stat()
    # Only root may give a file away, but an owner may choose any group that they are in.
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.chown(draft, owner, group)
    # Some file systems, such as FAT, have one mode for all files and refuse any other.
    with contextlib.suppress(PermissionError):
        if draft.stat().st_gid == old.st_gid:
            # This copies an access control list too. The write that follows renews the time.
            shutil.copystat(final, draft)
        else:
            # The draft's group is another, whose members could do only what everyone can.
            mode = stat.S_IMODE(old.st_mode)
            draft.chmod(mode & ~stat.S_IRWXG | mode & (mode & stat.S_IRWXO) << 3)
