"""An open database: checks that it is ours, migrates it, and runs transactions."""

import os
import shutil
import sqlite3
import tempfile
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import sqlalchemy as sa

from tiletune.common.errors import InputError, StorageError
from tiletune.common.output_files import require_no_companion
from tiletune.db import damage, engines, migrations, network_folders
from tiletune.db.column_types import DamagedValueError
from tiletune.db.engines import Location

Result = TypeVar("Result")

_RECONNECT_SECONDS = 60


class Database:
    """With `create`, a missing database is made. One that is not ours is never written to.

    An older file is migrated. If it is read-only, or with `leave_unchanged`, a temporary copy is.
    A `with` block ends by closing the connections, and another block may follow it.
    """

    def __init__(
        self, location: Location = None, *, create: bool = False, leave_unchanged: bool = False
    ) -> None:
        url = engines.resolve_url(location)
        self.name = engines.public_name(url)
        self._path = Path(url.database or "")
        self._mount = None
        if url.get_backend_name() == "sqlite":
            _check_path(self._path, create=create)
            self._mount = _prepare_network_folder(self._path, create=create)
            if not create and _is_frozen(self._path):
                url = engines.read_only_url(self._path.resolve(), immutable=True)
        self.engine = engines.create_engine(url, is_remote=self._mount is not None)
        self._was_reached = False
        try:
            self._prepare(create=create, leave_unchanged=leave_unchanged)
        except BaseException:
            self.engine.dispose()
            raise

    def _prepare(self, *, create: bool, leave_unchanged: bool) -> None:
        # Another process may make the schema between the queries for tables and for views.
        revision = self.read(self._revision, whole=True)
        if revision is None and not create:
            raise InputError(
                f"{self.name} is empty. `tiletune tune` or `tiletune import` fills it."
            )
        if revision != migrations.REVISIONS[-1]:
            is_file = self.engine.dialect.name == "sqlite"
            if is_file and not create and (leave_unchanged or not self.is_writable()):
                self._read_from_migrated_copy()
            else:
                self.write(self._migrate)
        if create and not self._mount:
            engines.use_write_ahead_log(self.engine)

    def is_writable(self) -> bool:
        harmless = sa.delete(sa.table(migrations.VERSION_TABLE)).where(sa.false())
        try:
            self.execute(harmless)
        except (StorageError, InputError):
            return False
        return True

    def _read_from_migrated_copy(self) -> None:
        copy = Path(tempfile.mkdtemp(prefix="tiletune-"), "migrated.db")
        weakref.finalize(self, shutil.rmtree, copy.parent, ignore_errors=True)
        try:
            engines.copy_file(self.engine, copy)
        except sqlite3.Error as error:
            raise StorageError(f"Cannot copy the database {self.name} to {copy}: {error}") from None
        with Database(copy):
            pass
        self.engine.dispose()
        # A write to the copy would be lost, so it must fail as one to the file would.
        self.engine = engines.create_engine(engines.read_only_url(copy))

    def _revision(self, connection: sa.Connection) -> str | None:
        """None for an empty database."""
        inspector = sa.inspect(connection)
        tables = inspector.get_table_names() + inspector.get_view_names()
        if not tables:
            return None
        if migrations.VERSION_TABLE not in tables:
            raise InputError(f"{self.name} is not a tiletune database. It was left untouched.")
        version = sa.table(migrations.VERSION_TABLE, sa.column("version_num"))
        revision = connection.scalar(sa.select(version))
        if revision not in migrations.REVISIONS:
            raise InputError(
                f"{self.name} was written by a newer tiletune (schema {revision}). "
                "Upgrade tiletune to open it. It was left untouched."
            )
        return str(revision)

    def _migrate(self, connection: sa.Connection) -> None:
        engines.lock_for_migration(connection)
        # Another process may have come first.
        if self._revision(connection) != migrations.REVISIONS[-1]:
            migrations.upgrade(connection)

    def read(self, action: Callable[[sa.Connection], Result], *, whole: bool = False) -> Result:
        """With `whole`, all of the action's queries see one state of the database."""
        return self._transact(engines.with_snapshot(self.engine) if whole else self.engine, action)

    def fetch(self, query: sa.Executable) -> Sequence[sa.Row[Any]]:
        return self.read(lambda connection: connection.execute(query).all())

    def write(self, action: Callable[[sa.Connection], Result]) -> Result:
        """One transaction. The action must be safe to repeat, since a lost connection reruns it."""
        if self._mount:
            self._mount.require_safe_writes(self._path)
        return self._transact(self.engine.execution_options(writes=True), action)

    def execute(self, *statements: sa.Executable) -> None:
        self.write(lambda connection: [connection.execute(each) for each in statements])

    def _transact(self, engine: sa.Engine, action: Callable[[sa.Connection], Result]) -> Result:
        try:
            return self._persist(engine, action)
        except Exception as error:
            self._blame_damage(error)
            raise

    def _blame_damage(self, error: BaseException | None) -> None:
        """If no row is damaged here, the error goes on: a merge has two databases open."""
        if not damage.may_be_damage(error):
            return
        if found := self._persist(engines.with_snapshot(self.engine), damage.first_damage):
            raise StorageError(
                f"The database {self.name} is damaged at {found}. Correct or delete that row, "
                "or restore a copy."
            ) from error

    def _persist(self, engine: sa.Engine, action: Callable[[sa.Connection], Result]) -> Result:
        give_up_at = None
        while True:
            try:
                with engine.begin() as connection:
                    self._was_reached = True
                    return action(connection)
            except sa.exc.DBAPIError as error:
                if error.connection_invalidated and self._was_reached and give_up_at is None:
                    give_up_at = time.monotonic() + _RECONNECT_SECONDS
                if give_up_at is None or time.monotonic() > give_up_at:
                    raise self._explained(error) from None
                time.sleep(0.2)

    def _explained(self, error: sa.exc.DBAPIError) -> Exception:
        if getattr(error.orig, "sqlite_errorname", None) == "SQLITE_NOTADB":
            return InputError(f"{self.name} is not a tiletune database. It was left untouched.")
        kind = DamagedValueError if damage.is_undecodable(error.orig) else StorageError
        return kind(f"Cannot use the database {self.name}: {error.orig}".strip())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        try:
            self._blame_damage(error)
        finally:
            self.engine.dispose()


def _prepare_network_folder(path: Path, *, create: bool) -> network_folders.NetworkMount | None:
    mount = network_folders.network_mount(path)
    if mount:
        mount.require_locks(path)
        # Even a reader would merge a write-ahead log into the file, while another host may be using
        # it.
        if create or Path(f"{path.resolve()}-wal").exists():
            mount.require_safe_writes(path)
        if path.exists():
            network_folders.leave_write_ahead_log(path.resolve())
    return mount


def _is_frozen(path: Path) -> bool:
    """SQLite makes a write-ahead log even to read, which a read-only folder does not allow."""
    file = path.resolve()
    return not os.access(file.parent, os.W_OK) and not any(
        Path(f"{file}-{each}").exists() for each in ("wal", "journal")
    )


def _check_path(path: Path, *, create: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder, and a database is a file.")
    if not create and not path.exists():
        raise InputError(f"There is no database at {path}. Run `tiletune tune`, or pass --db.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot create the database {path}: there is no folder {path.parent}.")
    require_no_companion(path)
    # SQLite takes a file of one byte for an empty database, and would overwrite it.
    if path.exists() and path.stat().st_size == 1:
        raise InputError(f"{path} is not a tiletune database. It was left untouched.")
