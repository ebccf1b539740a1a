"""How far a whole output is from its answer, whether or not that is allowed."""

import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np

from tiletune.spaces.dtypes import Array
from tiletune.spaces.tolerance import distance, overridden, usual_size


@dataclass(frozen=True)
class Deviation:
    """The `worst` and the `rms` error of an output's elements.

    `tolerance` is the worst error as a share of the element's `scale`, and so the least that would
    pass. `rms_share` is the RMS of those shares.
    """

    worst: float
    rms: float
    tolerance: float
    rms_share: float

    @classmethod
    def of(cls, found: Array, expected: Array) -> Self:
        found, expected = (each.reshape(-1).astype(np.float64) for each in (found, expected))
        apart = distance(found, expected)
        with np.errstate(divide="ignore"):
            shares = np.divide(apart, scale(expected), out=np.zeros_like(apart), where=apart > 0)
        worst, tolerance = (float(each.max(initial=0)) for each in (apart, shares))
        return cls(worst, root_mean_square(apart), tolerance, root_mean_square(shares))

    @classmethod
    def largest(cls, deviations: Iterable[Self]) -> Self:
        return cls(*map(max, zip(*map(astuple, deviations), strict=True)))

    @property
    def passing_tolerance(self) -> str:
        """Rounded up to two digits, so that it passes as it is printed."""
        if not self.tolerance:
            return "0"
        unit = 10.0 ** (math.floor(math.log10(self.tolerance)) - 1)
        return f"{(math.floor(self.tolerance / unit * 1.001) + 1) * unit:.3g}"

    def __str__(self) -> str:
        return f"worst error {self.worst:.3g}, RMS error {self.rms:.3g}"


def typical_size(values: Array) -> float:
    return usual_size(values, 0.5)


def scale(values: Array) -> Array:
    """For each of some flat values, its own size plus a typical one's."""
    return np.asarray(overridden(values, typical_size(values), 1.0))


def root_mean_square(values: Array) -> float:
    with np.errstate(over="ignore"):
        return math.sqrt(np.square(values).sum() / max(values.size, 1))
