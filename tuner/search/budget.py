"""When a search stops, and how far along it is."""

import time
from dataclasses import dataclass, field

from tiletune.spaces.objective import LEAST_TIME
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
