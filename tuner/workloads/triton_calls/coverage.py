"""How far a config's passes at some shapes speak for it at another.

A kernel that lacks a mask or a loop is right only where its tiles divide the size, or cover it.
Nothing says which parameter tiles which axis, so every pair of them counts.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from tiletune.spaces.config import Config
from tiletune.spaces.shapes import Shape
from tiletune.workloads.triton_calls.choices import CONFIG_FIELDS

# Exported modules have the same.
_RELATIONS: dict[str, Callable[[Any, int], Any]] = {
    "multiple of": lambda extent, tile: extent % tile == 0,
    "at least": lambda extent, tile: extent >= tile,
    "at most": lambda extent, tile: extent <= tile,
}


class TileCondition(NamedTuple):
    axis: int
    relation: str
    tile: int

    def holds(self, shape: Sequence[Any]) -> bool:
        return bool(_RELATIONS[self.relation](shape[self.axis], self.tile))


def tiles(config: Config) -> list[int]:
    """The values that may be the sizes of tiles."""
    own = (value for name, value in config.items() if name not in CONFIG_FIELDS)
    return [each for each in own if type(each) is int and each > 1]


def conditions(config: Config, passed_at: Collection[Shape], axes: int) -> list[TileCondition]:
    """Those that held wherever it passed, and that it may therefore need."""
    relations = list(_RELATIONS) if passed_at else ["multiple of"]
    found = (TileCondition(a, r, e) for a in range(axes) for r in relations for e in tiles(config))
    return [each for each in found if all(map(each.holds, passed_at))]


def doubts(needed: Iterable[TileCondition], shape: Sequence[int]) -> int:
    return sum(not each.holds(shape) for each in needed)


def variety(shapes: Iterable[Shape]) -> int:
    """How many magnitudes and alignments they have, along all axes."""
    extents = [pair for shape in shapes for pair in enumerate(shape)]
    magnitudes = {(axis, extent.bit_length()) for axis, extent in extents}
    return len(magnitudes) + len({(axis, extent & -extent) for axis, extent in extents})
