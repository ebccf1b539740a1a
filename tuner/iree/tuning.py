"""Shares one budget among a model's dispatches, in proportion to their run time."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from tiletune.backends import choose_backend
from tiletune.backends.iree.model import Model, Skipped, read_model
from tiletune.backends.iree.model_dispatches import DispatchGroup
from tiletune.backends.iree.program import IreeProgram
from tiletune.common.errors import InputError, NoResultError
from tiletune.execution.executor import DeviceGroup
from tiletune.iree.whole import WholeModel, time_whole_model
from tiletune.search.budget import Budget
from tiletune.search.planning import open_device_groups
from tiletune.search.result import TuneResult
from tiletune.search.settings import DEFAULT_BUDGET, Settings
from tiletune.search.task import TuningTask
from tiletune.spaces.config import is_compilers_choice

log = logging.getLogger("tiletune")


@dataclass(frozen=True, kw_only=True)
class TunedDispatch:
    """`names` are the model's dispatches that share one root op, and `calls` counts their uses."""

    names: tuple[str, ...]
    calls: int
    result: TuneResult


@dataclass(frozen=True, kw_only=True)
class ModelResult:
    dispatches: tuple[TunedDispatch, ...]
    skipped: tuple[Skipped, ...]
    whole: WholeModel


def tune_model_file(path: Path, settings: Settings) -> ModelResult:
    if choose_backend(settings.backend) not in ("auto", "iree"):
        raise InputError(f"The {settings.backend} backend cannot run a model. Use --backend iree.")
    settings = replace(settings, backend="iree")
    model = read_model(path)
    _require_any(model, model.groups, model.skipped)
    with open_device_groups(model.groups[0], settings) as (devices, *others):
        if others:
            raise InputError("A model is tuned for one kind of device at a time.")
        groups, tasks, skipped = _plan(model, devices, settings)
        results = _spend(groups, tasks, settings)
        entries = [
            cast(IreeProgram, task.program).spec_entry(result.best.config)
            for task, result in zip(tasks, results, strict=True)
            if result.best and not is_compilers_choice(result.best.config)
        ]
        log.info("Timing the whole model.")
        whole = time_whole_model(model, entries, devices, settings.timeout_seconds)
    tuned = (
        TunedDispatch(
            names=tuple(e.name for e in group.executables), calls=group.calls, result=result
        )
        for group, result in zip(groups, results, strict=True)
    )
    return ModelResult(dispatches=tuple(tuned), skipped=tuple(skipped), whole=whole)


def _require_any(model: Model, groups: Sequence[DispatchGroup], skipped: Sequence[Skipped]) -> None:
    if not groups:
        reasons = "".join(f"\n  {each.name}: {each.reason}" for each in skipped)
        raise NoResultError(f"{model.path} has no dispatch that can be tuned.{reasons}")


def _plan(
    model: Model, devices: DeviceGroup, settings: Settings
) -> tuple[list[DispatchGroup], list[TuningTask], list[Skipped]]:
    groups, tasks, skipped = [], [], list(model.skipped)
    for group in model.groups:
        try:
            task = TuningTask(group, devices, settings)
            if "pipeline" not in (task.program.default or {}):
                raise InputError("the compiler rewrites its root op before a spec can match it")
        except InputError as error:
            skipped += [Skipped(each.name, each.calls, str(error)) for each in group.executables]
            continue
        groups.append(group)
        tasks.append(task)
    _require_any(model, groups, skipped)
    return groups, tasks, skipped


def _spend(
    groups: Sequence[DispatchGroup], tasks: Sequence[TuningTask], settings: Settings
) -> list[TuneResult]:
    whole = settings.start_budget()
    count = len(tasks)
    if settings.budget and settings.budget < count:
        raise InputError(f"A budget of {settings.budget} cannot time {count} dispatches once each.")
    trials_left = settings.budget or (whole.trials and DEFAULT_BUDGET * count)
    first = [each.tune(Budget(trials=1, seconds=None, until_converged=False)) for each in tasks]
    # The default's own trial never changes, so the same command shares the budget out alike.
    weights = [
        next((t.time_ms or 0 for t in result.trials if is_compilers_choice(t.config)), 0)
        * group.calls
        / len(group.executables)
        for group, result in zip(groups, first, strict=True)
    ]
    results = list(first)
    # The cheapest dispatch goes first, so that budget left over from a small space goes to the
    # expensive ones.
    order = sorted(range(count), key=weights.__getitem__)
    for done, number in enumerate(order):
        share = weights[number] / (sum(weights[each] for each in order[done:]) or 1)
        trials = trials_left and 1 + round((trials_left - (count - done)) * share)
        seconds = None if whole.seconds is None else (whole.seconds - whole.elapsed) * share
        budget = replace(whole, trials=trials, seconds=seconds, started=time.monotonic())
        result = tasks[number].tune(budget) if weights[number] else first[number]
        measured = first[number].measured + (result.measured if weights[number] else 0)
        results[number] = replace(result, measured=measured)
        if trials_left and trials:
            trials_left -= min(len(result.trials), trials)
    return results
