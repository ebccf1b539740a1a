"""Shares one budget among a model's dispatches, by their run time."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from tiletune.backends.interface import CandidateError
from tiletune.backends.iree.model.dispatches import DispatchGroup
from tiletune.backends.iree.model.reading import Model, Skipped
from tiletune.backends.iree.program import IreeProgram
from tiletune.backends.iree.spec import SpecEntry
from tiletune.common.errors import BaselineError, InputError, NoResultError
from tiletune.execution.executor import DeviceGroup
from tiletune.iree.runs import NEEDS_SIZES
from tiletune.search.budget import Budget, share_out
from tiletune.search.result import TuneResult
from tiletune.search.settings import DEFAULT_BUDGET, Settings
from tiletune.search.starts import report_refusals
from tiletune.search.task import TuningTask
from tiletune.spaces.config import is_compilers_choice
from tiletune.spaces.enumeration import enumerate_legal

log = logging.getLogger("tiletune")

# Most of a large model's time is in a few dispatches, and they get most of the budget.
MAX_DEFAULT_BUDGET = 400


@dataclass(frozen=True, kw_only=True)
class TunedDispatch:
    """`names` are the model's dispatches that share one root op, and `calls` counts their uses.

    A time in `result` is that of one call of each of them.
    """

    names: tuple[str, ...]
    calls: int
    result: TuneResult

    @property
    def id(self) -> str:
        return str(self.result.setup.problem.options["dispatch"])


@dataclass
class _Search:
    group: DispatchGroup
    task: TuningTask
    result: TuneResult

    @property
    def weight(self) -> float:
        """The square root of its time in the model.

        What a search has left to gain falls about as one over its trials, and for that curve the
        square root gives the best total. The default's own trial never changes, so the same command
        shares a budget out alike.
        """
        trials = (each for each in self.result.trials if is_compilers_choice(each.config))
        default_ms = next((each.time_ms or 0.0 for each in trials), 0.0)
        return math.sqrt(default_ms * self.group.calls / len(self.group.executables))

    def go_on(self, budget: Budget) -> int:
        """Returns how many trials it then has."""
        if self.weight and budget.trials != 1:
            try:
                result = self.task.tune(budget)
                self.result = replace(result, measured=self.result.measured + result.measured)
            except (InputError, CandidateError) as error:
                log.warning("The search for %s ended early. %s", self.result.setup.title, error)
        return len(self.result.trials)


def tune_dispatches(
    model: Model, kept: frozenset[str], devices: DeviceGroup, settings: Settings
) -> tuple[list[TunedDispatch], dict[str, SpecEntry], list[Skipped]]:
    """Also returns the entry of each winner by its dispatch's id, and what was not tuned.

    `kept` names the dispatches that the user's spec configures.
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
            f"A budget of {settings.budget} cannot time {len(tasks)} dispatches once each."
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
    usual = min(DEFAULT_BUDGET * len(started), max(MAX_DEFAULT_BUDGET, 2 * len(started)))
    trials = settings.budget or (whole.trials and usual)
    # Shares are rounded up, which favours those that go first.
    order = sorted(started, key=lambda each: -each.weight)
    weights = {place: each.weight for place, each in enumerate(order)}
    share_out(whole, trials, weights, lambda place, budget: order[place].go_on(budget))
    tuned, entries = [], {}
    for each in started:
        result = each.result
        tuned.append(TunedDispatch(names=each.group.names, calls=each.group.calls, result=result))
        if result.best and not is_compilers_choice(result.best.config):
            program = cast(IreeProgram, each.task.program)
            entries[tuned[-1].id] = program.spec_entry(result.best.config)
    return tuned, entries, skipped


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
