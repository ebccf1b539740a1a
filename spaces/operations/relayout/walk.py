"""The order in which a relayout's kernel visits the result: batches of rows x columns.

Any way of writing the result's size as a product is an iteration space for the folded chain. This
module picks one for each scope, and finds how wide a vector each side of the copy allows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tiletune.spaces.index_expressions import Index, delinearize, linearize, variable
from tiletune.spaces.index_map import IndexMap
from tiletune.spaces.operations.relayout.steps import Reshape, Step, fold
from tiletune.spaces.shapes import Shape, powers_of_two

MAX_VECTOR_WIDTH = 16


@dataclass(frozen=True)
class Walk:
    """The last of `extents` gives the columns, `row_axis` the rows, and the others the batches."""

    steps: tuple[Step, ...]
    extents: Shape
    row_axis: int
    loads_along: Literal["row", "column"] = "column"

    @property
    def _batch_shape(self) -> Shape:
        return self.extents[: self.row_axis] + self.extents[self.row_axis + 1 : -1]

    @property
    def sizes(self) -> dict[str, int]:
        return {
            "batch": math.prod(self._batch_shape),
            "row": self.extents[self.row_axis],
            "column": self.extents[-1],
        }

    def _map(self, **given: Index) -> IndexMap:
        at = {name: variable(name, size) for name, size in self.sizes.items()} | given
        position = [*delinearize(at["batch"], self._batch_shape), at["column"]]
        position.insert(self.row_axis, at["row"])
        return fold(self.steps, linearize(position, self.extents))

    @cached_property
    def index_map(self) -> IndexMap:
        """In terms of `batch`, `row` and `column`."""
        return self._map()

    @property
    def store_width(self) -> int:
        return math.gcd(self.extents[-1], MAX_VECTOR_WIDTH)

    @cached_property
    def load_width(self) -> int:
        return max(filter(self._loads_whole_vectors, powers_of_two(2, MAX_VECTOR_WIDTH)), default=1)

    def _loads_whole_vectors(self, width: int) -> bool:
        """Whether each run of `width` is contiguous, aligned, and all or none of it padding."""
        size, lane = self.sizes[self.loads_along], variable("lane", width)
        if size % width:
            return False
        folded = self._map(**{self.loads_along: variable("vector", size // width) * width + lane})
        start = folded.source - lane
        return (
            "lane" not in start.variables
            and start % width == Index()
            and all(_same_for_all_lanes(b.index, b.extent, width) for b in folded.bounds)
        )


def _same_for_all_lanes(index: Index, extent: int, width: int) -> bool:
    if "lane" not in index.variables:
        return True
    return "lane" not in (index // width).variables and (extent % width == 0 or index.high < extent)


def collapsed_walk(steps: tuple[Step, ...]) -> Walk:
    """The result as one matrix. Reshapes stay in the index map, as divisions."""
    *outer, columns = _result_extents(steps)
    return Walk(steps, (math.prod(outer), columns), 0)


def expanded_walk(steps: tuple[Step, ...]) -> Walk:
    """Each dimension is split where a reshape cuts it, which takes the divisions away."""
    extents = _result_extents(steps)
    while split := _next_split(steps, extents):
        extents = split
    extents = _merged(steps, extents)
    if len(extents) == 1:
        return Walk(steps, (1, *extents), 0)
    return Walk(steps, extents, _densest_axis(steps, extents, len(extents) - 1))


def staged_walk(steps: tuple[Step, ...]) -> Walk:
    """Where the chain transposes, a tile spans the input's densest axis and the result's."""
    extents = _result_extents(steps)
    axis = _densest_axis(steps, extents, len(extents))
    return collapsed_walk(steps) if axis == len(extents) - 1 else Walk(steps, extents, axis, "row")


def _result_extents(steps: Sequence[Step]) -> Shape:
    """A reshape at the end of the chain moves nothing, so the shape before it serves."""
    moving = [step for step in steps if not isinstance(step, Reshape)]
    shape = (moving or steps)[-1].result
    return _merged(steps, tuple(extent for extent in shape if extent > 1) or (1,))


def _over_axes(steps: Sequence[Step], extents: Shape) -> IndexMap:
    axes = [variable(str(axis), extent) for axis, extent in enumerate(extents)]
    return fold(steps, linearize(axes, extents))


def _merged(steps: Sequence[Step], extents: Shape) -> Shape:
    """Joins the neighbours that every part of the map treats as one axis."""
    folded = _over_axes(steps, extents)
    sums = [folded.source, *(bound.index for bound in folded.bounds)]
    sums += [digit.operand for digit in folded.digits if digit.operand]
    factors = [{atom.key: factor for atom, factor in each.terms} for each in sums]
    merged = [extents[0]]
    for axis, extent in enumerate(extents[1:], start=1):
        if all(each.get(str(axis - 1), 0) == each.get(str(axis), 0) * extent for each in factors):
            merged[-1] *= extent
        else:
            merged.append(extent)
    return tuple(merged)


def _next_split(steps: Sequence[Step], extents: Shape) -> Shape | None:
    for digit in _over_axes(steps, extents).digits:
        for atom, factor in (digit.operand or Index()).terms:
            inner, extent = digit.divisor // math.gcd(factor, digit.divisor), atom.high + 1
            if not atom.operator and 1 < inner < extent and extent % inner == 0:
                axis = int(atom.key)
                return (*extents[:axis], extent // inner, inner, *extents[axis + 1 :])
    return None


def _densest_axis(steps: Sequence[Step], extents: Shape, count: int) -> int:
    """Which of the first `count` axes takes the shortest first step through the input."""

    def source(target: int) -> int:
        return fold(steps, Index(constant=target)).source.constant

    origin = source(0)
    strides = [abs(source(math.prod(extents[axis + 1 :])) - origin) for axis in range(count)]
    return min(reversed(range(count)), key=lambda axis: strides[axis] or math.inf)
