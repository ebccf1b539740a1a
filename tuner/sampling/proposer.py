"""The search loop's view of a sampler: ask for a config, and tell how its trial went."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import TrialState, create_trial

from tiletune.common.errors import choose
from tiletune.db.records import Trial
from tiletune.sampling import SAMPLER_NAMES
from tiletune.sampling.distributions import distributions_of
from tiletune.sampling.gp_sampler import LegalSetSampler
from tiletune.sampling.prior import NO_LEADS, Leads, Prior
from tiletune.sampling.snapping import SnappingSampler
from tiletune.sampling.stopping import StoppingRule
from tiletune.sampling.threads import single_threaded
from tiletune.sampling.untried import Untried
from tiletune.spaces.codes import Code
from tiletune.spaces.config import Config
from tiletune.spaces.enumeration import LegalSet
from tiletune.spaces.objective import LEAST_TIME, Objective

__all__ = ["SAMPLER_NAMES", "Leads", "Prior", "Proposer", "quiet_optuna"]


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _optuna_sampler(
    sampler: str | BaseSampler, untried: Untried, seed: int, leads: Leads
) -> BaseSampler:
    if isinstance(sampler, BaseSampler):
        return SnappingSampler(sampler, untried)
    if sampler == "gp":
        return LegalSetSampler.for_search_loop(untried, seed=seed, leads=leads)
    if sampler == "tpe":
        return SnappingSampler(TPESampler(seed=seed % 2**32, constant_liar=True), untried)
    # `random` and `exhaustive` take the untried configs in their order, shuffled or not.
    return SnappingSampler(None, untried)


class Proposer:
    """Proposes each legal config at most once, through an Optuna study that lives in memory."""

    def __init__(
        self,
        legal: LegalSet,
        *,
        sampler: str | BaseSampler = SAMPLER_NAMES[0],
        seed: int = 0,
        leads: Leads = NO_LEADS,
        objective: Objective = LEAST_TIME,
    ) -> None:
        if not isinstance(sampler, BaseSampler):
            sampler = choose("sampler", sampler, SAMPLER_NAMES)
        # NumPy refuses a negative seed.
        seed %= 2**64
        self._space, self._codec, self._objective = legal.space, legal.codec, objective
        self._distributions = distributions_of(legal.space)
        self._untried = Untried(legal, seed=seed, shuffle=sampler != "exhaustive")
        self._in_flight: dict[Code, optuna.Trial] = {}
        self._told: set[Code] = set()
        self._stopping = StoppingRule(legal.count)
        with quiet_optuna():
            chosen = _optuna_sampler(sampler, self._untried, seed, leads)
            self._study = optuna.create_study(sampler=chosen)

    def ask(self) -> Config | None:
        """A legal config that is neither tried nor in flight, or None if none is left."""
        if self._untried.first() is None:
            return None
        with quiet_optuna(), single_threaded():
            asked = self._study.ask(self._distributions)
        code = self._codec.encode(asked.params)
        assert code is not None
        self._untried.take(code)
        self._in_flight[code] = asked
        return self._space.complete(self._codec.decode(code))

    def reserve(self, config: Config) -> None:
        """Notes that the caller is running a config that was not proposed, such as the default."""
        code = self._codec.encode(config)
        if code is None or code in self._in_flight or code in self._told:
            return
        if self._untried.take(code):
            with quiet_optuna():
                self._study.enqueue_trial(self._codec.decode(code))
                self._in_flight[code] = self._study.ask(self._distributions)

    def tell(self, trial: Trial) -> None:
        """Its config need not have been proposed.

        The sampler finds the objective in the Optuna trial's value, and the rest in its
        `user_attrs`.
        """
        outcome = {
            "status": trial.status.value,
            "time_ms": trial.time_ms,
            "metrics": dict(trial.metrics),
            "resources": dict(trial.resources),
            "build_ms": trial.build_ms,
            "measure_ms": trial.measure_ms,
        }
        self._finish(trial.config, self._objective.cost(trial.time_ms, trial.metrics), outcome)

    def skip(self, config: Config) -> None:
        """Gives up a config that could not be measured, through no fault of its own."""
        self._finish(config, None, {})

    def _finish(self, config: Config, cost: float | None, user_attrs: dict[str, Any]) -> None:
        code = self._codec.encode(config)
        if code is None or code in self._told or not self._untried.take(code):
            return
        self._told.add(code)
        self._stopping.record(cost)
        # Optuna's samplers learn to avoid pruned trials, and ignore failed ones.
        state = TrialState.PRUNED if cost is None else TrialState.COMPLETE
        if asked := self._in_flight.pop(code, None):
            for name, value in user_attrs.items():
                asked.set_user_attr(name, value)
            with quiet_optuna():
                self._study.tell(asked, cost, state)
        else:
            finished = create_trial(
                state=state,
                value=cost,
                params=self._codec.decode(code),
                distributions=self._distributions,
                user_attrs=user_attrs,
            )
            self._study.add_trial(finished)

    def converged(self) -> bool:
        """Whether further gain is unlikely."""
        return self._stopping.converged()
