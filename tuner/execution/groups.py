"""Chooses the executor for devices of this machine."""

from collections.abc import Sequence
from functools import partial

from tiletune.backends import load_backend
from tiletune.backends.interface import Device, ProblemLoader
from tiletune.execution.executor import (
    DeviceGroup,
    Executor,
    InlineExecutor,
    LocalExecutor,
    default_jobs,
)
from tiletune.execution.kept_processes import borrow_executor
from tiletune.execution.runner import UnprotectedRunner
from tiletune.execution.time_limits import PATIENT, Patience


def local_group(
    devices: Sequence[Device], jobs: int | None = None, patience: Patience = PATIENT
) -> DeviceGroup:
    def start(load_problem: ProblemLoader, timeout: float | None, keeps: bool = False) -> Executor:
        if devices[0].kind == "replayed":
            return InlineExecutor(devices[0], load_problem)
        is_slow_to_start = load_backend(devices[0].backend).runner_modules
        executor = borrow_executor if keeps or is_slow_to_start else LocalExecutor
        return executor(
            devices, load_problem, jobs=jobs or default_jobs(), timeout=timeout, patience=patience
        )

    return DeviceGroup(devices[0], start, partial(start, keeps=True))


def unprotected_group(device: Device) -> DeviceGroup:
    """For a problem that cannot be sent to a child process."""
    return DeviceGroup(device, lambda load, _: InlineExecutor(device, load, UnprotectedRunner))
