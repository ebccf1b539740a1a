"""Stored trials as an Optuna study, for its plots and its dashboard."""

from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.study import StudyDirection
from optuna.trial import TrialState, create_trial

from tiletune.db.as_json import setup_json
from tiletune.db.records import Setup, Trial
from tiletune.sampling.proposer import quiet_optuna
from tiletune.spaces.objective import LEAST_TIME, Objective


def study_of(
    setup: Setup,
    trials: Sequence[Trial],
    name: str,
    storage: Any = None,
    objective: Objective = LEAST_TIME,
) -> optuna.Study:
    # A compiler's own choice has none of the parameters.
    searched = [each for each in trials if each.config.keys() >= set(setup.parameters)]
    distributions: dict[str, Any] = {}
    for parameter in setup.parameters if searched else ():
        values = {each.config[parameter] for each in searched}
        ordered = sorted(values, key=lambda value: (isinstance(value, str), value))
        distributions[parameter] = CategoricalDistribution(ordered)
    with quiet_optuna():
        direction = StudyDirection.MAXIMIZE if objective.maximize else StudyDirection.MINIMIZE
        study = optuna.create_study(study_name=name, storage=storage, direction=direction)
        study.set_metric_names([objective.metric])
    for key, value in setup_json(setup).items():
        study.set_user_attr(key, value)
    scores = [objective.value(each.time_ms, each.metrics) for each in searched]
    study.add_trials(
        create_trial(
            state=TrialState.FAIL if value is None else TrialState.COMPLETE,
            value=value,
            params={parameter: each.config[parameter] for parameter in distributions},
            distributions=distributions,
            user_attrs={"status": each.status.value},
        )
        for each, value in zip(searched, scores, strict=True)
    )
    return study
