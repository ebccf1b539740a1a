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
    elif table is schema.trials:
        _fill_in_keys(writer, batch)


def _keep_latest_use(writer: sa.Connection, rows: list[dict[str, Any]]) -> None:
    """The time of last use decides which of a variant's setups are stale."""
    setups = schema.setups
    for row in rows:
        same = setups.update().where(setups.c.key == row["key"])
        writer.execute(same.where(setups.c.used_at < row["used_at"]).values(used_at=row["used_at"]))
        if row["variant"]:
            writer.execute(same.values(variant=row["variant"]))


def _fill_in_keys(writer: sa.Connection, rows: list[dict[str, Any]]) -> None:
    """Both databases may hold a trial of the first release, which only one has keyed since."""
    trials = schema.trials
    names = ("run_id", "setup_id", "config_key")
    update = trials.update().where(
        trials.c.key == "", *(trials.c[name] == sa.bindparam(f"its_{name}") for name in names)
    )
    keyed = [row for row in rows if row["key"]]
    of_setups = trials.c.setup_id.in_({row["setup_id"] for row in keyed})
    if writer.scalar(sa.select(sa.exists().where(of_setups, trials.c.key == ""))):
        writer.execute(
            update, [{"key": e["key"]} | {f"its_{n}": e[n] for n in names} for e in keyed]
        )
