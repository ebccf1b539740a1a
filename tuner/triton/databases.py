"""Where the drop-in keeps results. If the user's database fails, a temporary one takes over."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from tiletune.common.errors import StorageError, TiletuneError
from tiletune.db.database import Database
from tiletune.db.engines import Location, resolve_url
from tiletune.triton.notices import warn_once

Found = TypeVar("Found")

# By the value of TILETUNE_DB. Each folder goes when the process ends.
_substitutes: dict[str | None, TemporaryDirectory[str]] = {}


def location() -> Location:
    """None stands for the user's."""
    folder = _substitutes.get(os.environ.get("TILETUNE_DB"))
    return Path(folder.name, "tiletune.db") if folder else None


def give_up(error: Exception) -> None:
    named = os.environ.get("TILETUNE_DB")
    warn_once(("database", named), f"{error}\nResults are kept only until this process ends.")
    if named not in _substitutes:
        _substitutes[named] = TemporaryDirectory(prefix="tiletune-", ignore_cleanup_errors=True)


def prepare_to_write() -> None:
    try:
        with Database(location(), create=True):
            pass
    except TiletuneError as error:
        give_up(error)


def write(work: Callable[[Location], None]) -> None:
    """If the user's database fails, the work is done again on a temporary one."""
    try:
        work(location())
    except StorageError as error:
        if location():
            raise
        give_up(error)
        work(location())


class _Reader(threading.local):
    """Opening a database takes longer than reading a call from it, and an older one is copied."""

    identity: object = None
    database: Database | None = None
    refusal = ""


_reader = _Reader()


def _identity() -> object:
    """None if there is no such file. It changes when one is written, replaced or migrated."""
    url = resolve_url(location())
    if url.get_backend_name() != "sqlite":
        return os.getpid(), url
    path = Path(str(url.database)).resolve()
    if not path.exists():
        return None
    files = (each.stat() for each in (path, Path(f"{path}-wal")) if each.exists())
    return os.getpid(), path, [(each.st_ino, each.st_mtime_ns, each.st_size) for each in files]


def _open() -> Database | None:
    if (identity := _identity()) != _reader.identity:
        _reader.identity, _reader.database = None, None
        _reader.database = Database(location(), leave_unchanged=True) if identity else None
        _reader.identity = identity
    return _reader.database


def read(query: Callable[[Database], Found], otherwise: Found) -> Found:
    """`otherwise` is for a database that is missing or unreadable. It creates and migrates none."""
    database, _reader.refusal = None, ""
    try:
        database = _open()
    except StorageError as error:
        give_up(error)
    # It may be empty only because another rank is making it.
    except (TiletuneError, OSError) as error:
        _reader.refusal = str(error)
    try:
        if database:
            with database:
                return query(database)
    except StorageError as error:
        give_up(error)
    return otherwise


def refusal() -> str:
    """Why the last reading found no database, though there is a file."""
    return _reader.refusal
