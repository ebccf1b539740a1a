"""Describes configs to the model by what tends to decide a kernel's speed.

That is sizes on a log scale, their alignment, and products of two sizes (a workgroup, a tile).
Only the types and arithmetic of the values are used, never a parameter's name.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from tiletune.spaces.dtypes import Array
from tiletune.spaces.space import Parameter, Space

# Prior medians of the kernel's weights.
_MAIN_WEIGHT = 0.4
_DERIVED_WEIGHT = 0.1
_LABEL_WEIGHT = 0.04
_UNORDERED_LABEL_WEIGHT = 0.25
# With many parameters the weights shrink, or any two configs would seem unrelated.
_MAX_MEAN_DISTANCE = 1.5
_MAX_PRODUCTS = 48


@dataclass(frozen=True)
class Points:
    """One column for each config.

    `coordinates` are compared by distance and `labels` by equality. `hints` hold what each related
    run says of a config, and are the last of the coordinates too.
    """

    coordinates: Array
    labels: Array
    hints: Array

    @cached_property
    def squares(self) -> Array:
        return np.asarray(np.square(self.coordinates))

    def __len__(self) -> int:
        return int(self.coordinates.shape[1])

    def __getitem__(self, columns: Array | list[int]) -> "Points":
        return Points(self.coordinates[:, columns], self.labels[:, columns], self.hints[:, columns])


@dataclass(frozen=True)
class _Coordinate:
    """A sum of terms, each a parameter's position and a number for each of its values."""

    terms: tuple[tuple[int, Array], ...]
    weight: float

    def of(self, codes: Array) -> Array:
        return np.asarray(sum(table.take(codes[:, position]) for position, table in self.terms))


def is_ordered(parameter: Parameter) -> bool:
    return all(type(value) in (int, float) for value in parameter.values)


def _is_size(parameter: Parameter) -> bool:
    positive = all(type(value) is int and 0 < value < 2**63 for value in parameter.values)
    return positive and len(parameter.values) > 2


def _coordinates(space: Space) -> list[_Coordinate]:
    coordinates, logs = [], []
    for position, parameter in enumerate(space.parameters):
        values = parameter.column
        if _is_size(parameter):
            logs.append((position, np.log2(values)))
            alignment = (position, np.log2(values & -values))
            coordinates += [
                _Coordinate((logs[-1],), _MAIN_WEIGHT),
                _Coordinate((alignment,), _DERIVED_WEIGHT),
            ]
        elif is_ordered(parameter) or len(values) == 2:
            order = values.argsort().argsort() if is_ordered(parameter) else np.arange(2)
            coordinates.append(_Coordinate(((position, order),), _MAIN_WEIGHT))
    # Parameters that belong together tend to be declared together.
    pairs = sorted(combinations(logs, 2), key=lambda pair: pair[1][0] - pair[0][0])
    return coordinates + [_Coordinate(pair, _DERIVED_WEIGHT) for pair in pairs[:_MAX_PRODUCTS]]


class Features:
    """Scaled to [0, 1] on `sample`, without those that are constant or repeated there."""

    def __init__(self, space: Space, sample: Array) -> None:
        self._space = space
        distinct: dict[bytes, tuple[_Coordinate, float, float]] = {}
        for coordinate in _coordinates(space):
            column = coordinate.of(sample)
            if (span := np.ptp(column)) > 1e-9:
                scaled = (column - column.min()) / span
                distinct.setdefault(scaled.round(6).tobytes(), (coordinate, column.min(), span))
        self._coordinates = list(distinct.values())
        self._labelled = [
            position
            for position, each in enumerate(space.parameters)
            if len(each.values) > 2 and not all(type(value) is float for value in each.values)
        ]
        self.prior_weights = self._prior_weights(self.of(sample))

    def _prior_weights(self, sample: Points) -> Array:
        weights = [coordinate.weight for coordinate, _, _ in self._coordinates] + [
            _LABEL_WEIGHT if is_ordered(self._space.parameters[i]) else _UNORDERED_LABEL_WEIGHT
            for i in self._labelled
        ]
        differing = [1 - np.square(np.bincount(row) / len(row)).sum() for row in sample.labels]
        mean_distance = np.dot(weights, np.r_[2 * sample.coordinates.var(axis=1), differing])
        return np.asarray(np.array(weights) / max(1, mean_distance / _MAX_MEAN_DISTANCE))

    def rougher_weights(self, factor: float) -> Array:
        """Prior weights under which configs that are as far apart have less in common."""
        count = len(self._coordinates)
        return np.asarray(np.r_[factor * self.prior_weights[:count], self.prior_weights[count:]])

    def of(self, codes: Array) -> Points:
        coordinates = np.empty((len(self._coordinates), len(codes)), dtype=np.float32)
        for row, (coordinate, low, span) in zip(coordinates, self._coordinates, strict=True):
            row[:] = (coordinate.of(codes) - low) / span
        return Points(coordinates, np.ascontiguousarray(codes.T[self._labelled]), coordinates[:0])


class Trends:
    """One row for each config: a 1, then each ordered parameter's place from -0.5 to 0.5.

    A size's place is on a log scale. `is_size` says which of the parameters are sizes.
    """

    def __init__(self, space: Space) -> None:
        self._places, sizes = [], []
        for position, parameter in enumerate(space.parameters):
            values = parameter.column
            if len(values) == 2 or (len(values) > 2 and is_ordered(parameter)):
                order = values.argsort().argsort() if is_ordered(parameter) else np.arange(2)
                scale = np.log2(values) if _is_size(parameter) else order
                self._places.append((position, (scale - scale.min()) / np.ptp(scale) - 0.5))
                sizes.append(_is_size(parameter))
        self.is_size = np.array(sizes, dtype=bool)

    def of(self, codes: Array) -> Array:
        columns = (places.take(codes[:, position]) for position, places in self._places)
        return np.column_stack([np.ones(len(codes)), *columns]).astype(np.float32)


def count_powers_of_two(space: Space, codes: Array) -> Array:
    """How many of each config's sizes are powers of two."""
    counts = np.zeros(len(codes))
    for parameter, column in zip(space.parameters, codes.T, strict=True):
        if _is_size(parameter):
            counts += (np.bitwise_count(parameter.column) == 1).take(column)
    return counts
