"""The HIP runtime, as a driver of `native.stream_queue`."""

import weakref
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from rocm.bindings import hip

from tiletune.backends.hip.errors import runtime_error
from tiletune.backends.native.stream_queue import Dimensions
from tiletune.spaces.dtypes import Array

_DEFAULT_STREAM = None
# From hip_runtime_api.h. Without it, an event writes the caches back and empties them, inside the
# time that is measured.
_EVENT_DISABLE_SYSTEM_FENCE = 0x20000000


def call(function: Any, *arguments: Any) -> Any:
    result, *values = function(*arguments)
    if result != hip.hipError_t.hipSuccess:
        raise runtime_error(function.__name__, result.name)
    return values[0] if len(values) == 1 else values


# `call` has classified them already.
classified_errors = nullcontext
activate = partial(call, hip.hipSetDevice)
memcpy_dtod = partial(call, hip.hipMemcpyDtoD)


def memcpy_htod(address: int, data: Array) -> None:
    call(hip.hipMemcpyHtoD, address, data.ctypes.data, data.nbytes)


def memcpy_dtoh(data: Array, address: int) -> None:
    call(hip.hipMemcpyDtoH, data.ctypes.data, address, data.nbytes)


class _HipAllocation:
    def __init__(self, nbytes: int) -> None:
        self._address = int(call(hip.hipMalloc, nbytes))
        weakref.finalize(self, hip.hipFree, self._address)

    def __int__(self) -> int:
        return self._address


class _HipModule:
    def __init__(self, code: bytes) -> None:
        self._handle = call(hip.hipModuleLoadData, code)
        # The runtime may read the code object for as long as the module is loaded.
        weakref.finalize(self, _unload, self._handle, code)

    def get_function(self, name: str) -> Any:
        return call(hip.hipModuleGetFunction, self._handle, name.encode())

    def get_global(self, name: str) -> Any:
        return call(hip.hipModuleGetGlobal, self._handle, name.encode())


def _unload(handle: Any, code: bytes) -> None:
    """Unlike CUDA, HIP does not promise to wait for a module's queued kernels."""
    hip.hipDeviceSynchronize()
    hip.hipModuleUnload(handle)


mem_alloc = _HipAllocation
module_from_buffer = _HipModule


def launch(
    function: Any,
    grid: Dimensions,
    block: Dimensions,
    shared_bytes: int,
    arguments: Sequence[np.generic],
    *,
    cooperative: bool = False,
) -> None:
    values = [np.array(argument) for argument in arguments]
    pointers = np.array([value.ctypes.data for value in values], dtype=np.uint64)
    common = (function, *grid, *block, shared_bytes, _DEFAULT_STREAM, pointers.ctypes.data)
    if cooperative:
        call(hip.hipModuleLaunchCooperativeKernel, *common)
    else:
        call(hip.hipModuleLaunchKernel, *common, None)


class _HipEvent:
    def __init__(self) -> None:
        self._handle = call(hip.hipEventCreateWithFlags, _EVENT_DISABLE_SYSTEM_FENCE)

    def record(self) -> None:
        call(hip.hipEventRecord, self._handle, _DEFAULT_STREAM)

    def query(self) -> bool:
        return bool(hip.hipEventQuery(self._handle)[0] == hip.hipError_t.hipSuccess)

    def synchronize(self) -> None:
        call(hip.hipEventSynchronize, self._handle)

    def time_since(self, start: "_HipEvent") -> float:
        return float(call(hip.hipEventElapsedTime, start._handle, self._handle))


Event = _HipEvent
