"""`runs`, `trials` and `best`."""

from collections.abc import Sequence
from typing import Any

from tiletune.db import queries
from tiletune.db.database import Database
from tiletune.db.engines import Location
from tiletune.db.queries import Selection
from tiletune.db.records import Best, Run, StoredTrial
from tiletune.spaces.dtypes import DTYPES, parse_dtype
from tiletune.spaces.errors import InputError, choose, unknown
from tiletune.spaces.outcomes import Status
from tiletune.spaces.shapes import format_shape, parse_shape


def select(
    workload: str | None, *, shape: str | Sequence[int] | None = None, **filters: Any
) -> Selection:
    """Checks the filters that every query takes, and spells them as the database does."""
    for name in filters.keys() - Selection.__dataclass_fields__.keys():
        raise unknown("filter", name, Selection.__dataclass_fields__)
    given = {name: value for name, value in filters.items() if value is not None}
    if "dtype" in given:
        given["dtype"] = parse_dtype(given["dtype"], DTYPES)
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
    run: int | None = None,
    limit: int | None = None,
    db: Location = None,
    **filters: Any,
) -> list[StoredTrial]:
    """Trials in the order they were measured. The other filters are those of `best`."""
    selection = select(workload, **{"include_stale": True, **filters})
    wanted = None if status is None else Status(choose("status", status, Status))
    if limit is not None and limit < 1:
        raise InputError(f"limit must be at least 1, and is {limit}.")
    with Database(db) as database:
        return queries.find_trials(database, selection, status=wanted, run=run, limit=limit)


def best(workload: str | None = None, *, db: Location = None, **filters: Any) -> list[Best]:
    """The winner of each problem on each device.

    The filters are shape, dtype, options, backend, device (part of its name) and target. Stale
    results are left out unless `include_stale` is set.
    """
    selection = select(workload, **filters)
    with Database(db) as database:
        return queries.find_best(database, selection)
