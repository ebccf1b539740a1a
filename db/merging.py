"""Copies one database into another. Keys that do not depend on the machine tell what is new."""

from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from tiletune.db import schema
from tiletune.db.clashes import rename_clashing_setups
from tiletune.db.database import Database
from tiletune.db.records import Setup
from tiletune.db.run_writer import insert_new

_BATCH_ROWS = 5000
_TABLES = (
    schema.setups,
    schema.runs,
    schema.trials,
    schema.verdicts,
    schema.selectors,
    schema.models,
    schema.probes,
)
# The tables that others refer to: the referring column, and what identifies a row anywhere.
_PARENTS = {schema.setups: ("setup_id", "key"), schema.runs: ("run_id", "uid")}


def merge_into(target: Database, source: Database) -> dict[str, int]:
    """All or nothing. Returns the number of rows that each table gained."""

    def copy(reader: sa.Connection, writer: sa.Connection) -> dict[str, int]:
        added, new_ids = {}, dict[str, dict[int, int]]()
        renamed = rename_clashing_setups(reader, writer)
        for table in _TABLES:
            count = sa.select(sa.func.count()).select_from(table)
            before = writer.execute(count).scalar_one()
            for batch in _batches(reader, table, new_ids):
                _add(writer, table, batch, renamed)
            added[table.name] = writer.execute(count).scalar_one() - before
            if table in _PARENTS:
                reference, identity = _PARENTS[table]
                query = sa.select(table.c[identity], table.c.id)
                ours = {row[0]: row.id for row in writer.execute(query)}
                if table is schema.setups:
                    ours |= {key: ours[new.key] for key, new in renamed.items()}
                new_ids[reference] = {old: ours[key] for key, old in reader.execute(query)}
        return added

    return target.write(lambda writer: source.read(lambda reader: copy(reader, writer), whole=True))


def _batches(
    reader: sa.Connection, table: sa.Table, new_ids: Mapping[str, Mapping[int, int]]
) -> Iterator[list[dict[str, Any]]]:
    query = table.select().order_by(table.c.id).execution_options(yield_per=_BATCH_ROWS)
    for rows in reader.execute(query).mappings().partitions():
        yield [
            {n: new_ids[n][v] if n in new_ids else v for n, v in row.items() if n != "id"}
            for row in rows
        ]


def _add(
    writer: sa.Connection,
    table: sa.Table,
    batch: list[dict[str, Any]],
    renamed: Mapping[str, Setup],
) -> None:
    if table is schema.setups:
        for row in batch:
            if new := renamed.get(row["key"]):
                row |= {"key": new.key, "source_hash": new.source_hash}
    insert_new(writer, table, batch)
    if table is schema.setups:
        _keep_latest_use(writer, batch)


def _keep_latest_use(writer: sa.Connection, rows: list[dict[str, Any]]) -> None:
    """The time of last use decides which of a variant's setups are stale."""
    setups = schema.setups
    for row in rows:
        is_older = (setups.c.key == row["key"]) & (setups.c.used_at < row["used_at"])
        latest = {name: row[name] for name in ("used_at", "variant")}
        writer.execute(setups.update().where(is_older).values(latest))
