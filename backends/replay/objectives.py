"""Settles what results are ranked by. Files name an objective, but seldom its direction."""

import re
from collections.abc import Collection

from tiletune.common.errors import InputError
from tiletune.common.units import names_a_time
from tiletune.spaces.objective import TIME_METRIC, Objective, is_more_better, parse_objective

_DIRECTIONS = ("min", "max", "minimize", "maximize", "minimise", "maximise")
_AS_KTT_NAMES_IT = re.compile(r"(energy|power)_(consumption|usage)$")
_MAX_LISTED = 12


def read_objective(text: str, metrics: Collection[str]) -> Objective:
    """`text` is a name, with or without `min` or `max`. `metrics` are those that the file has."""
    name, maximize = text, is_more_better(_AS_KTT_NAMES_IT.sub(r"\1", text))
    if text not in metrics and text.lower().partition(" ")[0] in _DIRECTIONS:
        directed = parse_objective(text, metrics)
        name, maximize = directed.metric, directed.maximize
    if name not in metrics:
        if names_a_time(name):
            return Objective(TIME_METRIC, bool(maximize))
        names = ["time", *metrics]
        listed = ", ".join(names[:_MAX_LISTED]) + ", ..." * (len(names) > _MAX_LISTED)
        raise InputError(
            f"the objective is {name!r}, which no config that passed has a number for. "
            f"Choose one with --objective, from: {listed}."
        )
    if maximize is None:
        raise InputError(
            f"the objective is {name!r}, and nothing says whether more or less is better. "
            f"Pass --objective 'min {name}' or --objective 'max {name}'."
        )
    return Objective(name, maximize)
