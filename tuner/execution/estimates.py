"""The typical time of a kernel and its error, from launches timed by a clock that ticks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tiletune.spaces.dtypes import Array

Samples = Sequence[float] | Array

# GPU event timers advance in steps of up to about a microsecond.
LARGEST_TICK_MS = 0.0011
# Readings that differ by less than this are one tick, rounded in two ways.
_ROUNDING_MS = 1e-6
# A launch counts in full within this distance of the middle. It covers both neighbouring ticks.
_MIN_REACH_MS = 0.0015
_REACH_IN_SPREADS = 3.0
# The weight of a launch falls to nothing at this many times the reach.
_OUTLIER_IN_REACHES = 3.0
_JACKKNIFE_BLOCKS = 24
# Not 0.975: a race stops once its interval is narrow, which favours one that is narrow by luck.
_QUANTILE = 0.985


@dataclass(frozen=True)
class Estimate:
    """The logarithm of a time or of a ratio of times, and half the width of its 95% interval."""

    log: float
    margin: float

    @property
    def interval(self) -> tuple[float, float]:
        return math.exp(self.log - self.margin), math.exp(self.log + self.margin)


def typical_time(samples: Samples) -> float:
    """The mean of the samples that are not outliers, in milliseconds.

    A median snaps to a tick of the clock. A mean does not, because a kernel that lies between two
    ticks reads as either of them in just the right proportion.
    """
    return float(_typical_times(np.asarray(samples, dtype=float)))


def _typical_times(times: Array) -> Array:
    """Works along the last axis.

    Outliers fade out gradually. With a sharp limit, a whole tick's launches would count for one
    config and not for its near equal.
    """
    times = np.sort(times)
    count = times.shape[-1]
    third = (count + 1) // 3 if count > 2 else 0
    # Offsets from one of the samples are exactly zero where all are the same.
    origin = times[..., count // 2]
    offsets = times - origin[..., None]
    distances = np.abs(offsets - offsets[..., third : count - third].mean(axis=-1, keepdims=True))
    spread = np.sort(distances)[..., : count - third].mean(axis=-1, keepdims=True)
    reach = np.maximum(_REACH_IN_SPREADS * spread, _MIN_REACH_MS)
    weights = np.clip((_OUTLIER_IN_REACHES - distances / reach) / (_OUTLIER_IN_REACHES - 1), 0, 1)
    return np.asarray(origin + (weights * offsets).sum(axis=-1) / weights.sum(axis=-1))


def clock_tick(samples: Samples) -> float:
    """The longest tick that the clock can have, given these readings."""
    gaps = np.diff(np.sort(samples))
    return float(gaps[gaps > _ROUNDING_MS].min(initial=LARGEST_TICK_MS))


def launches_to_resolve(samples: Samples, relative_error: float) -> int:
    """How many launches bring the error that the ticks alone cause down to this share."""
    tick = clock_tick(samples)
    return math.ceil((tick / 2 / (relative_error * max(typical_time(samples), 2 * tick))) ** 2)


def estimate_time(samples: Samples) -> Estimate:
    return _estimate(np.array([samples], dtype=float), np.array([1.0]))


def margin_of(samples: Sequence[float]) -> float:
    """A recording or an import may have one time and no spread, and is taken as exact."""
    times = [each for each in samples if each > 0]
    return estimate_time(times).margin if len(set(times)) > 1 else 0.0


def estimate_ratio(numerator: Samples, denominator: Samples) -> Estimate:
    """The two were timed in turns, so the drift that they share adds nothing to the margin."""
    return _estimate(np.array([numerator, denominator], dtype=float), np.array([1.0, -1.0]))


def _estimate(series: Array, exponents: Array) -> Estimate:
    """A jackknife, which leaves out each block of consecutive rounds in turn.

    Neighbouring launches share their disturbances, so single launches would understate the error.
    """
    # SciPy is slow to import, and most child processes never come here.
    from scipy.special import stdtrit

    count = series.shape[1]
    typical = _typical_times(series)
    log = float(exponents @ np.log(typical))
    if count < 2:
        return Estimate(log, 0.0)
    blocks = min(count, _JACKKNIFE_BLOCKS)
    size = count // blocks
    kept = np.arange(count - size)
    kept = kept + size * (kept >= size * np.arange(blocks)[:, None])
    variance = (count - size) / size * np.var(exponents @ np.log(_typical_times(series[:, kept])))
    # Launches that all read the same tick do not prove that the next would have.
    unseen = clock_tick(series.ravel()) / (count * typical)
    error = math.sqrt(variance + unseen @ unseen)
    return Estimate(log, float(stdtrit(blocks - 1, _QUANTILE)) * error)
