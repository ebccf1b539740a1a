"""A setup's trials, as its objective sees them."""

import math
from collections.abc import Iterable

from tiletune.db.records import Trial
from tiletune.reports.wording import metric_title
from tiletune.spaces.objective import TIME_METRIC, Objective

# What users trade against time, so these come before a profiler's many counters.
_TRADED = ("energy", "error", "power")
_MAX_PLOTTED = 1e30


def value_of(trial: Trial, metric: str) -> float | None:
    return trial.time_ms if metric == TIME_METRIC else trial.metrics.get(metric)


def plotted_value(trial: Trial, metric: str) -> float | None:
    """Other tuners write the largest float for "no value", and an axis overflows near it."""
    if (value := value_of(trial, metric)) is None:
        return None
    return 0.0 if abs(value) < 1 / _MAX_PLOTTED else max(-_MAX_PLOTTED, min(value, _MAX_PLOTTED))


class PlottedTrials:
    """The trials that passed and have the objective's metric, in the order of their measurement.

    `numbers` are their places among all the trials, from 1, and `values` their metric, as plotted.
    """

    def __init__(self, trials: Iterable[Trial], objective: Objective) -> None:
        self.objective, self.title = objective, metric_title(objective.metric)
        self.trials: list[Trial] = []
        self.numbers: list[int] = []
        self.values: list[float] = []
        for number, each in enumerate(trials, 1):
            if each.time_ms and (value := plotted_value(each, objective.metric)) is not None:
                self.trials.append(each)
                self.numbers.append(number)
                self.values.append(value)

    def metrics(self) -> list[str]:
        """The names of the trials' metrics, the most telling first."""
        names = {name: None for each in self.trials for name in each.metrics}
        return sorted(
            names,
            key=lambda name: (
                name != self.objective.metric,
                not self.varies(name),
                not any(word in name.lower() for word in _TRADED),
            ),
        )

    def varies(self, metric: str) -> bool:
        return len({each.metrics[metric] for each in self.trials if metric in each.metrics}) > 1

    def second_metric(self) -> str | None:
        """What to plot time against. A rate such as GB/s only restates the time, so comes last."""
        names = [name for name in self.metrics() if self.varies(name)]
        return min(names, key=self._is_rate, default=None)

    def _is_rate(self, metric: str) -> bool:
        work = [e.metrics[metric] * (e.time_ms or 0) for e in self.trials if metric in e.metrics]
        return math.isclose(min(work), max(work), rel_tol=1e-3)
