"""Turns tolerances into ranges of integers, which a device can test with no float arithmetic.

One small kernel then serves every element type, whether or not the device supports that type, and
whatever it does with subnormal numbers.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.verification import Expected

_CHUNK_ELEMENTS = 1 << 16


@dataclass(frozen=True)
class Bounds:
    """An element is right where `ordered(element) - low <= span`, in arithmetic that wraps.

    An integer outside its range may still be within a tolerance, so the host checks a rejected
    output again.
    """

    low: Array
    span: Array


def word_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The widest unsigned integer type that divides an element."""
    return np.dtype(f"u{min(dtype.itemsize & -dtype.itemsize, 8)}")


def ordered(values: Array) -> Array:
    """Unsigned integers that sort as the values do. NaNs lie beyond both infinities."""
    words = values.view(word_type(values.dtype))
    if not is_float(values.dtype):
        return words
    sign_bit = 8 * words.itemsize - 1
    return np.asarray(words ^ (-(words >> sign_bit) | words.dtype.type(1 << sign_bit)))


def bounds_of(expected: Expected, dtype: np.dtype[Any]) -> Bounds | None:
    """None where a test of each element cannot show that an output is right."""
    if expected.total_error is not None or expected.rms_error is not None:
        return None
    values = expected.values.reshape(-1)
    if not is_float(dtype):
        with np.errstate(invalid="ignore"):
            exact = values.astype(dtype)
        if not np.array_equal(exact, values):
            return None
        return Bounds(ordered(exact), np.zeros_like(ordered(exact)))
    bounds = Bounds(*(np.empty(values.size, word_type(dtype)) for _ in range(2)))
    for start in range(0, values.size, _CHUNK_ELEMENTS):
        part = slice(start, start + _CHUNK_ELEMENTS)
        found = _float_bounds(values[part].astype(np.float64), expected.allowed_in(part), dtype)
        if found is None:
            return None
        bounds.low[part], bounds.span[part] = found.low, found.span
    return bounds


def _float_bounds(values: Array, allowed: Array, dtype: np.dtype[Any]) -> Bounds | None:
    with np.errstate(invalid="ignore", over="ignore"):
        reach = np.where(np.isfinite(values), allowed, 0.0)
        # The two zeros are equal as numbers, so each end takes the one that keeps both inside.
        least, most = -(reach - values), values + reach
        rounded_least, rounded_most = least.astype(dtype), most.astype(dtype)
        low = ordered(rounded_least) + (rounded_least.astype(np.float64) < least)
        high = ordered(rounded_most) - (rounded_most.astype(np.float64) > most)
    is_nan = np.isnan(values)
    if ((low > high) & ~is_nan).any() or np.isnan(reach).any():
        return None
    # The positive NaNs wrap around into the negative ones, and so make one range with them.
    infinities = ordered(np.array([np.inf, -np.inf], dtype))
    low[is_nan], high[is_nan] = infinities[0] + 1, infinities[1] - 1
    return Bounds(low, high - low)
