"""Reads the keys that say what each stored trial built, launched and checked."""

from typing import NamedTuple

import sqlalchemy as sa

from tiletune.db import rows
from tiletune.db.database import Database
from tiletune.db.records import Setup
from tiletune.db.schema import setups, trials
from tiletune.spaces.config import Config


class KeyedTrial(NamedTuple):
    config: Config
    key: str


def other_sources(database: Database, setup: Setup) -> dict[int, Setup]:
    """By id, the stored setups that are like this one in all but source. The latest comes first."""
    query = setups.select().where(
        setups.c.lineage == setup.lineage,
        setups.c.variant == setup.variant,
        setups.c.compiler == setup.compiler,
        setups.c.driver == setup.driver,
    )
    found = database.fetch(query.order_by(setups.c.used_at.desc()))
    units = setup.target.compute_units
    return {e.id: rows.read_setup(e) for e in found if e.target_limits["compute_units"] == units}


def keyed_trials(database: Database, setup_id: int) -> list[KeyedTrial]:
    query = sa.select(trials.c.config, trials.c.key).where(trials.c.setup_id == setup_id)
    return [KeyedTrial(e.config, e.key) for e in database.fetch(query.order_by(trials.c.id))]


def has_keys(database: Database, setup_id: int) -> bool:
    """Without them, nothing shows what a setup's trials ran."""
    keyed = sa.select(trials.c.id).where(trials.c.setup_id == setup_id, trials.c.key != "")
    return bool(database.fetch(keyed.limit(1)))
