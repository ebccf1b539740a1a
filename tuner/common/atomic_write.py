"""Writes a file so that a crash leaves the old contents or the new, never a part."""

import os
import uuid
from pathlib import Path

from tiletune.common.errors import StorageError


def write_atomically(path: str | os.PathLike[str], contents: str | bytes) -> None:
    data = contents.encode() if isinstance(contents, str) else contents
    final = Path(os.path.realpath(path))
    draft = final.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        # Renaming would replace a device such as /dev/stdout, or a pipe.
        if Path(path).exists() and not Path(path).is_file():
            Path(path).write_bytes(data)
            return
        try:
            draft.write_bytes(data)
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from None
