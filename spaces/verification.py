"""What a right answer is, and how close to it an output must come."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tiletune.spaces import tolerance as policy
from tiletune.spaces.deviations import root_mean_square
from tiletune.spaces.dtypes import DTYPES, Array, is_float, unit_roundoff
from tiletune.spaces.mismatches import mismatch_in, of_whole_output
from tiletune.spaces.outcomes import Mismatch

# Bounds the temporary arrays of a comparison.
_CHUNK_ELEMENTS = 1 << 20
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
# Other inputs are there to show mistakes of logic. Where a type has the digits, they allow more.
_LOOSER_BY = 16


@dataclass(frozen=True)
class Drawn:
    """A trusted build's output, and how far each element moved with the inputs. Both are flat.

    It `is_partial` if the inputs that decide the answer may not be among those that moved.
    """

    trusted: Array
    spread: Array
    is_partial: bool = False


@dataclass(frozen=True)
class Tolerance:
    """How the policy of `spaces/tolerance.py` applies to one output of an unknown kernel.

    `atol` and `rtol` replace the policy, unless they are only its `floor`. With `is_deep`, the
    answer also depends on data that cannot be moved, such as a model's weights.
    """

    dtype: np.dtype[Any]
    precision: policy.Precision
    atol: float | None = None
    rtol: float | None = None
    floor: bool = False
    is_deep: bool = False

    @classmethod
    def of(cls, dtypes: Iterable[np.dtype[Any]], **fields: Any) -> Self:
        """The first type is the output's, and any others are those that it is computed in."""
        output, *others = dtypes
        names = (_NAMES.get(each, "") for each in others)
        return cls(output, policy.precision_of(names, _NAMES.get(output)), **fields)

    def reading(self, input_sizes: Iterable[int], output_size: int) -> Self:
        longer = policy.for_long_sums(self.precision, input_sizes, output_size)
        return replace(self, precision=longer)

    def for_other_inputs(self, timing_answer: Array) -> Self:
        """The user's limits were chosen for the timing inputs, so they carry over as a share."""
        usual = policy.usual_size(as_numbers(timing_answer)) if self.atol else 0.0
        own = (self.rtol or 0.0) + ((self.atol or 0.0) / usual if usual else 0.0)
        before = self.precision
        margin = before.margin * (_LOOSER_BY if before.step < 2**-16 else 1)
        precision = replace(
            before,
            share=max(before.widest, own),
            widest=max(before.widest, own),
            margin=max(margin, own / before.step),
        )
        return replace(self, precision=precision, floor=True)

    def around(self, values: Array) -> "Expected":
        is_given = self.atol is not None or self.rtol is not None
        is_replaced = is_given and not (self.floor and is_float(self.dtype))
        applies = not is_replaced and _is_numeric(self.dtype)
        return Expected(values, self.atol or 0.0, self.rtol or 0.0, None, self if applies else None)

    def plain(self, values: Array) -> Array:
        is_integer = not is_float(self.dtype)
        return np.asarray(policy.allowance(values, None, self.precision, is_integer=is_integer))

    def full(self, values: Array, drawn: Drawn | None) -> Array:
        if not is_float(self.dtype):
            return drawn.spread if drawn else self.plain(values)
        # A kernel computes in f32 or wider from scalars, indices and integers, which cannot move.
        is_computed_wide = drawn and not self.is_deep and self.dtype.itemsize < 4
        terms = policy.precision_of(["f32"]) if is_computed_wide else self.precision
        spread = policy.assumed_spread(values, terms)
        if drawn and (drawn.is_partial or self.is_deep):
            spread = np.maximum(spread, drawn.spread)
        elif drawn:
            spread = np.where(drawn.spread > 0, drawn.spread, spread)
        allowed = policy.allowance(values, spread, self.precision)
        if drawn:
            allowed = policy.widened(allowed, values, drawn.trusted, self.precision)
        return np.asarray(allowed)


