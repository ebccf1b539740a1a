"""What all of the report's charts share: their style, their axes, and their form as an image."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from tiletune.reports.wording import number

Data = ParamSpec("Data")

BLUE, ORANGE, GREY = "#2563a8", "#c8641e", "#9aa3ad"
ROUND_STEPS = (1, 2, 5, 10)
_MAX_LABEL = 28
# Over a smaller span, a logarithmic axis looks like a linear one with odd ticks.
_MIN_LOG_SPAN = 5
_STYLE: Any = {
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    # Names are the user's, and a $ in one is no formula.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "tiletune",
}


def chart(draw: Callable[Concatenate[Any, Data], None]) -> Callable[Data, str]:
    """Gives `draw` its axes, and returns the address of an SVG image that holds its own data."""

    def image(*arguments: Data.args, **keywords: Data.kwargs) -> str:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            # The browser draws the text, with fonts of its own.
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure, svg = Figure(figsize=(5.0, 3.0), layout="constrained"), io.BytesIO()
            draw(figure.subplots(), *arguments, **keywords)
            figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"

    return image


def label(value: object, length: int = _MAX_LABEL) -> str:
    """Names that are alike, such as those of counters, differ at either end."""
    text = "".join(each if each.isprintable() else "?" for each in str(value))
    half = (length - 1) // 2
    return text if len(text) <= length else f"{text[:half]}\u2026{text[-half:]}"


def is_logarithmic(values: Sequence[float]) -> bool:
    return min(values) > 0 and max(values) / min(values) >= _MIN_LOG_SPAN


def plain_ticks(axis: Any, values: Sequence[float]) -> None:
    if is_logarithmic(values):
        steps = (1,) if max(values) / min(values) > 50 else (1, 2, 5)
        axis.set_major_locator(LogLocator(subs=steps, numticks=7))
    else:
        axis.set_major_locator(MaxNLocator(6, steps=ROUND_STEPS))
    # Ticks that lie close together need more digits than a measurement does.
    axis.set_major_formatter(FuncFormatter(lambda value, _: number(value, digits=6)))
    axis.set_minor_formatter(NullFormatter())


def set_axis(axes: Any, name: str, title: str, values: Sequence[float]) -> None:
    """`name` is x or y."""
    scale = "log" if is_logarithmic(values) else "linear"
    axes.set(**{f"{name}scale": scale, f"{name}label": label(title, 48 if name == "x" else 26)})
    plain_ticks(axes.xaxis if name == "x" else axes.yaxis, values)


def legend(axes: Any) -> None:
    axes.figure.legend(
        loc="outside upper right", ncols=4, frameon=False, columnspacing=1, handletextpad=0.4
    )
