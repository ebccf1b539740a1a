"""When a search stops, how far along it is, and how several searches share one budget."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from tiletune.spaces.objective import LEAST_TIME, parse_objective
from tiletune.spaces.workload import Problem


@dataclass(frozen=True, kw_only=True)
class Progress:
    """Passed to a `progress` callback after each trial.

    `best_value` is the best by `objective` so far, and `best_ms` the time of that config.
    """

    problem: Problem
    trials: int
    budget: int | None
    best_ms: float | None
    seconds_left: float | None
    objective: str = str(LEAST_TIME)
    best_value: float | None = None

    def __str__(self) -> str:
        trials = f"{self.trials}/{self.budget}" if self.budget else self.trials
        best = "none" if self.best_ms is None else f"{self.best_ms:.4g} ms"
        if self.objective != str(LEAST_TIME) and self.best_value is not None:
            best = f"{parse_objective(self.objective).metric}={self.best_value:.4g} in {best}"
        left = "" if self.seconds_left is None else f", {self.seconds_left:.0f} s left"
        # A model's flags are the same for all its dispatches, and would push the rest off the line.
        options = {name: each for name, each in self.problem.options.items() if name != "flags"}
        problem = replace(self.problem, options=options)
        return f"{problem}: {trials} trials, best so far {best}{left}"


@dataclass(frozen=True, kw_only=True)
class Budget:
    """`trials` counts earlier runs' trials too. `seconds` counts from this object's creation."""

    trials: int | None
    seconds: float | None
    until_converged: bool
    started: float = field(default_factory=time.monotonic)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def out_of_time(self) -> bool:
        return self.seconds is not None and self.elapsed >= self.seconds

    def allows(self, trials: int) -> bool:
        return (self.trials is None or trials <= self.trials) and not self.out_of_time

    def seconds_left(self, trials: int, seconds_per_trial: float | None) -> float | None:
        estimates = [] if self.seconds is None else [self.seconds - self.elapsed]
        if self.trials is not None and seconds_per_trial is not None:
            estimates.append((self.trials - trials) * seconds_per_trial)
        return max(min(estimates), 0.0) if estimates else None


def share_out(
    whole: Budget,
    trials: int | None,
    weights: Mapping[int, float],
    search: Callable[[int, Budget], int],
    least: int = 1,
) -> None:
    """Calls `search` with each key of `weights` in turn, and its share of the trials and the time.

    `search` returns how many trials it has, and what it leaves over goes to those after it. Each
    gets at least `least` of the `trials`. If they are None, each gets all of `whole.trials`.
    """
    waiting = dict(weights)
    for number, weight in weights.items():
        share, own, seconds = weight / (sum(waiting.values()) or 1), whole.trials, None
        if trials is not None:
            # Rounding first keeps the last bit of a float from costing a trial.
            own = least + math.ceil(round((trials - least * len(waiting)) * share, 6))
        if whole.seconds is not None:
            # Half of the time is shared evenly, since even a short search must start and finish.
            seconds = (whole.seconds - whole.elapsed) * (share + 1 / len(waiting)) / 2
        used = search(number, replace(whole, trials=own, seconds=seconds, started=time.monotonic()))
        if trials is not None and own is not None:
            trials -= min(used, own)
        del waiting[number]


def weight_after(known_shapes: int) -> float:
    """The weight of a shape, over that of the first. Each one has less left to find out."""
    return 2 / (known_shapes + 2)
