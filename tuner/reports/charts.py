"""The report's charts, each as the address of an SVG image that holds its own data."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import MaxNLocator

from tiletune.db.records import Trial
from tiletune.reports.figures import (
    BLUE,
    GREY,
    ORANGE,
    ROUND_STEPS,
    chart,
    is_logarithmic,
    label,
    legend,
    plain_ticks,
    set_axis,
)
from tiletune.reports.ranking import PlottedTrials, plotted_value
from tiletune.reports.wording import metric_title
from tiletune.spaces.config import Value
from tiletune.spaces.objective import TIME_METRIC

_MAX_POINTS = 1500
_MAX_TICKS = 12
_MAX_LABELLED_SHAPES = 30


def _thinned(count: int) -> slice:
    return slice(None, None, count // _MAX_POINTS + 1)


@chart
def convergence(axes: Any, ranking: PlottedTrials, default: float | None) -> None:
    numbers, values = np.array(ranking.numbers), np.array(ranking.values)
    shown = _thinned(len(values))
    axes.plot(numbers[shown], values[shown], ".", color=GREY, markersize=4, label="trial")
    best = (np.maximum if ranking.objective.maximize else np.minimum).accumulate(values)
    axes.step(numbers, best, where="post", color=BLUE, label="best so far")
    if default is not None:
        axes.axhline(default, color=ORANGE, linestyle="--", label="default")
    axes.set(xlabel="trials")
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=ROUND_STEPS, integer=True))
    set_axis(axes, "y", ranking.title, _with(ranking.values, default))
    legend(axes)


def _with(values: Sequence[float], other: float | None) -> list[float]:
    return [*values] if other is None else [*values, other]


@chart
def distribution(axes: Any, ranking: PlottedTrials, default: float | None) -> None:
    values = _with(ranking.values, default)
    low, high, count = min(values), max(values), min(len(ranking.values), 30) + 2
    margin = (high - low or abs(high) or 1) / 100
    if is_logarithmic(values):
        edges = np.geomspace(low * 0.99, high * 1.01, count)
    else:
        edges = np.linspace(low - margin, high + margin, count)
    axes.hist(ranking.values, edges, color=BLUE, edgecolor="white")
    if default is not None:
        axes.axvline(default, color=ORANGE, linestyle="--", label="default")
        legend(axes)
    axes.set(ylabel="configs")
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=ROUND_STEPS, integer=True))
    set_axis(axes, "x", ranking.title, values)


@chart
def time_against(
    axes: Any, metric: str, trials: Sequence[Trial], marked: Mapping[str, Trial]
) -> None:
    """All the trials have the metric. `marked` has the winner and the default, by their labels."""
    times = [plotted_value(each, TIME_METRIC) or 0 for each in trials]
    values = [plotted_value(each, metric) or 0 for each in trials]
    shown = _thinned(len(trials))
    axes.plot(values[shown], times[shown], ".", color=GREY, markersize=5, label="trial")
    for name, each in marked.items():
        style = _marker(is_default=name == "default")
        axes.plot(plotted_value(each, metric), each.time_ms, label=name, **style)
    set_axis(axes, "x", metric, values)
    set_axis(axes, "y", metric_title(TIME_METRIC), times)
    legend(axes)


def _marker(*, is_default: bool) -> dict[str, Any]:
    """The default is a ring, so that it shows around a winner at the same place."""
    if is_default:
        return {"marker": "o", "linestyle": "", "color": ORANGE, "fillstyle": "none", "ms": 10}
    return {"marker": "o", "linestyle": "", "color": BLUE, "ms": 6}


@chart
def across_shapes(
    axes: Any,
    metric: str,
    shapes: Sequence[str],
    winners: Sequence[float],
    defaults: Sequence[float | None],
) -> None:
    rows = range(len(shapes))
    labelled = rows[:: (len(shapes) - 1) // _MAX_LABELLED_SHAPES + 1]
    axes.figure.set_figheight(1.1 + 0.24 * max(len(labelled), 3))
    axes.plot(winners, rows, label="winner", **_marker(is_default=False))
    known = {row: each for row, each in enumerate(defaults) if each is not None}
    if known:
        axes.plot([*known.values()], [*known], label="default", **_marker(is_default=True))
    axes.set_yticks(labelled, [label(shapes[row]) for row in labelled])
    axes.set_ylim(len(shapes) - 0.4, -0.6)
    axes.grid(axis="y", color="#e6e9ed")
    set_axis(axes, "x", metric_title(metric), [*winners, *known.values()])
    legend(axes)


@chart
def importance(axes: Any, shares: Mapping[str, float], kept: Collection[str]) -> None:
    """`kept` are the parameters in which the winner equals the default."""
    names = list(shares)[:_MAX_TICKS][::-1]
    for is_kept, color, title in (
        (False, BLUE, "changed by the winner"),
        (True, GREY, "as default"),
    ):
        if rows := [row for row, name in enumerate(names) if (name in kept) == is_kept]:
            axes.barh(rows, [shares[names[row]] for row in rows], color=color, label=title)
    if kept:
        legend(axes)
    axes.set_yticks(range(len(names)), map(label, names))
    axes.set(xlabel="share of the importance")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=ROUND_STEPS))


@chart
def heat_map(axes: Any, ranking: PlottedTrials, across: str, down: str) -> None:
    """Each cell has the best value of the trials with these two parameters' values."""

    def places(name: str) -> dict[Value, int]:
        values = {each.config[name] for each in ranking.trials}
        ordered = sorted(values, key=lambda value: (isinstance(value, str), value))
        return {value: place for place, value in enumerate(ordered)}

    columns, rows, maximize = places(across), places(down), ranking.objective.maximize
    cells = np.full((len(rows), len(columns)), np.nan)
    for each, value in zip(ranking.trials, ranking.values, strict=True):
        cell = rows[each.config[down]], columns[each.config[across]]
        cells[cell] = (np.fmax if maximize else np.fmin)(cells[cell], value)
    span = [float(np.nanmin(cells)), float(np.nanmax(cells))]
    drawn = axes.imshow(
        cells,
        origin="lower",
        aspect="auto",
        norm=(LogNorm if is_logarithmic(span) else Normalize)(span[0], span[1]),
        cmap="viridis" if maximize else "viridis_r",
        interpolation="none",
    )
    for set_ticks, values in ((axes.set_xticks, columns), (axes.set_yticks, rows)):
        shown = list(values)[:: (len(values) - 1) // _MAX_TICKS + 1]
        set_ticks([values[each] for each in shown], [label(each, 16) for each in shown])
    is_crowded = len(columns) * max(len(str(each)) + 1 for each in columns) > 30
    axes.tick_params("x", labelrotation=60 if is_crowded else 0)
    axes.set(xlabel=label(across), ylabel=label(down))
    bar = axes.figure.colorbar(drawn, label=label(f"best {ranking.title}"))
    plain_ticks(bar.ax.yaxis, span)
