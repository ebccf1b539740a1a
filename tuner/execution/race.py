"""Re-times finalists and default interleaved, so that drift and noise hit all of them alike."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from tiletune.execution.estimates import (
    LARGEST_TICK_MS,
    Estimate,
    estimate_ratio,
    launches_to_resolve,
    typical_time,
)
from tiletune.spaces.dtypes import Array

# Takes a contestant's number, runs it once and returns the milliseconds.
Launcher = Callable[[int], float]

# Two builds of one kernel can differ by about this much, just from where they lie in memory.
MIN_GAIN = 1.01


@dataclass(frozen=True, kw_only=True)
class _Stage:
    """How precisely one stage of the race measures, and for how long.

    For the first `rounds` rounds, it runs until the confidence interval is within `margin`. After
    that it goes on only to reach the wider `overtime_margin`. Short kernels need this overtime,
    since one tick of the clock is a large share of their time. Overtime ends after
    `_OVERTIME_SECONDS`, because such launches cost more host time than device time.
    """

    batch: int
    rounds: int
    margin: float
    overtime_rounds: int
    overtime_margin: float
    device_ms: float


_HEAT = _Stage(
    batch=6, rounds=36, margin=0.005, overtime_rounds=720, overtime_margin=0.024, device_ms=1500
)
# A margin of 1.3% tells a gain of 4% from one of 1% in 99 races of 100.
_FINAL = _Stage(
    batch=12, rounds=240, margin=0.005, overtime_rounds=2400, overtime_margin=0.013, device_ms=2000
)
_COMPARISON = _Stage(
    batch=6, rounds=120, margin=0.015, overtime_rounds=720, overtime_margin=0.024, device_ms=2000
)
_OVERTIME_SECONDS = 3.0
# The times are tested after every few rounds, which invites false positives. So a lead counts as
# clear only when it is well beyond its margin.
_CLEAR_IN_HEAT, _CLEAR_IN_FINAL = 1.5, 3.0
# Overtime is not spent on a challenger whose gain is known to be below this.
_WORTH_OVERTIME = 1.025
# A large gain needs no fine margin: 2x is measured to 1.7%, and 20x to 8%. Each further round
# would launch the slow default again.
_GAIN_IN_MARGINS = 40
# A kernel's place in memory can also add tens of nanoseconds to every one of its launches.
_PLACEMENT_MS = 2e-5
# On a CPU the time includes the driver's own work, which depends on where a kernel was loaded.
_PLACEMENT_MS_ON_CPU = 2e-4
_WITHIN_REACH = 2.0
_TABLE_ERROR = 0.01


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


class _Rounds:
    """The times of one stage so far: a row for each round, and a column for each contestant."""

    def __init__(self, launch: Launcher, contestants: Sequence[int], stage: _Stage) -> None:
        self._launch, self._stage = launch, stage
        self._deadline = time.monotonic() + _OVERTIME_SECONDS
        self.contestants = list(contestants)
        self.times = interleave(launch, contestants, stage.batch)
        self._device_ms = self.times.sum()

    @property
    def in_overtime(self) -> bool:
        return len(self.times) >= self._stage.rounds

    def is_precise(self, estimate: Estimate) -> bool:
        stage = self._stage
        return estimate.margin <= (stage.overtime_margin if self.in_overtime else stage.margin)

    def extend(self) -> bool:
        """Runs about a quarter as many rounds again. False if the stage has used up its budget."""
        stage, count = self._stage, len(self.times)
        is_late = self.in_overtime and time.monotonic() > self._deadline
        if is_late or count >= stage.overtime_rounds or self._device_ms >= stage.device_ms:
            return False
        batches = max(1, min(count // 4, stage.overtime_rounds - count) // stage.batch)
        more = interleave(self._launch, self.contestants, batches * stage.batch)
        self.times = np.vstack([self.times, more])
        self._device_ms += more.sum()
        return True

    def keep(self, columns: Sequence[int]) -> None:
        self.contestants = [self.contestants[column] for column in columns]
        self.times = self.times[:, columns]


def run_race(
    launch: Launcher, count: int, baseline: int | None, *, on_cpu: bool = False
) -> RaceResult:
    """A heat picks the challenger, and a final of fresh launches measures it against the baseline.

    The times that won the heat are partly luck, and would overstate the speed-up.
    """
    others = [number for number in range(count) if number != baseline]
    challenger = _heat(launch, others) if others else 0
    if baseline is None or not others:
        samples = _time_evenly(launch, [challenger], _FINAL.batch, _FINAL.batch)[:, 0].tolist()
        return RaceResult(challenger, samples, None if baseline is None else samples, None)
    pair = [baseline, challenger]
    times, speedup = _final(launch, pair, _PLACEMENT_MS_ON_CPU if on_cpu else _PLACEMENT_MS)
    place = 1 if speedup.interval[0] > MIN_GAIN else 0
    return RaceResult(pair[place], times[:, place].tolist(), times[:, 0].tolist(), speedup.interval)


def run_once(launch: Launcher, count: int, baseline: int | None) -> RaceResult:
    """For an interpreter, whose times are worth no more than a launch each."""
    times = [[launch(number)] for number in range(count)]
    winner = times.index(min(times))
    return RaceResult(winner, times[winner], None if baseline is None else times[baseline], None)


def _heat(launch: Launcher, contestants: list[int]) -> int:
    """Drops those that are clearly behind, until the rest are known to be close to the leader."""
    if len(contestants) == 1:
        return contestants[0]
    rounds = _Rounds(launch, contestants, _HEAT)
    while True:
        columns = rounds.times.T
        first = int(np.argmin([typical_time(each) for each in columns]))
        leader = rounds.contestants[first]
        lags = {
            place: lag
            for place, times in enumerate(columns)
            if place != first
            and (lag := estimate_ratio(times, columns[first])).log <= _CLEAR_IN_HEAT * lag.margin
        }
        rounds.keep(sorted([first, *lags]))
        if all(map(rounds.is_precise, lags.values())) or not rounds.extend():
            return leader


def _final(launch: Launcher, pair: list[int], placement_ms: float) -> tuple[Array, Estimate]:
    """Stops on the interval's width, since stopping at the first apparent gain rewards luck."""
    rounds = _Rounds(launch, pair, _FINAL)
    while True:
        speedup = estimate_ratio(*rounds.times.T)
        is_clear = speedup.log - math.log(MIN_GAIN) > _CLEAR_IN_FINAL * speedup.margin
        # More rounds do not reduce the error that comes from a kernel's place in memory.
        placement = placement_ms / typical_time(rounds.times[:, 0])
        is_settled = is_clear or speedup.interval[1] < _WORTH_OVERTIME or speedup.margin < placement
        is_precise = rounds.is_precise(speedup) or speedup.log > _GAIN_IN_MARGINS * speedup.margin
        if is_precise or (rounds.in_overtime and is_settled) or not rounds.extend():
            break
    # A recording gives the same time at every launch, and its ratio is exact.
    is_exact = not np.ptp(rounds.times, axis=0).any()
    margin = math.hypot(speedup.margin, placement)
    return rounds.times, replace(speedup, margin=0.0 if is_exact else margin)


