"""The `cuda` backend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from tiletune.backends.cuda import nvrtc, toolkit
from tiletune.backends.cuda.devices import find_devices, passed_over
from tiletune.backends.cuda.queue import CudaQueue
from tiletune.backends.cuda.signatures import declared_parameters
from tiletune.backends.interface import Artifact, Backend, CacheMode, Device
from tiletune.backends.native.program import KernelProgram
from tiletune.backends.native.signatures import require_fitting
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import KernelSource, KernelWorkload, Language, Launch, Workload


@dataclass(frozen=True)
class CudaToolchain:
    architecture: str
    language: Language = "cuda"
    extension: str = "cu"

    @property
    def description(self) -> str:
        return nvrtc.describe(self.architecture)

    def compile(
        self, source: KernelSource, launches: Sequence[Launch], dtypes: Mapping[str, np.dtype[Any]]
    ) -> Artifact:
        kernels = list(dict.fromkeys(launch.kernel for launch in launches))
        artifact = nvrtc.compile_source(source, self.architecture, kernels)
        ptx = artifact.files["kernel.ptx"].decode()
        for each in launches:
            entry = artifact.entry_points[each.kernel]
            require_fitting(each, declared_parameters(ptx, entry, source.text, each.kernel), dtypes)
        resources = dict(artifact.resources)
        resources["shared_bytes"] += max(launch.shared_bytes for launch in launches)
        return replace(artifact, resources=resources)

    def open(self, device: Device, cache: CacheMode) -> CudaQueue:
        return CudaQueue(device, cache)


class CudaBackend(Backend):
    priority = 20
    builds_kernel_source = True
    compiler_packages = toolkit.VERSIONED_PACKAGES
    cache_modes: tuple[CacheMode, ...] = ("cold", "warm")

    def accepts(self, workload: Workload) -> bool:
        return isinstance(workload, KernelWorkload) and "cuda" in workload.languages

    def builds_for(self, target: Target) -> bool:
        return target.family == "nvidia"

    def devices(self) -> list[Device]:
        return find_devices()

    def passed_over(self) -> list[str]:
        return passed_over()

    def compiler_version(self, versions: Mapping[str, str]) -> str | None:
        return toolkit.nvrtc_version(versions)

    def program(self, workload: Workload, target: Target, device: Device | None) -> KernelProgram:
        return KernelProgram(cast(KernelWorkload, workload), target, CudaToolchain(target.name))


BACKEND = CudaBackend()
