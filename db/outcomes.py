"""Reads how given configs fared, without the samples and logs of their trials."""

from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from tiletune.db.database import Database
from tiletune.db.queries import among
from tiletune.db.records import config_key
from tiletune.db.schema import trials
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Judged, Mismatch, Status


class Outcome(NamedTuple):
    setup_id: int
    config: Config
    status: Status
    mismatch: Mismatch | None = None


def is_dangerous(trial: Judged) -> bool:
    """Whether it faulted, hung or wrote out of bounds."""
    is_stray = trial.mismatch is not None and trial.mismatch.kind == "stray"
    return is_stray or trial.status in (Status.RUNTIME_FAILED, Status.TIMEOUT)


def harmful_configs(trials: Iterable[Judged]) -> set[str]:
    """The keys of those that faulted, hung or wrote out of bounds."""
    return {config_key(each.config) for each in trials if is_dangerous(each)}


def find_outcomes(
    database: Database, setup_ids: Iterable[int], passes_of: Iterable[Config] = ()
) -> list[Outcome]:
    """Every failure in these setups, and the passes of the configs `passes_of`."""
    is_wanted = trials.c.config_key.in_([config_key(each) for each in passes_of])
    failures = [each.value for each in Status if each is not Status.OK]
    query = (
        sa.select(trials.c.setup_id, trials.c.config, trials.c.status, trials.c.mismatch)
        .where(among(trials.c.setup_id, setup_ids), trials.c.status.in_(failures) | is_wanted)
        .order_by(trials.c.id)
    )
    found = database.fetch(query)
    return [
        Outcome(
            row.setup_id,
            row.config,
            Status(row.status),
            Mismatch.from_json(row.mismatch) if row.mismatch else None,
        )
        for row in found
    ]


def unsafe_configs(database: Database, setup_ids: Iterable[int]) -> set[str]:
    """The keys of those that were wrong, faulted or hung in any of these setups."""
    failures = find_outcomes(database, setup_ids)
    return {config_key(e.config) for e in failures if e.status is not Status.COMPILE_FAILED}


def failed_winners(database: Database, winners: dict[int, Config]) -> dict[int, Status]:
    """By setup, how its winner failed. A merge can bring a verdict to a setup where it did."""

    def read(connection: sa.Connection) -> dict[int, Status]:
        query = sa.select(trials.c.status).where(
            trials.c.setup_id == sa.bindparam("id"), trials.c.config_key == sa.bindparam("key")
        )
        statuses = {
            id: connection.execute(query, {"id": id, "key": config_key(config)}).scalar()
            for id, config in winners.items()
        }
        return {id: Status(each) for id, each in statuses.items() if each not in (None, "ok")}

    return database.read(read)
