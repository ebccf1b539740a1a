"""Stores results that were measured elsewhere."""

from collections.abc import Sequence

import sqlalchemy as sa

from tiletune.db import rows, schema
from tiletune.db.database import Database
from tiletune.db.records import Setup, Trial, config_key, now
from tiletune.db.run_writer import insert_new, register_run, register_setup
from tiletune.spaces.objective import LEAST_TIME, Objective


def add_imported(
    database: Database,
    results: Sequence[tuple[Setup, Sequence[Trial]]],
    objectives: Sequence[Objective] = (),
) -> list[int]:
    """All or nothing. Returns how many trials of each setup were new.

    `objectives` has one for each setup, unless all are ranked by time.
    """
    ranked = list(zip(results, objectives or [LEAST_TIME] * len(results), strict=True))
    return database.write(
        lambda connection: [_add(connection, *each, objective) for each, objective in ranked]
    )


def _add(
    connection: sa.Connection, setup: Setup, trials: Sequence[Trial], objective: Objective
) -> int:
    known = connection.scalar(sa.select(schema.setups.c.id).filter_by(key=setup.key))
    # This also makes an earlier version of a file the current one again.
    setup_id = register_setup(connection, setup)
    if known:
        its_runs = schema.runs.update().filter_by(setup_id=setup_id)
        connection.execute(its_runs.values(objective=str(objective)))
        _update_metrics(connection, setup_id, trials)
        return 0
    details = {"sampler": "import", "state": "finished", "objective": str(objective)}
    run_id = register_run(
        connection, setup_id, f"import-{setup.key}", seed=0, ended_at=now(), **details
    )
    owners = {"setup_id": setup_id, "run_id": run_id}
    insert_new(connection, schema.trials, [rows.trial_row(each) | owners for each in trials])
    return len(trials)


def _update_metrics(connection: sa.Connection, setup_id: int, trials: Sequence[Trial]) -> None:
    """A setup's key covers only configs, statuses and times, so a known one may lack the rest."""
    table = schema.trials
    read = {config_key(each.config): each for each in trials if each.metrics or each.resources}
    query = sa.select(table.c.id, table.c.config_key, table.c.metrics, table.c.resources)
    changes = []
    for row in connection.execute(query.filter_by(setup_id=setup_id)) if read else ():
        if trial := read.get(row.config_key):
            metrics = {**row.metrics, **trial.metrics}
            resources = {**row.resources, **trial.resources}
            if (metrics, resources) != (row.metrics, row.resources):
                changes.append({"trial": row.id, "metrics": metrics, "resources": resources})
    if changes:
        connection.execute(table.update().where(table.c.id == sa.bindparam("trial")), changes)
