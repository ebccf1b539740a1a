"""Builds OpenCL C with a device's own driver."""

import re
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from tiletune.backends.interface import Artifact, CandidateError, MisfitError
from tiletune.backends.native.signatures import Declared, require_fitting
from tiletune.backends.opencl import devices, pocl
from tiletune.spaces.errors import unknown
from tiletune.spaces.outcomes import Status
from tiletune.spaces.workload import KernelSource, Launch

_ARGUMENT_INFO = "-cl-kernel-arg-info"


def compile_source(
    device_index: int,
    source: KernelSource,
    launches: Sequence[Launch],
    dtypes: Mapping[str, np.dtype[Any]],
) -> Artifact:
    context = devices.context(device_index)
    (handle,) = context.devices
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, text in source.headers.items():
            header = Path(folder, name)
            header.parent.mkdir(parents=True, exist_ok=True)
            header.write_text(text, encoding="utf-8")
        program = cl.Program(context, source.text)
        flags = [*source.flags, _ARGUMENT_INFO, "-I", folder]
        try:
            if pocl.is_pocl(handle):
                # A linked program's binary would double the cost, for machine code that is never
                # run: PoCL generates it anew for the workgroup size of the first launch.
                program.compile(flags)
            else:
                # pyopencl's own cache is switched off: the artifact cache does that job.
                program.build(flags, cache_dir=False)
        except cl.Error as error:
            log = _build_log(program, handle) if pocl.is_pocl(handle) else _compiler_messages(error)
            raise CandidateError(Status.COMPILE_FAILED, log or str(error)) from None
        binary = bytes(program.get_info(cl.program_info.BINARIES)[0])
        log = _build_log(program, handle)
        # Only a user's kernel comes with types to check.
        if dtypes:
            linked = load_binary(context, binary) if pocl.is_pocl(handle) else program
            for launch in launches:
                require_fitting(launch, _declared_parameters(linked, launch.kernel), dtypes)
    return Artifact(files={"kernel.bin": binary}, binary_name="kernel.bin", log=log)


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


def load_binary(context: cl.Context, binary: bytes) -> cl.Program:
    program = cl.Program(context, context.devices, [binary])
    if not pocl.is_pocl(context.devices[0]):
        return program.build()
    try:
        return cl.link_program(context, [program], [_ARGUMENT_INFO])
    except cl.Error as error:
        hint = "PoCL gives no log for this. Is every function that the kernel calls defined?"
        raise CandidateError(Status.COMPILE_FAILED, f"{error}\n{hint}") from None


def _build_log(program: cl.Program, handle: cl.Device) -> str:
    log = str(program.get_build_info(handle, cl.program_build_info.LOG)).strip()
    # Temporary names would make equal failures look different.
    return re.sub(r"/\S*/(tempfile[\w-]*\.cl|tmp\w{8}/)", "", log)


def _compiler_messages(error: Exception) -> str:
    """pyopencl wraps the log in lines with addresses and folders that differ in every build."""
    wrapping = ("clBuildProgram failed", "Build on <", "(options:", "(source saved")
    lines = [line for line in str(error).splitlines() if not line.startswith(wrapping)]
    return "\n".join(lines).strip() or str(error)
