"""Pack and unpack, as the pads, reshapes and transposes that they stand for."""

from dataclasses import dataclass

from tiletune.spaces.operations.relayout.steps import Pad, Reshape, Step, Transpose
from tiletune.spaces.shapes import Shape, ceil_div


@dataclass(frozen=True)
class Packing:
    """Dimension `dims[i]` is cut into tiles of `tiles[i]`, and `outer` orders the tile counts."""

    tiles: Shape
    dims: tuple[int, ...]
    outer: tuple[int, ...]

    def tile(self, axis: int) -> int:
        return self.tiles[self.dims.index(axis)] if axis in self.dims else 1

    @property
    def _places(self) -> tuple[int, ...]:
        """Where each dimension, and then its tile if it has one, stands in the packed shape."""
        rank = len(self.outer)
        places = []
        for axis in range(rank):
            places.append(self.outer.index(axis))
            if axis in self.dims:
                places.append(rank + self.dims.index(axis))
        return tuple(places)

    def pack(self, shape: Shape) -> list[Step]:
        pad = Pad(shape, tuple((0, -n % self.tile(axis)) for axis, n in enumerate(shape)))
        packed = (*(ceil_div(shape[axis], self.tile(axis)) for axis in self.outer), *self.tiles)
        split = tuple(packed[place] for place in self._places)
        order = tuple(self._places.index(axis) for axis in range(len(packed)))
        return [pad, Reshape(pad.result, split), Transpose(split, order)]

    def unpack(self, packed: Shape) -> list[Step]:
        transpose = Transpose(packed, self._places)
        whole = (packed[self.outer.index(axis)] * self.tile(axis) for axis in sorted(self.outer))
        return [transpose, Reshape(transpose.result, tuple(whole))]
