"""What a search optimises."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from tiletune.common.errors import InputError

TIME_METRIC = "time_ms"
# In joules for one launch, in watts, and in GB/s. Each is measured only if something reads it.
ENERGY, POWER, COPY_BANDWIDTH = "energy", "power", "copy_bandwidth"
ERROR = "error"
# The rate at which a kernel reads and writes, as an operation or the user defines it.
BANDWIDTH = "GB/s"

_DIRECTED = re.compile(r"(min|max)(?:imi[sz]e)?\s+(.+)", re.DOTALL | re.IGNORECASE)
_MORE_IS_BETTER = re.compile(
    r"[kmgtp]?(fl)?ops|[kmgtp]?flop|[kmgt]i?bps|throughput|bandwidth|speed(up)?|fitness|efficiency"
)
_LESS_IS_BETTER = re.compile(
    r"energy|power|cost|loss|(run)?time|duration|latency|error|joules?|watts?|[mkun]?[jw]|[mun]?s"
)
_PER = re.compile(r"/|[\s_]per[\s_]")
# Keeps a ratio finite where a reading strays across zero.
_LEAST_RATIO = 1e-9


@dataclass(frozen=True)
class Objective:
    """`metric` is `time_ms`, or the name of one of a trial's other metrics."""

    metric: str = TIME_METRIC
    maximize: bool = False

    def value(self, time_ms: float | None, metrics: Mapping[str, float]) -> float | None:
        """None for a trial that failed, or that lacks the metric."""
        if time_ms is None or self.metric == TIME_METRIC:
            return time_ms
        return metrics.get(self.metric)

    def cost(self, time_ms: float | None, metrics: Mapping[str, float]) -> float | None:
        """As `value`, with the sign that makes lower better."""
        value = self.value(time_ms, metrics)
        return -value if self.maximize and value is not None else value

    def loss_among(self, values: Collection[float]) -> Callable[[float], float]:
        """Gives how many times worse a value is than the best of these, as a slowdown does.

        Where some are not positive, a ratio means nothing. A value then loses by its distance from
        the best, in units of the smallest magnitude among them.
        """
        best, sign = (max(values), -1) if self.maximize else (min(values), 1)
        if min(values) > 0:
            return lambda value: max(value / best, _LEAST_RATIO) ** sign
        unit = min(map(abs, filter(None, values)), default=1.0)

        def loss(value: float) -> float:
            behind = sign * (value - best) / unit
            return 1 + behind if behind >= 0 else 1 / (1 - behind)

        return loss

    def gain(self, value: float | None, baseline: float | None) -> float | None:
        """How many times better a value is than the baseline. None unless both are positive."""
        if value is None or baseline is None or min(value, baseline) <= 0:
            return None
        return value / baseline if self.maximize else baseline / value

    def __str__(self) -> str:
        return f"{'max' if self.maximize else 'min'} {self.metric}"


LEAST_TIME = Objective()


def parse_objective(text: str, metrics: Collection[str] = ()) -> Objective:
    """Reads a metric's name, which needs `min` or `max` before it unless its direction is plain.

    A name among `metrics` is taken whole, even if it begins with one of those words.
    """
    if not isinstance(text, str) or text.strip().lower() in ("", "min", "max"):
        raise InputError(f"objective names a metric, such as 'energy' or 'max GB/s', not {text!r}.")
    name, maximize = text.strip(), None
    if name not in metrics and (directed := _DIRECTED.fullmatch(name)):
        name, maximize = directed[2], directed[1].lower() == "max"
    name = TIME_METRIC if name == "time" and name not in metrics else name
    if maximize is None and (maximize := is_more_better(name)) is None:
        raise InputError(
            f"Nothing says whether more or less {name!r} is better. "
            f"Give the objective as 'min {name}' or 'max {name}'."
        )
    return Objective(name, maximize)


def is_more_better(name: str) -> bool | None:
    """A ratio such as `GFLOP/J` goes by its numerator, or else by its denominator."""
    for part, is_numerator in zip(_PER.split(name.lower(), 1), (True, False), strict=False):
        *qualifiers, noun = re.findall(r"[a-z]+", part) or [""]
        # Only the last word counts: `energy saved` is not a kind of energy.
        more, less = _MORE_IS_BETTER.fullmatch(noun), _LESS_IS_BETTER.fullmatch(noun)
        if {"inverse", "negative", "minus"}.intersection(qualifiers):
            return None
        if more or less:
            return bool(more) == is_numerator
    return None


def finite_metrics(metrics: Mapping[str, float]) -> dict[str, float]:
    """JSON has no NaN or infinity, and such a reading measures nothing."""
    return {name: float(value) for name, value in metrics.items() if math.isfinite(value)}


def format_metrics(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{name}={format_number(value)}" for name, value in metrics.items())


def format_number(value: float) -> str:
    """A rate of some tens of thousands reads better in full than with an exponent."""
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"
