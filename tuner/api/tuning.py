"""`tune` and `sweep`."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import groupby
from typing import Any

from tiletune.api.sites import open_sites
from tiletune.backends.interface import BringsDevice
from tiletune.common.errors import InputError
from tiletune.execution.devices import choose_backend
from tiletune.search.budget import Budget
from tiletune.search.result import TuneResult
from tiletune.search.settings import Settings
from tiletune.search.task import TuningTask
from tiletune.spaces.operations.base import Operation
from tiletune.spaces.shape_lists import expand_shapes
from tiletune.spaces.workload import KernelWorkload, Workload
from tiletune.workloads.loading import Options, ShapeLike, WorkloadLike, load_workloads, runnable

log = logging.getLogger("tiletune")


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
    until_converged, sampler (a name or any Optuna sampler), seed, warm_start, cache, timeout,
    retry, jobs, cluster and db; and progress, which is called after each trial.
    """
    workloads, checked = read_request(workload, [shape], dtype, options, settings)
    with plan_tasks(workloads, checked) as groups:
        first, *others = (task for tasks in groups for task in tasks)
        if others:
            raise InputError(
                "Several problem sizes, or unlike devices, give a result each. "
                "Choose one, or use `tiletune.sweep`."
            )
        result = first.tune(checked.start_budget())
    _keep_exportable(workload, workloads[0], checked)
    return result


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
    workloads, checked = read_request(workload, expand_shapes(shapes), dtype, options, settings)
    with plan_tasks(workloads, checked) as groups:
        results = [result for tasks in groups for result in share_budget(tasks, checked)]
    _keep_exportable(workload, workloads[0], checked)
    return results


def _keep_exportable(given: WorkloadLike, workload: Workload, settings: Settings) -> None:
    if isinstance(workload, KernelWorkload) and not isinstance(workload, Operation):
        from tiletune.selectors.fitting import keep_exportable

        keep_exportable(given, workload, settings)


def read_request(
    workload: WorkloadLike,
    shapes: Sequence[ShapeLike | None],
    dtype: str | None,
    options: Options | None,
    settings: dict[str, Any],
) -> tuple[list[Workload], Settings]:
    given = {name: value for name, value in settings.items() if value is not None}
    checked = Settings.of(given)
    backend = choose_backend(checked.backend)
    workloads = [
        each
        for shape in shapes or [None]
        for each in load_workloads(workload, shape, dtype, options, backend, checked.db)
    ]
    if hasattr(workloads[0], "preferred_settings"):
        checked = Settings.of(workloads[0].preferred_settings(given) | given)
    workloads = list(map(runnable, workloads))
    if getattr(workloads[0], "checked_against", None) == "default":
        log.warning(
            "With no reference, outputs are compared with the default config's. That check is "
            "weaker: a bug that all configs share passes it."
        )
    return workloads, checked


@contextmanager
def plan_tasks(
    workloads: Sequence[Workload], settings: Settings
) -> Iterator[list[list[TuningTask]]]:
    """For each kind of device, a task per workload. All are checked before the first begins."""
    with ExitStack() as stack:
        groups = []
        # A recording brings its own device.
        for _, alike in groupby(workloads, lambda e: isinstance(e, BringsDevice) and e.device):
            members = list(alike)
            for site in stack.enter_context(open_sites(members[0], settings)):
                groups.append([TuningTask(workload, site, settings) for workload in members])
        yield groups


def share_budget(tasks: Sequence[TuningTask], settings: Settings) -> Iterator[TuneResult]:
    """Each task gets an even share of what is left, so a small space's remainder is passed on."""
    if settings.budget and settings.budget < len(tasks):
        raise InputError(
            f"A budget of {settings.budget} cannot measure the defaults of {len(tasks)} shapes."
        )
    whole: Budget = settings.start_budget()
    trials_left = settings.budget
    for position, task in enumerate(tasks):
        sharers = len(tasks) - position
        trials = whole.trials if trials_left is None else -(-trials_left // sharers)
        seconds = None if whole.seconds is None else (whole.seconds - whole.elapsed) / sharers
        result = task.tune(replace(whole, trials=trials, seconds=seconds, started=time.monotonic()))
        if trials_left is not None and trials is not None:
            trials_left -= min(len(result.trials), trials)
        yield result
