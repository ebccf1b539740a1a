"""The devices that the IREE runtime can reach: GPUs through `cuda` and `hip`, then the CPU."""

import ctypes
import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import import_module, metadata
from typing import Any

import psutil

from tiletune.backends.cuda import libcuda
from tiletune.backends.interface import Device
from tiletune.backends.iree.compiler import CURE
from tiletune.backends.iree.host import host_cpu_name
from tiletune.spaces.errors import MachineError, UnavailableError
from tiletune.spaces.iree.targets import is_supported
from tiletune.spaces.outcomes import device_kind
from tiletune.spaces.targets import TARGETS, Target, nvidia_target

_DRIVERS = {"nvidia": "cuda", "amd": "hip", "cpu": "local-task"}
_MIB = 1 << 20


def import_runtime() -> Any:
    try:
        return import_module("iree.runtime")
    except ImportError:
        raise UnavailableError(f"The IREE runtime is not installed. {CURE}") from None


def list_devices() -> list[Device]:
    runtime = import_runtime()
    release = f"IREE runtime {metadata.version('iree-base-runtime')}"
    cpu = Device(
        backend="iree",
        index=0,
        name=host_cpu_name(),
        kind="cpu",
        driver=f"{release}, local-task",
        target=TARGETS["cpu"],
        uid="host",
        memory_bytes=psutil.virtual_memory().total,
    )
    devices = [*_gpus(runtime, "cuda", release), *_gpus(runtime, "hip", release), cpu]
    return [replace(device, index=index) for index, device in enumerate(devices)]


def _gpus(runtime: Any, driver_name: str, release: str) -> list[Device]:
    try:
        driver = runtime.get_driver(driver_name)
        found = driver.query_available_devices()
    except (RuntimeError, ValueError):
        # The vendor's library is missing, or it found no GPU.
        return []
    devices = []
    nvidia_gpus = _nvidia_gpus() if driver_name == "cuda" else {}
    for ordinal, each in enumerate(found):
        report = driver.dump_device_info(each["device_id"])
        facts = dict(re.findall(r"^- ([\w-]+): (\S+)", report, re.MULTILINE))
        target = _gpu_target(driver_name, facts)
        if target and is_supported(target):
            version = facts.get("driver-max-cuda-version", "")
            device = Device(
                backend="iree",
                index=0,
                name=each["name"],
                kind=device_kind(each["name"]),
                driver=f"{release}, {driver_name} {version}".strip(),
                target=target,
                uid=each["path"],
                memory_bytes=int(facts.get("memory-total-global-memory-size", 0)) * _MIB,
            )
            # IREE's own path is the same for all MIG slices of a GPU.
            if gpu := nvidia_gpus.get(ordinal):
                device = replace(device, uid=gpu.uid, free_bytes=libcuda.free_bytes(gpu))
            devices.append(device)
    return devices


def _nvidia_gpus() -> dict[int, libcuda.Gpu]:
    with suppress(UnavailableError):
        return {gpu.ordinal: gpu for gpu in libcuda.gpus()}
    return {}


def _gpu_target(driver_name: str, facts: dict[str, str]) -> Target | None:
    if driver_name == "hip":
        # The name carries features after colons, as in gfx942:sramecc+:xnack-.
        return TARGETS.get(facts["gpu-arch-name"].partition(":")[0])
    major, minor = facts["gpu-compute-capability"].split(".")
    return nvidia_target(int(major), int(minor))


def open_device(device: Device) -> Any:
    driver_name = _DRIVERS[device.target.family]
    try:
        opened = _open(driver_name, _path(device))
    except (RuntimeError, ValueError) as error:
        raise MachineError(
            f"IREE cannot open {device.name}. Check that it is there and free. ({error})"
        ) from None
    if device.kind == "cpu":
        # Gives back what the last problem left in the cache.
        opened.allocator.trim()
    return opened


def _path(device: Device) -> str:
    if device.target.family != "nvidia":
        return device.uid if device.kind == "gpu" else ""
    for gpu in libcuda.gpus():
        if gpu.uid == device.uid:
            return str(gpu.ordinal)
    raise MachineError(f"{device.name} is no longer there. Check nvidia-smi.")


@cache
def _open(driver_name: str, path: str) -> Any:
    runtime = import_runtime()
    driver = runtime.get_driver(driver_name)
    # The caching allocator keeps the system's allocator out of every launch but the first. On
    # CUDA, IREE 3.14 frees twice each buffer that leaves this cache, and a launch on a GPU takes
    # its memory from the driver's pools anyway.
    allocators = ["caching"] if driver_name == _DRIVERS["cpu"] else []
    opened = driver.create_device_by_uri(f"{driver_name}://{path}", allocators=allocators)
    # Freeing a buffer after its device is a segmentation fault, and Python frees objects in no
    # fixed order, least of all at exit. So a device is never freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(opened))
    runtime._binding.disable_leak_checker()
    return opened
