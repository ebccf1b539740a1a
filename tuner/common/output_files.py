"""Says which paths tiletune must not write its output to."""

import os
from pathlib import Path

from tiletune.common.errors import InputError, StorageError
from tiletune.common.passwords import is_connection_string

# How a database, a write-ahead log of either byte order, and a rollback journal begin.
_SQLITE_HEADERS = (
    b"SQLite format 3\0",
    bytes.fromhex("377f0682"),
    bytes.fromhex("377f0683"),
    bytes.fromhex("d9d505f920a163d7"),
)


def require_safe_output(path: str | os.PathLike[str]) -> None:
    """Refuses every part of an SQLite database, and a name that may hold a password."""
    if is_connection_string(os.fspath(path)):
        raise InputError("The output must be a file, and its name looks like a connection string.")
    try:
        if _is_sqlite(Path(path)):
            raise InputError(f"{path} is a database. It was left untouched; choose another file.")
        require_no_companion(path)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from None


def require_no_companion(path: str | os.PathLike[str]) -> None:
    """SQLite makes and deletes these files as it goes, so even an unused name is its own."""
    for name in (os.fspath(path), os.path.realpath(path)):
        database, dash, ending = name.rpartition("-")
        if dash and ending in ("wal", "shm", "journal") and _is_sqlite(Path(database)):
            raise InputError(f"{path} is part of the database {database}. Choose another file.")


def _is_sqlite(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16).startswith(_SQLITE_HEADERS)
