"""Builds cubins with NVRTC, which needs no driver and no GPU.

The product is a cubin and not PTX, because a driver rejects PTX that is newer than itself.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tiletune.backends.cuda import toolkit
from tiletune.backends.cuda.diagnostics import with_advice
from tiletune.backends.cuda.flags import nvrtc_options
from tiletune.backends.cuda.headers import with_linux_integers, with_macros_hidden
from tiletune.backends.interface import Artifact, CandidateError
from tiletune.common.errors import InputError, MachineError, UnavailableError
from tiletune.spaces.outcomes import Status
from tiletune.spaces.workload import KernelSource

# NVRTC looks for headers beside the source. It must not find files in the current folder,
# since the build cache would not notice a change to them.
_SOURCE_FOLDER = "no-such-folder/"
_RESOURCE_PATTERNS = {
    "registers": r"Used (\d+) registers",
    "spill_store_bytes": r"(\d+) bytes spill stores",
    "spill_load_bytes": r"(\d+) bytes spill loads",
    "stack_bytes": r"(\d+) bytes stack frame",
    "shared_bytes": r"(\d+) bytes smem",
}
_MACHINE_FAULTS = {
    "NVRTC_ERROR_OUT_OF_MEMORY": "NVRTC ran out of memory. Free some, or lower --jobs.",
    "NVRTC_ERROR_BUILTIN_OPERATION_FAILURE": "NVRTC lacks one of its files. Install it again.",
}
_BAD_PTXAS_OPTION = re.compile(r"ptxas fatal *: (Unknown option|Value .* for option)")
_NVCC_PREDEFINED_NAME = (
    r"u?int\w+_t|uint|ushort|ulong|INFINITY|NAN|HUGE_VALF?|M_\w+|CHAR_BIT|RAND_MAX"
    r"|U?(CHAR|SHRT|INT|LONG|LLONG)_(MIN|MAX)"
)
_WIDE_INTEGER = re.compile(r"int(64|ptr|max|_least64|_fast\d+)_t|INT(64|MAX|PTR)_|SIZE_MAX")
# Code written for nvcc relies on things that NVRTC lacks. When a build fails with one of these
# errors, it is repeated with these options. They are not passed from the start, since a kernel that
# was written for NVRTC may define the same names itself.
_OPTIONS_BY_ERROR = {
    # nvcc includes these headers in every file, through cuda_runtime.h.
    rf'identifier "({_NVCC_PREDEFINED_NAME})" is undefined|namespace "std" has no member'
    r'|overloaded function "pow"': [
        f"--pre-include={name}" for name in ("climits", "cmath", "cstdint", "cstdlib")
    ],
    # NVRTC refuses even the declaration of a host function, and cuda.h is full of them.
    "is considered a host function": ["--device-as-default-execution-space"],
    # Our stdint.h and others include libcu++. C++17 dropped `register`, which old kernels use.
    r"error directive: .* requires at least C\+\+ ?17": ["-std=c++17", "-Dregister="],
}


def describe(architecture: str) -> str:
    return f"NVRTC {toolkit.installed().nvrtc_version} -arch={architecture}"


def compile_source(source: KernelSource, architecture: str, kernels: Sequence[str]) -> Artifact:
    """`kernels` are names as C++ spells them, template arguments included."""
    installed = toolkit.installed()
    if reason := installed.why_unsupported(architecture):
        raise UnavailableError(reason)
    options = [*(f"-I{each}" for each in installed.include_folders), "--ptxas-options=-v"]
    if installed.library.nvrtcVersion()[1:] >= (12, 9):
        # Otherwise NVRTC initialises the driver, and its cache hits lack ptxas's resource report.
        options.append("--no-cache")
    options += nvrtc_options(source.flags, architecture)
    source = with_macros_hidden(source, installed.include_folders)
    linux_source = with_linux_integers(source, installed.include_folders)
    try:
        return _compile_with_retries(linux_source, options, kernels)
    except CandidateError as error:
        # A kernel that was written for NVRTC may rely on its int64_t, which is long long.
        texts = (source.text, *source.headers.values(), *source.flags)
        if "): error" in error.log and any(map(_WIDE_INTEGER.search, texts)):
            with suppress(CandidateError):
                return _compile_with_retries(source, options, kernels)
        log = with_advice(error.log)
        raise CandidateError(error.status, log, resources=error.resources) from None


def _compile_with_retries(
    source: KernelSource, options: Sequence[str], kernels: Sequence[str]
) -> Artifact:
    while True:
        try:
            return _compile(source, options, kernels)
        except CandidateError as error:
            needed = [
                option
                for symptom, cure in _OPTIONS_BY_ERROR.items()
                for option in cure
                if option not in options and re.search(symptom, error.log)
            ]
            if not needed:
                raise
            options = [*options, *needed]


def _compile(source: KernelSource, options: Sequence[str], kernels: Sequence[str]) -> Artifact:
    nvrtc = toolkit.installed().library
    program = _call(
        nvrtc.nvrtcCreateProgram,
        source.text.encode(),
        (_SOURCE_FOLDER + source.filename).encode(),
        len(source.headers),
        [text.encode() for text in source.headers.values()],
        [name.encode() for name in source.headers],
    )
    try:
        for kernel in kernels:
            _call(nvrtc.nvrtcAddNameExpression, program, kernel.encode())
        encoded = [option.encode() for option in options]
        (result,) = nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)
        # NVRTC joins the C strings of ptxas's report and its errors, each with its terminator.
        log = _fetch(program, "ProgramLog").replace(b"\0", b"").decode(errors="replace").strip()
        log = log.replace(_SOURCE_FOLDER, "")
        if result.name == "NVRTC_ERROR_INVALID_OPTION" or _BAD_PTXAS_OPTION.search(log):
            raise InputError(f"NVRTC refuses one of the kernel's flags. {log}")
        if result.name in _MACHINE_FAULTS:
            raise MachineError(f"{_MACHINE_FAULTS[result.name]} ({result.name}) {log}".strip())
        if result:
            # ptxas reports what a kernel uses before it refuses that as too much.
            used = _resources(log) if re.search(_RESOURCE_PATTERNS["registers"], log) else None
            raise CandidateError(Status.COMPILE_FAILED, log or result.name, resources=used)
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
    nvrtc = toolkit.installed().library
    data = bytearray(_call(getattr(nvrtc, f"nvrtcGet{product}Size"), program))
    _call(getattr(nvrtc, f"nvrtcGet{product}"), program, data)
    return bytes(data)


def _resources(log: str) -> dict[str, int]:
    """For each resource, the largest figure among the module's kernels."""
    return {
        name: max(map(int, re.findall(pattern, log)), default=0)
        for name, pattern in _RESOURCE_PATTERNS.items()
    }
