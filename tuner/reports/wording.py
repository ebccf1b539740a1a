"""How the report writes numbers and the names of metrics."""

import re

from tiletune.spaces.objective import TIME_METRIC, Objective

_MAX_UNBROKEN = 16


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "\u2013"
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.{digits}g}"


def name_parts(name: str) -> list[str]:
    """A profiler's counter has a long name, which reads best when broken at a dot or underscore."""
    return re.split(r"(?<=[._])(?=[^._])", name) if len(name) > _MAX_UNBROKEN else [name]


def metric_title(metric: str) -> str:
    return "time (ms)" if metric == TIME_METRIC else metric


def goal(objective: Objective) -> str:
    """Such as `lowest energy`."""
    name = "time" if objective.metric == TIME_METRIC else objective.metric
    return f"{'highest' if objective.maximize else 'lowest'} {name}"
