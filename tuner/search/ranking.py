"""Orders a search's trials by its objective, and tells a race how to score the finalists."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import cast

from tiletune.db.records import Trial
from tiletune.execution.scoring import Scoring
from tiletune.search.metrics import Metrics
from tiletune.spaces.objective import LEAST_TIME, POWER, Objective

_NUDGE = 1.05
# A metric shows what it depends on when that changes. The large factors find steps, such as limits.
_PROBES = (_NUDGE, 0.5, 2.0, 1e-6, 1e6)
# The score of a turn that has no value, and the handicap of a config that is beaten for certain.
_FAR_BEHIND = 1e6
# A race gives each stage about two seconds. At this size, it holds only its first batch of windows.
_WINDOW_SCORE = 1000.0


@dataclass(frozen=True)
class Contest:
    """How finalists are raced. Scores are losses raised to `exponent`. Without any, times decide.

    With `is_exact`, the objective has no noise, and the race only settles a tie by time.
    """

    scoring: Scoring | None = None
    exponent: float = 1.0
    is_exact: bool = False


@dataclass(frozen=True)
class Ranking:
    """`power_seconds` is the window in which power is measured, if it is."""

    objective: Objective = LEAST_TIME
    metrics: Metrics | None = None
    power_seconds: float | None = None

    @property
    def is_by_time(self) -> bool:
        return self.objective == LEAST_TIME

    def value(self, trial: Trial) -> float | None:
        return self.objective.value(trial.time_ms, trial.metrics)

    def cost(self, trial: Trial) -> float | None:
        return self.objective.cost(trial.time_ms, trial.metrics)

    def ranked(self, trials: Iterable[Trial]) -> list[Trial]:
        """Those that have a value, the best first. Of equals, the fastest."""
        valued = (each for each in trials if self.cost(each) is not None)
        return sorted(valued, key=lambda each: (self.cost(each), each.time_ms))

    def loss_among(self, trials: Iterable[Trial]) -> Callable[[Trial], float]:
        loss = self.objective.loss_among([cast(float, self.value(each)) for each in trials])
        return lambda trial: loss(cast(float, self.value(trial)))

    def identity(self, trial: Trial) -> object:
        """Equal for trials that need no race. Configs of one binary may differ in a metric."""
        return trial.digest if self.is_by_time else (trial.digest, self.cost(trial))

    def computed(self, trial: Trial, *, warns: bool = True) -> Trial:
        """The trial with today's metrics."""
        if self.metrics is None or trial.time_ms is None:
            return trial
        found = self.metrics.compute(trial.config, trial.time_ms, trial.metrics, warns=warns)
        return replace(trial, metrics=found)

    def remeasured(self, trial: Trial, time_ms: float, watts: float | None = None) -> Trial:
        """The trial as it would be with this time and power."""
        metrics = trial.metrics if watts is None else {**trial.metrics, POWER: watts}
        return self.computed(replace(trial, time_ms=time_ms, metrics=metrics), warns=False)

    def _steepness(self, trial: Trial) -> float:
        """By how many percent the loss changes with 1% more time."""
        nudged = self.remeasured(trial, cast(float, trial.time_ms) * _NUDGE)
        if self.value(nudged) is None:
            return 1.0
        return abs(math.log(self.loss_among([trial])(nudged), _NUDGE))

    def _follows_time(self, trials: Sequence[Trial]) -> bool:
        return any(
            self.value(self.remeasured(each, cast(float, each.time_ms) * factor))
            != self.value(each)
            for each in trials
            for factor in _PROBES
        )

    def _follows_power(self, trials: Sequence[Trial]) -> bool:
        return self.power_seconds is not None and any(
            self.value(self.remeasured(each, each.time_ms, watts * factor)) != self.value(each)
            for each in trials
            if each.time_ms and (watts := each.metrics.get(POWER))
            for factor in _PROBES
        )

    def is_exact(self, trials: Sequence[Trial]) -> bool:
        """Whether measuring these again would give the same values."""
        return not (self._follows_time(trials) or self._follows_power(trials))

    def contest(self, trials: Sequence[Trial], *, breaks_ties: bool) -> Contest:
        """For trials that have a value. Their places in `trials` are their numbers in the race."""
        if self.is_by_time:
            return Contest()
        is_exact, leader = self.is_exact(trials), self.ranked(trials)[0]
        if is_exact and breaks_ties:
            handicaps = [1 if self.cost(e) == self.cost(leader) else _FAR_BEHIND for e in trials]
            return Contest(Scoring(lambda number, ms, _: ms * handicaps[number]), is_exact=True)
        # A metric such as time**4 magnifies noise. Its root needs the margin that a time needs.
        exponent = 1 / max(1.0, self._steepness(leader))
        seconds = self.power_seconds if self._follows_power(trials) else None
        scale = _WINDOW_SCORE if seconds else 1.0 if is_exact else cast(float, leader.time_ms)
        loss = self.loss_among(trials)

        def score(number: int, time_ms: float, watts: float | None) -> float:
            turn = self.remeasured(trials[number], time_ms, watts)
            has_value = self.value(turn) is not None
            return scale * (float(loss(turn) ** exponent) if has_value else _FAR_BEHIND)

        return Contest(Scoring(score, seconds), exponent, is_exact)
