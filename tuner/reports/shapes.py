"""Charts of the winners of one workload across its shapes."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tiletune.common.hashing import canonical_json
from tiletune.db.records import Setup
from tiletune.reports import charts
from tiletune.reports.ranking import PlottedTrials, plotted_value
from tiletune.reports.results import Result
from tiletune.reports.wording import metric_title
from tiletune.spaces.objective import TIME_METRIC, Objective
from tiletune.spaces.shapes import format_shape

MAX_SWEEPS = 12


class Sweep:
    """`setup` is one of the setups, which differ in shape. `winners` counts distinct configs."""

    def __init__(self, group: Sequence[Result]) -> None:
        group = sorted(group, key=_size)
        self.setup, self.objective = group[0].stored.setup, group[0].objective
        self.title, self.shapes = _title(self.setup), len(group)
        self.winners = len({canonical_json(each.winner.config) for each in group if each.winner})
        self.is_unchecked = any(each.is_unchecked for each in group)
        self.charts = _charts(group, self.objective)


def sweeps_among(results: Sequence[Result]) -> list[Sweep]:
    """Those used last. Times from different devices, or ways of timing, never share a chart."""
    groups: dict[str, list[Result]] = {}
    for each in results:
        if each.winner and each.stored.setup.problem.shape and not each.stored.stale:
            setup = each.stored.setup
            place = (setup.backend, setup.device, setup.device_kind, setup.target.name)
            key = (_title(setup), place, setup.timing, str(each.objective))
            groups.setdefault(canonical_json(key), []).append(each)
    found = [group for group in groups.values() if len(group) > 1]
    found.sort(key=lambda group: max(each.stored.used_at for each in group))
    return [Sweep(group) for group in found[-MAX_SWEEPS:]]


def _title(setup: Setup) -> str:
    options = dict(sorted(setup.problem.options.items()))
    return replace(setup, problem=replace(setup.problem, shape=(), options=options)).title


def _size(result: Result) -> tuple[int, tuple[int, ...]]:
    shape = result.stored.setup.problem.shape
    return math.prod(shape), shape


def _charts(group: Sequence[Result], objective: Objective) -> dict[str, str]:
    winners = [each.winner for each in group if each.winner]
    shapes = [format_shape(each.stored.setup.problem.shape) for each in group]
    metrics = [objective.metric, TIME_METRIC, *PlottedTrials(winners, objective).metrics()]
    drawn: dict[str, str] = {}
    for metric in dict.fromkeys(metrics):
        values = [value for each in winners if (value := plotted_value(each, metric)) is not None]
        if len(values) == len(winners) and len(drawn) < 2:
            defaults = [plotted_value(e.default, metric) if e.default else None for e in group]
            image = charts.across_shapes(metric, shapes, values, defaults)
            drawn[f"Winners by shape: {metric_title(metric)}"] = image
    return drawn
