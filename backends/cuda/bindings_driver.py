"""The names of `pycuda_driver`, through cuda-bindings."""

import weakref
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from tiletune.backends.cuda.errors import driver_error
from tiletune.backends.native.stream_queue import Dimensions
from tiletune.spaces.dtypes import Array

_DEFAULT_STREAM = 0
MAX_DYNAMIC_SHARED_SIZE_BYTES = (
    cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
)


def _call(function: Any, *arguments: Any) -> Any:
    result, *values = function(*arguments)
    if result != cu.CUresult.CUDA_SUCCESS:
        raise driver_error(function.__name__, result.name)
    return values[0] if len(values) == 1 else values


# `_call` has classified them already.
classified_errors = nullcontext
init = partial(_call, cu.cuInit, 0)
memcpy_dtod = partial(_call, cu.cuMemcpyDtoD)


def activate(index: int) -> None:
    _call(cu.cuCtxSetCurrent, _call(cu.cuDevicePrimaryCtxRetain, _call(cu.cuDeviceGet, index)))


def memcpy_htod(address: int, data: Array) -> None:
    _call(cu.cuMemcpyHtoD, address, data.ctypes.data, data.nbytes)


def memcpy_dtoh(data: Array, address: int) -> None:
    _call(cu.cuMemcpyDtoH, data.ctypes.data, address, data.nbytes)


class _Allocation:
    def __init__(self, nbytes: int) -> None:
        self._address = _call(cu.cuMemAlloc, nbytes)
        weakref.finalize(self, cu.cuMemFree, self._address)

    def __int__(self) -> int:
        return int(self._address)


@dataclass(frozen=True)
class _Function:
    handle: Any

    def set_attribute(self, attribute: Any, value: int) -> None:
        _call(cu.cuFuncSetAttribute, self.handle, attribute, value)


class _Module:
    def __init__(self, cubin: bytes) -> None:
        self._handle = _call(cu.cuModuleLoadData, cubin)
        weakref.finalize(self, cu.cuModuleUnload, self._handle)

    def get_function(self, name: str) -> _Function:
        return _Function(_call(cu.cuModuleGetFunction, self._handle, name.encode()))

    def get_global(self, name: str) -> Any:
        return _call(cu.cuModuleGetGlobal, self._handle, name.encode())


mem_alloc = _Allocation
module_from_buffer = _Module


def launch(
    function: _Function,
    grid: Dimensions,
    block: Dimensions,
    shared_bytes: int,
    arguments: Sequence[np.generic],
    *,
    cooperative: bool = False,
) -> None:
    """A cooperative launch starts all blocks at once, so that they can wait for one another."""
    values = [np.array(argument) for argument in arguments]
    pointers = np.array([value.ctypes.data for value in values], dtype=np.uint64)
    common = (function.handle, *grid, *block, shared_bytes, _DEFAULT_STREAM, pointers.ctypes.data)
    if cooperative:
        _call(cu.cuLaunchCooperativeKernel, *common)
    else:
        _call(cu.cuLaunchKernel, *common, 0)


class Event:
    def __init__(self) -> None:
        self._handle = _call(cu.cuEventCreate, 0)

    def record(self) -> None:
        _call(cu.cuEventRecord, self._handle, _DEFAULT_STREAM)

    def query(self) -> bool:
        return bool(cu.cuEventQuery(self._handle)[0] == cu.CUresult.CUDA_SUCCESS)

    def synchronize(self) -> None:
        _call(cu.cuEventSynchronize, self._handle)

    def time_since(self, start: "Event") -> float:
        return float(_call(cu.cuEventElapsedTime, start._handle, self._handle))
