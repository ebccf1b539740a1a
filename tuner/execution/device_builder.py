"""Builds with a compiler that needs a context on the device, as OpenCL's does.

A GPU in exclusive-process mode gives a context to one process only. So the runner always takes its
own first, and where a builder is then refused one, the runner's process does the builds.
"""

import logging

from tiletune.backends import load_backend
from tiletune.backends.interface import Device, Recipe
from tiletune.common.errors import MachineError
from tiletune.execution.artifact_cache import ArtifactCache
from tiletune.execution.builder import START_SECONDS, Build, Builder, builder_for
from tiletune.execution.child import Child, ChildKilledError
from tiletune.execution.isolated_runner import IsolatedRunner
from tiletune.execution.locks import DeviceLock

log = logging.getLogger("tiletune")


class _ContextRefusedError(Exception):
    """Not a MachineError, which a supervisor would try to wait out."""


class DeviceBuilder(Builder):
    def __init__(
        self, cache: ArtifactCache, timeout: float | None, lock: DeviceLock, runner: IsolatedRunner
    ) -> None:
        super().__init__(cache, timeout, lock)
        self._runner = runner

    def _compile(self, recipe: Recipe) -> Build:
        self._runner.open_once()
        if not self._runner.is_exclusive:
            try:
                return super()._compile(recipe)
            except _ContextRefusedError:
                pass
        return self._runner.build(recipe, self._timeout)

    def _prepare(self, child: Child) -> None:
        super()._prepare(child)
        if self._runner.device.shares_host_cpu:
            # The build already holds the lock that excludes timings.
            self._open_context(child)
        else:
            # Making a context stalls the device, and would disturb a timing.
            with self._runner.idle():
                self._open_context(child)

    def _open_context(self, child: Child) -> None:
        runner = self._runner
        if runner.is_exclusive:
            raise _ContextRefusedError
        try:
            child.call(_open_compiler, runner.device, timeout=START_SECONDS)
        except ChildKilledError:
            raise
        except MachineError:
            runner.is_exclusive = True
            log.info(
                "%s admits no second process, so builds and timings take turns in one.",
                runner.device.name,
            )
            raise _ContextRefusedError from None


def new_builder(
    cache: ArtifactCache, timeout: float | None, lock: DeviceLock, runner: IsolatedRunner
) -> Builder:
    if load_backend(runner.device.backend).open_compiler:
        return DeviceBuilder(cache, timeout, lock, runner)
    return builder_for(runner.device)(cache, timeout, lock)


def _open_compiler(device: Device) -> None:
    if open_compiler := load_backend(device.backend).open_compiler:
        open_compiler(device)
