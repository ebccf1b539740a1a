"""The `opencl` backend. pyopencl loads every driver, so it is imported only where one is used."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from tiletune.backends.interface import Artifact, Backend, CacheMode, Device
from tiletune.backends.native.macro_flags import refuse_flags_for_parameters
from tiletune.backends.native.program import KernelProgram
from tiletune.backends.native.toolchain import Queue
from tiletune.common.errors import UnavailableError
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import KernelSource, KernelWorkload, Language, Launch, Workload

# pyopencl and the drivers add these flags to every build, so they belong in its cache key.
_FLAG_VARIABLES = (
    "PYOPENCL_BUILD_OPTIONS",
    "POCL_EXTRA_BUILD_FLAGS",
    "AMD_OCL_BUILD_OPTIONS",
    "AMD_OCL_BUILD_OPTIONS_APPEND",
)
# These change the machine code that PoCL generates, which an artifact holds.
_POCL_VARIABLES = (
    "POCL_WORK_GROUP_METHOD",
    "POCL_WORK_GROUP_SPECIALIZATION",
    "POCL_FULL_REPLICATION_THRESHOLD",
    "POCL_WILOOPS_MAX_UNROLL_COUNT",
    "POCL_FORCE_PARALLEL_OUTER_LOOP",
)


@dataclass(frozen=True)
class OpenCLToolchain:
    """OpenCL's compiler is part of a device's driver. Without a device there is only source."""

    device: Device | None
    language: Language = "opencl"
    extension: str = "cl"

    @property
    def description(self) -> str:
        if self.device is None:
            return "no compiler"
        added = filter(None, map(os.environ.get, _FLAG_VARIABLES))
        settings = [f"{name}={os.environ[name]}" for name in _POCL_VARIABLES if name in os.environ]
        return " ".join([f"{self.device.driver} on {self.device.name}", *added, *settings])

    def compile(
        self, source: KernelSource, launches: Sequence[Launch], dtypes: Mapping[str, np.dtype[Any]]
    ) -> Artifact:
        if self.device is None:
            log = "Source only: OpenCL binaries are built by the driver of an attached device."
            return Artifact(files={}, binary_name=None, log=log)
        from tiletune.backends.opencl.compiler import compile_source

        return compile_source(self.device, source, launches, dtypes)

    def open(self, device: Device, cache: CacheMode) -> Queue:
        from tiletune.backends.opencl.queue import OpenCLQueue

        return OpenCLQueue(device, cache)


class OpenCLBackend(Backend):
    priority = 10
    cache_modes: tuple[CacheMode, ...] = ("cold", "warm")

    def accepts(self, workload: Workload) -> bool:
        return isinstance(workload, KernelWorkload) and "opencl" in workload.languages

    def devices(self) -> list[Device]:
        from tiletune.backends.opencl.devices import find_devices

        return find_devices()

    def passed_over(self) -> list[str]:
        from tiletune.backends.opencl.missing_drivers import unlisted_gpus

        try:
            return unlisted_gpus(self.devices())
        except UnavailableError:
            return unlisted_gpus([])

    def open_compiler(self, device: Device) -> None:
        from tiletune.backends.opencl import devices, pocl_code

        devices.compiler_context(device)
        pocl_code.become_builder()

    def runner_environment(self, device: Device) -> Mapping[str, str]:
        """Linux often wakes two of PoCL's threads on one core, which doubles a short launch's time.

        PoCL pins thread n to core n, and aborts if it may not. So it needs exactly those cores.
        """
        cores = os.sched_getaffinity(0) if sys.platform == "linux" else None
        if device.kind == "cpu" and cores == set(range(device.target.compute_units)):
            return {"POCL_AFFINITY": os.environ.get("POCL_AFFINITY", "1")}
        return {}

    def program(self, workload: Workload, target: Target, device: Device | None) -> KernelProgram:
        kernel = cast(KernelWorkload, workload)
        program = KernelProgram(kernel, target, OpenCLToolchain(device))
        if isinstance(source := kernel.source("opencl"), KernelSource):
            refuse_flags_for_parameters(source.flags, program)
        return program


BACKEND = OpenCLBackend()
