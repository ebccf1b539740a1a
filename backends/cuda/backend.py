"""The `cuda` backend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from tiletune.backends.cuda import nvrtc, toolkit
from tiletune.backends.cuda.devices import find_devices, passed_over
from tiletune.backends.cuda.headers import includes_cccl
from tiletune.backends.cuda.queue import CudaQueue
from tiletune.backends.cuda.signatures import declared_parameters, most_threads, reads_local_map
from tiletune.backends.interface import (
    Artifact,
    Backend,
    CacheMode,
    CandidateError,
    Device,
    MisfitError,
)
from tiletune.backends.native.macro_flags import (
    has_macro_lists,
    refuse_flags_for_parameters,
    split_macro_lists,
)
from tiletune.backends.native.program import KernelProgram
from tiletune.backends.native.signatures import require_fitting, require_within_bounds
from tiletune.spaces.outcomes import Status
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import KernelSource, KernelWorkload, Language, Launch, Workload


@dataclass(frozen=True)
class CudaToolchain:
    """`uses_cccl` and `splits_macro_lists` describe the kernel, and add to its keys.

    Each is set only where it matters, so that the stored results of other kernels stay current.
    """

    architecture: str
    uses_cccl: bool = False
    splits_macro_lists: bool = False
    language: Language = "cuda"
    extension: str = "cu"

    @property
    def description(self) -> str:
        parts = [nvrtc.describe(self.architecture)]
        if self.uses_cccl:
            parts.append(f"CCCL {toolkit.installed().cccl_version}")
        if self.splits_macro_lists:
            # A database may hold results for which `-DA=1,B=2` was read as one macro.
            parts.append("(macro lists split)")
        return " ".join(parts)

    def compile(
        self, source: KernelSource, launches: Sequence[Launch], dtypes: Mapping[str, np.dtype[Any]]
    ) -> Artifact:
        kernels = list(dict.fromkeys(launch.kernel for launch in launches))
        dynamic_bytes = max(launch.shared_bytes for launch in launches)
        try:
            artifact = nvrtc.compile_source(source, self.architecture, kernels)
        except CandidateError as error:
            if error.resources:
                error.resources["shared_bytes"] += dynamic_bytes
            raise
        resources = dict(artifact.resources)
        resources["shared_bytes"] += dynamic_bytes
        ptx = artifact.files["kernel.ptx"].decode()
        for each in launches:
            entry = artifact.entry_points[each.kernel]
            require_fitting(each, declared_parameters(ptx, entry, source.text, each.kernel), dtypes)
            if bound := most_threads(ptx, entry):
                require_within_bounds(each, bound, resources)
        for kernel in kernels:
            if reads_local_map(ptx, artifact.entry_points[kernel]):
                raise MisfitError(
                    Status.COMPILE_FAILED,
                    f"The kernel {kernel} copies a tensor map to local memory, where the TMA unit "
                    "cannot read it. Declare the parameter as `const __grid_constant__ "
                    "CUtensorMap`, and pass it on only by reference or by pointer.",
                )
        return replace(artifact, resources=resources)

    def open(self, device: Device, cache: CacheMode) -> CudaQueue:
        return CudaQueue(device, cache)


class CudaBackend(Backend):
    priority = 20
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

    def compiler_version(self, versions: Mapping[str, str]) -> object:
        return toolkit.compiler_versions(versions)

    def program(self, workload: Workload, target: Target, device: Device | None) -> KernelProgram:
        kernel = cast(KernelWorkload, workload)
        source = kernel.source("cuda")
        if isinstance(source, str):
            # A built-in kernel has no flags, and includes nothing of CCCL.
            return KernelProgram(kernel, target, CudaToolchain(target.name))
        toolchain = CudaToolchain(target.name, includes_cccl(source), has_macro_lists(source.flags))
        program = KernelProgram(kernel, target, toolchain)
        refuse_flags_for_parameters(split_macro_lists(source.flags), program)
        return program


BACKEND = CudaBackend()
