"""Tells the metrics of a result in JSON from its other fields."""

import math
import re
from collections.abc import Mapping

from tiletune.common.numerals import POINT, readings
from tiletune.spaces.objective import TIME_METRIC

# Kernel Tuner's account of its own work. These say nothing about a config.
BOOKKEEPING = ("verification_time", "strategy_time", "framework_time", "timestamp")
_PREFIXED_UNIT = re.compile(r"([kmu\u00b5\u03bcn])[JW]")
_FACTORS = {"k": 1e3, "m": 1e-3, "u": 1e-6, "\u00b5": 1e-6, "\u03bc": 1e-6, "n": 1e-9}


def finite_number(value: object) -> float | None:
    """None for a truth value, a list, NaN, or text other than a plain number."""
    is_plain = isinstance(value, str) and readings(value).get(POINT) == value
    if isinstance(value, bool) or not (is_plain or isinstance(value, int | float)):
        return None
    # An integer that is too large for a float becomes infinite as text, and raises as a number.
    number = value if isinstance(value, float) else float(str(value))
    return number if math.isfinite(number) else None


def metrics_among(fields: Mapping[str, object]) -> dict[str, float]:
    numbers = ((name, finite_number(value)) for name, value in fields.items())
    return {name: n for name, n in numbers if n is not None and name not in ("", TIME_METRIC)}


def in_base_unit(value: float, unit: str) -> float:
    """Energy is stored in joules and power in watts, as tiletune measures them."""
    prefixed = _PREFIXED_UNIT.fullmatch(unit.strip())
    return value * _FACTORS[prefixed[1]] if prefixed else value
