"""Many shapes at once: lists, ranges such as `64..4096x1024`, and files."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tiletune.spaces.errors import InputError
from tiletune.spaces.shapes import Shape, parse_shape

MAX_SHAPES = 10_000
_MAX_FILE_BYTES = 1 << 20
_RANGE = re.compile(r"\s*(\d{1,19})\s*\.\.\s*(\d{1,19})\s*(?:([+*])\s*(\d{1,19})\s*)?")
_CELL_SEPARATORS = re.compile(r"[\s,;xX\u00d7]+")


def expand_shapes(items: str | Iterable[str | int | Sequence[int]]) -> list[Shape]:
    """Each item is a shape, a shape with ranges, or `@FILE`. Repeats are dropped."""
    shapes: dict[Shape, None] = {}
    for item in [items] if isinstance(items, str) else items:
        is_file = isinstance(item, str) and item.startswith("@")
        shapes |= dict.fromkeys(_read_file(Path(str(item)[1:])) if is_file else _expand(item))
        _limit(len(shapes))
    return list(shapes)


def _limit(count: int) -> None:
    if count > MAX_SHAPES:
        raise InputError(f"Too many shapes: the limit is {MAX_SHAPES:,}.")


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


def _read_file(path: Path) -> list[Shape]:
    """One shape a line, as `128x256` or as a table's columns, below any title and header."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"{path} is too large for a list of shapes: the limit is 1 MiB.")
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read the shapes in {path} as UTF-8 text: {error}") from None
    shapes: list[Shape] = []
    for number, line in enumerate(lines, start=1):
        text = line.partition("#")[0].replace('"', "").strip(" \t,;\u00a0")
        is_heading = not shapes and not text[:1].isdigit() and not text.startswith("-")
        if text and not is_heading:
            try:
                shapes += _expand(text if ".." in text else _CELL_SEPARATORS.sub("x", text))
            except InputError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
            _limit(len(shapes))
    if not shapes:
        raise InputError(f"{path} holds no shape. Write one a line, such as 128x4096.")
    return shapes
