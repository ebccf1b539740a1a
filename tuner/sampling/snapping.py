"""Keeps any Optuna sampler to legal, untried configs."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from tiletune.sampling.distributions import distributions_of
from tiletune.sampling.untried import Untried


class SnappingSampler(BaseSampler):
    """Moves each proposal of `inner` to the nearest untried legal config.

    The study records the config that ran, so `inner` learns from true pairs of config and time.
    Without `inner`, the untried configs are proposed in their own order.
    """

    def __init__(self, inner: BaseSampler | None, untried: Untried) -> None:
        self._inner = inner
        self._untried = untried
        self._codec = untried.legal.codec
        self._distributions = distributions_of(untried.legal.space)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self._distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        wish = self._codec.encode(self._wish(self._inner, study, trial)) if self._inner else None
        code = self._untried.first() if wish is None else self._untried.nearest(wish)
        assert code is not None
        return self._codec.decode(code)

    def _wish(self, inner: BaseSampler, study: Study, trial: FrozenTrial) -> dict[str, Any]:
        joint = inner.sample_relative(study, trial, inner.infer_relative_search_space(study, trial))
        # A sampler that draws one parameter at a time looks for the earlier ones in the trial,
        # and for what it stored there in `before_trial`.
        draft = copy.copy(study.get_trials(deepcopy=False)[trial.number])
        draft.params, draft.distributions = {}, {}
        for each in self._untried.legal.space.parameters:
            distribution = self._distributions[each.name]
            if distribution.single():
                value = each.values[0]
            elif each.name in joint:
                value = joint[each.name]
            else:
                value = inner.sample_independent(study, draft, each.name, distribution)
            draft.params[each.name], draft.distributions[each.name] = value, distribution
        return draft.params

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        raise AssertionError("Every parameter is in the relative search space.")

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        if self._inner:
            self._inner.before_trial(study, trial)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        if self._inner:
            # A sampler that has run out calls Study.stop, which raises outside Study.optimize.
            with suppress(RuntimeError):
                self._inner.after_trial(study, trial, state, values)
