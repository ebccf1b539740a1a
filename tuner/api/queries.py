"""`runs`, `trials`, `trial`, `best`, `sql` and `merge`."""

import logging
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Unpack

from tiletune.common.display import Listing
from tiletune.common.errors import InputError, choose
from tiletune.common.spreadsheet import read_cell
from tiletune.db import queries
from tiletune.db.database import Database
from tiletune.db.engines import Location
from tiletune.db.filters import Filters, select
from tiletune.db.queries import Selection
from tiletune.db.records import Best, Run, StoredTrial
from tiletune.db.user_sql import QueryResult, run_query
from tiletune.search.disagreement import warn_of_disagreements
from tiletune.selectors.winners import review_for_listing
from tiletune.spaces.config import Config, Value, parse_assignments
from tiletune.spaces.outcomes import Status
from tiletune.workloads.loading import WorkloadLike, load_workloads

log = logging.getLogger("tiletune")


def runs(
    workload: str | None = None, *, db: Location = None, **filters: Unpack[Filters]
) -> Listing[Run]:
    """Every call of `tune`, oldest first. The filters are those of `best`."""
    selection = select(workload, filters, include_stale=True)
    with Database(db) as database:
        found = queries.find_runs(database, selection)
    wanted = selection.objective
    return Listing(each for each in found if wanted is None or each.objective == str(wanted))


def trials(
    workload: str | None = None,
    *,
    status: str | None = None,
    config: str | Mapping[str, Value] = "",
    run: int | None = None,
    limit: int | None = None,
    db: Location = None,
    **filters: Unpack[Filters],
) -> Listing[StoredTrial]:
    """Trials in the order they were measured. The filters are those of `best`.

    With `objective`, they are those that have a value of it, and the best comes first.
    """
    selection = select(workload, filters, include_stale=True)
    wanted = None if status is None else Status(choose("status", status, Status))
    if limit is not None and not 1 <= limit < 2**63:
        raise InputError(f"limit must be at least 1, and is {limit}.")
    objective = selection.objective
    with Database(db) as database:
        found = queries.find_trials(
            database,
            selection,
            status=wanted,
            config=_values(config),
            run=run,
            limit=None if objective else limit,
        )
    if objective is None:
        return Listing(found)
    costs = {each.id: objective.cost(each.time_ms, each.metrics) for each in found}
    valued = (each for each in found if costs[each.id] is not None)
    return Listing(sorted(valued, key=lambda each: (costs[each.id], each.time_ms))[:limit])


def trial(id: int, *, db: Location = None) -> StoredTrial:
    with Database(db) as database:
        for found in queries.find_trials(database, Selection(include_stale=True), id=id):
            return found
    raise InputError(f"There is no trial {id}. `tiletune trials` lists them.")


def best(
    workload: WorkloadLike | None = None,
    *,
    status: str | None = None,
    config: str | Mapping[str, Value] = "",
    db: Location = None,
    **filters: Unpack[Filters],
) -> Listing[Best]:
    """The winner of each problem on each device; with `config`, the best with these values.

    A winner is left out, with a warning, if it breaks today's rules, or if its job has since been
    changed and tuned at another shape. After any other edit to its kernel, it is marked `stale`.

    Args:
        workload: A workload's name, the file that was tuned, a Kernel or a Function. Edits to
            those two show only if they are passed.
        status: Only `ok` is accepted. `trials` lists the failures.
        config: Values that the config must have, as a mapping or as `name=value,...`.
        db: A file or a PostgreSQL URL. By default TILETUNE_DB, or else tiletune.db.
        **filters: `shape`, `dtype`, `options`, `backend` and `target` match exactly. `kind` is
            `gpu`, `cpu`, `emulated`, `replayed` or `imported`. `variant` takes words of a kernel's
            variant. `device`, `compiler` and `driver` match part of a name. `include_stale` adds
            results from before a change to the kernel, its launch, its data, the compiler or the
            driver. `objective` gives the winners by that metric. Without it, each setup gives the
            winner of its latest run.
    """
    kernel = None if isinstance(workload, str | os.PathLike | None) else workload
    loaded = None if kernel is None else load_workloads(kernel)[0]
    name = os.fspath(workload) if isinstance(workload, str | os.PathLike) else None
    selection = select(loaded.problem.workload if loaded else name, filters)
    if status is not None and choose("status", status, Status) != Status.OK:
        raise InputError("Every winner has the status ok. `trials` lists the failures.")
    with Database(db) as database:
        found = queries.find_best(database, selection, config=_values(config))
        found = [
            e for e in found if not loaded or loaded.is_stored_as(e.setup.problem, e.setup.variant)
        ]
        reasons, edited = review_for_listing(database, found, kernel)
        warn_of_disagreements(database, selection)
    for each in (each for each in found if each.setup_id in edited.keys() - reasons.keys()):
        log.warning("The winner of %s is stale: %s", each.setup, edited[each.setup_id])
    found = [replace(each, stale=True) if each.setup_id in edited else each for each in found]
    if selection.include_stale:
        return Listing(replace(e, stale=e.stale or e.setup_id in reasons) for e in found)
    for each in (each for each in found if each.setup_id in reasons):
        log.warning("Left out %s: %s", each.setup, reasons[each.setup_id])
    return Listing(each for each in found if each.setup_id not in reasons)


def _values(config: str | Mapping[str, Value]) -> Config:
    if isinstance(config, str):
        return {name: read_cell(text) for name, text in parse_assignments(config).items()}
    return dict(config)


def sql(query: str, *, db: Location = None) -> QueryResult:
    """Runs one read-only statement. The views v_trials, v_best and v_runs are stable."""
    with Database(db) as database:
        return run_query(database, query)


def merge(*sources: Location, db: Location = None) -> dict[str, int]:
    """Copies databases into `db`, and returns the number of new rows in each table."""
    from tiletune.db.merging import merge_into

    added = Counter[str]()
    with ExitStack() as stack:
        opened = [stack.enter_context(Database(source, leave_unchanged=True)) for source in sources]
        target = stack.enter_context(Database(db, create=True))
        for source in opened:
            added.update(merge_into(target, source))
    return dict(added)