@dataclass(frozen=True)
class Expected:
    """An output is right where `|output - values| <= atol + rtol * |values|`.

    NaN and infinities must stand exactly where `values` has them. `atol` may be an array that
    broadcasts to `values`. `total_error` also limits the sum of all the differences, and
    `rms_error` their root mean square. A `tolerance` allows what its plain check does too, until
    the answer is `settled`.
    """

    values: Array
    atol: Array | float = 0.0
    rtol: float = 0.0
    total_error: float | None = None
    tolerance: Tolerance | None = None
    rms_error: float | None = None

    def poison(self, dtype: np.dtype[Any]) -> Array:
        """Contents for an output buffer that are wrong in every element."""
        if is_float(dtype):
            is_nan = self.values != self.values
            return np.asarray(np.where(is_nan, dtype.type(0), dtype.type(np.nan)))
        return np.asarray(~self.values.astype(dtype))

    @property
    def _chunks(self) -> list[slice]:
        starts = range(0, self.values.size, _CHUNK_ELEMENTS)
        return [slice(start, start + _CHUNK_ELEMENTS) for start in starts]

    def _numbers(self, part: slice) -> Array:
        """In f32 where that has digits to spare, which halves the memory and the time."""
        values = self.values.reshape(-1)[part]
        is_single = self.tolerance and is_float(self.tolerance.dtype)
        if self.tolerance and is_single and self.tolerance.dtype.itemsize <= 4:
            with np.errstate(over="ignore"):
                return values.astype(np.float32)
        return values.astype(np.float64)

    @cached_property
    def _plain(self) -> Array:
        assert self.tolerance
        return np.concatenate([self.tolerance.plain(self._numbers(e)) for e in self._chunks])

    def allowed_in(self, part: slice) -> Array:
        """How far off each element of a flat slice may be."""
        values = self.values.reshape(-1)[part]
        atol = np.asarray(self.atol)
        if atol.ndim and atol.shape != self.values.shape:
            allowed = np.broadcast_to(atol, self.values.shape).flat[part]
        else:
            allowed = atol.reshape(-1)[part] if atol.ndim else np.broadcast_to(atol, values.shape)
        if self.rtol:
            allowed = allowed + policy.overridden(values.astype(np.float64), None, self.rtol)
        return np.asarray(np.maximum(allowed, self._plain[part]) if self.tolerance else allowed)

    def settled(self, drawn: Drawn | None) -> "Expected":
        """With all that the tolerance allows. None stands for draws that could not be made."""
        if self.tolerance is None or not self.values.size:
            return self
        parts = []
        for part in self._chunks:
            its = drawn and replace(drawn, trusted=drawn.trusted[part], spread=drawn.spread[part])
            values = self._numbers(part)
            allowed = np.maximum(self.tolerance.full(values, its), self.allowed_in(part))
            parts.append(allowed.astype(values.dtype))
        return Expected(self.values, np.concatenate(parts).reshape(self.values.shape))

    def mismatch(self, output: Array) -> str | None:
        """Says how the output is wrong, or returns None if it is right."""
        found = self.compare("", output)
        return found.details if found else None

    def compare(self, name: str, output: Array) -> Mismatch | None:
        output, values = output.reshape(-1), self.values.reshape(-1)
        if output.dtype == values.dtype and same_bytes(output, values):
            return None
        if not _is_numeric(output.dtype):
            count = int(self.wrong_elements(output).sum())
            return (
                Mismatch(kind="values", output=name, count=count, total=values.size)
                if count
                else None
            )
        chunks = (self._compare_chunk(name, output, part) for part in self._chunks)
        return of_whole_output(chunks, self.values.shape) or self._excess_in_total(name, output)

    def _compare_chunk(self, name: str, output: Array, part: slice) -> Mismatch | None:
        found, values = output[part], self.values.reshape(-1)[part]
        apart, allowed = _distance(found, values), self.allowed_in(part)
        if not (wrong := apart > allowed).any():
            return None
        # Wrong booleans always equal their poison, and a few wrong integers may by chance.
        is_unwritten = found.dtype.kind != "b" and same_bytes(
            found[wrong], Expected(values[wrong]).poison(found.dtype)
        )
        with np.errstate(invalid="ignore"):
            numbers = found.astype(np.float64), values.astype(np.float64)
        mismatch = mismatch_in(name, *numbers, allowed, start=part.start, apart=apart)
        return replace(mismatch, kind="unwritten") if mismatch and is_unwritten else mismatch

    def wrong_elements(self, output: Array) -> Array:
        """A flat mask."""
        output, values = output.reshape(-1), self.values.reshape(-1)
        if not _is_numeric(output.dtype):
            return np.asarray(output != values)
        return np.concatenate(
            [_distance(output[e], values[e]) > self.allowed_in(e) for e in self._chunks]
        )

    def _excess_in_total(self, name: str, output: Array) -> Mismatch | None:
        if self.total_error is None and self.rms_error is None:
            return None
        apart = _distance(output, self.values.reshape(-1))
        if self.total_error is not None and (total := float(apart.sum())) > self.total_error:
            return Mismatch(kind="values", output=name, found=total, allowed=self.total_error)
        if self.rms_error is not None and (rms := root_mean_square(apart)) > self.rms_error:
            return Mismatch(kind="rms", output=name, found=rms, allowed=self.rms_error)
        return None


def _is_numeric(dtype: np.dtype[Any]) -> bool:
    """An array of structs is compared field by field, and exactly."""
    return dtype.type is not np.void


def as_numbers(array: Array) -> Array:
    """Flat, and in the narrower of f32 and f64 that holds the values."""
    is_single = array.dtype.itemsize <= (4 if is_float(array.dtype) else 2)
    return array.reshape(-1).astype(np.float32 if is_single else np.float64, copy=False)


def _distance(found: Array, values: Array) -> Array:
    with np.errstate(invalid="ignore"):
        apart: Array = policy.distance(found.astype(np.float64), values.astype(np.float64))
    if not is_float(found.dtype):
        # 64-bit integers that differ may be equal as floats.
        apart[(apart == 0) & (found != values)] = 1
    return apart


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
