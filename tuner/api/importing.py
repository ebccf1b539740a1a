"""`import`, and the replay of what was imported."""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path

from tiletune.backends.replay import reading
from tiletune.db.database import Database
from tiletune.db.engines import Location
from tiletune.db.imports import add_imported
from tiletune.db.queries import Selection, find_setups
from tiletune.db.records import Setup
from tiletune.workloads.recordings import imported_setup, imported_trials

log = logging.getLogger("tiletune")


@dataclass(frozen=True, kw_only=True)
class Imported:
    """One problem on one device. `added` is 0 if the database had these results already."""

    setup: Setup
    configs: int
    failures: int
    best_ms: float | None
    added: int


def import_results(
    *files: str | os.PathLike[str],
    workload: str | None = None,
    device: str | None = None,
    db: Location = None,
) -> list[Imported]:
    """Stores Kernel Tuner caches, T4 and KTT files, and tables. If one is bad, none is stored.

    `workload` and `device` replace the names that the files give.
    """
    recordings = [
        replace(
            each,
            problem=replace(each.problem, workload=workload or each.problem.workload),
            device_name=device or each.device_name,
        )
        for file in files
        for each in reading.load(Path(file))
    ]
    results = [(imported_setup(each), imported_trials(each)) for each in recordings]
    with Database(db, create=True) as database:
        counts = add_imported(database, results)
        stored = find_setups(database, Selection(kind="imported", include_stale=True))
    added = {setup.lineage for (setup, _), count in zip(results, counts, strict=True) if count}
    if replaced := [e.setup for e in stored if e.stale and e.setup.lineage in added]:
        others = f", and {len(replaced) - 1} more," if len(replaced) > 1 else ""
        log.warning(
            "An earlier import of %s on %s%s is now stale. To use both, join them in one file.",
            *(replaced[-1].title, replaced[-1].device, others),
        )
    return [
        Imported(
            setup=setup,
            configs=len(trials),
            failures=sum(trial.time_ms is None for trial in trials),
            best_ms=min((trial.time_ms for trial in trials if trial.time_ms), default=None),
            added=added,
        )
        for (setup, trials), added in zip(results, counts, strict=True)
    ]
