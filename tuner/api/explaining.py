"""`explain`."""

import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Unpack

from tiletune.common.display import Listing
from tiletune.common.errors import NoResultError
from tiletune.db.database import Database
from tiletune.db.engines import Location
from tiletune.db.filters import Filters, select
from tiletune.db.queries import find_best
from tiletune.db.records import Best
from tiletune.explanations.explainer import Explainer
from tiletune.explanations.records import Explanation
from tiletune.search.metrics import MetricLike
from tiletune.search.result import TuneResult
from tiletune.search.settings import Settings
from tiletune.spaces.config import Value
from tiletune.spaces.objective import parse_objective
from tiletune.workloads.loading import WorkloadLike, load_workloads

log = logging.getLogger("tiletune")

_SHOWN_IN_FULL = 5


class Explanations(Listing[Explanation]):
    def _repr_html_(self) -> str | None:
        """A few are shown in full, since the steps are what was asked for."""
        if len(self) > _SHOWN_IN_FULL:
            return super()._repr_html_()
        return "<hr>".join(each._repr_html_() for each in self)


def explain(
    workload: WorkloadLike | TuneResult | None = None,
    *,
    start: str | Mapping[str, Value] | None = None,
    measure: bool = True,
    metrics: Mapping[str, MetricLike] | None = None,
    timeout: float | str | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    db: Location = None,
    **filters: Unpack[Filters],
) -> Explanations:
    """Says why each stored winner wins, and what to try next.

        tiletune.tune(kernel)
        print(tiletune.explain(kernel))

    It walks from the default to the winner one parameter at a time. If the device is here, the
    steps are checked, stored as trials, and timed interleaved. Otherwise it uses what is stored.

    Args:
        workload: A name, the file that was tuned, a Kernel, a Function, or a result of `tune`.
            By default, all that have results. A Kernel or a Function is run only if it is passed.
        start: Where the walk starts, as a mapping or as `name=value,...`. What it leaves out is
            the default's.
        measure: False uses only what is stored.
        metrics: As for `tune`. An objective that was defined there must be defined here too.
        timeout, jobs, cluster: As for `tune`.
        db: As for `tune`. A result of `tune` knows its own.
        **filters: As for `best`.

    Raises:
        NoResultError: No winner matches, or one fails when it runs again and is withdrawn.
    """
    if db is None and isinstance(workload, TuneResult):
        db = workload.db
    settings = Settings(db=db, cluster=cluster, jobs=jobs, timeout=timeout, metrics=metrics or {})
    return Explanations(each_explanation(workload, start, measure, settings, filters))


def each_explanation(
    workload: WorkloadLike | TuneResult | None,
    start: str | Mapping[str, Value] | None,
    measure: bool,
    settings: Settings,
    filters: Filters,
) -> Iterator[Explanation]:
    given = None if isinstance(workload, str | os.PathLike | TuneResult | None) else workload
    with Database(settings.db) as database:
        if not (winners := _winners(database, workload, filters)):
            raise NoResultError("No winner matches. `tiletune best` lists them.")
        for number, best in enumerate(winners, 1):
            explainer = Explainer(database, best, given, start)
            if measure and not best.setup.is_recorded:
                log.info("Explaining %s (%d of %d).", best.setup.title, number, len(winners))
            yield explainer.measured(settings) if measure else explainer.stored()


def _winners(
    database: Database, workload: WorkloadLike | TuneResult | None, filters: Filters
) -> list[Best]:
    if isinstance(workload, str | os.PathLike | None):
        return find_best(database, select(os.fspath(workload) if workload else None, filters))
    if isinstance(workload, TuneResult):
        setup, objective = workload.setup, parse_objective(workload.objective)
        selection = select(setup.problem.workload, filters, include_stale=True)
        found = find_best(database, replace(selection, objective=objective))
        return [each for each in found if each.setup.key == setup.key]
    loaded = load_workloads(workload, filters.get("shape"))[0]
    found = find_best(database, select(loaded.problem.workload, filters))
    return [each for each in found if loaded.is_stored_as(each.setup.problem, each.setup.variant)]
