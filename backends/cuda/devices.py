"""Finds the CUDA devices that this installation can tune on."""

from pathlib import Path

from tiletune.backends.cuda import libcuda
from tiletune.backends.cuda.driver import open_driver
from tiletune.backends.interface import Device
from tiletune.spaces.errors import UnavailableError
from tiletune.spaces.outcomes import device_kind

# A cubin from NVRTC 13 loads only on a driver for CUDA 13.
_OLDEST_DRIVER = (13, 0)
_KERNEL_MODULE_VERSION = Path("/sys/module/nvidia/version")


def find_devices() -> list[Device]:
    gpus = libcuda.gpus()
    open_driver()
    if libcuda.driver_version() < _OLDEST_DRIVER:
        raise UnavailableError(
            f"The driver supports only {_driver_name()}. "
            "Install NVIDIA's driver 580 or later, or use --backend opencl."
        )
    return [_describe(gpu) for gpu in gpus]


def _driver_name() -> str:
    """Many drivers share one CUDA version, so the release is added where Linux tells it."""
    major, minor = libcuda.driver_version()
    release = _KERNEL_MODULE_VERSION.read_text() if _KERNEL_MODULE_VERSION.exists() else ""
    return f"CUDA {major}.{minor} {release}".strip()


def _describe(gpu: libcuda.Gpu) -> Device:
    return Device(
        backend="cuda",
        index=gpu.ordinal,
        name=gpu.name,
        kind=device_kind(gpu.name),
        driver=_driver_name(),
        target=gpu.target,
        uid=gpu.uid,
        memory_bytes=gpu.memory_bytes,
        free_bytes=libcuda.free_bytes(gpu),
    )
