"""The table of a setup's leading configs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tiletune.db.records import Trial
from tiletune.reports.ranking import PlottedTrials
from tiletune.search.ranking import Ranking
from tiletune.spaces.config import Config
from tiletune.spaces.objective import TIME_METRIC

Held = TypeVar("Held")

LEADING_CONFIGS = 10
MAX_METRIC_COLUMNS = 4


@dataclass(frozen=True)
class Leader:
    """`marks` says if it is the winner or the default."""

    rank: int
    marks: Sequence[str]
    trial: Trial


class Leaders:
    """`metrics` and `resources` name the columns. `other_metrics` are those that did not fit."""

    def __init__(self, plotted: PlottedTrials, marked: Mapping[str, Trial]) -> None:
        """The marked trials are listed too, wherever they rank."""
        ranked = [
            Leader(rank, [name for name in marked if marked[name].config == trial.config], trial)
            for rank, trial in enumerate(Ranking(plotted.objective).ranked(plotted.trials), 1)
        ]
        self.rows = [row for row in ranked if row.rank <= LEADING_CONFIGS or row.marks]
        trials = [row.trial for row in self.rows]
        self.shared_config = _shared([each.config for each in trials])
        self.shared_resources = _shared([each.resources for each in trials])
        resources = {name: None for each in trials for name in each.resources}
        self.resources = [name for name in resources if name not in self.shared_resources]
        metrics = [name for name in plotted.metrics() if any(name in e.metrics for e in trials)]
        shown, self.other_metrics = metrics[:MAX_METRIC_COLUMNS], metrics[MAX_METRIC_COLUMNS:]
        self.metrics = list(dict.fromkeys([plotted.objective.metric, TIME_METRIC, *shown]))

    def own_config(self, trial: Trial) -> Config:
        """Without what all the rows share."""
        return {n: value for n, value in trial.config.items() if n not in self.shared_config}


def _shared(mappings: Sequence[Mapping[str, Held]]) -> dict[str, Held]:
    """A single row shares nothing, so that it is shown whole."""
    if len(mappings) < 2:
        return {}
    first, *others = mappings
    return {n: value for n, value in first.items() if all(e.get(n) == value for e in others)}
