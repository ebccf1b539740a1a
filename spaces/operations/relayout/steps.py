"""The four steps that every relayout is made of, each both as NumPy and as index arithmetic.

`apply` serves the reference, and `origin` the kernel: given a position in the step's result, it
returns the position in the step's input.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tiletune.spaces.dtypes import Array
from tiletune.spaces.index_expressions import Index, delinearize, linearize
from tiletune.spaces.index_map import Bound, IndexMap
from tiletune.spaces.shapes import Shape

Position = tuple[Index, ...]


@dataclass(frozen=True)
class Reshape:
    shape: Shape
    result: Shape

    def apply(self, array: Array, padding: Array) -> Array:
        return array.reshape(self.result)

    def origin(self, position: Position) -> Position:
        return delinearize(linearize(position, self.result), self.shape)


@dataclass(frozen=True)
class Transpose:
    shape: Shape
    order: tuple[int, ...]

    @property
    def result(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.order)

    def apply(self, array: Array, padding: Array) -> Array:
        return array.transpose(self.order)

    def origin(self, position: Position) -> Position:
        return tuple(position[self.order.index(axis)] for axis in range(len(self.shape)))


@dataclass(frozen=True)
class Pad:
    shape: Shape
    widths: tuple[tuple[int, int], ...]

    @property
    def result(self) -> Shape:
        return tuple(n + sum(width) for n, width in zip(self.shape, self.widths, strict=True))

    def apply(self, array: Array, padding: Array) -> Array:
        return np.pad(array, self.widths, constant_values=padding)

    def origin(self, position: Position) -> Position:
        return tuple(i - before for i, (before, _) in zip(position, self.widths, strict=True))


@dataclass(frozen=True)
class Slice:
    shape: Shape
    slices: tuple[slice, ...]

    @property
    def _kept(self) -> list[range]:
        return [range(n)[part] for n, part in zip(self.shape, self.slices, strict=True)]

    @property
    def result(self) -> Shape:
        return tuple(map(len, self._kept))

    def apply(self, array: Array, padding: Array) -> Array:
        return array[self.slices]

    def origin(self, position: Position) -> Position:
        return tuple(
            i * kept.step + kept.start for i, kept in zip(position, self._kept, strict=True)
        )


Step = Reshape | Transpose | Pad | Slice


def fold(steps: Sequence[Step], target: Index) -> IndexMap:
    """Follows the element at offset `target` of the result back through all the steps."""
    position = delinearize(target, steps[-1].result)
    bounds: list[Bound] = []
    for step in reversed(steps):
        position = step.origin(position)
        if isinstance(step, Pad):
            padded = zip(position, step.shape, step.widths, strict=True)
            bounds += [Bound(index, extent) for index, extent, width in padded if any(width)]
    needed = tuple(bound for bound in bounds if not bound.always_holds)
    return IndexMap(linearize(position, steps[0].shape), target, needed)
