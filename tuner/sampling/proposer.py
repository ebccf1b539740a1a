"""The search loop's view of a sampler: ask for a config, tell its time."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import optuna
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import Trial, TrialState, create_trial

from tiletune.sampling import SAMPLER_NAMES
from tiletune.sampling.prior import Prior
from tiletune.sampling.snapping import SnappingSampler
from tiletune.sampling.untried import Untried
from tiletune.spaces.codes import Code, Codec
from tiletune.spaces.config import Config
from tiletune.spaces.enumeration import LegalSet
from tiletune.spaces.errors import choose

__all__ = ["SAMPLER_NAMES", "Prior", "Proposer"]


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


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
        self._space = legal.space
        self._codec = Codec(legal.space)
        self._untried = Untried(legal, seed=seed, shuffle=sampler != "exhaustive")
        self._in_flight: dict[Code, Trial] = {}
        self._times: dict[Code, float | None] = {}
        with _quiet_optuna():
            if isinstance(sampler, str):
                inner = TPESampler(seed=seed) if sampler == "tpe" else None
            snapping = SnappingSampler(
                inner if isinstance(sampler, str) else sampler, self._untried
            )
            self._distributions = snapping.distributions
            self._study = optuna.create_study(sampler=snapping)

    def ask(self) -> Config | None:
        """A legal config that is neither tried nor in flight, or None if none is left."""
        if self._untried.first() is None:
            return None
        with _quiet_optuna():
            trial = self._study.ask(self._distributions)
        code = self._codec.encode(trial.params)
        assert code is not None
        self._untried.take(code)
        self._in_flight[code] = trial
        return self._space.complete(self._codec.decode(code))

    def reserve(self, config: Config) -> None:
        """Notes that the caller is running a config of its own accord."""
        code = self._codec.encode(config)
        if code is None or code in self._in_flight or code in self._times:
            return
        if self._untried.take(code):
            with _quiet_optuna():
                self._study.enqueue_trial(self._codec.decode(code))
                self._in_flight[code] = self._study.ask(self._distributions)

    def tell(self, config: Config, time_ms: float | None) -> None:
        """Records a time, or None for a failure. The config need not have been asked for."""
        code = self._codec.encode(config)
        if code is None or code in self._times or not self._untried.take(code):
            return
        self._times[code] = time_ms
        state = TrialState.FAIL if time_ms is None else TrialState.COMPLETE
        if code in self._in_flight:
            with _quiet_optuna():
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
        times = [(time, n) for n, time in enumerate(self._times.values(), 1) if time is not None]
        return bool(times) and len(self._times) >= max(100, 2 * min(times)[1])
