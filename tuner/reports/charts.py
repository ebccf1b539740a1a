"""The report's charts, each as the address of an SVG image that holds its own data."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from tiletune.db.records import Trial
from tiletune.spaces.config import Value

_BLUE, _ORANGE, _GREY = "#2563a8", "#c8641e", "#9aa3ad"
_MAX_POINTS = 1500
_MAX_TICKS = 16
_MAX_LABEL = 28
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    # Names are the user's, and a $ in one is no formula.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "tiletune",
}


@contextmanager
def _chart(result: list[str], height: float = 3.0, width: float = 5.0) -> Iterator[Any]:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure.subplots()
        data = io.BytesIO()
        figure.savefig(data, format="svg", metadata={"Date": None, "Creator": None})
    result.append(f"data:image/svg+xml;base64,{base64.b64encode(data.getvalue()).decode()}")


def _label(value: object) -> str:
    text = "".join(each if each.isprintable() else "?" for each in str(value))
    return text if len(text) <= _MAX_LABEL else f"{text[: _MAX_LABEL - 3]}..."


def _plain_ticks(axis: Any, values: Sequence[float]) -> None:
    span = max(values) / min(values)
    steps = (1,) if span > 300 else (1, 2, 5)
    axis.set_major_locator(MaxNLocator(6) if span < 5 else LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.4g}"))
    axis.set_minor_formatter(NullFormatter())


def convergence(trials: Sequence[Trial], default_ms: float | None) -> str:
    numbers = np.array([number for number, each in enumerate(trials, 1) if each.time_ms])
    times = np.array([each.time_ms for each in trials if each.time_ms])
    image: list[str] = []
    with _chart(image) as axes:
        shown = slice(None, None, len(times) // _MAX_POINTS + 1)
        axes.plot(numbers[shown], times[shown], ".", color=_GREY, markersize=4, label="trial")
        best = np.minimum.accumulate(times)
        axes.step(numbers, best, where="post", color=_BLUE, label="best so far")
        if default_ms:
            axes.axhline(default_ms, color=_ORANGE, linestyle="--", label="default")
        axes.set(yscale="log", xlabel="trials", ylabel="time (ms)")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        _plain_ticks(axes.yaxis, times.tolist())
        axes.figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return image[0]


def distribution(times: Sequence[float], default_ms: float | None) -> str:
    image: list[str] = []
    with _chart(image) as axes:
        edges = np.geomspace(min(times) * 0.99, max(times) * 1.01, min(len(times), 30) + 2)
        axes.hist(times, edges, color=_BLUE, edgecolor="white")
        if default_ms:
            axes.axvline(default_ms, color=_ORANGE, linestyle="--", label="default")
            axes.legend(frameon=False)
        axes.set(xscale="log", xlabel="time (ms)", ylabel="configs")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        _plain_ticks(axes.xaxis, times)
    return image[0]


def importance(shares: Mapping[str, float]) -> str:
    image: list[str] = []
    with _chart(image) as axes:
        names = list(shares)[:_MAX_TICKS][::-1]
        axes.barh(range(len(names)), [shares[name] for name in names], color=_BLUE)
        axes.set_yticks(range(len(names)), map(_label, names))
        axes.set(xlabel="share of the importance")
    return image[0]


def heat_map(trials: Sequence[Trial], across: str, down: str) -> str:
    """Each cell has the best time of the trials with these two values."""

    def places(name: str) -> dict[Value, int]:
        values = sorted({t.config[name] for t in trials}, key=lambda v: (isinstance(v, str), v))
        return {value: place for place, value in enumerate(values)}

    columns, rows = places(across), places(down)
    cells = np.full((len(rows), len(columns)), np.nan)
    for each in trials:
        cell = rows[each.config[down]], columns[each.config[across]]
        cells[cell] = np.fmin(cells[cell], each.time_ms or np.nan)
    image: list[str] = []
    with _chart(image) as axes:
        low, high = float(np.nanmin(cells)), float(np.nanmax(cells)) * 1.001
        shading = {"norm": LogNorm(low, high), "cmap": "viridis_r", "interpolation": "none"}
        drawn = axes.imshow(cells, origin="lower", aspect="auto", **shading)
        for set_ticks, values in ((axes.set_xticks, columns), (axes.set_yticks, rows)):
            shown = list(values)[:: (len(values) - 1) // _MAX_TICKS + 1]
            set_ticks([values[each] for each in shown], map(_label, shown))
        axes.tick_params("x", labelrotation=45 if len(columns) > 8 else 0)
        axes.set(xlabel=_label(across), ylabel=_label(down))
        _plain_ticks(axes.figure.colorbar(drawn, label="best time (ms)").ax.yaxis, [low, high])
    return image[0]
