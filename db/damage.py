"""Finds a damaged row, once reading has failed. It reads whole tables, so nothing else calls it."""

import sqlite3
from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from tiletune.common.errors import TiletuneError
from tiletune.common.hashing import fingerprint
from tiletune.db import schema
from tiletune.db.column_types import MALFORMED, DamagedValueError
from tiletune.db.records import config_key
from tiletune.spaces.outcomes import Status


def is_undecodable(error: BaseException | None) -> bool:
    """The driver has no code for text that is not UTF-8."""
    return isinstance(error, sqlite3.OperationalError) and "decode to UTF-8" in str(error)


def may_be_damage(error: BaseException | None) -> bool:
    """A row may be well typed and still make no sense, as with a config that has lost a name."""
    if isinstance(error, TiletuneError):
        return isinstance(error, DamagedValueError)
    return isinstance(error, MALFORMED)


def first_damage(connection: sa.Connection) -> str | None:
    """The database may be of an older revision, whose migration has just failed."""
    inspector = sa.inspect(connection)
    for table in schema.metadata.sorted_tables:
        if inspector.has_table(table.name):
            present = {each["name"] for each in inspector.get_columns(table.name)}
            columns = [each for each in table.c if each.name in present]
            for id, fault in _faults(connection, table, columns):
                return f"row {id} of the table {table.name}, {fault}"
    return None


def _faults(
    connection: sa.Connection, table: sa.Table, columns: list[sa.Column[Any]]
) -> Iterator[tuple[int, str]]:
    ids = connection.scalars(sa.select(table.c.id).order_by(table.c.id)).all()
    with connection.execute(sa.select(*columns).order_by(table.c.id)).mappings() as rows:
        for id in ids:
            try:
                row = rows.fetchone()
            except (DamagedValueError, sa.exc.OperationalError):
                yield from ((id, each) for each in _unreadable(connection, columns, id))
                return
            if row and (fault := _contradiction(table, dict(row))):
                yield id, fault
    for key in table.foreign_keys:
        orphans = sa.select(table.c.id).where(key.parent.not_in(sa.select(key.column)))
        for id in connection.scalars(orphans).all():
            yield id, f"column {key.parent.name}: {key.column.table.name} has no such row"


def _unreadable(connection: sa.Connection, columns: list[sa.Column[Any]], id: int) -> Iterator[str]:
    for column in columns:
        try:
            connection.scalar(sa.select(column).where(column.table.c.id == id))
        except DamagedValueError as error:
            yield f"column {column.name}: {error}"
        except sa.exc.OperationalError as error:
            if not is_undecodable(error.orig):
                raise
            yield f"column {column.name}: it is not UTF-8"


def _contradiction(table: sa.Table, row: Mapping[str, Any]) -> str | None:
    """Between columns that are each well formed."""
    if table is schema.trials:
        if row["status"] == Status.OK and row["time_ms"] is None:
            return "column time_ms: a trial that passed has no time"
        if row["config_key"] != config_key(row["config"]):
            return "column config: it does not match its hash"
    elif table is schema.verdicts:
        if (row["speedup_low"] is None) != (row["speedup_high"] is None):
            return "column speedup_low or speedup_high: the interval has only one end"
    elif table is schema.selectors:
        if row["uid"] != fingerprint(row["basis"], row["document"], row["fitted_at"]):
            return "column document: it does not match its hash"
    elif table is schema.models:
        hashed = {name: row[name] for name in ("origin", "target", "document", "decided_at")}
        if row["uid"] != fingerprint(hashed):
            return "column document: it does not match its hash"
    return None
