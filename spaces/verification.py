"""What a right answer is, and how close to it an output must come."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tiletune.spaces.dtypes import Array, is_float, unit_roundoff

# Bounds the temporary arrays of a comparison.
_CHUNK_ELEMENTS = 1 << 20
# An f32 or f64 result is a long sum, as a rule. A narrower one is summed in f32 and rounded once.
_ROUNDINGS_BY_BYTES = {2: 8, 4: 2**10, 8: 2**20}
# A sentinel is at least this large, is shared by this part of an output, and dwarfs the rest.
_MIN_SENTINEL, _MIN_SENTINEL_SHARE, _SENTINEL_RATIO = 1000.0, 0.05, 100


@dataclass(frozen=True)
class Expected:
    """An output is right where `|output - values| <= atol + rtol * |values|`.

    NaN and infinities must stand exactly where `values` has them. `atol` may be an array that
    broadcasts to `values`. `total_error` also limits the sum of all the differences.
    """

    values: Array
    atol: Array | float = 0.0
    rtol: float = 0.0
    total_error: float | None = None

    def poison(self, dtype: np.dtype[Any]) -> Array:
        """Contents for an output buffer that are wrong in every element."""
        if is_float(dtype):
            is_nan = self.values != self.values
            return np.asarray(np.where(is_nan, dtype.type(0), dtype.type(np.nan)))
        return np.asarray(~self.values.astype(dtype))

    def mismatch(self, output: Array) -> str | None:
        """Says how the output is wrong, or returns None if it is right."""
        flat_output, flat_values = output.reshape(-1), self.values.reshape(-1)
        if flat_output.dtype == flat_values.dtype and same_bytes(flat_output, flat_values):
            return None
        wrong = self.wrong_elements(flat_output)
        if not wrong.any():
            return self._excess_in_total(flat_output, flat_values)
        first = int(wrong.argmax())
        position = [int(index) for index in np.unravel_index(first, self.values.shape)]
        return (
            f"{int(wrong.sum()):,} of {wrong.size:,} elements are wrong; the first, at {position}, "
            f"is {flat_output[first]} and should be {flat_values[first]}"
        )

    def wrong_elements(self, output: Array) -> Array:
        """A flat mask."""
        flat_output, flat_values = output.reshape(-1), self.values.reshape(-1)
        atol = np.broadcast_to(self.atol, self.values.shape)
        wrong = np.empty(flat_values.size, dtype=bool)
        for start in range(0, flat_values.size, _CHUNK_ELEMENTS):
            part = slice(start, start + _CHUNK_ELEMENTS)
            allowed = atol.flat[part] if np.ndim(self.atol) else self.atol
            wrong[part] = ~self._close(flat_output[part], flat_values[part], allowed)
        return wrong

    def _excess_in_total(self, output: Array, values: Array) -> str | None:
        if self.total_error is None:
            return None
        with np.errstate(invalid="ignore"):
            total = np.nansum(np.abs(output.astype(np.float64) - values))
        excess = f"the differences add up to {total:g}, and may to {self.total_error:g}"
        return excess if total > self.total_error else None

    def _close(self, output: Array, values: Array, atol: Array | float) -> Array:
        if not (is_float(output.dtype) or self.rtol or np.any(atol)):
            # 64-bit integers do not survive the conversion below.
            return np.asarray(output == values)
        with np.errstate(invalid="ignore"):
            wide_output, wide_values = output.astype(np.float64), values.astype(np.float64)
            return np.isclose(wide_output, wide_values, self.rtol, atol, equal_nan=True)


@dataclass(frozen=True)
class Tolerance:
    """For a kernel whose arithmetic is unknown, and which rounds in `dtype`.

    With neither `atol` nor `rtol`, integers are exact, and a float may be off by a share of itself
    plus that share of a typical element.
    """

    dtype: np.dtype[Any]
    atol: float | None = None
    rtol: float | None = None

    def around(self, values: Array) -> Expected:
        if self.atol is not None or self.rtol is not None or not is_float(self.dtype):
            return Expected(values, self.atol or 0.0, self.rtol or 0.0)
        share = rounding_share(self.dtype)
        return Expected(values, share * typical_size(values), share)


def rounding_share(dtype: np.dtype[Any]) -> float:
    return unit_roundoff(dtype) * _ROUNDINGS_BY_BYTES[dtype.itemsize]


def typical_size(values: Array, quantile: float | None = None) -> float:
    """The median magnitude, or a quantile of it, less zeros, infinities, NaN and sentinels."""
    spaced = values.reshape(-1)[:: values.size // _CHUNK_ELEMENTS | 1]
    sample = np.abs(spaced.astype(np.float64))
    sample = sample[np.isfinite(sample) & (sample > 0)]

    def size_of(sample: Array) -> float:
        return float(np.median(sample) if quantile is None else np.quantile(sample, quantile))

    size = size_of(sample) if sample.size else 0.0
    if size >= _MIN_SENTINEL and (rest := _without_sentinels(sample)).size:
        smaller = size_of(rest)
        return smaller if smaller * _SENTINEL_RATIO <= size else size
    return size


def _without_sentinels(magnitudes: Array) -> Array:
    """A mask of -1e9, or FLT_MAX for no path, says nothing of how the other elements round.

    A mask may be added to a score, so magnitudes within about 1% of each other count as one.
    """
    levels = np.round(100 * np.log(magnitudes))
    _, level_of, counts = np.unique(levels, return_inverse=True, return_counts=True)
    is_common = counts[level_of] >= max(_MIN_SENTINEL_SHARE * magnitudes.size, 4)
    return np.asarray(magnitudes[~(is_common & (magnitudes >= _MIN_SENTINEL))])


@dataclass(frozen=True)
class Case:
    """The contents of the buffers that a kernel reads, and what those it writes must become.

    `compared` buffers have no reference, and must become what the baseline makes of them.
    `outputs` are `inout` buffers that the user calls outputs: what the baseline overwrites in them
    is poisoned. It may leave the `optional_outputs` among them unwritten.
    """

    inputs: Mapping[str, Array]
    expected: Mapping[str, Expected]
    compared: Mapping[str, Tolerance] = field(default_factory=dict)
    outputs: tuple[str, ...] = ()
    optional_outputs: tuple[str, ...] = ()

    def with_baseline(self, outputs: Mapping[str, Array]) -> "Case":
        learnt = {name: each.around(outputs[name]) for name, each in self.compared.items()}
        return replace(self, expected={**self.expected, **learnt})


def as_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def same_bytes(first: Array, second: Array) -> bool:
    return np.array_equal(as_bytes(first), as_bytes(second))


def summation_tolerance(length: int, norm: Array | float, accumulator: np.dtype[Any]) -> Array:
    """How far rounding may move a sum of `length` zero-mean terms whose 2-norm is `norm`.

    Partial sums stay within a few times the norm, each addition rounds one of them, and the errors
    add like a random walk. The factor covers the worst order, one term after another, with a wide
    margin, yet a single term of ordinary size is far outside it up to lengths of 100,000.
    """
    return np.asarray(8 * unit_roundoff(accumulator) * math.sqrt(length) * norm)
