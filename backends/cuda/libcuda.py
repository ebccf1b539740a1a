"""Asks NVIDIA's driver about its GPUs.

This calls libcuda through ctypes, so that it works without the `cuda` extra. The IREE and OpenCL
backends need it too, and the message about a missing extra depends on the GPU. PyCUDA also has no
call for a UUID.
"""

import ctypes
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import psutil

from tiletune.backends.cuda.errors import driver_error
from tiletune.backends.interface import gpu_uid
from tiletune.backends.native.driver_errors import DriverError
from tiletune.common.errors import MachineError, UnavailableError
from tiletune.spaces.targets import Target, nvidia_target

# The values of CUdevice_attribute in cuda.h.
_MAX_THREADS_PER_BLOCK = 1
_MULTIPROCESSOR_COUNT = 16
_COMPUTE_MODE = 20
_L2_CACHE_SIZE = 38
_COMPUTE_CAPABILITY_MAJOR = 75
_COMPUTE_CAPABILITY_MINOR = 76
_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97

_COMPUTE_MODE_DEFAULT = 0
_COMPUTE_MODE_PROHIBITED = 2
_CUDA_ERROR_UNKNOWN = 999


class NoDriverError(UnavailableError):
    pass


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """A whole GPU or a MIG slice. `ordinal` is its number in this process."""

    ordinal: int
    name: str
    uid: str
    target: Target
    memory_bytes: int
    compute_mode: int

    @property
    def why_prohibited(self) -> str | None:
        """The reason and the cure, if the GPU's compute mode lets no process use it."""
        if self.compute_mode != _COMPUTE_MODE_PROHIBITED:
            return None
        return (
            "Its compute mode is prohibited, so no process can use it. As root, run: "
            f"nvidia-smi -i {self.uid} -c DEFAULT"
        )


@cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise NoDriverError(
            "No CUDA device was found. Install NVIDIA's driver, and check nvidia-smi; start a "
            f"container with --gpus all. ({error})"
        ) from None


def library_path() -> str:
    """The path from which libcuda.so.1 was loaded."""
    _library()
    mapped = (each.path for each in psutil.Process().memory_maps())
    return next((path for path in mapped if "/libcuda.so" in path), "/path/to/libcuda.so.1")


def call(name: str, *arguments: Any) -> None:
    if code := getattr(_library(), name)(*arguments):
        raise driver_error(name, _error_text("cuGetErrorName", code) or f"error {code}")


def _result(kind: Any, name: str, *arguments: Any) -> int:
    """For the calls that write one number through their first argument."""
    value = kind()
    call(name, ctypes.byref(value), *arguments)
    return int(value.value)


def _error_text(name: str, code: int) -> str:
    text = ctypes.c_char_p()
    getattr(_library(), name)(code, ctypes.byref(text))
    return (text.value or b"").decode()


def error_names() -> dict[str, str]:
    """Maps the driver's description of each error to its name."""
    return {
        _error_text("cuGetErrorString", code): name
        for code in range(1, _CUDA_ERROR_UNKNOWN + 1)
        if (name := _error_text("cuGetErrorName", code))
    }


def driver_version() -> tuple[int, int]:
    """The newest CUDA version that the driver supports."""
    return divmod(_result(ctypes.c_int, "cuDriverGetVersion") // 10, 100)


def gpus() -> list[Gpu]:
    """Raises UnavailableError, with the cure, if there is none."""
    try:
        call("cuInit", 0)
        found = [_describe(each) for each in range(_result(ctypes.c_int, "cuDeviceGetCount"))]
    except DriverError as error:
        raise MachineError(f"NVIDIA's driver does not work. Check nvidia-smi. ({error})") from None
    if not found:
        raise driver_error("cuDeviceGetCount", "CUDA_ERROR_NO_DEVICE")
    return found


def gpus_if_any() -> list[Gpu]:
    """For callers that can do without NVIDIA's driver."""
    try:
        return gpus()
    except UnavailableError:
        return []


def _describe(ordinal: int) -> Gpu:
    device = _result(ctypes.c_int, "cuDeviceGet", ordinal)

    def attribute(number: int) -> int:
        return _result(ctypes.c_int, "cuDeviceGetAttribute", number, device)

    name = ctypes.create_string_buffer(256)
    call("cuDeviceGetName", name, len(name), device)
    capability = attribute(_COMPUTE_CAPABILITY_MAJOR), attribute(_COMPUTE_CAPABILITY_MINOR)
    return Gpu(
        ordinal=ordinal,
        name=name.value.decode(),
        uid=_uid(device),
        target=replace(
            nvidia_target(*capability),
            max_workgroup_size=attribute(_MAX_THREADS_PER_BLOCK),
            max_shared_bytes=attribute(_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
            compute_units=attribute(_MULTIPROCESSOR_COUNT),
            cache_bytes=attribute(_L2_CACHE_SIZE),
        ),
        memory_bytes=_result(ctypes.c_size_t, "cuDeviceTotalMem_v2", device),
        compute_mode=attribute(_COMPUTE_MODE),
    )


def _uid(device: int) -> str:
    uuid = ctypes.create_string_buffer(16)
    # The first version of this call gives every MIG slice the UUID of the whole GPU.
    has_uuid_v2 = hasattr(_library(), "cuDeviceGetUuid_v2")
    call("cuDeviceGetUuid_v2" if has_uuid_v2 else "cuDeviceGetUuid", uuid, device)
    return gpu_uid(uuid.raw)


def holds_context(uid: str) -> bool:
    """Whether this process has the GPU's primary context, which PyTorch and Triton use.

    A process that has not loaded and initialised the driver has none, and is left that way.
    """
    with suppress(OSError, UnavailableError, DriverError):
        ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
        for ordinal in range(_result(ctypes.c_int, "cuDeviceGetCount")):
            device = _result(ctypes.c_int, "cuDeviceGet", ordinal)
            if _uid(device) == uid:
                flags, is_active = ctypes.byref(ctypes.c_uint()), ctypes.c_int()
                call("cuDevicePrimaryCtxGetState", device, flags, ctypes.byref(is_active))
                return bool(is_active.value)
    return False


def free_bytes(gpu: Gpu) -> int | None:
    free = _free_bytes_from_nvml(gpu.uid)
    return _free_bytes_from_context(gpu) if free is None else free


def _free_bytes_from_nvml(uid: str) -> int | None:
    """NVML is tried first, since a CUDA context would take time and memory on every GPU."""
    import pynvml

    for name in (uid, uid.replace("GPU-", "MIG-")):
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            return int(pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByUUID(name)).free)
    return None


def _free_bytes_from_context(gpu: Gpu) -> int | None:
    """None for a busy or full device. It is still listed, since it may be free later."""
    # In exclusive-process mode, even a brief context would lock another process out.
    if gpu.compute_mode != _COMPUTE_MODE_DEFAULT:
        return None
    with suppress(MachineError, DriverError):
        device = _result(ctypes.c_int, "cuDeviceGet", gpu.ordinal)
        context = ctypes.c_void_p(_result(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", device))
        call("cuCtxPushCurrent_v2", context)
        try:
            return _result(ctypes.c_size_t, "cuMemGetInfo_v2", ctypes.byref(ctypes.c_size_t()))
        finally:
            call("cuCtxPopCurrent_v2", ctypes.byref(context))
            call("cuDevicePrimaryCtxRelease_v2", device)
    return None
