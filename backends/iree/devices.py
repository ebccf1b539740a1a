"""The devices that the IREE runtime can reach: GPUs through `cuda` and `hip`, then the CPU."""

import ctypes
import re
from dataclasses import replace
from functools import cache
from importlib import import_module, metadata
from typing import Any

import psutil

from tiletune.backends import pci
from tiletune.backends.amd import amd_uid
from tiletune.backends.cuda import libcuda
from tiletune.backends.interface import Device
from tiletune.backends.iree.compiler import INSTALL_HINT
from tiletune.backends.iree.host import host_cpu_name
from tiletune.backends.iree.limits import amd_target
from tiletune.common.errors import InputError, MachineError, UnavailableError
from tiletune.spaces.iree.targets import is_supported
from tiletune.spaces.outcomes import device_kind
from tiletune.spaces.targets import KIB, TARGETS, nvidia_target

_DRIVERS = {"nvidia": "cuda", "amd": "hip", "cpu": "local-task"}
_MIB = 1 << 20


def import_runtime() -> Any:
    try:
        return import_module("iree.runtime")
    except ImportError:
        raise UnavailableError(f"The IREE runtime is not installed. {INSTALL_HINT}") from None


def list_devices() -> list[Device]:
    runtime = import_runtime()
    cpu = Device(
        backend="iree",
        index=0,
        name=host_cpu_name(),
        kind="cpu",
        driver=f"{_release()}, local-task",
        target=TARGETS["cpu"],
        uid="host",
        memory_bytes=psutil.virtual_memory().total,
    )
    gpus = [each for each in _probe_gpus(runtime) if isinstance(each, Device)]
    nvidia_gpus = {gpu.uid: gpu for gpu in _nvidia_gpus().values()}
    devices = []
    for index, device in enumerate([*gpus, cpu]):
        gpu = nvidia_gpus.get(device.uid)
        free_bytes = libcuda.free_bytes(gpu) if gpu else None
        devices.append(replace(device, index=index, free_bytes=free_bytes))
    return devices


def passed_over() -> list[str]:
    try:
        found = _probe_gpus(import_runtime())
    except UnavailableError:
        # Without the runtime there is no device at all, and `list_devices` gives the cure.
        return []
    return list(dict.fromkeys(each for each in found if isinstance(each, str)))


def _release() -> str:
    return f"IREE runtime {metadata.version('iree-base-runtime')}"


def _probe_gpus(runtime: Any) -> list[Device | str]:
    """Each GPU as a device, or as the reason why IREE cannot use it."""
    found: list[Device | str] = []
    for family in ("nvidia", "amd"):
        try:
            driver = runtime.get_driver(_DRIVERS[family])
            listed = driver.query_available_devices()
            reports = [driver.dump_device_info(each["device_id"]) for each in listed]
        except (RuntimeError, ValueError) as error:
            found += _why_no_driver(family, str(error))
            continue
        for ordinal, (each, report) in enumerate(zip(listed, reports, strict=True)):
            found.append(_describe(family, ordinal, each["name"], each["path"], report))
    return found


def _why_no_driver(family: str, error: str) -> list[str]:
    # IREE puts the file and the line of its own source before the cause.
    cause = error.splitlines()[0].partition("; ")[2].strip() or error
    if family == "amd":
        cure = "Install ROCm, put libamdhip64.so on LD_LIBRARY_PATH, and check access to /dev/kfd."
        is_there = family in pci.gpu_families()
        return [f"An AMD GPU is passed over. {cure} ({cause})"] if is_there else []
    try:
        names = " and ".join(dict.fromkeys(gpu.name for gpu in libcuda.gpus()))
    except UnavailableError as why:
        is_there = family in pci.gpu_families() or not isinstance(why, libcuda.NoDriverError)
        return [str(why)] if is_there else []
    if "libcuda.so" not in error:
        return [
            f"{names} is passed over, since IREE cannot start CUDA. Update the driver. ({cause})"
        ]
    return [
        f"{names} is passed over, since IREE loads libcuda.so and there is only libcuda.so.1. Run: "
        f"mkdir -p ~/lib && ln -s {libcuda.library_path()} ~/lib/libcuda.so && "
        "export LD_LIBRARY_PATH=~/lib:$LD_LIBRARY_PATH"
    ]


def _describe(family: str, ordinal: int, name: str, uid: str, report: str) -> Device | str:
    facts = dict(re.findall(r"^- ([\w-]+): (\S+)", report, re.MULTILINE))
    memory_bytes = int(facts.get("memory-total-global-memory-size", 0)) * _MIB
    if family == "amd":
        # The name carries features after colons, as in gfx942:sramecc+:xnack-.
        architecture = facts["gpu-arch-name"].partition(":")[0]
        try:
            target = amd_target(architecture)
        except (InputError, UnavailableError) as why:
            return f"{name} is passed over, since it is {architecture}. {why} Use --backend opencl."
        uid = amd_uid(uid, ordinal)
        # A card may have fewer units than its architecture's largest, or be split into partitions.
        shared_bytes = int(facts.get("block-max-shared-memory", 0)) * KIB
        target = replace(
            target,
            compute_units=int(facts.get("gpu-compute-unit-count", target.compute_units)),
            max_shared_bytes=shared_bytes or target.max_shared_bytes,
        )
    elif gpu := _nvidia_gpus().get(ordinal):
        if gpu.why_prohibited:
            return f"{name} is passed over. {gpu.why_prohibited}"
        # IREE's report lacks the memory, and its path is the same for all MIG slices of a GPU.
        target, uid, memory_bytes = gpu.target, gpu.uid, gpu.memory_bytes
    else:
        target = nvidia_target(*map(int, facts["gpu-compute-capability"].split(".")))
    if not is_supported(target):
        return (
            f"{name} is passed over, since it is {target.name} and IREE compiles for sm_80 and "
            "later. Use --backend cuda or opencl."
        )
    version = facts.get("driver-max-cuda-version", "")
    return Device(
        backend="iree",
        index=0,
        name=name,
        kind=device_kind(name),
        driver=f"{_release()}, {_DRIVERS[family]} {version}".strip(),
        target=target,
        uid=uid,
        memory_bytes=memory_bytes,
    )


def _nvidia_gpus() -> dict[int, libcuda.Gpu]:
    return {gpu.ordinal: gpu for gpu in libcuda.gpus_if_any()}


def open_device(device: Device) -> Any:
    driver_name = _DRIVERS[device.target.family]
    try:
        opened = _open(driver_name, _path(device))
    except (RuntimeError, ValueError) as error:
        raise MachineError(
            f"IREE cannot open {device.name}. Check that it is there and free. ({error})"
        ) from None
    if device.kind == "cpu":
        # Frees the buffers that the previous problem left in the allocator's cache.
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
    # With the caching allocator, only the first launch calls malloc. GPUs go without it: on CUDA,
    # IREE 3.14 double-frees each buffer that is evicted from the cache, and the driver pools its
    # memory anyway.
    allocators = ["caching"] if driver_name == _DRIVERS["cpu"] else []
    opened = driver.create_device_by_uri(f"{driver_name}://{path}", allocators=allocators)
    # Freeing a buffer after its device is a segmentation fault, and Python frees objects in no
    # fixed order, least of all at exit. So a device is never freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(opened))
    runtime._binding.disable_leak_checker()
    return opened
