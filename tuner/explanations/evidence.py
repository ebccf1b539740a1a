"""What is known of configs: from a search's trials, or from timing them in turns."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from tiletune.db.records import Setup, Trial, config_key
from tiletune.execution.estimates import Estimate, estimate_ratio, margin_of
from tiletune.execution.race import MIN_GAIN
from tiletune.execution.scoring import Turns
from tiletune.search.ranking import Contest
from tiletune.spaces.config import Config, Value, is_compilers_choice
from tiletune.spaces.objective import LEAST_TIME, Objective, format_number
from tiletune.spaces.space import Space

# A config without its derived values. None stands for a parameter that it lacks.
Point = Mapping[str, Value | None]

# Times that were taken minutes apart differ by more than their own spread shows.
_MIN_GAIN_APART = 1.05


@dataclass(frozen=True)
class Gain:
    """How many times better one config is than another.

    Unless `is_ratio`, some values are not positive, and `factor` only orders the configs.
    `amount` is how much better it is in `metric`.
    """

    factor: float
    interval: tuple[float, float] | None
    is_proven: bool
    is_ratio: bool
    amount: float
    metric: str

    @property
    def ratio(self) -> float | None:
        return self.factor if self.is_ratio else None

    @property
    def ratio_interval(self) -> tuple[float, float] | None:
        return self.interval if self.is_ratio else None

    def __str__(self) -> str:
        if self.is_ratio:
            return f"{self.factor:.2f}x"
        return f"{format_number(self.amount)} in {self.metric}"


class Evidence:
    """A setup's trials, by their parameters. `space` is None where the workload is out of reach."""

    def __init__(
        self, setup: Setup, objective: Objective, trials: Iterable[Trial], space: Space | None
    ) -> None:
        self.setup, self.objective, self.space = setup, objective, space
        self.trials = list(trials)
        self.names = space.names if space else _parameters_of(setup, self.trials)
        self._by_point = {self._key(self.point(each.config)): each for each in self.trials}
        self.valued = [each for each in self.trials if self.value(each) is not None]
        values = [cast(float, self.value(each)) for each in self.valued]
        self.loss = objective.loss_among(values or [1.0])

    def point(self, config: Config) -> Point:
        if is_compilers_choice(config):
            return {}
        implied = self.space.implied if self.space else {}
        return {name: config.get(name, implied.get(name)) for name in self.names}

    def _key(self, point: Point) -> tuple[Value | None, ...]:
        return tuple(point.values())

    def find(self, point: Point) -> Trial | None:
        return self._by_point.get(self._key(point))

    def passed(self, point: Point) -> Trial | None:
        """Its trial, if that has a value of the objective."""
        trial = self.find(point)
        return trial if trial and self.value(trial) is not None else None

    def value(self, trial: Trial) -> float | None:
        return self.objective.value(trial.time_ms, trial.metrics)

    def fault(self, trial: Trial) -> str:
        """Why a trial has no value."""
        lacks = f"has no value of {self.objective.metric}"
        return lacks if trial.time_ms else f"ends in {trial.status}"

    def cost(self, trial: Trial) -> float | None:
        """Its value, with the sign that makes lower better."""
        value = self.value(trial)
        return -value if value and self.objective.maximize else value

    def log_loss(self, trial: Trial) -> float:
        return math.log(self.loss(cast(float, self.value(trial))))

    def gain(self, before: Trial, after: Trial) -> Gain:
        """Both have passed."""
        ratio = self.objective.gain(self.value(after), self.value(before))
        log = math.log(ratio) if ratio else self.log_loss(before) - self.log_loss(after)
        margin, least = self._uncertainty(before, after)
        estimate = Estimate(log, margin)
        interval = estimate.interval if margin else None
        amount = cast(float, self.cost(before)) - cast(float, self.cost(after))
        is_proven, metric = estimate.interval[0] > least, self.objective.metric
        return Gain(math.exp(log), interval, is_proven, ratio is not None, amount, metric)

    def _uncertainty(self, before: Trial, after: Trial) -> tuple[float, float]:
        """The margin of a gain, and the least gain that counts."""
        if self.setup.is_recorded:
            return 0.0, MIN_GAIN
        if self.objective != LEAST_TIME or before is after or are_twins(before, after):
            return 0.0, _MIN_GAIN_APART
        margins = margin_of(before.samples_ms), margin_of(after.samples_ms)
        return math.hypot(*margins), _MIN_GAIN_APART


class InterleavedEvidence(Evidence):
    """Of the trials that passed, it knows only those that took turns.

    `columns` gives each one's column of `turns`, by its config's key.
    """

    def __init__(
        self,
        stored: Evidence,
        timed: Sequence[Trial],
        columns: Mapping[str, int],
        turns: Turns,
        contest: Contest,
    ) -> None:
        failed = [each for each in stored.trials if stored.value(each) is None]
        super().__init__(stored.setup, stored.objective, [*failed, *timed], stored.space)
        self._columns, self._turns, self._contest = columns, turns, contest

    def _uncertainty(self, before: Trial, after: Trial) -> tuple[float, float]:
        columns = [self._columns[config_key(each.config)] for each in (before, after)]
        if self.setup.is_recorded or self._contest.is_exact or not np.ptp(columns):
            return 0.0, MIN_GAIN
        margin = estimate_ratio(*self._turns.scores.T[columns]).margin
        return margin / self._contest.exponent, MIN_GAIN


def are_twins(first: Trial, second: Trial) -> bool:
    return bool(first.digest) and first.digest == second.digest


def _parameters_of(setup: Setup, trials: Sequence[Trial]) -> tuple[str, ...]:
    """Those searched last, and any that an earlier search varied. Derived values are neither."""
    names, first = dict.fromkeys(setup.parameters), dict[object, Config]()
    for config in (each.config for each in trials if not is_compilers_choice(each.config)):
        alike = first.setdefault(tuple(map(config.get, setup.parameters)), config)
        if alike is not config:
            names |= {name: None for name, value in config.items() if alike.get(name) != value}
    return tuple(names)
