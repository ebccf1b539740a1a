"""`import`, and the replay of what was imported."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tiletune.backends.replay import reading
from tiletune.backends.replay.recording import TableHints
from tiletune.common.display import Listing, Shown
from tiletune.common.errors import InputError
from tiletune.common.passwords import is_connection_string
from tiletune.db.database import Database
from tiletune.db.engines import Location
from tiletune.db.imports import add_imported
from tiletune.db.queries import Selection, find_setups
from tiletune.db.records import Setup, Trial
from tiletune.spaces.config import Config
from tiletune.spaces.objective import Objective
from tiletune.workloads.recordings import imported_setup, imported_trials

log = logging.getLogger("tiletune")


@dataclass(frozen=True, kw_only=True)
class Imported(Shown):
    """One problem on one device. `added` is 0 if the database had these results already.

    `best_config` is the best by `objective`. `best_ms` is its time, and `best_metrics` its metrics.
    """

    setup: Setup
    configs: int
    failures: int
    best_ms: float | None
    added: int
    objective: str
    best_config: Config | None
    best_metrics: Mapping[str, float]

    def _row(self) -> Mapping[str, object]:
        names = ("configs", "failures", "added", "best_ms")
        return self.setup.cells | {name: getattr(self, name) for name in names}


def import_results(
    *files: str | os.PathLike[str],
    workload: str | None = None,
    device: str | None = None,
    db: Location = None,
    objective: str | None = None,
    unit: str | None = None,
    time_column: str | None = None,
    decimal: str | None = None,
) -> Listing[Imported]:
    """Stores Kernel Tuner caches, T4 and KTT files, and tables. If one is bad, none is stored.

    `workload` and `device` replace the names that the files give. `objective`, such as
    `energy` or `max score`, replaces the files' own. For a table that leaves them open, `unit` is
    that of its times, `time_column` their heading, and `decimal` its decimal mark, `.` or `,`.
    """
    if any(is_connection_string(name) for name in (workload, device) if name):
        raise InputError("The name of a workload or a device cannot be a connection string.")
    recordings = [
        replace(
            each,
            problem=replace(each.problem, workload=workload or each.problem.workload),
            device_name=device or each.device_name,
            stated_objective=objective or each.stated_objective,
        )
        for file in files
        for each in reading.load(Path(file), hints=TableHints(unit, time_column, decimal))
    ]
    results = [(imported_setup(each), imported_trials(each)) for each in recordings]
    objectives = [each.objective for each in recordings]
    with Database(db, create=True) as database:
        counts = add_imported(database, results, objectives)
        stored = find_setups(database, Selection(kind="imported", include_stale=True))
    added = {setup.lineage for (setup, _), count in zip(results, counts, strict=True) if count}
    if replaced := [e.setup for e in stored if e.stale and e.setup.lineage in added]:
        others = f", and {len(replaced) - 1} more," if len(replaced) > 1 else ""
        log.warning(
            "An earlier import of %s on %s%s is now stale. To use both, join them in one file.",
            *(replaced[-1].title, replaced[-1].device, others),
        )
    return Listing(
        _summary(setup, trials, ranked_by, count)
        for (setup, trials), ranked_by, count in zip(results, objectives, counts, strict=True)
    )


def _summary(setup: Setup, trials: Sequence[Trial], objective: Objective, added: int) -> Imported:
    passed = [each for each in trials if each.time_ms]
    costs = [objective.cost(each.time_ms, each.metrics) for each in passed]
    ranked = [(cost, passed[n].time_ms, n) for n, cost in enumerate(costs) if cost is not None]
    if len(ranked) < len(passed):
        log.warning(
            "Of the %d configs of %s that passed, %d lack %s, and cannot be the best.",
            *(len(passed), setup.title, len(passed) - len(ranked), objective.metric),
        )
    best = passed[min(ranked)[-1]] if ranked else None
    return Imported(
        setup=setup,
        configs=len(trials),
        failures=len(trials) - len(passed),
        best_ms=best.time_ms if best else None,
        added=added,
        objective=str(objective),
        best_config=best.config if best else None,
        best_metrics=best.metrics if best else {},
    )
