"""`fit_defaults`."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, Unpack

from tiletune.common.errors import InputError, NoResultError
from tiletune.db.database import Database
from tiletune.db.engines import Location
from tiletune.db.filters import Filters, select
from tiletune.db.queries import find_best, find_setups
from tiletune.search.budget import Progress
from tiletune.search.metrics import MetricLike
from tiletune.search.settings import Settings
from tiletune.selectors.changes import ChangeDetector
from tiletune.selectors.fitting import DEPTH, MAX_CONFIGS, Fitter, first_workload
from tiletune.selectors.selector import Selector
from tiletune.selectors.weak_spots import WeakSpot, weak_spots
from tiletune.workloads.loading import (
    WorkloadLike,
    is_file_name,
)

log = logging.getLogger("tiletune")


def fit_defaults(
    workload: WorkloadLike | None = None,
    *,
    max_configs: int = MAX_CONFIGS,
    depth: int = DEPTH,
    db: Location = None,
    cluster: Any = None,
    jobs: int | None = None,
    timeout: float | str | None = None,
    progress: Callable[[Progress], None] | None = None,
    metrics: Mapping[str, MetricLike] | None = None,
    **filters: Unpack[Filters],
) -> list[Selector]:
    """Fits and stores a selector for each workload and device that has results.

    It times each shape's winner at the other shapes, so it needs the device that was tuned. An
    imported table of several shapes needs none.

    Args:
        workload: A name, a job file or a Kernel. By default, all that have results.
        max_configs: The most configs that a selector chooses among.
        depth: The greatest depth of its decision tree.
        db, cluster, jobs, timeout, progress: As for `tune`.
        metrics: As for `tune`. An objective that was defined there must be defined here too.
        **filters: As for `best`. `objective` picks the winners, and what the selector is best at.
    """
    if not (1 <= max_configs <= 64 and 0 <= depth <= 8):
        raise InputError("max_configs must be from 1 to 64, and depth from 0 to 8.")
    settings = Settings(
        db=db, cluster=cluster, jobs=jobs, timeout=timeout, progress=progress, metrics=metrics or {}
    )
    name, given = _name_of(workload)
    selection = select(name, filters)
    with Database(db) as database:
        detector = ChangeDetector(database, given)
        fitter = Fitter(detector, settings, max_configs, depth, selection.include_stale)
        families, left_out = fitter.families(selection)
        if not families:
            if any(each.setup.backend == "triton" for each in find_setups(database, selection)):
                left_out.append("`tiletune export --format triton` fits defaults for Triton.")
            raise NoResultError(
                "\n".join(left_out) or "No confirmed winner matches. Run `tiletune tune` first."
            )
        for note in left_out:
            log.warning("%s", note)
        selectors = []
        for family in families:
            selector, notes = fitter.without_failures(family, fitter.fit(family))
            selectors.append(selector)
            for note in notes:
                log.warning("%s", note)
        return selectors


def find_weak_spots(
    workload: str | None = None, *, db: Location = None, **filters: Unpack[Filters]
) -> list[WeakSpot]:
    with Database(db) as database:
        return weak_spots(find_best(database, select(workload, filters)))


def _name_of(workload: WorkloadLike | None) -> tuple[str | None, WorkloadLike | None]:
    if workload is None or (isinstance(workload, str) and not is_file_name(workload)):
        return workload, None
    return first_workload(workload).problem.workload, workload
