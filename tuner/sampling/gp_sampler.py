"""The default sampler, for tiletune's own loop and for any Optuna study."""

import inspect
import secrets
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from tiletune.common.errors import InputError
from tiletune.sampling.distributions import offers, parameter_of
from tiletune.sampling.guided_search import GuidedSearch
from tiletune.sampling.prior import NO_LEADS, Leads
from tiletune.sampling.study_reader import StudyReader
from tiletune.sampling.threads import single_threaded
from tiletune.sampling.untried import Untried
from tiletune.spaces.config import Value
from tiletune.spaces.enumeration import LegalSet, enumerate_legal
from tiletune.spaces.space import Parameter, Rule, Space, column_of

# Guards against Optuna's `n_jobs` threads. It is global because users pickle samplers, and a lock
# cannot be pickled.
_LOCK = threading.RLock()
_MAX_BLIND_DRAWS = 1000


def _as_rule(constraint: Callable[..., Any], number: int) -> Rule:
    name = getattr(constraint, "__name__", "")
    return Rule(
        name if name.isidentifier() else f"constraint_{number}",
        "A constraint of the study.",
        np.vectorize(constraint, otypes=[bool]),
        reads=tuple(inspect.signature(constraint).parameters),
    )


class LegalSetSampler(BaseSampler):
    """A Gaussian process that proposes each legal combination of values at most once.

    `search_space` maps each parameter to its values. Without it the space is learnt from the
    first trial's suggestions. A constraint is a function whose arguments are named after
    parameters, and which returns whether their values are legal. `Study.optimize` ends early once
    every legal combination has been tried.
    """

    def __init__(
        self,
        search_space: Mapping[str, Iterable[Value]] | None = None,
        *,
        constraints: Sequence[Callable[..., Any]] = (),
        seed: int | None = None,
    ) -> None:
        self._seed = secrets.randbits(32) if seed is None else seed
        self._random = RandomSampler(self._seed % 2**32)
        self._rules = [_as_rule(each, number) for number, each in enumerate(constraints, 1)]
        self._leads = NO_LEADS
        self._declared: LegalSet | None = None
        if search_space is not None:
            self._declared = self._list_legal(
                [Parameter(name, tuple(values)) for name, values in search_space.items()]
            )
        self._study_name: str | None = None
        self._untried: Untried | None = None
        self._search: GuidedSearch | None = None
        self._reader = StudyReader()
        self._suggested: dict[str, BaseDistribution] = {}

    @classmethod
    def for_search_loop(cls, untried: Untried, *, seed: int, leads: Leads) -> Self:
        """tiletune's own loop has listed the space already, and shares its untried configs."""
        sampler = cls(seed=seed)
        sampler._declared, sampler._untried, sampler._leads = untried.legal, untried, leads
        return sampler

    def _list_legal(self, parameters: list[Parameter], *, partial: bool = False) -> LegalSet:
        for parameter in parameters:
            if not parameter.values:
                raise InputError(f"Parameter {parameter.name!r} has no values.")
        names = {parameter.name for parameter in parameters}
        rules = [rule for rule in self._rules if not partial or names.issuperset(rule.reads)]
        legal = enumerate_legal(Space(tuple(parameters), tuple(rules)))
        legal.require_any()
        return legal

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        # As in Optuna's GridSampler, one joint choice is handed out a parameter at a time. That
        # works whichever suggest method the objective calls for a declared parameter.
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        with _LOCK:
            proposal = self._proposal(study, trial)
            if param_name in proposal and offers(param_distribution, proposal[param_name]):
                return proposal[param_name]
            if param_name in proposal and self._declared:
                raise InputError(
                    f"search_space has {param_name}={proposal[param_name]!r}, "
                    f"which the objective's {param_distribution} does not offer."
                )
            return self._draw_blind(study, trial, param_name, param_distribution)

    def _proposal(self, study: Study, trial: FrozenTrial) -> dict[str, Any]:
        if study.study_name != self._study_name:
            self._raise_error_if_multi_objective(study)
            self._study_name, self._search, self._suggested = study.study_name, None, {}
        if self._search and (proposal := self._reader.proposals.get(trial.number)) is not None:
            return proposal
        trials = study.get_trials(deepcopy=False)
        with single_threaded():
            legal = self._declared or self._learn_space(trials, trial.number)
            if legal and not (self._search and self._search.legal is legal):
                untried = self._untried or Untried(legal, seed=self._seed)
                self._search = GuidedSearch(untried, seed=self._seed, leads=self._leads)
                self._reader = StudyReader()
            if self._search is None:
                return {}
            maximize = study.direction == StudyDirection.MAXIMIZE
            self._reader.catch_up(self._search, trials, sign=-1 if maximize else 1)
            code, legal = self._search.ask(), self._search.untried.legal
            # Once every config has been tried, one has to be repeated.
            chosen = legal.codes[trial.number % len(legal)] if code is None else code
            proposal = self._reader.proposals[trial.number] = legal.codec.decode(chosen)
            return proposal

    def _learn_space(self, trials: list[FrozenTrial], current: int) -> LegalSet | None:
        """A new legal set if other trials have suggested parameters that are not known yet."""
        known = len(self._suggested)
        for trial in trials:
            if trial.number != current and not trial.distributions.keys() <= self._suggested.keys():
                self._suggested |= trial.distributions | self._suggested
        if len(self._suggested) == known:
            return None
        parameters = [parameter_of(*item) for item in self._suggested.items()]
        unfinished = all(trial.state != TrialState.COMPLETE for trial in trials)
        return self._list_legal(parameters, partial=unfinished)

    def _draw_blind(
        self, study: Study, trial: FrozenTrial, name: str, distribution: BaseDistribution
    ) -> Any:
        """A random value for a parameter that is new, meeting the constraints that it completes."""
        for _ in range(_MAX_BLIND_DRAWS):
            value = self._random.sample_independent(study, trial, name, distribution)
            params = trial.params | {name: value}
            if all(
                rule.holds(*(column_of((params[read],)) for read in rule.reads))[0]
                for rule in self._rules
                if name in rule.reads and params.keys() >= set(rule.reads)
            ):
                break
        return value

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        with _LOCK:
            search = self._search if study.study_name == self._study_name else None
            if not search or search.untried.first() is not None:
                return
            if trial.params.keys() <= set(search.legal.space.names):
                # Study.stop raises outside Study.optimize.
                with suppress(RuntimeError):
                    study.stop()

    def reseed_rng(self) -> None:
        self._random.reseed_rng()
