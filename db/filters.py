"""The filters that every query takes."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from tiletune.common.errors import choose, unknown
from tiletune.db.queries import Selection
from tiletune.spaces.config import Value
from tiletune.spaces.dtypes import DTYPES, parse_dtype
from tiletune.spaces.objective import parse_objective
from tiletune.spaces.outcomes import TIME_LABELS
from tiletune.spaces.shapes import format_shape, parse_shape


class Filters(TypedDict, total=False):
    """`tiletune.best` describes each."""

    shape: str | Sequence[int] | None
    dtype: str | None
    options: Mapping[str, Value] | None
    variant: str | None
    backend: str | None
    device: str | None
    kind: str | None
    compiler: str | None
    driver: str | None
    target: str | None
    include_stale: bool
    objective: str | None


def select(workload: str | None, filters: Filters, *, include_stale: bool = False) -> Selection:
    """Checks the filters, and spells them as the database does. `include_stale` is the default."""
    for name in filters.keys() - Filters.__annotations__.keys():
        raise unknown("filter", name, Filters.__annotations__)
    given: dict[str, Any] = {"include_stale": include_stale}
    given |= {name: value for name, value in filters.items() if value is not None}
    if "shape" in given:
        given["shape"] = format_shape(parse_shape(given["shape"]))
    if "dtype" in given:
        given["dtype"] = parse_dtype(given["dtype"], DTYPES)
    if "kind" in given:
        given["kind"] = choose("kind", given["kind"], TIME_LABELS)
    if "objective" in given:
        given["objective"] = parse_objective(given["objective"])
    return Selection(workload=workload, **given)
