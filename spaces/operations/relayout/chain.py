"""Reads a chain such as `reshape 64x32; transpose 1,0; pad 0:1,0:0; pack 16x8`."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tiletune.common.errors import InputError, choose
from tiletune.spaces.operations.relayout.packing import Packing
from tiletune.spaces.operations.relayout.steps import Pad, Reshape, Slice, Step, Transpose
from tiletune.spaces.shapes import MAX_ELEMENTS, Shape, format_shape

MAX_STEPS = 16
MAX_CHARACTERS = 4096
# Packing every dimension of the widest input doubles its rank.
MAX_CHAIN_RANK = 16

# A step's arguments as they are stored, and what it is made of.
_Reading = tuple[str, list[Step]]


@dataclass(frozen=True)
class Chain:
    """`text` is the same however the chain was typed."""

    text: str
    steps: tuple[Step, ...]

    @property
    def result(self) -> Shape:
        return self.steps[-1].result


def parse_chain(text: str, shape: Shape) -> Chain:
    parts = [part.strip() for part in re.split("[;\n]", text) if part.strip()]
    if len(text) > MAX_CHARACTERS or not 1 <= len(parts) <= MAX_STEPS:
        raise InputError(
            f"A chain has 1 to {MAX_STEPS} steps and at most {MAX_CHARACTERS:,} characters, "
            f"and this has {len(parts):,} and {len(text):,}."
        )
    spellings: list[str] = []
    steps: list[Step] = []
    for number, part in enumerate(parts, start=1):
        word, arguments = re.split("(?=[^a-z]|$)", part.lower(), maxsplit=1)
        try:
            name = choose("step", word, _READERS)
            spelling, parts_of_step = _READERS[name](re.sub(r"[][()=]", " ", arguments), shape)
            for step in parts_of_step:
                _require_within_limits(step.result)
        except InputError as error:
            raise InputError(
                f"Step {number} of the chain, {part!r}, on shape {format_shape(shape)}: {error}"
            ) from None
        spellings.append(f"{name} {spelling}")
        steps += parts_of_step
        shape = steps[-1].result
    return Chain("; ".join(spellings), tuple(steps))


def _require_within_limits(shape: Shape) -> None:
    if len(shape) > MAX_CHAIN_RANK or math.prod(shape) > MAX_ELEMENTS:
        raise InputError(f"The limits are {MAX_CHAIN_RANK} dimensions and 2^62 elements.")


def _numbers(text: str, example: str) -> tuple[int, ...]:
    items = re.split(r"\s*[,x\u00d7]\s*|\s+", text.strip())
    if not all(re.fullmatch("-?[0-9]{1,19}", item) for item in items):
        raise InputError(f"Expected whole numbers such as {example}, and got {text.strip()!r}.")
    return tuple(map(int, items))


def _colon_groups(text: str, pattern: str, wanted: str, rank: int) -> list[list[int | None]]:
    items = [re.sub(r"\s*:\s*", ":", item.strip()) for item in text.split(",")]
    if len(items) != rank or not all(re.fullmatch(pattern, item) for item in items):
        raise InputError(f"Expected {wanted} for each of {rank} dimensions, joined by commas.")
    return [[int(number) if number else None for number in item.split(":")] for item in items]


def _listed(numbers: Sequence[int]) -> str:
    return ",".join(map(str, numbers))


def _permutation(text: str, rank: int) -> tuple[int, ...]:
    order = _numbers(text, "1,0")
    if sorted(order) != list(range(rank)):
        raise InputError(f"{_listed(order)} must name each dimension from 0 to {rank - 1} once.")
    return order


def _reshape(text: str, shape: Shape) -> _Reading:
    extents = _numbers(text, "64x32")
    known = [extent for extent in extents if extent != -1]
    if len(known) < len(extents) - 1 or min(known, default=1) < 1:
        raise InputError("Each dimension must be at least 1, except that one may be -1.")
    size = math.prod(shape)
    result = tuple(size // math.prod(known) if extent == -1 else extent for extent in extents)
    if math.prod(result) != size:
        raise InputError(f"{size:,} elements do not make {format_shape(extents)}.")
    return format_shape(extents), [Reshape(shape, result)]


def _transpose(text: str, shape: Shape) -> _Reading:
    order = _permutation(text, len(shape)) if text.strip() else tuple(range(len(shape)))[::-1]
    return _listed(order), [Transpose(shape, order)]


def _pad(text: str, shape: Shape) -> _Reading:
    groups = _colon_groups(text, "[0-9]{1,19}:[0-9]{1,19}", "BEFORE:AFTER", len(shape))
    widths = tuple((before or 0, after or 0) for before, after in groups)
    return ",".join(f"{before}:{after}" for before, after in widths), [Pad(shape, widths)]


def _slice(text: str, shape: Shape) -> _Reading:
    pattern = "(-?[0-9]{1,18})?(:(-?[0-9]{1,18})?){1,2}"
    groups = _colon_groups(text, pattern, "START:STOP or START:STOP:STEP", len(shape))
    slices = tuple(slice(*group) for group in groups)
    for part, extent in zip(slices, shape, strict=True):
        # NumPy would quietly clip such a slice, but here it is more likely a slip.
        if max(abs(part.start or 0), abs(part.stop or 0)) > extent:
            raise InputError(f"{_spelled(part)} reaches outside a dimension of {extent}.")
        if part.step == 0 or not range(extent)[part]:
            raise InputError(f"{_spelled(part)} keeps nothing.")
    return ",".join(map(_spelled, slices)), [Slice(shape, slices)]


def _spelled(part: slice) -> str:
    step = 1 if part.step is None else part.step
    start = "" if part.start is None or (part.start == 0 and step > 0) else part.start
    return f"{start}:{'' if part.stop is None else part.stop}" + f":{step}" * (step != 1)


def _spelled_packing(packing: Packing) -> str:
    outer = f" outer {_listed(packing.outer)}" * (list(packing.outer) != sorted(packing.outer))
    return f"{format_shape(packing.tiles)} dims {_listed(packing.dims)}{outer}"


def _clauses(text: str, keywords: Sequence[str]) -> tuple[Shape, dict[str, str]]:
    """Splits `16x8 dims 0,1` into the tiles and each keyword's text."""
    first, *rest = re.split("([a-wyz][a-z_]+)", text)
    tiles = _numbers(first.strip(" ,"), "16x8")
    if min(tiles) < 1:
        raise InputError("Each tile must be at least 1.")
    names = [choose("keyword", word, keywords) for word in rest[::2]]
    if len(set(names)) < len(names):
        raise InputError("A keyword is given twice.")
    return tiles, {name: value.strip(" ,") for name, value in zip(names, rest[1::2], strict=True)}


