"""Builds code objects with hiprtc, which needs no driver and no GPU."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from tiletune.backends.hip import installation
from tiletune.backends.hip.diagnostics import with_advice
from tiletune.backends.hip.flags import hiprtc_options
from tiletune.backends.hip.headers import (
    Dialect,
    as_under_hipcc,
    as_under_hiprtc,
    includes_system_header,
)
from tiletune.backends.interface import Artifact, CandidateError
from tiletune.common.errors import InputError, MachineError, UnavailableError
from tiletune.spaces.outcomes import Status
from tiletune.spaces.workload import KernelSource

# hiprtc reads these, and builds other code.
_VARIABLES = ("HIPRTC_COMPILE_OPTIONS_APPEND", "HIPRTC_LINK_OPTIONS_APPEND", "GPU_ENABLE_WGP_MODE")
_TEMPORARY_FOLDER = re.compile(r"[^\s(]*/comgr-[\w-]+/(input|include)/")
# These come after the parser has accepted the source, so other headers would not help.
_LATE_ERROR = re.compile(r"exceeds limit|ld\.lld: error")
# By default a binary holds a hash of its source, and configs that make the same code would differ.
_FIXED_UNIT_ID = "-cuid=tiletune"
# ROCm 7 declares __shfl_sync and the like unasked. Kernels for older ones may define their own.
_SYNC_BUILTINS = "-DHIP_ENABLE_WARP_SYNC_BUILTINS"
_SYNC_BUILTIN = re.compile(r"\b__\w+_sync\b")


def describe(architecture: str) -> str:
    installed = installation.installed()
    parts = [f"hiprtc {installed.version} --offload-arch={architecture}"]
    parts += [f"{name}={os.environ[name]}" for name in _VARIABLES if os.environ.get(name)]
    return " ".join(parts if installed.headers else [*parts, "(without ROCm's headers)"])


def compile_source(source: KernelSource, architecture: str, kernels: Sequence[str]) -> Artifact:
    """`kernels` are names as C++ spells them, template arguments included."""
    if reason := installation.installed().why_unsupported(architecture):
        raise UnavailableError(reason)
    options, lines = hiprtc_options(source.flags, architecture)
    source = replace(source, text=lines + source.text)
    is_for_hipcc = includes_system_header(source)
    dialects = [as_under_hiprtc, as_under_hipcc]
    logs: list[str] = []
    for dialect in reversed(dialects) if is_for_hipcc else dialects:
        if logs and dialect is as_under_hipcc and _why_empty_fails(dialect, architecture):
            break
        adapted, own_options = dialect(source)
        try:
            return _compile_with_retry(adapted, [*options, *own_options], kernels)
        except CandidateError as error:
            if _LATE_ERROR.search(error.log):
                raise CandidateError(error.status, with_advice(error.log)) from None
            logs.append(error.log)
    _require_working_setup(architecture, source.flags, is_for_hipcc)
    # The dialect that the source was not written for adds errors of its own.
    log = min(logs, key=lambda each: each.count("error:"))
    raise CandidateError(Status.COMPILE_FAILED, with_advice(log))


def _require_working_setup(architecture: str, flags: tuple[str, ...], is_for_hipcc: bool) -> None:
    """What fails on an empty source too is no config's fault."""
    if log := _why_empty_fails(as_under_hiprtc, architecture):
        raise MachineError(f"hiprtc cannot build even an empty source. Check ROCm. {log}")
    if is_for_hipcc and (log := _why_empty_fails(as_under_hipcc, architecture)):
        raise UnavailableError(
            f"hiprtc cannot include the C++ library. Install g++, which brings its headers. {log}"
        )
    if flags and (log := _why_empty_fails(as_under_hiprtc, architecture, flags)):
        raise InputError(f"hiprtc refuses one of the kernel's flags. It takes clang's. {log}")


def _why_empty_fails(
    dialect: Callable[[KernelSource], Dialect], architecture: str, flags: tuple[str, ...] = ()
) -> str:
    try:
        _build_empty(dialect, architecture, flags)
    except CandidateError as error:
        return error.log
    return ""


@cache
def _build_empty(
    dialect: Callable[[KernelSource], Dialect], architecture: str, flags: tuple[str, ...]
) -> None:
    """Only a success is remembered, since a fault such as a full disk may pass."""
    empty, own_options = dialect(KernelSource(text="\n"))
    _compile(empty, [*hiprtc_options(flags, architecture)[0], *own_options], ())


def _compile_with_retry(
    source: KernelSource, options: Sequence[str], kernels: Sequence[str]
) -> Artifact:
    try:
        return _compile(source, [_SYNC_BUILTINS, *options], kernels)
    except CandidateError as error:
        if _SYNC_BUILTIN.search(error.log):
            with suppress(CandidateError):
                return _compile(source, options, kernels)
        raise


def _compile(source: KernelSource, options: Sequence[str], kernels: Sequence[str]) -> Artifact:
    hiprtc = installation.bindings("hiprtc")
    program = _call(
        hiprtc.hiprtcCreateProgram,
        source.text.encode(),
        # Messages take the file's own name from a #line directive.
        b"kernel.hip",
        len(source.headers),
        # hiprtc refuses an empty header.
        [f"{text}\n".encode() for text in source.headers.values()],
        [name.encode() for name in source.headers],
    )
    try:
        for kernel in kernels:
            _call(hiprtc.hiprtcAddNameExpression, program, kernel.encode())
        encoded = [option.encode() for option in (_FIXED_UNIT_ID, *options)]
        (result,) = hiprtc.hiprtcCompileProgram(program, len(encoded), encoded)
        log = _fetch(program, "ProgramLog").replace(b"\0", b"").decode(errors="replace").strip()
        log = _TEMPORARY_FOLDER.sub("", log)
        if result.name == "HIPRTC_ERROR_OUT_OF_MEMORY":
            raise MachineError(f"hiprtc ran out of memory. Free some, or lower --jobs. {log}")
        if result:
            raise CandidateError(Status.COMPILE_FAILED, log or result.name)
        return Artifact(
            files={"kernel.hsaco": _fetch(program, "Code")},
            binary_name="kernel.hsaco",
            entry_points={
                kernel: bytes(_call(hiprtc.hiprtcGetLoweredName, program, kernel.encode())).decode()
                for kernel in kernels
            },
            log=log,
        )
    finally:
        hiprtc.hiprtcDestroyProgram(program.createRef())


def _call(function: Any, *arguments: Any) -> Any:
    result, *values = function(*arguments)
    if result:
        raise CandidateError(Status.COMPILE_FAILED, f"{function.__name__}: {result.name}")
    return values[0] if values else None


def _fetch(program: Any, product: str) -> bytes:
    hiprtc = installation.bindings("hiprtc")
    data = bytearray(_call(getattr(hiprtc, f"hiprtcGet{product}Size"), program))
    if data:
        _call(getattr(hiprtc, f"hiprtcGet{product}"), program, data)
    return bytes(data)
