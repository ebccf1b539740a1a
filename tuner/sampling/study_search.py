"""Keeps a guided search in step with the trials of an Optuna study."""

import math
from collections.abc import Sequence
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from tiletune.sampling.guided_search import GuidedSearch
from tiletune.sampling.prior import Prior, nearest_position
from tiletune.spaces.codes import Code, Codec
from tiletune.spaces.enumeration import LegalSet


class StudySearch:
    """Reads each trial until it has finished, whoever ran it: a study may be resumed or shared."""

    def __init__(self, legal: LegalSet, *, seed: int, priors: Sequence[Prior]) -> None:
        self.space = legal.space
        self._codec = Codec(legal.space)
        self._search = GuidedSearch(legal, seed=seed, priors=priors)
        self._seen = 0
        self._unfinished: list[int] = []
        self._proposals: dict[int, dict[str, Any]] = {}

    @property
    def exhausted(self) -> bool:
        return self._search.untried.first() is None

    def catch_up(self, trials: list[FrozenTrial], *, sign: float) -> None:
        """`trials` are all of the study's. `sign` turns their values into costs."""
        numbers = [*self._unfinished, *range(self._seen, len(trials))]
        self._seen, self._unfinished = len(trials), []
        for trial in (trials[number] for number in numbers):
            params = self._proposals.get(trial.number, {}) | trial.params
            if trial.state.is_finished():
                self._proposals.pop(trial.number, None)
                succeeded = trial.state == TrialState.COMPLETE
                cost = sign * trial.values[0] if succeeded else math.nan
                if params or not self.space.parameters:
                    self._search.tell(self._encode(params), cost)
            else:
                self._unfinished.append(trial.number)
                if trial.number not in self._proposals and params.keys() >= set(self.space.names):
                    self._search.reserve(self._encode(params))

    def _encode(self, params: dict[str, Any]) -> Code:
        """A value off the grid counts as the nearest one, and a missing one as the first."""
        return self._codec.encode(params) or tuple(
            max(nearest_position(each, params.get(each.name)), 0) for each in self.space.parameters
        )

    def propose(self, number: int) -> dict[str, Any]:
        """The parameters of this trial. Once every config is tried, a repeat must do."""
        code = self._search.ask()
        legal = self._search.untried.legal
        repeat = legal.codes[number % len(legal)]
        self._proposals[number] = self._codec.decode(repeat if code is None else code)
        return self._proposals[number]

    def proposal(self, number: int) -> dict[str, Any] | None:
        return self._proposals.get(number)
