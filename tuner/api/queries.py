"""`runs`, `trials`, `trial`, `best`, `sql` and `merge`."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from tiletune.common.errors import InputError, choose, unknown
from tiletune.common.spreadsheet import read_cell
from tiletune.db import queries
from tiletune.db.database import Database
from tiletune.db.engines import Location
from tiletune.db.queries import Selection
from tiletune.db.records import Best, Run, StoredTrial
from tiletune.db.user_sql import Table, run_query
from tiletune.selectors.winners import find_objections
from tiletune.spaces.config import Config, Value, parse_assignments
from tiletune.spaces.dtypes import DTYPES, parse_dtype
from tiletune.spaces.outcomes import TIME_LABELS, Status
from tiletune.spaces.shapes import format_shape, parse_shape

log = logging.getLogger("tiletune")


def select(
    workload: str | None, *, shape: str | Sequence[int] | None = None, **filters: Any
) -> Selection:
    """Checks the filters that every query takes, and spells them as the database does."""
    for name in filters.keys() - Selection.__dataclass_fields__.keys():
        raise unknown("filter", name, Selection.__dataclass_fields__)
    given = {name: value for name, value in filters.items() if value is not None}
    if "dtype" in given:
        given["dtype"] = parse_dtype(given["dtype"], DTYPES)
    if "kind" in given:
        given["kind"] = choose("kind", given["kind"], TIME_LABELS)
    text = None if shape is None else format_shape(parse_shape(shape))
    return Selection(workload=workload, shape=text, **given)


def runs(workload: str | None = None, *, db: Location = None, **filters: Any) -> list[Run]:
    """Every call of `tune`, oldest first. The filters are those of `best`."""
    selection = select(workload, **{"include_stale": True, **filters})
    with Database(db) as database:
        return queries.find_runs(database, selection)


def trials(
    workload: str | None = None,
    *,
    status: str | None = None,
    config: str | Mapping[str, Value] = "",
    run: int | None = None,
    limit: int | None = None,
    db: Location = None,
    **filters: Any,
) -> list[StoredTrial]:
    """Trials in the order they were measured. The filters are those of `best`."""
    selection = select(workload, **{"include_stale": True, **filters})
    wanted = None if status is None else Status(choose("status", status, Status))
    if limit is not None and not 1 <= limit < 2**63:
        raise InputError(f"limit must be at least 1, and is {limit}.")
    with Database(db) as database:
        return queries.find_trials(
            database, selection, status=wanted, config=_values(config), run=run, limit=limit
        )


def trial(id: int, *, db: Location = None) -> StoredTrial:
    with Database(db) as database:
        for found in queries.find_trials(database, Selection(include_stale=True), id=id):
            return found
    raise InputError(f"There is no trial {id}. `tiletune trials` lists them.")


def best(
    workload: str | None = None,
    *,
    status: str | None = None,
    config: str | Mapping[str, Value] = "",
    db: Location = None,
    **filters: Any,
) -> list[Best]:
    """The winner of each problem on each device; with `config`, the fastest with these values.

    The filters are shape, dtype, options, backend, target, kind (such as gpu or imported), words
    of a kernel's variant, and part of the name of the device, compiler or driver. Stale results are
    left out unless `include_stale` is set. So are winners that break today's rules,
    with a warning.
    """
    selection = select(workload, **filters)
    if status is not None and choose("status", status, Status) != Status.OK:
        raise InputError("Every winner has the status ok. `trials` lists the failures.")
    with Database(db) as database:
        found = queries.find_best(database, selection, config=_values(config))
        objections = find_objections(database, found, reads_any_file=False)
    if selection.include_stale:
        return [replace(e, stale=e.stale or e.setup_id in objections) for e in found]
    for each in (each for each in found if each.setup_id in objections):
        log.warning("Left out %s: %s", each.setup, objections[each.setup_id])
    return [each for each in found if each.setup_id not in objections]


def _values(config: str | Mapping[str, Value]) -> Config:
    if isinstance(config, str):
        return {name: read_cell(text) for name, text in parse_assignments(config).items()}
    return dict(config)


def sql(query: str, *, db: Location = None) -> Table:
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
