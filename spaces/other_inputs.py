"""Further inputs for finalists, which show mistakes that numbers from 0 to 1 hide."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.shapes import Shape
from tiletune.spaces.verification import Expected, Tolerance

WIDE, SIGNED, NEGATIVE = "wide-range", "signed", "negative"
SIGNED_INTEGER, LARGE_INTEGER, NONZERO_START = "signed-integer", "large-integer", "nonzero-start"
# The timing inputs again, with the outputs filled with the highest or lowest value. A maximum or
# minimum that starts from the output's old contents would hide the usual poison, which is NaN.
HIGH_POISON, LOW_POISON = "high-poison", "low-poison"
ZEROS_ONE_IN = 16
# An integer may be the count of a loop, so only a few are large, and those just exceed 16 bits.
_LARGE_INTEGERS, _LARGEST_INTEGER = 32, 1 << 17
# An array with more zeros than this has them for a reason, as padding or a triangle.
_MOST_CHANCE_ZEROS = 1 / 64


@dataclass(frozen=True)
class OtherInputs:
    """`inputs` makes the arrays that differ from the timing inputs.

    Buffers that are `compared` must become what the baseline makes of them. A `conditional` set
    counts only if some config passes it, since the kernel may not be meant for such numbers.
    `unusable` says why a set has no expected outputs, and so cannot be used. `supplied`
    names the user's own arrays. One of those may have been computed from the others, for configs
    that the first to pass is not among, so the set counts only if that one reads them all.
    """

    inputs: Mapping[str, Callable[[], Array]]
    expected: Mapping[str, Expected] = field(default_factory=dict)
    compared: Mapping[str, Tolerance] = field(default_factory=dict)
    conditional: bool = True
    unusable: str = ""
    supplied: tuple[str, ...] = ()


def wide_exponents(itemsize: int) -> tuple[int, int]:
    """Past 2^6.5 the exponential overflows an f32, and products must still fit an f16."""
    return (-8, 7) if itemsize > 2 else (-6, 4)


def draw(kind: str, name: str, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Always the same values for one kind of input and one array's name."""
    rng = np.random.default_rng(zlib.crc32(f"{kind} {name}".encode()))
    values = rng.random(shape, np.float64 if dtype.itemsize > 4 else np.float32)
    if kind == NEGATIVE:
        return np.asarray(-0.125 - values).astype(dtype)
    if kind == WIDE:
        low, high = wide_exponents(dtype.itemsize)
        values = np.exp2(low + (high - low) * values)
    factors = np.array([0, 0] + [1, -1] * (ZEROS_ONE_IN - 1), values.dtype)
    return np.asarray(values * factors[rng.integers(0, len(factors), shape, np.uint8)], dtype)


@dataclass(frozen=True)
class Structure:
    """What a kernel may count on in an array that the user supplied. Other contents keep it."""

    zeros: Array | None
    order: int
    is_symmetric: bool

    @classmethod
    def of(cls, given: Array) -> "Structure":
        zeros = given == 0
        are_meant = _MOST_CHANCE_ZEROS < zeros.mean() < 1
        rises, falls = given[..., 1:] > given[..., :-1], given[..., 1:] < given[..., :-1]
        is_square = given.ndim > 1 and given.shape[-1] == given.shape[-2]
        return cls(
            np.packbits(zeros) if are_meant else None,
            int(rises.any()) - int(falls.any()),
            is_square and np.array_equal(given, given.swapaxes(-1, -2)),
        )

    def imposed_on(self, make: Callable[[], Array]) -> Array:
        values = make()
        if self.is_symmetric:
            values = np.where(np.tri(values.shape[-1], dtype=bool), values, values.swapaxes(-1, -2))
        if self.zeros is not None:
            values.reshape(-1)[np.unpackbits(self.zeros, count=values.size).view(bool)] = 0
        if self.order and not self.is_symmetric:
            values = np.sort(values)[..., :: self.order]
        return np.ascontiguousarray(values)


def with_random_signs(name: str, make: Callable[[], Array]) -> Array:
    """The magnitudes stay, since a kernel may count on their range."""
    values = make()
    is_negated = np.random.default_rng(zlib.crc32(name.encode())).random(values.shape) < 0.5
    return np.asarray(np.where(is_negated, -values, values))


def with_large_integers(name: str, make: Callable[[], Array]) -> Array:
    """Shows a kernel that reads u8 as signed, or that keeps an i32 in a short."""
    values = make().copy()
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    largest = min(np.iinfo(values.dtype).max, _LARGEST_INTEGER)
    large = rng.integers(largest // 2 + 1, largest + 1, _LARGE_INTEGERS)
    values.flat[rng.integers(0, values.size, _LARGE_INTEGERS)] = large
    return values


def extreme_poison(kind: str, dtype: np.dtype[Any]) -> Array:
    """The highest or lowest finite value of the type."""
    if dtype.kind == "b":
        return np.array(kind == HIGH_POISON)
    limits = ml_dtypes.finfo(dtype) if is_float(dtype) else np.iinfo(dtype)
    return np.array(limits.max if kind == HIGH_POISON else limits.min, dtype)


def leaves_the_domain(answer: Array, timing_answer: Array, dtype: np.dtype[Any]) -> bool:
    """Whether an answer is not finite in its type where the timing inputs' answer is."""
    if not is_float(dtype):
        return False
    with np.errstate(over="ignore"):
        now, usually = (np.isfinite(e.reshape(-1).astype(dtype)) for e in (answer, timing_answer))
    return bool((usually & ~now).any() or not now.any())
