"""Finds setups that have one key in two databases, and yet launched a config in different ways.

A setup's key covers the launch of its default config only. Two versions of a formula may agree on
that one and differ on others, which shows in the keys of their trials.
"""

from dataclasses import replace

import sqlalchemy as sa

from tiletune.common.hashing import fingerprint
from tiletune.db import rows
from tiletune.db.records import Setup
from tiletune.db.schema import setups, trials


def rename_clashing_setups(source: sa.Connection, target: sa.Connection) -> dict[str, Setup]:
    """Each clashing setup by its key in the source, with a hash that does not clash."""
    known = set(target.scalars(sa.select(setups.c.key)))
    renamed = {}
    for row in source.execute(setups.select()).all():
        if row.key not in known:
            continue
        setup, theirs = rows.read_setup(row), _trial_keys(source, row.key)
        while theirs and (clash := _first_clash(theirs, _trial_keys(target, setup.key))):
            setup = replace(setup, source_hash=fingerprint(setup.source_hash, clash))
            renamed[row.key] = setup
    return renamed


def _trial_keys(connection: sa.Connection, setup_key: str) -> dict[str, str]:
    query = sa.select(trials.c.config_key, trials.c.key).join(setups).order_by(trials.c.id)
    keyed = query.where(setups.c.key == setup_key, trials.c.key != "")
    return {row.config_key: row.key for row in connection.execute(keyed)}


def _first_clash(theirs: dict[str, str], ours: dict[str, str]) -> str | None:
    return next((key for config, key in theirs.items() if ours.get(config, key) != key), None)
