"""The `hip` backend."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from tiletune.backends.hip import code_objects, hiprtc
from tiletune.backends.hip.devices import find_devices, passed_over
from tiletune.backends.hip.signatures import declared_parameters, require_found, signature_lines
from tiletune.backends.interface import Artifact, Backend, CacheMode, CandidateError, Device
from tiletune.backends.native.macro_flags import refuse_flags_for_parameters
from tiletune.backends.native.program import KernelProgram
from tiletune.backends.native.signatures import require_fitting, require_within_bounds
from tiletune.backends.native.toolchain import Queue
from tiletune.common.errors import UnavailableError
from tiletune.spaces.operations.base import Operation
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import KernelSource, KernelWorkload, Language, Launch, Workload

_NO_CORE_DUMPS = "HSA_DISABLE_COREDUMP_ON_EXCEPTION"


@dataclass(frozen=True)
class HipToolchain:
    architecture: str
    language: Language = "hip"
    extension: str = "hip"

    @property
    def description(self) -> str:
        return hiprtc.describe(self.architecture)

    def compile(
        self, source: KernelSource, launches: Sequence[Launch], dtypes: Mapping[str, np.dtype[Any]]
    ) -> Artifact:
        names = list(dict.fromkeys(launch.kernel for launch in launches))
        source = replace(source, text=f"{source.text}\n{signature_lines(names)}")
        try:
            artifact = hiprtc.compile_source(source, self.architecture, names)
        except CandidateError as error:
            require_found(names, error.log)
            raise
        built = code_objects.read_kernels(artifact.binary)
        kernels = {name: built[artifact.entry_points[name]] for name in names}
        resources = code_objects.resources(list(kernels.values()))
        resources["shared_bytes"] += max(launch.shared_bytes for launch in launches)
        for each in launches:
            kernel = kernels[each.kernel]
            declared = declared_parameters(artifact.binary, names.index(each.kernel), kernel)
            require_fitting(each, declared, dtypes)
            require_within_bounds(each, kernel[".max_flat_workgroup_size"], resources)
        return replace(artifact, resources=resources)

    def open(self, device: Device, cache: CacheMode) -> Queue:
        from tiletune.backends.hip.queue import HipQueue

        return HipQueue(device, cache)


class HipBackend(Backend):
    # After cuda, for a source that is both.
    priority = 15
    cache_modes: tuple[CacheMode, ...] = ("cold", "warm")
    is_second_choice = True

    def accepts(self, workload: Workload) -> bool:
        return isinstance(workload, KernelWorkload) and "hip" in workload.languages

    def advice_on_refusal(self, workload: Workload) -> str:
        if not isinstance(workload, Operation):
            return ""
        return (
            "It takes your own kernels. On an AMD GPU, the built-in operations run with "
            "--backend opencl or --backend iree."
        )

    def builds_for(self, target: Target) -> bool:
        return target.family == "amd"

    def devices(self) -> list[Device]:
        return find_devices()

    def passed_over(self) -> list[str]:
        return passed_over()

    def runner_environment(self, device: Device) -> Mapping[str, str]:
        # Each config that faults would leave the GPU's memory in a file in the user's folder.
        return {_NO_CORE_DUMPS: os.environ.get(_NO_CORE_DUMPS, "1")}

    def system_versions(self) -> Mapping[str, str]:
        try:
            return {"hiprtc": hiprtc.describe("")}
        except UnavailableError:
            return {}

    def compiler_version(self, versions: Mapping[str, str]) -> object:
        return versions.get("hiprtc")

    def program(self, workload: Workload, target: Target, device: Device | None) -> KernelProgram:
        kernel = cast(KernelWorkload, workload)
        program = KernelProgram(kernel, target, HipToolchain(target.name))
        if isinstance(source := kernel.source("hip"), KernelSource):
            refuse_flags_for_parameters(source.flags, program)
        return program


BACKEND = HipBackend()
