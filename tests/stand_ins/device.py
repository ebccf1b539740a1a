"""Plain cuda-bindings, as the emulator's own tests use it, in a child process of their own."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.stand_ins.cuda import environment
from tests.stand_ins.cuda.build import cuda_header

ROOT = Path(__file__).resolve().parents[2]
KERNELS = Path(__file__).with_name("kernels")


def in_child(test):
    """Run a test in a new process under the stand-in, since a fault ends a process's use of CUDA.

    The child asserts for itself. Its arguments must be literals.
    """

    @functools.wraps(test)
    def run(**arguments):
        run_in_child(test, **arguments)

    return run


def run_in_child(function, *, variables=None, **arguments):
    """Call a module's function under the stand-in, and return what it wrote to stderr."""
    module = ".".join(Path(function.__code__.co_filename).relative_to(ROOT).with_suffix("").parts)
    name = function.__name__
    code = f"import inspect, {module} as m; inspect.unwrap(m.{name})(**{arguments!r})"
    settings = os.environ | environment() | {"OPENBLAS_NUM_THREADS": "1"} | (variables or {})
    child = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=settings, capture_output=True, text=True
    )
    assert child.returncode == 0, child.stderr
    return child.stderr


class CudaError(Exception):
    pass


def checked(returned):
    status, *results = returned
    if status != 0:
        raise CudaError(status.name)
    return results[0] if len(results) == 1 else results


def compile_cubin(source, *options, arch="sm_90", headers=None, expressions=()):
    """The cubin, and the lowered name of each expression."""
    from cuda.bindings import nvrtc

    names = [name.encode() for name in headers or {}]
    texts = [text.encode() for text in (headers or {}).values()]
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"k.cu", len(names), texts, names))
    for expression in expressions:
        checked(nvrtc.nvrtcAddNameExpression(program, expression.encode()))
    folders = [ROOT / "backends/cuda/kernels", cuda_header().parent]
    flags = [f"-arch={arch}", "--no-cache", *(f"-I{folder}" for folder in folders), *options]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
    log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(program)))
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == 0, log.decode()
    cubin = bytearray(checked(nvrtc.nvrtcGetCUBINSize(program)))
    checked(nvrtc.nvrtcGetCUBIN(program, cubin))
    lowered = [checked(nvrtc.nvrtcGetLoweredName(program, text.encode())) for text in expressions]
    return bytes(cubin), [name.decode() for name in lowered]


class Device:
    """The first device. Any driver call is a method that raises CudaError on failure."""

    def __init__(self):
        self.cuInit(0)
        self.cuCtxSetCurrent(self.cuDevicePrimaryCtxRetain(0))

    def __getattr__(self, name):
        from cuda.bindings import driver

        return lambda *arguments: checked(getattr(driver, name)(*arguments))

    def load(self, source, *options):
        return self.cuModuleLoadData(compile_cubin(source, *options)[0])

    def upload(self, array):
        address = self.cuMemAlloc(array.nbytes)
        self.cuMemcpyHtoD(address, array.ctypes.data, array.nbytes)
        return np.uint64(int(address))

    def download(self, address, like):
        array = np.empty_like(like)
        self.cuMemcpyDtoH(array.ctypes.data, int(address), array.nbytes)
        return array

    def launch(self, module, name, *arguments, grid=(1, 1, 1), block=(32, 1, 1), shared=0):
        """Queue a kernel whose arguments are NumPy scalars."""
        values = [np.array(argument) for argument in arguments]
        pointers = np.array([value.ctypes.data for value in values], np.uint64)
        function = self.cuModuleGetFunction(module, name.encode())
        self.cuLaunchKernel(function, *grid, *block, shared, 0, pointers.ctypes.data, 0)

    def run(self, module, name, output, *inputs, **geometry):
        """Launch with arrays in place of pointers, and return what became of the first."""
        arguments = [self.upload(x) if isinstance(x, np.ndarray) else x for x in (output, *inputs)]
        self.launch(module, name, *arguments, **geometry)
        return self.download(arguments[0], output)
