"""Reads the results of one problem on one device through indexes, however large the database is."""

from collections.abc import Iterable

import sqlalchemy as sa

from tiletune.db import rows
from tiletune.db.database import Database
from tiletune.db.queries import VERDICTS, among
from tiletune.db.records import StoredSetup, Verdict
from tiletune.db.schema import runs, setups, verdicts
from tiletune.spaces.objective import LEAST_TIME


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


def latest_verdicts(database: Database, setup_ids: Iterable[int]) -> dict[int, Verdict]:
    """By setup, and by time as the objective. The one that was decided last comes first."""
    query = VERDICTS.where(among(verdicts.c.setup_id, setup_ids))
    query = query.where(runs.c.objective == str(LEAST_TIME)).order_by(verdicts.c.decided_at.desc())
    latest: dict[int, Verdict] = {}
    for row in database.fetch(query):
        latest.setdefault(row.setup_id, rows.read_verdict(row))
    return latest
