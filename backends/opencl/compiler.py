"""Builds OpenCL C with a device's own driver."""

import tempfile
import warnings
from pathlib import Path

import pyopencl as cl

from tiletune.backends.interface import Artifact, CandidateError
from tiletune.backends.opencl import devices, pocl
from tiletune.spaces.outcomes import Status
from tiletune.spaces.workload import KernelSource


def compile_source(device_index: int, source: KernelSource) -> Artifact:
    context = devices.context(device_index)
    (handle,) = context.devices
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        for name, text in source.headers.items():
            header = Path(folder, name)
            header.parent.mkdir(parents=True, exist_ok=True)
            header.write_text(text, encoding="utf-8")
        program = cl.Program(context, source.text)
        flags = [*source.flags, "-I", folder]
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
    return Artifact(
        files={"kernel.bin": bytes(program.get_info(cl.program_info.BINARIES)[0])},
        binary_name="kernel.bin",
        log=_build_log(program, handle),
    )


def load_binary(context: cl.Context, binary: bytes) -> cl.Program:
    program = cl.Program(context, context.devices, [binary])
    if not pocl.is_pocl(context.devices[0]):
        return program.build()
    try:
        return cl.link_program(context, [program])
    except cl.Error as error:
        raise CandidateError(Status.COMPILE_FAILED, _compiler_messages(error)) from None


def _build_log(program: cl.Program, handle: cl.Device) -> str:
    return str(program.get_build_info(handle, cl.program_build_info.LOG)).strip()


def _compiler_messages(error: Exception) -> str:
    """pyopencl wraps the log in lines with addresses and folders that differ in every build."""
    wrapping = ("clBuildProgram failed", "Build on <", "(options:", "(source saved")
    lines = [line for line in str(error).splitlines() if not line.startswith(wrapping)]
    return "\n".join(lines).strip() or str(error)
