"""Stores results that were measured elsewhere."""

from collections.abc import Sequence

import sqlalchemy as sa

from tiletune.db import rows, schema
from tiletune.db.database import Database
from tiletune.db.records import Setup, Trial, now
from tiletune.db.run_writer import insert_new, register_run, register_setup


def add_imported(database: Database, results: Sequence[tuple[Setup, Sequence[Trial]]]) -> list[int]:
    """All or nothing. Returns how many trials of each setup were new."""

    def add(connection: sa.Connection, setup: Setup, trials: Sequence[Trial]) -> int:
        known = connection.scalar(sa.select(schema.setups.c.id).filter_by(key=setup.key))
        # This also makes an earlier version of a file the current one again.
        setup_id = register_setup(connection, setup)
        if known:
            return 0
        details = {"sampler": "import", "state": "finished", "ended_at": now()}
        run_id = register_run(connection, setup_id, f"import-{setup.key}", seed=0, **details)
        owners = {"setup_id": setup_id, "run_id": run_id}
        insert_new(connection, schema.trials, [rows.trial_row(each) | owners for each in trials])
        return len(trials)

    return database.write(lambda connection: [add(connection, *each) for each in results])
