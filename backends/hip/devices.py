"""Finds the AMD GPUs that this installation can tune on, and says why others are left out."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tiletune.backends import pci
from tiletune.backends.amd import amd_uid
from tiletune.backends.hip import installation
from tiletune.backends.hip.errors import MONITOR, runtime_error
from tiletune.backends.interface import Device, gpu_uid
from tiletune.backends.native.driver_errors import DriverError
from tiletune.common.errors import MachineError, UnavailableError
from tiletune.spaces.outcomes import device_kind
from tiletune.spaces.targets import gfx_target

_KERNEL_MODULE_VERSION = Path("/sys/module/amdgpu/version")


def find_devices() -> list[Device]:
    gpus = _gpus()
    unusable = _unusable(gpus)
    if len(unusable) == len(gpus):
        raise UnavailableError("\n".join(dict.fromkeys(unusable.values())))
    return [replace(each, free_bytes=_free_bytes(each)) for each in gpus if each not in unusable]


def passed_over() -> list[str]:
    try:
        return list(dict.fromkeys(_unusable(_gpus()).values()))
    except UnavailableError as error:
        return [f"An AMD GPU is passed over. {error}"] if "amd" in pci.gpu_families() else []


def _unusable(gpus: list[Device]) -> dict[Device, str]:
    reasons = {each: installation.installed().why_unsupported(each.target.name) for each in gpus}
    return {each: f"{each.name} is passed over. {why}" for each, why in reasons.items() if why}


@cache
def _gpus() -> list[Device]:
    hip = installation.bindings("hip")
    from tiletune.backends.hip.driver import call

    try:
        count = call(hip.hipGetDeviceCount)
        if not count:
            raise runtime_error("hipGetDeviceCount", "hipErrorNoDevice")
        driver = _driver_name(call(hip.hipRuntimeGetVersion))
        return [_describe(n, call(hip.hipGetDeviceProperties, n), driver) for n in range(count)]
    except DriverError as error:
        raise MachineError(f"The HIP runtime does not work. Check {MONITOR}. ({error})") from None


def _driver_name(version: int) -> str:
    major, minor, patch = version // 10**7, version // 10**5 % 100, version % 10**5
    release = _KERNEL_MODULE_VERSION.read_text() if _KERNEL_MODULE_VERSION.exists() else ""
    return f"HIP {major}.{minor}.{patch} {release}".strip()


def _describe(index: int, properties: Any, driver: str) -> Device:
    target = gfx_target(properties.gcnArchName)
    # A card that the system's list of PCI ids lacks has no name.
    name = properties.name.strip() or target.name
    kind = device_kind(name)
    return Device(
        backend="hip",
        index=index,
        name=name,
        kind=kind,
        driver=driver,
        target=replace(
            target,
            subgroup_size=properties.warpSize,
            max_workgroup_size=properties.maxThreadsPerBlock,
            max_shared_bytes=properties.sharedMemPerBlock,
            compute_units=properties.multiProcessorCount,
            # HIP does not report the Infinity Cache, which lies behind a real GPU's L2.
            cache_bytes=max(properties.l2CacheSize, target.cache_bytes * (kind == "gpu")),
        ),
        uid=amd_uid(gpu_uid(properties.uuid.bytes), index),
        memory_bytes=properties.totalGlobalMem,
    )


def _free_bytes(device: Device) -> int | None:
    """None for a device that does not answer. It is still listed, since it may answer later."""
    from tiletune.backends.hip.driver import activate, call

    with suppress(MachineError, DriverError):
        activate(device.index)
        return int(call(installation.bindings("hip").hipMemGetInfo)[0])
    return None
