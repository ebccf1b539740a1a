"""Tells a guided search about the trials of an Optuna study."""

import math
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from tiletune.sampling.guided_search import GuidedSearch
from tiletune.sampling.limits import Expense
from tiletune.sampling.prior import nearest_position
from tiletune.spaces.codes import Code
from tiletune.spaces.enumeration import LegalSet


class StudyReader:
    """Reads each trial until it has finished, whoever ran it: a study may be resumed or shared."""

    def __init__(self) -> None:
        # What the sampler has proposed for each running trial, by the trial's number.
        self.proposals: dict[int, dict[str, Any]] = {}
        self._seen = 0
        self._unfinished: list[int] = []

    def catch_up(self, search: GuidedSearch, trials: list[FrozenTrial], *, sign: float) -> None:
        """`trials` are all of the study's. `sign` turns their values into costs."""
        space = search.legal.space
        numbers = [*self._unfinished, *range(self._seen, len(trials))]
        self._seen, self._unfinished = len(trials), []
        for trial in (trials[number] for number in numbers):
            params = self.proposals.get(trial.number, {}) | trial.params
            if trial.state.is_finished():
                self.proposals.pop(trial.number, None)
                succeeded = trial.state == TrialState.COMPLETE
                cost = sign * trial.values[0] if succeeded else math.nan
                if params or not space.parameters:
                    search.tell(_encode(search.legal, params), cost, _expense(trial))
            else:
                self._unfinished.append(trial.number)
                if trial.number not in self.proposals and params.keys() >= set(space.names):
                    search.reserve(_encode(search.legal, params))


def _expense(trial: FrozenTrial) -> Expense:
    """tiletune's own loop notes these on each trial. A user's study may note anything."""
    noted = trial.user_attrs
    if not noted.keys() >= {"status", "build_ms", "measure_ms", "resources"}:
        return Expense()
    return Expense.of(noted["build_ms"] or 0, noted["measure_ms"] or 0, noted["resources"])


def _encode(legal: LegalSet, params: dict[str, Any]) -> Code:
    """A value off the grid counts as the nearest one, and a missing one as the first."""
    return legal.codec.encode(params) or tuple(
        max(nearest_position(each, params.get(each.name)), 0) for each in legal.space.parameters
    )
