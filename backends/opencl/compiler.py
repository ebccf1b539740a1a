"""Builds OpenCL C with a device's own driver."""

import contextlib
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tiletune.backends.interface import Artifact, CandidateError, Device, MisfitError
from tiletune.backends.native.signatures import Declared, require_fitting
from tiletune.backends.native.toolchain import spaced_defines_as_lines
from tiletune.backends.opencl import devices, errors, pocl, pocl_builtins, pocl_code
from tiletune.backends.opencl.binding import cl
from tiletune.common.errors import MachineError, unknown
from tiletune.common.hashing import fingerprint
from tiletune.spaces.outcomes import Status
from tiletune.spaces.workload import KernelSource, Launch

_ARGUMENT_INFO = "-cl-kernel-arg-info"
_EXECUTABLE = "kernel.pocl"
_FIX_THE_FOLDER = "Make room there, or set TMPDIR to another folder."


def compile_source(
    device: Device,
    source: KernelSource,
    launches: Sequence[Launch],
    dtypes: Mapping[str, np.dtype[Any]],
) -> Artifact:
    context = devices.compiler_context(device)
    (handle,) = context.devices
    with errors.machine_faults(device.name):
        program = _compile_briefly(context, source) or _compile(context, source)
        binary = bytes(program.get_info(cl.program_info.BINARIES)[0])
        files, log = {"kernel.bin": binary}, _build_log(program, handle)
        link = partial(load_binary, context, binary)
        if pocl_code.can_generate(handle) and (executable := pocl_code.executable(link, launches)):
            files[_EXECUTABLE] = executable
        # Only a user's kernel comes with types to check.
        if dtypes:
            linked = link() if pocl.is_pocl(handle) else program
            for launch in launches:
                require_fitting(launch, _declared_parameters(linked, launch.kernel), dtypes)
    return Artifact(files=files, binary_name="kernel.bin", log=log)


def _compile_briefly(context: cl.Context, source: KernelSource) -> cl.Program | None:
    """With fewer of PoCL's declarations. None if that fails: the whole header has the last word."""
    if not pocl_builtins.can_shorten(context.devices[0]):
        return None
    names = pocl_builtins.named_in([source.text, *source.headers.values(), *source.flags])
    while True:
        try:
            return _compile(context, pocl_builtins.declaring(source, names))
        except CandidateError as error:
            # A macro may paste a function's name together, and the compiler then says which.
            if not (missing := pocl_builtins.named_in([error.log]) - names):
                return None
            names |= missing


def _compile(context: cl.Context, source: KernelSource) -> cl.Program:
    (handle,) = context.devices
    lines, others = spaced_defines_as_lines(source.flags)
    # NVIDIA's build cache ignores the headers, so their hash is passed in a flag.
    headers = f"-DTILETUNE_HEADERS={fingerprint(dict(source.headers))}"
    flags = [*others, _ARGUMENT_INFO, "-I", ".", headers]
    program = cl.Program(context, lines + source.text)
    try:
        with (
            _in_header_folder(source.headers),
            errors.machine_faults(handle.name.strip()),
            warnings.catch_warnings(action="ignore"),
        ):
            if pocl.is_pocl(handle):
                # A linked program's binary would cost machine code for any workgroup size, which
                # is never run.
                return program.compile(flags)
            # pyopencl's own cache is switched off: the artifact cache does that job.
            return program.build(flags, cache_dir=False)
    except cl.Error as error:
        log = _build_log(program, handle) if pocl.is_pocl(handle) else _compiler_messages(error)
        raise CandidateError(Status.COMPILE_FAILED, log or str(error)) from None


@contextlib.contextmanager
def _in_header_folder(headers: Mapping[str, str]) -> Iterator[None]:
    """Changes into a temporary folder that holds only these headers.

    Drivers search the current folder first, where they would find files that the recipe's key does
    not cover. And `-I PATH` would not do: drivers disagree on how to quote a space in it.
    """
    try:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for name, text in headers.items():
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                Path(name).write_text(text, encoding="utf-8")
            yield
    except OSError as error:
        raise MachineError(
            f"Cannot write to the temporary folder: {error}. {_FIX_THE_FOLDER}"
        ) from None


def load_artifact(context: cl.Context, artifact: Artifact) -> cl.Program:
    if executable := artifact.files.get(_EXECUTABLE):
        return load_binary(context, executable, is_linked=True)
    return load_binary(context, artifact.binary)


def load_binary(context: cl.Context, binary: bytes, *, is_linked: bool = False) -> cl.Program:
    (handle,) = context.devices
    try:
        with errors.machine_faults(handle.name.strip()), warnings.catch_warnings(action="ignore"):
            program = cl.Program(context, [handle], [binary])
            if pocl.is_pocl(handle) and not is_linked:
                return cl.link_program(context, [program], [_ARGUMENT_INFO])
            return program.build()
    except cl.Error as error:
        hint = "PoCL gives no log for this. Is every function that the kernel calls defined?"
        log = f"{error}\n{hint}" if pocl.is_pocl(handle) else _compiler_messages(error)
        raise CandidateError(Status.COMPILE_FAILED, log) from None


def _declared_parameters(program: cl.Program, name: str) -> list[Declared]:
    names = program.get_info(cl.program_info.KERNEL_NAMES).split(";")
    if name not in names:
        raise MisfitError(Status.COMPILE_FAILED, str(unknown("kernel", name, filter(None, names))))
    kernel, info = cl.Kernel(program, name), cl.kernel_arg_info
    declared = []
    for index in range(kernel.num_args):
        type_name = kernel.get_arg_info(index, info.TYPE_NAME)
        space = kernel.get_arg_info(index, info.ADDRESS_QUALIFIER)
        is_local = space == cl.kernel_arg_address_qualifier.LOCAL
        kind: Any = "local" if is_local else "pointer" if "*" in type_name else "scalar"
        declared.append(Declared(kind, type_name.strip("* ")))
    return declared


def _build_log(program: cl.Program, handle: cl.Device) -> str:
    log = str(program.get_build_info(handle, cl.program_build_info.LOG)).strip()
    # Temporary names would make equal failures look different.
    return re.sub(r"/[^:\n]*/tempfile[\w-]*\.cl|(?<!\S)\./", "", log)


def _compiler_messages(error: Exception) -> str:
    """pyopencl wraps the log in lines with addresses and folders that differ in every build."""
    wrapping = ("clBuildProgram failed", "Build on <", "(options:", "(source saved")
    lines = [line for line in str(error).splitlines() if not line.startswith(wrapping)]
    return "\n".join(lines).strip() or str(error)
