"""Turns a request into tuning tasks, one for each workload on each kind of device."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import groupby
from typing import Any

from tiletune.backends import choose_backend
from tiletune.common.errors import UnavailableError
from tiletune.db.records import Setup
from tiletune.execution.devices import (
    choose_devices,
    discover,
    listers_for,
    named_backend,
    recorded_device,
)
from tiletune.execution.executor import DeviceGroup
from tiletune.execution.groups import local_group
from tiletune.execution.time_limits import Patience
from tiletune.search.settings import Settings
from tiletune.search.starts import report_refusals
from tiletune.search.task import TuningTask
from tiletune.spaces.workload import Workload
from tiletune.workloads.loading import Options, ShapeLike, WorkloadLike, load_workloads

log = logging.getLogger("tiletune")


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
    # An iterator of starts can be read only once.
    checked = Settings.of(workloads[0].preferred_settings(given) | given | {"start": checked.start})
    workloads = [each.runnable() if checked.check else each.unchecked() for each in workloads]
    if workloads[0].checked_against == "default":
        log.warning(
            "With no reference, outputs are compared with the default config's. That check is "
            "weaker: a bug that all configs share passes it."
        )
    return workloads, checked


@contextmanager
def open_device_groups(workload: Workload, settings: Settings) -> Iterator[Sequence[DeviceGroup]]:
    """One for each kind of device that the settings choose, here or on the cluster."""
    request = workload, settings.backend, settings.device, settings.target
    if settings.cluster is None:
        patience = Patience.within(settings.time_seconds)
        yield [local_group(each, settings.jobs, patience) for each in choose_devices(*request)]
        return
    try:
        from tiletune.execution.cluster import connection
    except ModuleNotFoundError as error:
        raise UnavailableError(
            "A cluster needs the extra `cluster`. "
            f"From a clone of tiletune, run: pip install '.[cluster]' ({error})"
        ) from None
    with connection.connect(settings.cluster) as client:
        yield connection.find_device_groups(client, *request)


@contextmanager
def open_device_of(
    setup: Setup, workload: Workload, settings: Settings
) -> Iterator[DeviceGroup | None]:
    """The kind of device that a stored setup was measured on. None if it is not to be had."""
    if settings.cluster is None and not setup.is_recorded:
        listing = discover([setup.backend], listers_for(workload, [setup.backend]))
        same = [each for each in listing.devices if each.name == setup.device]
        patience = Patience.within(settings.time_seconds)
        yield local_group(same[:1], settings.jobs, patience) if same else None
        return
    with open_device_groups(workload, replace(settings, backend=setup.backend)) as groups:
        yield next((each for each in groups if each.device.name == setup.device), None)


@contextmanager
def plan_tasks(
    workloads: Sequence[Workload], settings: Settings
) -> Iterator[list[list[TuningTask]]]:
    """For each kind of device, a task per workload. All are checked before the first begins."""
    backend = named_backend(settings.backend, settings.device)
    with ExitStack() as stack:
        groups = []
        for _, alike in groupby(workloads, lambda each: recorded_device(each, backend)):
            members = list(alike)
            for devices in stack.enter_context(open_device_groups(members[0], settings)):
                groups.append([TuningTask(workload, devices, settings) for workload in members])
        report_refusals(settings.start, [task.starts for tasks in groups for task in tasks])
        yield groups
