"""`optuna_study`."""

from typing import Any

import optuna

from tiletune.common.errors import InputError
from tiletune.db import queries
from tiletune.db.database import Database
from tiletune.db.engines import Location
from tiletune.sampling.stored_study import study_of
from tiletune.spaces.objective import parse_objective


def optuna_study(run: int, *, storage: Any = None, db: Location = None) -> optuna.Study:
    """A run's trials, with those of the runs that it resumed. `storage` is Optuna's argument."""
    with Database(db) as database:
        found = queries.find_run(database, run)
        trials = queries.setup_trials(database, found.setup_id, until_run=found.id)
    name = f"run {found.id}: {found.setup.title}"
    try:
        return study_of(found.setup, trials, name, storage, parse_objective(found.objective))
    except optuna.exceptions.DuplicatedStudyError:
        raise InputError(f"The storage has a study of run {found.id} already.") from None
