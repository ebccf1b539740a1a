"""Shares one budget among a model's dispatches, by their run time."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

from tiletune.backends.interface import CandidateError
from tiletune.backends.iree.model.dispatches import DispatchGroup
from tiletune.backends.iree.model.reading import Model, Skipped
from tiletune.backends.iree.program import IreeProgram
from tiletune.backends.iree.spec import SpecEntry
from tiletune.common.display import Shown
from tiletune.common.errors import BaselineError, InputError, NoResultError
from tiletune.common.speedups import NOTHING_TRIED
from tiletune.execution.executor import DeviceGroup
from tiletune.iree.runs import NEEDS_SIZES
from tiletune.search.budget import Budget, share_out
from tiletune.search.result import TuneResult, describe_failure
from tiletune.search.settings import DEFAULT_BUDGET, Settings
from tiletune.search.starts import report_refusals
from tiletune.search.task import TuningTask
from tiletune.spaces.config import is_compilers_choice
from tiletune.spaces.enumeration import enumerate_legal

log = logging.getLogger("tiletune")

# Most of a large model's time is in a few dispatches, and they get most of the budget.
MAX_DEFAULT_BUDGET = 400
# The compiler's own choice, and one config of ours.
LEAST_TRIALS = 2
# Further trials for a dispatch whose share of the budget held only configs that fail.
_MAX_EXTRA_TRIALS = 4


@dataclass(frozen=True, kw_only=True)
class TunedDispatch(Shown):
    """`names` are the model's dispatches that share one root op, and `calls` counts their uses.

    A time in `result` is that of one call of each of them. `not_tuned` says why no config of ours
    was timed, if none was.
    """

    names: tuple[str, ...]
    calls: int
    result: TuneResult
    not_tuned: str | None = None

    @property
    def id(self) -> str:
        return str(self.result.setup.problem.options["dispatch"])

    def _row(self) -> Mapping[str, object]:
        cells = {name: each for name, each in self.result._row().items() if name != "device"}
        return {"dispatch": self.names[0], "calls": self.calls, **cells}


@dataclass
class _Search:
    group: DispatchGroup
    task: TuningTask
    result: TuneResult
    error: str = ""

    @property
    def trials(self) -> int:
        return len(self.result.trials)

    @property
    def not_tuned(self) -> str | None:
        ours = [each for each in self.result.trials if not is_compilers_choice(each.config)]
        if any(each.time_ms for each in ours):
            return None
        if self.error or ours:
            return self.error or describe_failure("ours", ours)
        return NOTHING_TRIED

    @property
    def weight(self) -> float:
        """The square root of its time in the model.

        What a search has left to gain falls about as one over its trials, and for that curve the
        square root gives the best total. The default's own trial never changes, so the same command
        shares a budget out alike.
        """
        trials = (each for each in self.result.trials if is_compilers_choice(each.config))
        default_ms = next((each.time_ms or 0.0 for each in trials), 0.0)
        return math.sqrt(self._in_model(default_ms))

    @property
    def saved_ms(self) -> float:
        best_ms = self.result.best and self.result.best.time_ms
        return self._in_model((best_ms or 0.0) * ((self.result.speedup or 1) - 1))

    def _in_model(self, milliseconds: float) -> float:
        return milliseconds * self.group.calls / len(self.group.executables)

    def go_on(self, budget: Budget) -> int:
        """Returns how many trials it then has."""
        if self.weight and budget.trials != 1:
            try:
                result = self.task.tune(budget)
                self.result = replace(result, measured=self.result.measured + result.measured)
            except (InputError, CandidateError) as error:
                log.warning("The search for %s ended early. %s", self.result.setup.title, error)
                self.error = f"its search ended early. {error}"
        return self.trials


def tune_dispatches(
    model: Model, kept: frozenset[str], devices: DeviceGroup, settings: Settings
) -> tuple[list[TunedDispatch], dict[str, SpecEntry], list[Skipped]]:
    """Also returns the entry of each winner by its dispatch's id, and what was not tuned.

    The entries that save the most time come first. `kept` names the dispatches that the user's
    spec configures.
    """
    whole, skipped, tasks = settings.start_budget(), list(model.skipped), []

    def skip(group: DispatchGroup, error: Exception) -> None:
        reason, is_kept = " ".join(str(error).split()), kept.issuperset(group.names)
        skipped.extend(Skipped(e.name, e.calls, reason, is_kept) for e in group.executables)

    for group in model.groups:
        try:
            tasks.append((group, _task(group, kept, devices, settings)))
        except InputError as error:
            skip(group, error)
    if settings.budget and settings.budget < len(tasks):
        raise InputError(
            f"A budget of {settings.budget} is too small to try anything: it cannot time "
            f"{len(tasks)} dispatches once each. To try a config in each, give at least "
            f"{LEAST_TRIALS * len(tasks)}."
        )
    report_refusals(settings.start, [task.starts for _, task in tasks])
    started = []
    for group, task in tasks:
        try:
            started.append(_Search(group, task, _time_default(task)))
        except (InputError, CandidateError) as error:
            skip(group, error)
    if not started and not kept:
        raise nothing_to_tune(model, skipped)
    count = len(started)
    usual = min(DEFAULT_BUDGET * count, max(MAX_DEFAULT_BUDGET, (LEAST_TRIALS + 1) * count))
    _spend(whole, settings.budget or (whole.trials and usual), started)
    tuned = [
        TunedDispatch(
            names=each.group.names,
            calls=each.group.calls,
            result=each.result,
            not_tuned=each.not_tuned,
        )
        for each in started
    ]
    entries = {}
    for each, search in sorted(zip(tuned, started, strict=True), key=lambda e: -e[1].saved_ms):
        if (best := each.result.best) and not is_compilers_choice(best.config):
            entries[each.id] = cast(IreeProgram, search.task.program).spec_entry(best.config)
    return tuned, entries, skipped


def _spend(whole: Budget, trials: int | None, searches: Sequence[_Search]) -> None:
    """Has a config of ours timed in every dispatch, if the trials allow."""
    # Shares are rounded up, which favours those that go first.
    order = sorted(searches, key=lambda each: -each.weight)
    weights = {place: each.weight for place, each in enumerate(order)}

    def search(place: int, budget: Budget) -> int:
        return order[place].go_on(budget)

    if trials is None or trials < LEAST_TRIALS * len(order):
        share_out(whole, trials, weights, search)
        return
    reserve = min(trials - LEAST_TRIALS * len(order), (len(order) + 1) // 3)
    share_out(whole, trials - reserve, weights, search, LEAST_TRIALS)

    def left() -> int:
        return trials - sum(each.trials for each in order)

    for each in order * _MAX_EXTRA_TRIALS:
        if each.not_tuned and not each.error and left() > 0:
            each.go_on(replace(whole, trials=each.trials + 1))
    if reserve and left() > 0:
        order[0].go_on(replace(whole, trials=order[0].trials + left()))


def nothing_to_tune(model: Model, skipped: Sequence[Skipped]) -> NoResultError:
    reasons = "".join(f"\n  {each.name}: {each.reason}" for each in skipped)
    return NoResultError(f"{model.lowered.path} has no dispatch that can be tuned.{reasons}")


def _task(
    group: DispatchGroup, kept: frozenset[str], devices: DeviceGroup, settings: Settings
) -> TuningTask:
    if kept.issuperset(group.names):
        raise InputError("your spec configures it")
    if group.lacks_sizes:
        raise InputError(NEEDS_SIZES)
    task = TuningTask(group, devices, settings)
    if not enumerate_legal(task.program.space).count:
        raise InputError("no config is legal for its shape")
    if "pipeline" not in (task.program.default or {}):
        raise InputError("a spec cannot match it once it is taken out of the model")
    return task


def _time_default(task: TuningTask) -> TuneResult:
    try:
        result = task.tune(Budget(trials=1, seconds=None, until_converged=False))
    except InputError as error:
        cause = error.cause if isinstance(error, BaselineError) else error
        raise InputError(f"it fails by itself. {cause}") from None
    if not result.best:
        raise InputError(f"it fails by itself. {result.trials[0].log}")
    return result
