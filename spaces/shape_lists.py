"""Many shapes at once: lists, ranges such as `64..4096x1024`, and files."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tiletune.common.errors import InputError, located
from tiletune.spaces.shape_tables import read_shape_file
from tiletune.spaces.shapes import Shape, parse_shape

MAX_SHAPES = 10_000
_RANGE = re.compile(r"\s*(\d{1,19})\s*\.\.\s*(\d{1,19})\s*(?:([+*])\s*(\d{1,19})\s*)?")


def expand_shapes(items: str | Iterable[str | int | Sequence[int]]) -> list[Shape]:
    """Each item is a shape, a shape with ranges, or `@FILE`. Repeats are dropped."""
    shapes: dict[Shape, None] = {}
    listed = 0
    for item in [items] if isinstance(items, str) else items:
        is_file = isinstance(item, str) and item.startswith("@")
        for line, each in read_shape_file(Path(str(item)[1:])) if is_file else [(0, item)]:
            with located(f"{str(item)[1:]}: line {line}" if line else ""):
                found = _expand(each)
                shapes |= dict.fromkeys(found)
                listed += len(found)
                # Ranges that repeat add no shapes, and still take time to list.
                _limit(max(len(shapes), listed // 10))
    return list(shapes)


def _limit(count: int) -> None:
    if count > MAX_SHAPES:
        raise InputError(
            f"Too many shapes: the limit is {MAX_SHAPES:,}, or ten times that with repeats."
        )


def _expand(item: str | int | Sequence[int]) -> list[Shape]:
    if not isinstance(item, str) or ".." not in item:
        return [parse_shape(item)]
    dimensions = [_extents(text, item) for text in re.split("[xX\u00d7]", item)]
    _limit(math.prod(map(len, dimensions)))
    return [parse_shape(shape) for shape in itertools.product(*dimensions)]


def _extents(text: str, whole: str) -> Sequence[int]:
    """`64..512` doubles, `64..4096*4` multiplies, and `64..512+64` adds."""
    if text.strip().isdecimal():
        return parse_shape(text)
    if match := _RANGE.fullmatch(text):
        low, high, step = int(match[1]), int(match[2]), int(match[4] or 2)
        if 1 <= low <= high and match[3] == "+" and step >= 1:
            _limit((high - low) // step)
            return range(low, high + 1, step)
        if 1 <= low <= high and step >= 2:
            return [low * step**power for power in range(64) if low * step**power <= high]
    raise InputError(
        f"Bad shape {whole!r}: a range rises from at least 1, as in 64..4096 (doubling), "
        "64..4096*4 or 64..512+64."
    )
