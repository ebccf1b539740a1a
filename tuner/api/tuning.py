"""`tune` and `sweep`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tiletune.common.display import Listing
from tiletune.common.errors import InputError, suggests_keywords
from tiletune.db.engines import Location
from tiletune.execution.devices import DeviceRequest
from tiletune.search.budget import Progress
from tiletune.search.metrics import MetricLike
from tiletune.search.planning import plan_tasks, read_request
from tiletune.search.result import TuneResult
from tiletune.search.settings import Settings, settings_among
from tiletune.search.start_files import StartLike
from tiletune.search.sweeps import tune_sweep
from tiletune.spaces.shape_lists import expand_shapes
from tiletune.spaces.workload import Workload
from tiletune.workloads.loading import Options, ShapeLike, WorkloadLike

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

log = logging.getLogger("tiletune")


@suggests_keywords
def tune(
    workload: WorkloadLike,
    *,
    shape: ShapeLike | None = None,
    dtype: str | None = None,
    options: Options | None = None,
    backend: str = "auto",
    device: DeviceRequest = None,
    target: str | None = None,
    budget: int | None = None,
    time: float | str | None = None,
    until_converged: bool = False,
    start: StartLike | Sequence[StartLike] = (),
    sampler: "str | BaseSampler | None" = None,
    seed: int = 0,
    warm_start: bool = True,
    cache: str | None = None,
    timeout: float | str | None = None,
    retry: bool = False,
    jobs: int | None = None,
    cluster: Any = None,
    db: Location = None,
    progress: Callable[[Progress], None] | None = None,
    metrics: Mapping[str, MetricLike] | None = None,
    objective: str | None = None,
    check: bool = True,
) -> TuneResult:
    """Finds, verifies and stores the fastest config of one problem on one kind of device.

    Calling it again resumes the search, and a larger budget continues it.

        result = tiletune.tune("matmul", shape=(512, 512, 512), budget=30)
        print(result)

    Args:
        workload: An operation's name, a Kernel, a Function, or the path of a job or of a table.
        shape: Such as `(4096, 4096)` or `"4096x4096"`. By default, the workload's own.
        dtype: An operation's element type, such as `"f16"`.
        options: An operation's options, such as `{"op": "max"}`.
        backend: `cuda`, `hip`, `opencl`, `iree`, `replay` or a plug-in. `auto` prefers a GPU.
        device: One or more ids from `devices`, such as `"cuda:0"`, or `"all"`.
        target: Chooses the device by its architecture, such as `"sm_90"`.
        budget: How many distinct configs to try, counting failures and earlier runs. It is 50
            unless something else limits the search.
        time: A limit on the search, in seconds or as text such as `"1h30m"`.
        until_converged: Stops once further gain is unlikely.
        start: Configs to try first, whatever the budget: mappings, text such as `"a=1,b=2"`, or
            files of them. The search goes on from there.
        check: False leaves your kernel's outputs unchecked, and every result then says so.
        sampler: `gp` (the default), `tpe`, `random`, `exhaustive`, or any Optuna sampler.
        seed: Seeds the sampler.
        warm_start: Lets stored results of other shapes and devices guide the search.
        cache: `cold` flushes the cache before each launch, and is the default on a GPU; or `warm`.
        timeout: The limit for one build or launch, in the same form as `time`.
        retry: Measures stored failures again.
        jobs: How many builds run at a time. By default the number of cores, up to 8.
        cluster: A Dask client, or the address of a scheduler.
        db: A file or a PostgreSQL URL. By default TILETUNE_DB, or else tiletune.db.
        progress: Is called after each trial.
        metrics: By name, expressions or functions of `time_ms`, the parameters, `problem_size`,
            `energy`, `power`, `error` and earlier metrics. Each trial stores their values.
        objective: The metric to optimise in place of time, such as `"energy"` or `"max GB/s"`.

    Returns:
        The result. If no config passed, its `best` is None, and its `failure` is also logged as
        a warning.

    Raises:
        InputError: An argument or a file is wrong.
        UnavailableError: A device, driver or package is missing, or the machine keeps failing.
        StorageError: The database cannot be read or written.
    """
    workloads, settings = read_request(workload, [shape], dtype, options, settings_among(locals()))
    with plan_tasks(workloads, settings) as groups:
        first, *others = (task for tasks in groups for task in tasks)
        if others:
            raise InputError(
                "Several problem sizes, or unlike devices, give a result each. "
                "Choose one, or use `tiletune.sweep`."
            )
        result = first.tune(settings.start_budget())
    _finish([result], workload, workloads[0], settings)
    return result


@suggests_keywords
def sweep(
    workload: WorkloadLike,
    *,
    shapes: Sequence[ShapeLike] = (),
    dtype: str | None = None,
    options: Options | None = None,
    backend: str = "auto",
    device: DeviceRequest = None,
    target: str | None = None,
    budget: int | None = None,
    time: float | str | None = None,
    until_converged: bool = False,
    start: StartLike | Sequence[StartLike] = (),
    sampler: "str | BaseSampler | None" = None,
    seed: int = 0,
    warm_start: bool = True,
    cache: str | None = None,
    timeout: float | str | None = None,
    retry: bool = False,
    jobs: int | None = None,
    cluster: Any = None,
    db: Location = None,
    progress: Callable[[Progress], None] | None = None,
    metrics: Mapping[str, MetricLike] | None = None,
    objective: str | None = None,
    check: bool = True,
) -> Listing[TuneResult]:
    """Tunes many shapes on each chosen kind of device. Each learns from all before it.

        results = tiletune.sweep("reduction", shapes=["64..4096x1024"], budget=140)

    A shape may hold ranges, or name a file of shapes as `"@shapes.csv"`. The other arguments are
    those of `tune`. On each kind of device, the shapes share `budget` and `time`.
    """
    given = settings_among(locals())
    workloads, settings = read_request(workload, expand_shapes(shapes), dtype, options, given)
    results: list[TuneResult] = []
    with plan_tasks(workloads, settings) as groups:
        for tasks in groups:
            whole = settings.start_budget()
            results += (found := tune_sweep(tasks, settings))
            if workloads[0].is_users_kernel and len(tasks) > 1:
                from tiletune.selectors.after_tuning import probe_winners

                probe_winners(workload, workloads[0], found, tasks[0].devices, settings, whole)
    _finish(results, workload, workloads[0], settings)
    return Listing(results)


def _finish(
    results: Sequence[TuneResult], given: WorkloadLike, workload: Workload, settings: Settings
) -> None:
    for failure in filter(None, (each.failure for each in results)):
        log.warning("%s", failure)
    for result in (each for each in results if each.doubt):
        log.warning("%s: %s", result.setup.title, result.doubt)
    if workload.is_users_kernel:
        from tiletune.selectors.after_tuning import keep_exportable

        keep_exportable(given, workload, settings)
