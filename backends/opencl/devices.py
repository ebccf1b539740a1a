"""Finds OpenCL devices, describes each as a target, and opens them."""

import re
from dataclasses import replace
from functools import cache

from tiletune.backends.cuda import libcuda
from tiletune.backends.interface import Device
from tiletune.backends.opencl import errors, missing_drivers, pocl, vendors
from tiletune.backends.opencl.binding import cl
from tiletune.common.errors import MachineError, UnavailableError
from tiletune.spaces.outcomes import device_kind
from tiletune.spaces.targets import TARGETS, Target, nvidia_target

_NO_DRIVER = (
    "No OpenCL device was found. Install your GPU's OpenCL driver, or PoCL for the CPU "
    "(on Debian or Ubuntu: apt install pocl-opencl-icd)."
)
# NVIDIA's and AMD's drivers report the first-level cache. If the last level's size is unknown, the
# vendor's largest is assumed, since a flush that is too small leaves the cache warm.
_LARGEST_CACHE_BYTES = {"nvidia": 128 << 20, "amd": 256 << 20, "other": 16 << 20}

# By the device's index. A context stays open until its process ends.
_contexts: dict[int, cl.Context] = {}


@cache
def _handles() -> list[cl.Device]:
    handles, failures = [], []
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise UnavailableError(f"{_NO_DRIVER} ({errors.summary(error)})") from None
    for platform in platforms:
        # One vendor's broken driver must not hide another's devices.
        try:
            handles += platform.get_devices()
        except cl.Error as error:
            failures.append(f"({platform.name}: {errors.summary(error)})")
    if not handles:
        raise UnavailableError(" ".join([_NO_DRIVER, *failures]))
    # The system's own driver for the CPU is preferred to one that may need a patch.
    return sorted(handles, key=pocl.is_pypi_version)


def context(device: Device) -> cl.Context:
    # When a GPU is lost, the devices after it move up, and one of them takes its index.
    if device.index not in _indices_of(device):
        raise MachineError(
            f"The OpenCL driver no longer lists {device.name} as {device.id}. "
            "Check the device and its driver with `tiletune devices`."
        )
    if device.index not in _contexts:
        _contexts[device.index] = _open(_handles()[device.index])
    return _contexts[device.index]


def compiler_context(device: Device) -> cl.Context:
    """Any device of the same model builds the same binary, so one that is open already will do."""
    indices = _indices_of(device) or [device.index]
    index = max(indices, key=lambda index: (index in _contexts, index == device.index))
    return context(replace(device, index=index))


def _indices_of(device: Device) -> list[int]:
    try:
        return [index for index, each in enumerate(_handles()) if each.name.strip() == device.name]
    except UnavailableError:
        return []


def _open(handle: cl.Device) -> cl.Context:
    pocl.name_unknown_cpu(handle)
    try:
        return cl.Context([handle])
    except cl.Error as error:
        raise MachineError(
            f"Cannot open {handle.name.strip()}: {errors.summary(error)}. It is out of memory, or "
            "another process holds it in exclusive-process mode. Wait for that process to end, or "
            "choose another device with --device."
        ) from None


def find_devices() -> list[Device]:
    if all(map(pocl.is_pocl, _handles())):
        pocl.require_linker()
    described = (_describe(index, handle) for index, handle in enumerate(_handles()))
    devices = [each for each in described if each]
    if not devices:
        raise UnavailableError("\n".join(missing_drivers.unlisted_gpus([])))
    return devices


def _describe(index: int, handle: cl.Device) -> Device | None:
    """None for a GPU whose compute mode lets no process use it."""
    is_cpu = bool(handle.type & cl.device_type.CPU)
    uid = "host" if is_cpu else vendors.uid(handle) or f"opencl-{index}"
    cuda_gpu = vendors.cuda_gpu(handle, uid)
    if cuda_gpu and cuda_gpu.why_prohibited:
        return None
    architecture = TARGETS["cpu"] if is_cpu else _gpu_architecture(handle, cuda_gpu)
    return Device(
        backend="opencl",
        index=index,
        name=handle.name.strip(),
        kind=device_kind(handle.name, is_cpu=is_cpu),
        driver=f"{handle.platform.name} {handle.driver_version}",
        target=replace(
            architecture,
            max_workgroup_size=min(architecture.max_workgroup_size, handle.max_work_group_size),
            max_shared_bytes=min(architecture.max_shared_bytes, handle.local_mem_size),
            compute_units=handle.max_compute_units,
        ),
        uid=cuda_gpu.uid if cuda_gpu else uid,
        memory_bytes=handle.global_mem_size,
        free_bytes=libcuda.free_bytes(cuda_gpu) if cuda_gpu else vendors.amd_free_bytes(handle),
        max_buffer_bytes=handle.max_mem_alloc_size,
        note=pocl.patch_note(handle),
    )


def _gpu_architecture(handle: cl.Device, cuda_gpu: libcuda.Gpu | None) -> Target:
    if vendors.is_nvidia(handle):
        return replace(
            nvidia_target(handle.compute_capability_major_nv, handle.compute_capability_minor_nv),
            cache_bytes=cuda_gpu.target.cache_bytes if cuda_gpu else _LARGEST_CACHE_BYTES["nvidia"],
        )
    # AMD's driver names a device by its architecture, as in "gfx90a:sramecc+:xnack-".
    name = re.sub(r"\W+", "_", handle.name.split(":")[0].strip().lower())
    if name in TARGETS:
        return TARGETS[name]
    is_amd = vendors.is_amd(handle)
    largest_cache = _LARGEST_CACHE_BYTES["amd" if is_amd else "other"]
    return Target(
        name=name,
        family="amd" if is_amd else "other",
        subgroup_size=vendors.subgroup_size(handle),
        max_shared_bytes=handle.local_mem_size,
        compute_units=handle.max_compute_units,
        cache_bytes=max(handle.global_mem_cache_size, largest_cache),
    )
