"""Re-times finalists and default interleaved, so that drift and noise hit all of them alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tiletune.spaces.dtypes import Array

# Takes a contestant's number, runs it once and returns the milliseconds.
Launcher = Callable[[int], float]

# Two builds of one kernel can differ by about this much, from their placement in memory alone.
MIN_GAIN = 1.01
_BATCH_ROUNDS = 6
_HEAT_ROUNDS, _HEAT_MS = 36, 1500.0
_MIN_FINAL_ROUNDS, _FINAL_ROUNDS, _FINAL_MS = 12, 240, 2000.0
_NARROW_INTERVAL = 1.01
_RESAMPLES = 2000
_WITHIN_REACH = 2.0


@dataclass(frozen=True)
class RaceResult:
    """`winner` is the baseline unless the interval shows a gain over it."""

    winner: int
    winner_samples: list[float]
    baseline_samples: list[float] | None
    interval: tuple[float, float] | None


def interleave(launch: Launcher, contestants: Sequence[int], rounds: int) -> Array:
    """A row of times for each round. Every other round runs backwards, which cancels drift."""
    times = np.empty((rounds, len(contestants)))
    for row, round_times in enumerate(times):
        for column in range(len(contestants))[:: -1 if row % 2 else 1]:
            round_times[column] = launch(contestants[column])
    return times


def speedup_interval(baseline: Array, challenger: Array) -> tuple[float, float]:
    """The 95% bootstrap interval of the ratio of medians, resampling whole rounds."""
    rounds = np.random.default_rng(0).integers(len(baseline), size=(_RESAMPLES, len(baseline)))
    ratios = np.median(baseline[rounds], axis=1) / np.median(challenger[rounds], axis=1)
    low, high = np.quantile(ratios, [0.025, 0.975])
    return float(low), float(high)


def run_race(launch: Launcher, count: int, baseline: int | None) -> RaceResult:
    """A heat picks the challenger, and a final of fresh launches measures it against the baseline.

    The times that won the heat are partly luck, and would overstate the speed-up.
    """
    others = [number for number in range(count) if number != baseline]
    challenger = _heat(launch, others) if others else 0
    if baseline is None or not others:
        samples = interleave(launch, [challenger], _MIN_FINAL_ROUNDS)[:, 0].tolist()
        return RaceResult(challenger, samples, None if baseline is None else samples, None)
    pair = [baseline, challenger]
    times = interleave(launch, pair, _MIN_FINAL_ROUNDS)
    low, high = speedup_interval(*times.T)
    while high / low > _NARROW_INTERVAL and len(times) < _FINAL_ROUNDS and times.sum() < _FINAL_MS:
        times = np.vstack([times, interleave(launch, pair, 2 * _BATCH_ROUNDS)])
        low, high = speedup_interval(*times.T)
    place = 1 if low > MIN_GAIN else 0
    return RaceResult(pair[place], times[:, place].tolist(), times[:, 0].tolist(), (low, high))


def time_together(launch: Launcher, count: int) -> list[float]:
    """Median times. Only those that two rounds put within reach of the fastest get more."""
    medians = interleave(launch, range(count), 2).min(axis=0)
    close = np.flatnonzero(medians <= _WITHIN_REACH * medians.min()).tolist()
    times = interleave(launch, close, _BATCH_ROUNDS)
    while len(times) < _HEAT_ROUNDS and times.sum() < _FINAL_MS and np.ptp(times, axis=0).any():
        times = np.vstack([times, interleave(launch, close, _BATCH_ROUNDS)])
    medians[close] = np.median(times, axis=0)
    return [float(each) for each in medians]


def _heat(launch: Launcher, contestants: list[int]) -> int:
    if len(contestants) == 1:
        return contestants[0]
    times = interleave(launch, contestants, _BATCH_ROUNDS)
    while len(times) < _HEAT_ROUNDS and times.sum() < _HEAT_MS and np.ptp(times, axis=0).any():
        times = np.vstack([times, interleave(launch, contestants, _BATCH_ROUNDS)])
    relative = times / np.median(times, axis=1, keepdims=True)
    return contestants[int(np.median(relative, axis=0).argmin())]
