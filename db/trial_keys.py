"""Reads and writes the keys that say what each stored trial built, launched and checked."""

from collections.abc import Mapping
from typing import NamedTuple

import sqlalchemy as sa

from tiletune.db import rows
from tiletune.db.database import Database
from tiletune.db.records import Setup
from tiletune.db.schema import setups, trials
from tiletune.spaces.config import Config


class KeyedTrial(NamedTuple):
    """`key` is empty for a trial that tiletune 0.1.0 stored."""

    id: int
    config: Config
    key: str
    time_ms: float | None


def other_sources(database: Database, setup: Setup) -> dict[int, Setup]:
    """By id, the stored setups that are like this one in all but source. The latest comes first."""
    query = setups.select().where(
        setups.c.lineage == setup.lineage,
        setups.c.variant.in_(("", setup.variant)),
        setups.c.compiler == setup.compiler,
        setups.c.driver == setup.driver,
    )
    latest_first = query.order_by(setups.c.used_at.desc())
    found = database.read(lambda connection: connection.execute(latest_first).all())
    units = setup.target.compute_units
    return {e.id: rows.read_setup(e) for e in found if e.target_limits["compute_units"] == units}


def keyed_trials(database: Database, setup_id: int) -> list[KeyedTrial]:
    query = sa.select(trials.c.id, trials.c.config, trials.c.key, trials.c.time_ms)
    query = query.where(trials.c.setup_id == setup_id).order_by(trials.c.id)
    return database.read(lambda connection: [KeyedTrial(*e) for e in connection.execute(query)])


def add_keys(database: Database, keys: Mapping[int, str]) -> None:
    """`keys` are by the trials' ids."""
    update = trials.update().where(trials.c.id == sa.bindparam("trial"))
    values = [{"trial": id, "key": key} for id, key in keys.items()]
    database.write(lambda connection: connection.execute(update, values))
