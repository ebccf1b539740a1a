"""The CUDA driver through cuda-bindings."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from tiletune.backends.cuda.driver import Dimensions
from tiletune.backends.cuda.errors import driver_error
from tiletune.spaces.dtypes import Array

_DEFAULT_STREAM = 0


def _call(function: Any, *arguments: Any) -> Any:
    result, *values = function(*arguments)
    if result != cu.CUresult.CUDA_SUCCESS:
        raise driver_error(function.__name__, result.name)
    return values[0] if values else None


class _Owned:
    """A driver handle that is released when this object is garbage-collected."""

    def __init__(self, handle: Any, release: Any) -> None:
        self.handle = handle
        weakref.finalize(self, release, handle)

    def __int__(self) -> int:
        return int(self.handle)


class BindingsDriver:
    """A cooperative launch starts all blocks at once, so that they can wait for one another."""

    def __init__(self, *, cooperative: bool = False) -> None:
        self._cooperative = cooperative

    def activate(self, index: int) -> None:
        _call(cu.cuCtxSetCurrent, _call(cu.cuDevicePrimaryCtxRetain, _call(cu.cuDeviceGet, index)))

    def allocate(self, nbytes: int) -> Any:
        return _Owned(_call(cu.cuMemAlloc, nbytes), cu.cuMemFree)

    def write(self, address: int, data: Array) -> None:
        _call(cu.cuMemcpyHtoD, address, data.ctypes.data, data.nbytes)

    def read(self, data: Array, address: int) -> None:
        _call(cu.cuMemcpyDtoH, data.ctypes.data, address, data.nbytes)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        _call(cu.cuMemcpyDtoD, destination, source, nbytes)

    def load_module(self, cubin: bytes) -> Any:
        return _Owned(_call(cu.cuModuleLoadData, cubin), cu.cuModuleUnload)

    def function(self, module: Any, name: str, shared_bytes: int) -> Any:
        function = _call(cu.cuModuleGetFunction, module.handle, name.encode())
        if shared_bytes:
            limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _call(cu.cuFuncSetAttribute, function, limit, shared_bytes)
        return function

    def symbol(self, module: Any, name: str) -> tuple[int, int] | None:
        result, address, nbytes = cu.cuModuleGetGlobal(module.handle, name.encode())
        if result == cu.CUresult.CUDA_ERROR_NOT_FOUND:
            return None
        if result != cu.CUresult.CUDA_SUCCESS:
            raise driver_error("cuModuleGetGlobal", result.name)
        return int(address), int(nbytes)

    def launch(
        self,
        function: Any,
        grid: Dimensions,
        block: Dimensions,
        shared_bytes: int,
        arguments: Sequence[np.generic],
    ) -> None:
        values = [np.array(argument) for argument in arguments]
        pointers = np.array([value.ctypes.data for value in values], dtype=np.uint64)
        launch = (function, *grid, *block, shared_bytes, _DEFAULT_STREAM, pointers.ctypes.data)
        if self._cooperative:
            _call(cu.cuLaunchCooperativeKernel, *launch)
        else:
            _call(cu.cuLaunchKernel, *launch, 0)

    def new_event(self) -> Any:
        return _call(cu.cuEventCreate, 0)

    def record(self, event: Any) -> None:
        _call(cu.cuEventRecord, event, _DEFAULT_STREAM)

    def is_complete(self, event: Any) -> bool:
        return bool(cu.cuEventQuery(event)[0] == cu.CUresult.CUDA_SUCCESS)

    def elapsed_ms(self, start: Any, end: Any) -> float:
        _call(cu.cuEventSynchronize, end)
        return float(_call(cu.cuEventElapsedTime, start, end))


def open_driver() -> BindingsDriver:
    _call(cu.cuInit, 0)
    return BindingsDriver()
