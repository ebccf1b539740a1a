"""Measures the power of stored trials, for a run that is the first to ask for it."""

import logging
from dataclasses import replace

from tiletune.backends.interface import CandidateError, Program
from tiletune.db.records import Trial
from tiletune.execution.executor import Executor
from tiletune.execution.runner import Disqualified, Extras
from tiletune.search.budget import Budget
from tiletune.search.finals import build_candidates
from tiletune.search.history import TrialHistory
from tiletune.spaces.config import Config
from tiletune.spaces.objective import POWER

log = logging.getLogger("tiletune")


def lacking_power(history: TrialHistory) -> list[Trial]:
    """The fastest first, since they are the likeliest to use the least energy."""
    if history.ranking.power_seconds is None:
        return []
    lacking = (each for each in history.trials if each.time_ms and POWER not in each.metrics)
    return sorted(lacking, key=lambda each: each.time_ms or 0)


def add_power(
    program: Program,
    executor: Executor,
    history: TrialHistory,
    budget: Budget,
    required: list[Config],
    *,
    only_required: bool = False,
) -> None:
    """A trial keeps its time. Only a limit on time stops this, and not for `required` configs."""
    lacking = [e for e in lacking_power(history) if e.config in required or not only_required]
    if lacking:
        log.info("Measuring the power of %d stored trials.", len(lacking))
    extras = Extras(power_seconds=history.ranking.power_seconds)
    for place, trial in enumerate(lacking):
        is_wanted = place == 0 or trial.config in required or not budget.out_of_time
        # A twin's failure may have disqualified this one since.
        if not is_wanted or history.find(trial.config) is not trial:
            continue
        built = build_candidates(program, executor, [trial])
        if isinstance(built, Disqualified):
            history.disqualify(trial, built.error, "when its power was measured")
            continue
        measured = executor.measure(built[0], history.best_ms, extras).result()
        history.readings += measured.readings
        if isinstance(measured.outcome, CandidateError):
            history.disqualify(trial, measured.outcome, "when its power was measured")
        else:
            metrics = {**trial.metrics, POWER: measured.metrics[POWER]}
            history.update_metrics([replace(trial, metrics=metrics)])
