"""Reads the results of one problem on one device through indexes, however large the database is."""

from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from tiletune.db import rows
from tiletune.db.database import Database
from tiletune.db.queries import among
from tiletune.db.records import Setup, StoredSetup
from tiletune.db.schema import runs, setups, trials
from tiletune.spaces.config import Config
from tiletune.spaces.workload import without_scalars


class KeyedTrial(NamedTuple):
    """`key` says what it built, launched and checked. It is empty where that is not known."""

    config: Config
    key: str


def lineage_setups(database: Database, lineage: str) -> list[StoredSetup]:
    query = setups.select().where(setups.c.lineage == lineage).order_by(setups.c.used_at)
    found = database.fetch(query)
    latest = {row.variant: row.id for row in found}
    return [
        StoredSetup(row.id, rows.read_setup(row), row.id != latest[row.variant], row.used_at)
        for row in found
    ]


def finished_offers(database: Database, setup_ids: Iterable[int]) -> dict[int, list[set[str]]]:
    """By setup, what each of its finished searches was offered, the earliest first."""
    query = sa.select(runs.c.id, runs.c.setup_id, runs.c.space)
    query = query.where(among(runs.c.setup_id, setup_ids), runs.c.state == "finished").order_by(
        runs.c.started_at
    )
    offers: dict[int, list[set[str]]] = {}
    for row in database.fetch(query):
        if offered := (row.space or {}).get("offered"):
            offers.setdefault(row.setup_id, []).append(set(offered))
    return offers


def other_sources(database: Database, setup: Setup) -> dict[int, Setup]:
    """By id, the stored setups that differ only in source and scalars. The latest comes first."""

    def likeness(of: Setup) -> tuple[object, ...]:
        return without_scalars(of.variant), of.compiler, of.driver, of.target.compute_units

    found = reversed(lineage_setups(database, setup.lineage))
    return {each.id: each.setup for each in found if likeness(each.setup) == likeness(setup)}


def keyed_trials(database: Database, setup_id: int) -> list[KeyedTrial]:
    query = sa.select(trials.c.config, trials.c.key).where(trials.c.setup_id == setup_id)
    return [KeyedTrial(e.config, e.key) for e in database.fetch(query.order_by(trials.c.id))]
