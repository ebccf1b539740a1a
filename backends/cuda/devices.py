"""Finds CUDA devices, and describes each as a target."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from tiletune.backends.cuda.driver import Driver, open_driver
from tiletune.backends.interface import Device
from tiletune.spaces.errors import UnavailableError
from tiletune.spaces.outcomes import device_kind
from tiletune.spaces.targets import nvidia_target

# A cubin from NVRTC 13 loads only on a driver for CUDA 13.
_OLDEST_DRIVER = 13000
_KERNEL_MODULE_VERSION = Path("/sys/module/nvidia/version")


def find_devices() -> list[Device]:
    driver = open_driver()
    if driver.version() < _OLDEST_DRIVER:
        raise UnavailableError(
            f"The driver supports only {_driver_name(driver)}. "
            "Install NVIDIA's driver 580 or later, or use --backend opencl."
        )
    if not driver.device_count():
        raise UnavailableError("No CUDA device is visible. Check CUDA_VISIBLE_DEVICES.")
    return [_describe(driver, index) for index in range(driver.device_count())]


def _driver_name(driver: Driver) -> str:
    """Many drivers share one CUDA version, so the release is added where Linux tells it."""
    major, minor = divmod(driver.version() // 10, 100)
    release = _KERNEL_MODULE_VERSION.read_text() if _KERNEL_MODULE_VERSION.exists() else ""
    return f"CUDA {major}.{minor} {release}".strip()


def _describe(driver: Driver, index: int) -> Device:
    attribute = partial(driver.attribute, index)
    name = driver.device_name(index)
    target = replace(
        nvidia_target(attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
        max_workgroup_size=attribute("MAX_THREADS_PER_BLOCK"),
        max_shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        compute_units=attribute("MULTIPROCESSOR_COUNT"),
        cache_bytes=attribute("L2_CACHE_SIZE"),
    )
    return Device(
        backend="cuda",
        index=index,
        name=name,
        kind=device_kind(name),
        driver=_driver_name(driver),
        target=target,
        uid=f"pci-{attribute('PCI_DOMAIN_ID')}-{attribute('PCI_BUS_ID')}",
        memory_bytes=driver.device_memory(index),
    )
