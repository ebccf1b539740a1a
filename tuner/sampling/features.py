"""Describes configs to the model by what tends to decide a kernel's speed.

That is sizes on a log scale, their alignment, and products of two sizes (a workgroup, a tile).
Only the types and arithmetic of the values are used, never a parameter's name.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from tiletune.sampling.layout import Layout, is_ordered, is_power_of_two, is_size
from tiletune.spaces.dtypes import Array
from tiletune.spaces.space import Space

# Prior medians of the kernel's weights, relative to that of a parameter's own coordinate.
_DERIVED_WEIGHT = 0.4
_LABEL_WEIGHT = 0.08
_UNORDERED_LABEL_WEIGHT = 0.6
# The weights are scaled to put two random configs this far apart, for any number of parameters.
_MEAN_DISTANCE = 2.25
_MAX_PRODUCTS = 48
# Prior deviations of a score: across a parameter's range, for each squared doubling from the middle
# of a size's range, and for each squared deviation of the product of all sizes from its mean.
_SLOPE_SIGMA, _MIDDLE_SIGMA, _VOLUME_SIGMA = 1.1, 0.07, 0.44


@dataclass(frozen=True)
class Points:
    """One column for each config.

    `coordinates` are compared by distance and `labels` by equality. A score is in part a weighted
    sum of `trends`, which reaches far from any trial. `hints` hold what each related run says of
    a config, and are the last of the coordinates too.
    """

    coordinates: Array
    labels: Array
    trends: Array
    hints: Array

    @cached_property
    def squares(self) -> Array:
        return np.asarray(np.square(self.coordinates))

    def __len__(self) -> int:
        return int(self.coordinates.shape[1])

    def __getitem__(self, columns: Array | list[int]) -> "Points":
        parts = (self.coordinates, self.labels, self.trends, self.hints)
        return Points(*(each[:, columns] for each in parts))


@dataclass(frozen=True)
class _Coordinate:
    """A sum of terms, each a parameter's position and a number for each of its values."""

    terms: tuple[tuple[int, Array], ...]
    weight: float

    def of(self, codes: Array) -> Array:
        return np.asarray(sum(table.take(codes[:, position]) for position, table in self.terms))


def _coordinates(space: Space) -> list[_Coordinate]:
    coordinates, logs = [], []
    for position, parameter in enumerate(space.parameters):
        values = parameter.column
        if is_size(parameter):
            logs.append((position, np.log2(values)))
            alignment = (position, np.log2(values & -values))
            coordinates += [
                _Coordinate((logs[-1],), 1),
                _Coordinate((alignment,), _DERIVED_WEIGHT),
                _Coordinate(((position, is_power_of_two(values)),), _DERIVED_WEIGHT),
            ]
        elif is_ordered(parameter) or len(values) == 2:
            order = values.argsort().argsort() if is_ordered(parameter) else np.arange(2)
            coordinates.append(_Coordinate(((position, order),), 1))
    # Parameters that belong together tend to be declared together.
    pairs = sorted(combinations(logs, 2), key=lambda pair: pair[1][0] - pair[0][0])
    return coordinates + [_Coordinate(pair, _DERIVED_WEIGHT) for pair in pairs[:_MAX_PRODUCTS]]


class Features:
    """Scaled to [0, 1] on `sample`, without those that are constant or repeated there."""

    def __init__(self, space: Space, sample: Array) -> None:
        self._space, self.layout = space, Layout(space)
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
        volumes = self.layout.doublings(sample).sum(axis=1)
        self._volume = volumes.mean(), max(volumes.std(), 1e-3)
        self._mean_trends = self._trends(sample).mean(axis=1, keepdims=True)
        self.prior_weights = self._prior_weights(self.of(sample))

    def _prior_weights(self, sample: Points) -> Array:
        weights = [coordinate.weight for coordinate, _, _ in self._coordinates] + [
            _LABEL_WEIGHT if is_ordered(self._space.parameters[i]) else _UNORDERED_LABEL_WEIGHT
            for i in self._labelled
        ]
        differing = [1 - np.square(np.bincount(row) / len(row)).sum() for row in sample.labels]
        mean_distance = np.dot(weights, np.r_[2 * sample.coordinates.var(axis=1), differing])
        return np.asarray(np.array(weights) * _MEAN_DISTANCE / max(mean_distance, 1e-9))

    def _trends(self, codes: Array) -> Array:
        """The first trials tell their signs: which end of a range is good, or else its middle."""
        volumes = self.layout.doublings(codes).sum(axis=1)
        mean, deviation = self._volume
        rows = [
            _SLOPE_SIGMA * self.layout.places(codes).T[1:],
            _MIDDLE_SIGMA * self.layout.off_middle(codes),
            _VOLUME_SIGMA * np.square((volumes - mean) / deviation),
        ]
        return np.vstack(rows, dtype=np.float32)

    def of(self, codes: Array) -> Points:
        coordinates = np.empty((len(self._coordinates), len(codes)), dtype=np.float32)
        for row, (coordinate, low, span) in zip(coordinates, self._coordinates, strict=True):
            row[:] = (coordinate.of(codes) - low) / span
        labels = np.ascontiguousarray(codes.T[self._labelled])
        return Points(coordinates, labels, self._trends(codes) - self._mean_trends, coordinates[:0])
