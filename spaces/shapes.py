"""Shapes as users write them, and the arithmetic of tiling them."""

import math
import operator
import re
from collections.abc import Iterable, Sequence
from typing import Any

from tiletune.common.errors import InputError

Shape = tuple[int, ...]

MAX_RANK = 8
MAX_ELEMENTS = 2**62


def parse_shape(shape: str | int | Sequence[int]) -> Shape:
    """Reads `4096x4096`, or takes the extents as numbers."""
    if isinstance(shape, str) and (shape.startswith("@") or ".." in shape):
        raise InputError(f"Bad shape {shape!r}: this takes one shape, and no range or file.")
    try:
        if isinstance(shape, str):
            extents = tuple(int(extent) for extent in re.split("[xX\u00d7]", shape))
        else:
            extents = tuple(map(_extent, shape if isinstance(shape, Iterable) else [shape]))
    except (TypeError, ValueError):
        raise InputError(
            f"Bad shape {shape!r}: expected whole numbers joined by x, such as 4096x4096."
        ) from None
    if not 1 <= len(extents) <= MAX_RANK:
        raise InputError(f"Bad shape {shape!r}: a shape has 1 to {MAX_RANK} dimensions.")
    if min(extents) < 1:
        raise InputError(f"Bad shape {shape!r}: every dimension must be at least 1.")
    if math.prod(extents) > MAX_ELEMENTS:
        raise InputError(f"Bad shape {shape!r}: too large, the limit is 2^62 elements.")
    return extents


def _extent(given: Any) -> int:
    """JSON that has been through another tool may have 4096.0 or "4096"."""
    is_whole = isinstance(given, float) and given.is_integer()
    return int(given) if is_whole or isinstance(given, str) else operator.index(given)


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def ceil_div(dividend: Any, divisor: Any) -> Any:
    """Rounds up. Takes integers and columns alike."""
    return -(-dividend // divisor)


def next_power_of_two(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def powers_of_two(low: int, high: int) -> tuple[int, ...]:
    """Those from `low` to `high`, both included."""
    return tuple(1 << bit for bit in range(high.bit_length()) if 1 << bit >= low)
