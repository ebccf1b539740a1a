"""Settles what results are ranked by. Files name an objective, but seldom its direction."""

import re
from collections.abc import Collection

from tiletune.backends.replay.names import names_a_time
from tiletune.common.errors import InputError
from tiletune.spaces.objective import TIME_METRIC, Objective

_DIRECTED = re.compile(r"(min|max)\s+(.+)", re.DOTALL)
_MORE_IS_BETTER = re.compile(r"flop|throughput|bandwidth|speed|fitness|efficiency", re.IGNORECASE)
_LESS_IS_BETTER = re.compile(
    r"energy|power|cost|loss|time|duration|latency|error|joule|watt|^[mkun]?[JW]$|^[mun]?s$",
    re.IGNORECASE,
)
_PER = re.compile(r"\s*/\s*|[\s_]per[\s_]", re.IGNORECASE)
_MAX_LISTED = 12


def read_objective(text: str, metrics: Collection[str]) -> Objective:
    """`text` is a name, with or without `min` or `max`. `metrics` are those that the file has."""
    name, maximize = text, None
    if text not in metrics and (directed := _DIRECTED.fullmatch(text)):
        name, maximize = directed[2], directed[1] == "max"
    if name not in metrics:
        if not names_a_time(name):
            names = ["time", *metrics]
            listed = ", ".join(names[:_MAX_LISTED]) + ", ..." * (len(names) > _MAX_LISTED)
            raise InputError(
                f"the objective is {name!r}, which no config that passed has a number for. "
                f"Choose one with --objective, from: {listed}."
            )
        name = TIME_METRIC
    if maximize is None and (maximize := _is_more_better(name)) is None:
        raise InputError(
            f"the objective is {name!r}, and nothing says whether more or less is better. "
            f"Pass --objective 'min {name}' or --objective 'max {name}'."
        )
    return Objective(name, maximize)


def _is_more_better(name: str) -> bool | None:
    """A ratio such as `GFLOP/J` or `J/GFLOP` goes by its numerator, or else by its denominator."""
    for part, is_numerator in zip(_PER.split(name, maxsplit=1), (True, False), strict=False):
        more, less = bool(_MORE_IS_BETTER.search(part)), bool(_LESS_IS_BETTER.search(part))
        if more or less:
            return None if more and less else more == is_numerator
    return None