def compare_with_first(launch: Launcher, count: int) -> list[Estimate]:
    """How many times as fast as contestant 0 each of the others is.

    A contestant drops out once it is clearly faster or slower, or is known to be level.
    """
    found: dict[int, Estimate] = {}
    rounds = _Rounds(launch, range(count), _COMPARISON)
    while True:
        first, *others = rounds.times.T
        speedups = [estimate_ratio(first, times) for times in others]
        found |= dict(zip(rounds.contestants[1:], speedups, strict=True))
        undecided = [
            place
            for place, each in enumerate(speedups, 1)
            if abs(each.log) < _CLEAR_IN_FINAL * each.margin and not rounds.is_precise(each)
        ]
        rounds.keep([0, *undecided])
        if not (undecided and rounds.extend()):
            return [found[number] for number in range(1, count)]


def take_turns(launch: Launcher, count: int) -> Array:
    """A column of times for each contestant. None drops out, so any two can be compared."""
    stage = replace(_COMPARISON, device_ms=_COMPARISON.device_ms * count / 2)
    rounds = _Rounds(launch, range(count), stage)
    while True:
        ratios = (estimate_ratio(*pair) for pair in pairwise(rounds.times.T))
        is_exact = not np.ptp(rounds.times, axis=0).any() and rounds.in_overtime
        if is_exact or all(map(rounds.is_precise, ratios)) or not rounds.extend():
            return rounds.times


def time_together(launch: Launcher, count: int) -> list[float]:
    """Times all of them for two rounds, and then goes on with those close to the fastest."""
    typical = interleave(launch, range(count), 2).min(axis=0)
    close = np.flatnonzero(typical <= _WITHIN_REACH * typical.min() + LARGEST_TICK_MS).tolist()
    times = _time_evenly(launch, close, _HEAT.batch, _HEAT.rounds)
    typical[close] = [typical_time(column) for column in times.T]
    return [float(each) for each in typical]


def _time_evenly(launch: Launcher, contestants: list[int], batch: int, wanted: int) -> Array:
    """Runs `wanted` rounds, or as many more as the clock's ticks call for."""
    rounds = _Rounds(launch, contestants, replace(_FINAL, batch=batch, rounds=wanted))
    while True:
        fastest = rounds.times[:, rounds.times.sum(axis=0).argmin()]
        needed = launches_to_resolve(fastest, _TABLE_ERROR)
        if np.ptp(rounds.times, axis=0).any():
            needed = max(needed, wanted)
        if len(rounds.times) >= needed or not rounds.extend():
            return rounds.times
