"""Connects to SQLite or PostgreSQL. What differs between the two is here."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tiletune.common.errors import InputError, UnavailableError
from tiletune.common.passwords import is_connection_string, without_passwords

Location = str | os.PathLike[str] | None

DEFAULT_PATH = "tiletune.db"
_FORMS = "A database is a file's path, sqlite:///PATH or postgresql://USER@HOST/DATABASE."
_BUSY_SECONDS = 60
_CONNECT_SECONDS = 10
_MIGRATION_LOCK = 0x74696C65


def resolve_url(location: Location) -> sa.URL:
    text = os.fspath(location or os.environ.get("TILETUNE_DB") or DEFAULT_PATH)
    if "://" not in text:
        _require_file_name(text)
        return sa.URL.create("sqlite", database=str(Path(text).expanduser()))
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        # The text may hold a password, so it is not repeated.
        raise InputError("The database URL is malformed.") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        if _ends_password_early(url, text):
            raise InputError("The database URL is malformed: write an @ in a password as %40.")
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or not url.database or url.host or url.password:
        raise InputError(_FORMS)
    _require_file_name(url.database)
    return url


def _require_file_name(name: str) -> None:
    # A database that has such a name already must still open.
    if is_connection_string(name) and not os.path.isfile(name):  # noqa: PTH113
        raise InputError(f"{_FORMS} This looks like another kind of connection string.")


def _ends_password_early(url: sa.URL, text: str) -> bool:
    """After an @ in a password, its rest is taken for the host or the database, and is shown."""
    if url.password is None:
        return "@" in (url.host or "")
    login, _, place = text.split(":", 2)[2].partition("@")
    is_in_query = "?" in login and without_passwords(login) != login
    return is_in_query or "@" in (place.partition("?")[0] if url.database else place)


def public_name(url: sa.URL) -> str:
    """The database's name for messages: never with a password, which a query may hold too."""
    if url.get_backend_name() == "sqlite":
        return without_passwords(str(url.database))
    return str(sa.URL.create("postgresql", url.username, None, url.host, url.port, url.database))


def create_engine(url: sa.URL, *, is_remote: bool = False) -> sa.Engine:
    """`is_remote` is for a file in a network folder, which has no write-ahead log."""
    if url.get_backend_name() == "sqlite":
        engine = sa.create_engine(url, connect_args={"timeout": _BUSY_SECONDS})
        sa.event.listen(engine, "connect", _configure_sqlite)
        if not is_remote:
            sa.event.listen(engine, "connect", _sync_less)
        sa.event.listen(engine, "begin", _begin_sqlite)
        return engine
    try:
        return sa.create_engine(url, connect_args={"connect_timeout": _CONNECT_SECONDS})
    except ImportError:
        raise UnavailableError(
            "PostgreSQL needs the extra `postgres`. "
            "From a clone of tiletune, run: pip install '.[postgres]'"
        ) from None


def _configure_sqlite(connection: Any, _record: Any) -> None:
    # The driver would begin transactions late, and none for schema changes.
    connection.isolation_level = None
    connection.execute("PRAGMA foreign_keys = ON")


def _sync_less(connection: Any, _record: Any) -> None:
    # With a write-ahead log, this survives any crash of the process and spares a sync per trial.
    connection.execute("PRAGMA synchronous = NORMAL")


def _begin_sqlite(connection: sa.Connection) -> None:
    # A transaction that reads first and writes later fails at once where another has written.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")


def read_only_url(path: Path, *, immutable: bool = False) -> sa.URL:
    query = {"mode": "ro", "uri": "true"} | ({"immutable": "1"} if immutable else {})
    return sa.URL.create("sqlite", database=path.as_uri(), query=query)


def copy_file(engine: sa.Engine, path: Path) -> None:
    """One state of an SQLite database, with what its write-ahead log holds."""
    with closing(engine.raw_connection()) as connection:
        connection.cursor().execute("VACUUM INTO ?", (str(path),))


def with_snapshot(engine: sa.Engine) -> sa.Engine:
    """SQLite's transactions have one already."""
    if engine.dialect.name == "sqlite":
        return engine
    return engine.execution_options(isolation_level="REPEATABLE READ")


def lock_for_migration(connection: sa.Connection) -> None:
    """SQLite's writing transaction is such a lock already."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))


def use_write_ahead_log(engine: sa.Engine) -> None:
    """Lets readers go on beside a writer. The mode stays with the file."""
    if engine.dialect.name == "sqlite":
        # The switch does not wait for other connections. The next writer to open will try.
        with closing(engine.raw_connection()) as connection, suppress(sqlite3.OperationalError):
            connection.cursor().execute("PRAGMA journal_mode = WAL")
