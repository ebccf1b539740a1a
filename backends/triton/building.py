"""Compiles a call for any target, with no device, through Triton's own JIT."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from tiletune.backends.interface import Artifact, CandidateError
from tiletune.backends.triton.packing import PackedCall
from tiletune.backends.triton.sources import is_jit_function
from tiletune.backends.triton.tensors import SMALL_STORAGE_BYTES
from tiletune.common.hashing import canonical_json
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Status
from tiletune.spaces.targets import Target

_AT_LAUNCH = Artifact(files={}, binary_name=None)
_NVIDIA_USAGE = {"registers": r"REG:(\d+)", "spill_store_bytes": r"STACK:(\d+)"}
_AMD_USAGE = {
    "registers": r"\.vgpr_count:\s+(\d+)",
    "scalar_registers": r"\.sgpr_count:\s+(\d+)",
    "spill_store_bytes": r"\.private_segment_fixed_size:\s+(\d+)",
}


@dataclass(frozen=True)
class _DriverWithoutDevice:
    """All that Triton asks of a driver in order to compile."""

    target: Any

    def get_current_target(self) -> Any:
        return self.target

    def get_current_device(self) -> Any:
        return self.target

    def get_current_stream(self, device: object) -> int:
        return 0


@dataclass(frozen=True)
class TritonRecipe:
    """With no `packed`, nothing is built ahead, and the process that launches compiles."""

    packed: PackedCall | None
    config: Config
    target: Target

    @property
    def key(self) -> str:
        return ""

    @property
    def launch_key(self) -> str:
        # A grid or a hook may read any of it, so equal binaries need not be launched alike.
        return canonical_json(self.config)

    def build(self) -> Artifact:
        if self.packed is None:
            return _AT_LAUNCH
        triton = triton_for(self.target)
        call = self.packed.unpack(lambda view: view, with_checking=False)
        try:
            compiled = call.launcher(self.config, warmup=True)()
        except Exception as error:
            is_direct = is_jit_function(call.kernel) and not call.hook(self.config)
            if is_direct or isinstance(error, triton.TritonError):
                raise CandidateError(Status.COMPILE_FAILED, explain(error)) from None
            log = f"A hook or a heuristic needs the real tensors. {explain(error)}"
            return Artifact(files={}, binary_name=None, log=log)
        return artifact_of(compiled, self.target)

    def check_compiler(self) -> None:
        if self.packed is not None:
            check_triton(self.target)


def check_triton(target: Target) -> None:
    triton = triton_for(target)
    from tiletune.backends.triton.control import do_nothing

    # A build that comes from a cache would say nothing about the compiler or the disk.
    do_nothing.device_caches.clear()
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True
        try:
            do_nothing.run(grid=None, warmup=True)
        except Exception as error:
            raise CandidateError(Status.COMPILE_FAILED, explain(error)) from None


def triton_for(target: Target) -> Any:
    # Triton's own library is made for the interpreter or for the compiler when it is imported.
    os.environ.pop("TRITON_INTERPRET", None)
    import triton
    from triton.backends.compiler import GPUTarget

    if target.family == "nvidia":
        named = GPUTarget("cuda", int(target.name.removeprefix("sm_")), target.subgroup_size)
    else:
        from triton.backends.amd.compiler import HIPBackend

        # Before 3.8, Triton's own imports PyTorch, which a machine that only compiles may lack.
        HIPBackend.is_within_2gb = staticmethod(_is_within_2gb)
        named = GPUTarget("hip", target.name, target.subgroup_size)
    triton.runtime.driver.set_active(_DriverWithoutDevice(named))
    _spare_the_import_of_torch(triton)
    return triton


def _is_within_2gb(pointer: Any) -> bool:
    return hasattr(pointer, "ptr_range") and pointer.ptr_range() < SMALL_STORAGE_BYTES


def _spare_the_import_of_torch(triton: Any) -> None:
    """Triton 3.6 spends seconds on it, if it can, at the first argument that it specialises."""
    if triton.__version__.startswith("3.6.") and "torch" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]
        try:
            triton.runtime.jit.mangle_type(0)
        finally:
            del sys.modules["torch"]


def explain(error: BaseException) -> str:
    """Triton puts the reason for an error in a callee at the end of a chain of causes."""
    cause = f"\n{explain(error.__cause__)}" if error.__cause__ else ""
    return f"{type(error).__name__}: {error}{cause}"


def _nvidia_usage(cubin: Path) -> str:
    """Empty where Triton was packaged without the tool, which no config is to blame for."""
    import triton

    try:
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", str(cubin)]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout
    except (OSError, RuntimeError):
        return ""


def artifact_of(compiled: Any, target: Target) -> Artifact:
    paths = {name: Path(path) for name, path in compiled.metadata_group.items()}
    binary = next(name for name in paths if name.endswith((".cubin", ".hsaco")))
    if target.family == "nvidia":
        usage, patterns = _nvidia_usage(paths[binary]), _NVIDIA_USAGE
    else:
        # TRITON_STORE_BINARY_ONLY leaves the assembly out.
        usage, patterns = compiled.asm.get("amdgcn", ""), _AMD_USAGE
    matches = {name: re.search(pattern, usage) for name, pattern in patterns.items()}
    resources = {name: int(found[1]) for name, found in matches.items() if found}
    resources["threads"] = compiled.metadata.num_warps * compiled.metadata.target.warp_size
    shared = resources["shared_bytes"] = compiled.metadata.shared
    if shared > target.max_shared_bytes:
        raise CandidateError(
            Status.COMPILE_FAILED,
            f"It needs {shared:,} bytes of shared memory, and {target.name} has "
            f"{target.max_shared_bytes:,}.",
        )
    files = {name: path.read_bytes() for name, path in paths.items()}
    return Artifact(files=files, binary_name=binary, resources=resources)


def add_to_tritons_cache(artifact: Artifact) -> None:
    """The builder may have been on another machine. Several kernels have a folder each."""
    from triton.runtime.cache import get_cache_manager

    paths = {PurePosixPath(name): data for name, data in artifact.files.items()}
    for path in (each for each in paths if each.suffix == ".json"):
        cache = get_cache_manager(json.loads(paths[path])["hash"])
        if not cache.get_group(path.name):
            files = {each.name: data for each, data in paths.items() if each.parent == path.parent}
            cache.put_group(path.name, {name: cache.put(e, name) for name, e in files.items()})
