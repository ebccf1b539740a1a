"""The search loop's view of a sampler: ask for a config, tell its time."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import optuna
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import Trial, TrialState, create_trial

from tiletune.common.errors import choose
from tiletune.sampling import SAMPLER_NAMES
from tiletune.sampling.gp_sampler import LegalSetSampler
from tiletune.sampling.prior import Prior
from tiletune.sampling.snapping import SnappingSampler
from tiletune.sampling.stopping import StoppingRule
from tiletune.sampling.threads import single_threaded
from tiletune.sampling.untried import Untried
from tiletune.spaces.codes import Code, Codec
from tiletune.spaces.config import Config
from tiletune.spaces.enumeration import LegalSet

__all__ = ["SAMPLER_NAMES", "Prior", "Proposer", "quiet_optuna"]


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _inner_sampler(
    sampler: str | BaseSampler, legal: LegalSet, seed: int, priors: Sequence[Prior]
) -> BaseSampler | None:
    """None where the order of the untried configs decides."""
    if isinstance(sampler, BaseSampler):
        return sampler
    if sampler == "gp":
        return LegalSetSampler.for_legal_set(legal, seed=seed, priors=priors)
    return TPESampler(seed=seed % 2**32, constant_liar=True) if sampler == "tpe" else None


class Proposer:
    """Proposes each legal config at most once, through an Optuna study that lives in memory."""

    def __init__(
        self,
        legal: LegalSet,
        *,
        sampler: str | BaseSampler = SAMPLER_NAMES[0],
        seed: int = 0,
        priors: Sequence[Prior] = (),
    ) -> None:
        if not isinstance(sampler, BaseSampler):
            sampler = choose("sampler", sampler, SAMPLER_NAMES)
        # NumPy refuses a negative seed.
        seed %= 2**64
        self._space = legal.space
        self._codec = Codec(legal.space)
        self._untried = Untried(legal, seed=seed, shuffle=sampler != "exhaustive")
        self._in_flight: dict[Code, Trial] = {}
        self._told: set[Code] = set()
        self._stopping = StoppingRule(legal.count)
        with quiet_optuna():
            snapping = SnappingSampler(_inner_sampler(sampler, legal, seed, priors), self._untried)
            self._distributions = snapping.distributions
            self._study = optuna.create_study(sampler=snapping)

    def ask(self) -> Config | None:
        """A legal config that is neither tried nor in flight, or None if none is left."""
        if self._untried.first() is None:
            return None
        with quiet_optuna(), single_threaded():
            trial = self._study.ask(self._distributions)
        code = self._codec.encode(trial.params)
        assert code is not None
        self._untried.take(code)
        self._in_flight[code] = trial
        return self._space.complete(self._codec.decode(code))

    def reserve(self, config: Config) -> None:
        """Notes that the caller is running a config of its own accord."""
        code = self._codec.encode(config)
        if code is None or code in self._in_flight or code in self._told:
            return
        if self._untried.take(code):
            with quiet_optuna():
                self._study.enqueue_trial(self._codec.decode(code))
                self._in_flight[code] = self._study.ask(self._distributions)

    def tell(self, config: Config, time_ms: float | None) -> None:
        """Records a time, or None for a failure. The config need not have been asked for."""
        code = self._codec.encode(config)
        if code is None or code in self._told or not self._untried.take(code):
            return
        self._told.add(code)
        self._stopping.record(time_ms)
        # Optuna's samplers learn to avoid pruned trials, and ignore failed ones.
        state = TrialState.PRUNED if time_ms is None else TrialState.COMPLETE
        if code in self._in_flight:
            with quiet_optuna():
                self._study.tell(self._in_flight.pop(code), time_ms, state)
        else:
            params = self._codec.decode(code)
            self._study.add_trial(
                create_trial(
                    state=state, value=time_ms, params=params, distributions=self._distributions
                )
            )

    def converged(self) -> bool:
        """Whether further gain is unlikely."""
        return self._stopping.converged()
