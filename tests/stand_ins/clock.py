"""A simulated device whose event clock ticks, and the races that are run on it."""

import math
import random
from dataclasses import dataclass

from tiletune.execution.race import run_race

GAIN = 1.04
CONFIGS = 6


@dataclass(frozen=True, kw_only=True)
class Machine:
    """`noise` is the standard deviation of a launch, as a share of its time.

    With `drift`, the device starts up to 20% slow, and its speed wanders by about 3%. A share of
    `outliers` of the launches is interrupted: half of them by 1 to 30 us, half by 1.2 to 4 times.
    """

    tick_us: float = 0.0
    noise: float = 0.01
    drift: bool = False
    outliers: float = 0.0


class Clock:
    """A launcher for kernels that take `true_us`. Each launch starts at a random phase."""

    def __init__(self, machine, true_us, rng):
        self._machine, self._true_us, self._rng = machine, true_us, rng
        self._cold, self._wander = rng.uniform(0, 0.2), 0.0
        self.launches = 0

    def __call__(self, number=0):
        machine, rng = self._machine, self._rng
        self.launches += 1
        time = self._true_us[number] * rng.lognormvariate(0, machine.noise)
        if machine.drift:
            self._cold *= 0.997
            self._wander = 0.995 * self._wander + rng.gauss(0, 0.003)
            time *= 1 + self._cold + self._wander
        if rng.random() < machine.outliers:
            time = time + rng.uniform(1, 30) if rng.random() < 0.5 else time * rng.uniform(1.2, 4)
        if machine.tick_us:
            time = math.floor(rng.random() + time / machine.tick_us) * machine.tick_us
        return time / 1e3


@dataclass(frozen=True)
class Score:
    """Shares of the races, and the mean number of launches in one."""

    covered: float
    found: float
    false_gains: float
    launches: float


def score(machine, races, seed, shortest_us=3, longest_us=25):
    """Runs `races` in which just one config gains 4% on the others, and as many among equals."""
    rng = random.Random(f"{seed} {machine}")
    covered = found = false_gains = launches = 0
    for _ in range(races):
        time_us = shortest_us * (longest_us / shortest_us) ** rng.random()
        best = rng.randrange(1, CONFIGS)
        true_us = [time_us if number == best else time_us * GAIN for number in range(CONFIGS)]
        clock = Clock(machine, true_us, rng)
        race = run_race(clock, CONFIGS, 0)
        # An interval about the wrong challenger counts as a miss.
        covered += race.interval[0] <= GAIN <= race.interval[1]
        found += race.winner == best
        launches += clock.launches
        clock = Clock(machine, [time_us] * CONFIGS, rng)
        race = run_race(clock, CONFIGS, 0)
        covered += race.interval[0] <= 1 <= race.interval[1]
        false_gains += race.winner != 0
        launches += clock.launches
    return Score(covered / races / 2, found / races, false_gains / races, launches / races / 2)
