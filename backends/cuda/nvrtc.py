"""Builds cubins with NVRTC, which needs no driver and no GPU.

Cubins and not PTX, because a driver rejects PTX that is newer than itself.
"""

import re
from collections.abc import Sequence
from functools import cache
from importlib import import_module, metadata
from typing import Any

from tiletune.backends.cuda import INSTALL_HINT
from tiletune.backends.interface import Artifact, CandidateError
from tiletune.spaces.errors import UnavailableError
from tiletune.spaces.outcomes import Status
from tiletune.spaces.workload import KernelSource

# Without --no-cache, NVRTC initialises the driver, and a hit in its cache comes without the log.
_FLAGS = ("--ptxas-options=-v", "--no-cache")
_RESOURCE_PATTERNS = {
    "registers": r"Used (\d+) registers",
    "spill_store_bytes": r"(\d+) bytes spill stores",
    "spill_load_bytes": r"(\d+) bytes spill loads",
    "stack_bytes": r"(\d+) bytes stack frame",
    "shared_bytes": r"(\d+) bytes smem",
}
_MISSING = f"The cuda backend needs the extra `cuda`. {INSTALL_HINT}"


@cache
def _library() -> Any:
    try:
        nvrtc = import_module("cuda.bindings.nvrtc")
        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise UnavailableError(f"{_MISSING} ({error})") from None
    return nvrtc


def _wheel(name: str) -> metadata.Distribution:
    try:
        return metadata.distribution(name)
    except metadata.PackageNotFoundError:
        raise UnavailableError(f"{_MISSING} ({name} is not installed)") from None


@cache
def describe(architecture: str) -> str:
    return f"NVRTC {_wheel('nvidia-cuda-nvrtc').version} -arch={architecture}"


@cache
def _include_folder() -> str:
    """Where cuda_fp16.h and cuda_bf16.h are."""
    return str(_wheel("nvidia-cuda-runtime").locate_file("nvidia/cu13/include"))


def compile_source(source: KernelSource, architecture: str, kernels: Sequence[str]) -> Artifact:
    """`kernels` are names as C++ spells them, template arguments included."""
    nvrtc = _library()
    program = _call(
        nvrtc.nvrtcCreateProgram,
        source.text.encode(),
        source.filename.encode(),
        len(source.headers),
        [text.encode() for text in source.headers.values()],
        [name.encode() for name in source.headers],
    )
    try:
        for kernel in kernels:
            _call(nvrtc.nvrtcAddNameExpression, program, kernel.encode())
        flags = [f"-arch={architecture}", f"-I{_include_folder()}", *_FLAGS, *source.flags]
        (result,) = nvrtc.nvrtcCompileProgram(program, len(flags), [f.encode() for f in flags])
        log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace").strip()
        if result:
            raise CandidateError(Status.COMPILE_FAILED, log or result.name)
        return Artifact(
            files={
                "kernel.cubin": _fetch(program, "CUBIN"),
                "kernel.ptx": _fetch(program, "PTX").rstrip(b"\0"),
            },
            binary_name="kernel.cubin",
            resources=_resources(log),
            entry_points={
                kernel: _call(nvrtc.nvrtcGetLoweredName, program, kernel.encode()).decode()
                for kernel in kernels
            },
            log=log,
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _call(function: Any, *arguments: Any) -> Any:
    result, *values = function(*arguments)
    if result:
        raise CandidateError(Status.COMPILE_FAILED, f"{function.__name__}: {result.name}")
    return values[0] if values else None


def _fetch(program: Any, product: str) -> bytes:
    data = bytearray(_call(getattr(_library(), f"nvrtcGet{product}Size"), program))
    _call(getattr(_library(), f"nvrtcGet{product}"), program, data)
    return bytes(data)


def _resources(log: str) -> dict[str, int]:
    """The largest figure among the module's kernels."""
    return {
        name: max(map(int, re.findall(pattern, log)), default=0)
        for name, pattern in _RESOURCE_PATTERNS.items()
    }
