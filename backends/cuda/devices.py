"""Finds the CUDA devices that this installation can tune on, and says why others are left out."""

from pathlib import Path

from tiletune.backends import pci
from tiletune.backends.cuda import libcuda, toolkit
from tiletune.backends.cuda.driver import open_driver
from tiletune.backends.interface import Device
from tiletune.common.errors import UnavailableError
from tiletune.spaces.outcomes import device_kind

_KERNEL_MODULE_VERSION = Path("/sys/module/nvidia/version")
# A cubin loads on every driver of its NVRTC's major version or later.
_MINIMUM_DRIVERS = {12: 525, 13: 580}


def find_devices() -> list[Device]:
    try:
        gpus = libcuda.gpus()
    except libcuda.NoDriverError as no_driver:
        try:
            toolkit.installed()
        except UnavailableError as no_toolkit:
            raise UnavailableError(f"{no_driver} {no_toolkit}") from None
        raise
    unusable = _unusable(gpus)
    if len(unusable) == len(gpus):
        raise UnavailableError("\n".join(dict.fromkeys(unusable.values())))
    return [_describe(gpu) for gpu in gpus if gpu not in unusable]


def passed_over() -> list[str]:
    try:
        gpus = libcuda.gpus()
    except libcuda.NoDriverError as error:
        return [str(error)] if "nvidia" in pci.gpu_families() else []
    except UnavailableError as error:
        return [str(error)]
    return list(dict.fromkeys(_unusable(gpus).values()))


def _unusable(gpus: list[libcuda.Gpu]) -> dict[libcuda.Gpu, str]:
    """The message for each GPU that cannot be used."""
    return {gpu: f"{gpu.name} is passed over. {why}" for gpu in gpus if (why := _why_unusable(gpu))}


def _why_unusable(gpu: libcuda.Gpu) -> str | None:
    if gpu.why_prohibited:
        return gpu.why_prohibited
    driver_major = libcuda.driver_version()[0]
    too_old = f"The driver supports only {_driver_name()}. Install NVIDIA's driver"
    if driver_major < min(_MINIMUM_DRIVERS):
        return f"{too_old} {min(_MINIMUM_DRIVERS.values())} or later."
    try:
        installed = toolkit.installed()
        if driver_major < installed.major:
            cure = f"or CUDA 12's compiler. {toolkit.install_hint('cuda12')}"
            return f"{too_old} {_MINIMUM_DRIVERS[installed.major]} or later, {cure}"
        open_driver()
    except toolkit.MissingToolkitError as error:
        extra = toolkit.extra_for(driver_major, gpu.target.name)
        return str(toolkit.MissingToolkitError(extra, error.cause))
    except UnavailableError as error:
        return str(error)
    return installed.why_unsupported(gpu.target.name)


def _driver_name() -> str:
    """Many drivers share one CUDA version, so the driver's release is added if sysfs has it."""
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