def _packing(tiles: Shape, clauses: dict[str, str], rank: int) -> Packing:
    if len(tiles) > rank:
        raise InputError(f"There are too few dimensions for {len(tiles)} tiles.")
    axes = tuple(range(rank))
    dims = _numbers(clauses["dims"], "0,1") if "dims" in clauses else axes[-len(tiles) :]
    if not len(set(dims) & set(axes)) == len(dims) == len(tiles):
        raise InputError(f"dims must give each tile its own dimension from 0 to {rank - 1}.")
    return Packing(
        tiles, dims, _permutation(clauses["outer"], rank) if "outer" in clauses else axes
    )


def _pack(text: str, shape: Shape) -> _Reading:
    packing = _packing(*_clauses(text, ("dims", "outer")), len(shape))
    return _spelled_packing(packing), packing.pack(shape)


def _unpack(text: str, shape: Shape) -> _Reading:
    tiles, clauses = _clauses(text, ("dims", "outer", "to"))
    rank = len(shape) - len(tiles)
    packing = _packing(tiles, clauses, rank)
    if shape[rank:] != tiles:
        raise InputError(f"The shape must end in the tiles, {format_shape(tiles)}.")
    spelling, steps = _spelled_packing(packing), packing.unpack(shape)
    whole = steps[-1].result
    if "to" not in clauses:
        return spelling, steps
    kept = _numbers(clauses["to"], "100x60")
    if len(kept) != rank or not all(0 <= whole[i] - kept[i] < packing.tile(i) for i in range(rank)):
        raise InputError(f"`to` may take less than one tile off {format_shape(whole)}, no more.")
    return f"{spelling} to {format_shape(kept)}", [*steps, Slice(whole, tuple(map(slice, kept)))]


_READERS: dict[str, Callable[[str, Shape], _Reading]] = {
    "reshape": _reshape,
    "transpose": _transpose,
    "pad": _pad,
    "slice": _slice,
    "pack": _pack,
    "unpack": _unpack,
}
