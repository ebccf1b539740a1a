"""Tells a setup's searches apart from the runs that measured configs for another command."""

import sqlalchemy as sa

from tiletune.db import rows
from tiletune.db.database import Database
from tiletune.db.records import Trial
from tiletune.db.schema import runs, trials


def find_search(database: Database, setup_id: int) -> tuple[list[Trial], int]:
    """The trials that samplers chose, in order, and how many configs the last one could choose.

    Only a run that searches describes its space.
    """
    is_search = (runs.c.setup_id == setup_id) & runs.c.space.is_not(None)
    spaces = database.fetch(sa.select(runs.c.id, runs.c.space).where(is_search).order_by(runs.c.id))
    query = trials.select().where(trials.c.run_id.in_(sa.select(runs.c.id).where(is_search)))
    found = [Trial(**rows.trial_fields(e)) for e in database.fetch(query.order_by(trials.c.id))]
    return found, spaces[-1].space["legal"] if spaces else 0
