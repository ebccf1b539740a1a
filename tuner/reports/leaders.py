"""The table of a setup's leading configs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tiletune.db.records import Trial
from tiletune.reports.ranking import PlottedTrials
from tiletune.spaces.config import Config
from tiletune.spaces.objective import TIME_METRIC

Held = TypeVar("Held")

LEADING_CONFIGS = 10
MAX_METRIC_COLUMNS = 4


@dataclass(frozen=True)
class Leader:
    """`marks` says if it is the winner or the default. `config` lacks what all the rows share."""

    rank: int
    marks: Sequence[str]
    trial: Trial
    config: Config


@dataclass(frozen=True, kw_only=True)
class Leaders:
    """`metrics` and `resources` name the columns. `other_metrics` are those that did not fit."""

    rows: Sequence[Leader]
    metrics: Sequence[str]
    other_metrics: Sequence[str]
    resources: Sequence[str]
    shared_config: Config
    shared_resources: Mapping[str, int]


def leaders_of(ranking: PlottedTrials, marked: Mapping[str, Trial]) -> Leaders:
    """The marked trials are listed too, wherever they rank."""
    ranked = [
        (rank, trial)
        for rank, trial in enumerate(ranking.best_first(), 1)
        if rank <= LEADING_CONFIGS or any(trial.config == each.config for each in marked.values())
    ]
    trials = [trial for _, trial in ranked]
    shared_config = _shared([each.config for each in trials])
    shared_resources = _shared([each.resources for each in trials])
    metrics = [name for name in ranking.metrics() if any(name in e.metrics for e in trials)]
    shown = metrics[:MAX_METRIC_COLUMNS]
    first = ranking.objective.metric
    return Leaders(
        rows=[
            Leader(
                rank,
                [name for name, each in marked.items() if each.config == trial.config],
                trial,
                {name: value for name, value in trial.config.items() if name not in shared_config},
            )
            for rank, trial in ranked
        ],
        metrics=list(dict.fromkeys([first, TIME_METRIC, *shown])),
        other_metrics=metrics[MAX_METRIC_COLUMNS:],
        resources=list({n: None for e in trials for n in e.resources if n not in shared_resources}),
        shared_config=shared_config,
        shared_resources=shared_resources,
    )


def _shared(mappings: Sequence[Mapping[str, Held]]) -> dict[str, Held]:
    """A single row shares nothing, so that it is shown whole."""
    if len(mappings) < 2:
        return {}
    first, *others = mappings
    return {n: value for n, value in first.items() if all(e.get(n) == value for e in others)}
