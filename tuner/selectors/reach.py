"""The shapes that a config of a user's kernel has earned, by passing at others like them.

Only what all of its passes have in common is relied on. So a config that is right everywhere needs
unlike shapes to show it, and one that is wrong somewhere keeps the narrowest simple condition.
"""

import itertools
import math
import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from tiletune.spaces.shapes import Shape
from tiletune.spaces.symbols import common_divisor

# Every extent that is a power of two divides this.
_LARGEST_POWER = 2**48
_LEAST_TELLING_EXTENT = 8


def without_tiny(shapes: Sequence[Shape], tuned: Sequence[Shape]) -> list[Shape]:
    """Less than one vector may pass by a path of its own, and so says little of other extents."""
    least = [min(_LEAST_TELLING_EXTENT, *column) for column in zip(*tuned, strict=True)]
    return [each for each in shapes if all(map(operator.ge, each, least))]


@dataclass(frozen=True)
class Pattern:
    """Each extent is that of `origin` plus a multiple of its step, or with a step of 0 the same.

    `powers` are the axes whose extents are powers of two. Each of `ordered` is a pair of axes, of
    which the first is never the longer.
    """

    origin: Shape
    steps: tuple[int, ...]
    powers: tuple[int, ...]
    ordered: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, shapes: Sequence[Shape]) -> "Pattern":
        columns, axes = list(zip(*shapes, strict=True)), range(len(shapes[0]))
        steps = tuple(math.gcd(*(each - column[0] for each in column)) for column in columns)
        varied = [axis for axis in axes if steps[axis]]
        return cls(
            origin=shapes[0],
            steps=steps,
            powers=tuple(e for e in varied if all(n.bit_count() == 1 for n in columns[e])),
            ordered=tuple(
                (first, second)
                for first, second in itertools.permutations(varied, 2)
                if all(map(operator.le, columns[first], columns[second]))
            ),
        )

    def equal_to(self, axis: int) -> list[int]:
        """The axes whose extents equal this one's, itself among them."""
        pairs = set(self.ordered)
        return [e for e in range(len(self.steps)) if e == axis or {(e, axis), (axis, e)} <= pairs]

    def conditions(self, extents: Sequence[Any], names: Sequence[str]) -> Iterator[tuple[Any, str]]:
        """Whether these numbers or symbols meet each, and the same as the text of a rule."""
        for axis, (extent, name, step) in enumerate(zip(extents, names, self.steps, strict=True)):
            if step > 1:
                rest = self.origin[axis] % step
                yield extent % step == rest, f"{name} % {step} == {rest}"
            if axis in self.powers:
                is_power = common_divisor(extent, _LARGEST_POWER) == extent
                yield is_power, f"{name} & ({name} - 1) == 0"
        for first, second in self.ordered:
            if second not in self.equal_to(first):
                yield extents[first] <= extents[second], f"{names[first]} <= {names[second]}"
            elif first < second:
                yield extents[first] == extents[second], f"{names[first]} == {names[second]}"

    def nearest(self, shape: Shape, *, as_powers: bool = False) -> Shape:
        """A shape like this one, whose extents are on the steps and equal where they must be."""

        def extent(axis: int) -> int:
            wanted, step = min(shape[each] for each in self.equal_to(axis)), self.steps[axis]
            if not step:
                return self.origin[axis]
            wanted += (self.origin[axis] - wanted) % step
            return 1 << (wanted - 1).bit_length() if as_powers and axis in self.powers else wanted

        return tuple(map(extent, range(len(shape))))


@dataclass(frozen=True)
class Reach:
    """`bounds` has the least and the greatest product of the extents along some axes.

    Products count since an array's size is one, and its index may overflow.
    """

    pattern: Pattern
    bounds: dict[tuple[int, ...], tuple[int, int]]

    @classmethod
    def earned(
        cls, tuned: Sequence[Shape], passed: Sequence[Shape], failed: Collection[Shape]
    ) -> "Reach | None":
        """None if no simple condition tells the passes from the failures."""
        pattern = Pattern.of(without_tiny(passed, tuned))
        alike = [each for each in passed if pattern.nearest(each, as_powers=True) == each]
        return cls._unrefuted(passed, failed) or cls._unrefuted(alike, failed)

    @classmethod
    def _unrefuted(cls, passed: Sequence[Shape], failed: Collection[Shape]) -> "Reach | None":
        rank = len(passed[0])
        bounds = {}
        for size in sorted({1, 2, rank}):
            for axes in itertools.combinations(range(rank), size):
                products = [math.prod(shape[axis] for axis in axes) for shape in passed]
                bounds[axes] = min(products), max(products)
        reach = cls(Pattern.of(passed), bounds)
        return None if any(reach.within(each) & reach.fits(each) for each in failed) else reach

    def within(self, extents: Sequence[Any]) -> Any:
        """Of numbers or of symbols, as `fits` is."""
        conditions = []
        for axes, (least, greatest) in self.bounds.items():
            product = math.prod(extents[axis] for axis in axes)
            conditions += [product >= least] * (least > 1) + [product <= greatest]
        return reduce(operator.and_, conditions)

    def fits(self, extents: Sequence[Any]) -> Any:
        conditions = self.pattern.conditions(extents, [""] * len(extents))
        return reduce(operator.and_, (each for each, _ in conditions), True)
