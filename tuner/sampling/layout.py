"""Where a config lies in its space: in each parameter's range, and relative to another config."""

import numpy as np

from tiletune.spaces.codes import Code
from tiletune.spaces.dtypes import Array
from tiletune.spaces.space import Parameter, Space

# A tile may double only together with its warps, and then have room for one stage less.
_MAX_MOVED_TOGETHER = 3
# A step is to the next value, or along this part of a fine range.
_STEPS = 20


def is_ordered(parameter: Parameter) -> bool:
    return all(type(value) in (int, float) for value in parameter.values)


def is_size(parameter: Parameter) -> bool:
    positive = all(type(value) is int and 0 < value < 2**63 for value in parameter.values)
    return positive and len(parameter.values) > 2


def is_power_of_two(values: Array) -> Array:
    return np.asarray(np.bitwise_count(values) == 1)


def _looked_up(tables: dict[int, Array], codes: Array) -> Array:
    """A column for each of these parameters, with the table's entry for each config's value."""
    rows = [table.take(codes[:, position]) for position, table in tables.items()]
    return np.array(rows, dtype=np.float32).reshape(len(tables), len(codes)).T


class Layout:
    """Each method gives a row for each config. `is_size` says which of the places are of sizes.

    `counts` has the number of each parameter's values.
    """

    def __init__(self, space: Space) -> None:
        self.counts = [len(each.values) for each in space.parameters]
        self._ranks: dict[int, Array] = {}
        self._places: dict[int, Array] = {}
        self._doublings: dict[int, Array] = {}
        self._powers: dict[int, Array] = {}
        for position, parameter in enumerate(space.parameters):
            values = parameter.column
            if len(values) == 2 or (len(values) > 2 and is_ordered(parameter)):
                ranks = values.argsort().argsort() if is_ordered(parameter) else np.arange(2)
                scale = np.log2(values) if is_size(parameter) else ranks
                centred = scale - (scale.min() + scale.max()) / 2
                self._ranks[position], self._places[position] = ranks, centred / np.ptp(scale)
                if is_size(parameter):
                    self._doublings[position] = centred
                    self._powers[position] = is_power_of_two(values)
        self.is_size = np.array([each in self._doublings for each in self._places], dtype=bool)

    def places(self, codes: Array) -> Array:
        """A 1, then each ordered parameter's place from -0.5 to 0.5. Sizes are on a log scale."""
        return np.vstack([np.ones(len(codes), np.float32), _looked_up(self._places, codes).T]).T

    def doublings(self, codes: Array) -> Array:
        """How often each size has doubled from the middle of its range."""
        return _looked_up(self._doublings, codes)

    def off_middle(self, codes: Array) -> Array:
        """The squared distance from the middle of the sizes' ranges, in doublings."""
        return np.asarray(np.square(self.doublings(codes)).sum(axis=1))

    def powers_of_two(self, codes: Array) -> Array:
        """How many of the sizes are powers of two."""
        return np.asarray(_looked_up(self._powers, codes).sum(axis=1))

    def is_near(self, codes: Array, centre: Code) -> Array:
        """Whether a config differs in one parameter, or by a single step in each of a few."""
        moved, has_leapt = np.zeros(len(codes), dtype=int), np.zeros(len(codes), dtype=bool)
        for position, (column, own) in enumerate(zip(codes.T, centre, strict=True)):
            moved += column != own
            if (ranks := self._ranks.get(position)) is not None:
                has_leapt |= (abs(ranks - ranks[own]) > max(1, len(ranks) / _STEPS)).take(column)
        return np.asarray(moved <= np.where(has_leapt, 1, _MAX_MOVED_TOGETHER))
