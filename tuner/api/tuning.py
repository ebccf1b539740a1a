"""`tune` and `sweep`."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tiletune.api.placement import choose_backend, choose_devices
from tiletune.api.workloads import Options, ShapeLike, WorkloadLike, load_workload, load_workloads
from tiletune.search.budget import Budget
from tiletune.search.result import TuneResult
from tiletune.search.settings import Settings
from tiletune.search.study import Study
from tiletune.spaces.errors import InputError
from tiletune.spaces.shape_lists import expand_shapes
from tiletune.spaces.workload import Workload


def tune(
    workload: WorkloadLike,
    *,
    shape: ShapeLike | None = None,
    dtype: str | None = None,
    options: Options | None = None,
    **settings: Any,
) -> TuneResult:
    """Finds, verifies and stores the fastest config of one problem on one kind of device.

    The settings are the flags of `tiletune tune`: backend, device, target, budget, time,
    until_converged, sampler (a name or any Optuna sampler), seed, warm_start, cache, timeout, jobs,
    cluster and db; and progress, which is called after each trial.
    """
    checked = Settings.of(settings)
    problem = load_workload(workload, shape, dtype, options, choose_backend(checked.backend))
    first, *others = plan_studies([problem], checked)
    if others:
        raise InputError("The devices are unlike, and give a result each. Use `tiletune.sweep`.")
    return first[0].tune(checked.start_budget())


def sweep(
    workload: WorkloadLike,
    *,
    shapes: Sequence[ShapeLike] = (),
    dtype: str | None = None,
    options: Options | None = None,
    **settings: Any,
) -> list[TuneResult]:
    """Tunes many shapes, each warm-starting the next, on each kind of device that is chosen.

    A shape may hold ranges, or name a file of shapes. The settings are those of `tune`. On each
    kind of device, the shapes share the budget and the time that are given.
    """
    checked = Settings.of(settings)
    backend = choose_backend(checked.backend)
    wanted: Sequence[ShapeLike | None] = expand_shapes(shapes)
    workloads = [
        each
        for shape in wanted or [None]
        for each in load_workloads(workload, shape, dtype, options, backend)
    ]
    if checked.budget and checked.budget < len(workloads):
        raise InputError(
            f"A budget of {checked.budget} cannot measure the defaults of {len(workloads)} shapes."
        )
    return [
        result
        for studies in plan_studies(workloads, checked)
        for result in _share_budget(studies, checked)
    ]


def plan_studies(workloads: Sequence[Workload], settings: Settings) -> list[list[Study]]:
    """For each kind of device, a study per workload. All are checked before the first begins."""
    groups = choose_devices(workloads[0], settings.backend, settings.device, settings.target)
    return [[Study(workload, group, settings) for workload in workloads] for group in groups]


def _share_budget(studies: Sequence[Study], settings: Settings) -> Iterator[TuneResult]:
    """Each study gets an even share of what is left, so a small space's remainder is passed on."""
    whole: Budget = settings.start_budget()
    trials_left = settings.budget
    for position, study in enumerate(studies):
        sharers = len(studies) - position
        trials = whole.trials if trials_left is None else -(-trials_left // sharers)
        seconds = None if whole.seconds is None else (whole.seconds - whole.elapsed) / sharers
        result = study.tune(
            replace(whole, trials=trials, seconds=seconds, started=time.monotonic())
        )
        if trials_left is not None and trials is not None:
            trials_left -= min(len(result.trials), trials)
        yield result
