"""Finds OpenCL devices, and describes each as a target."""

import re
from dataclasses import replace
from functools import cache

import pyopencl as cl

from tiletune.backends.interface import Device
from tiletune.backends.opencl import pocl
from tiletune.spaces.errors import UnavailableError
from tiletune.spaces.outcomes import device_kind
from tiletune.spaces.targets import TARGETS, Target, nvidia_target

_NO_DRIVER = (
    "No OpenCL device was found. Install your GPU's OpenCL driver, or PoCL for the CPU "
    "(on Debian or Ubuntu: apt install pocl-opencl-icd)."
)


@cache
def _handles() -> list[cl.Device]:
    try:
        handles = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error as error:
        raise UnavailableError(f"{_NO_DRIVER} ({error})") from None
    if not handles:
        raise UnavailableError(_NO_DRIVER)
    return handles


@cache
def context(index: int) -> cl.Context:
    handle = _handles()[index]
    if pocl.is_pocl(handle):
        pocl.name_unknown_cpu(handle)
    return cl.Context([handle])


def find_devices() -> list[Device]:
    if all(map(pocl.is_pocl, _handles())):
        pocl.require_linker()
    return [_describe(index, handle) for index, handle in enumerate(_handles())]


def _describe(index: int, handle: cl.Device) -> Device:
    is_cpu = bool(handle.type & cl.device_type.CPU)
    architecture = TARGETS["cpu"] if is_cpu else _gpu_architecture(handle)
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
        uid="host" if is_cpu else _gpu_uid(index, handle),
        memory_bytes=handle.global_mem_size,
        max_buffer_bytes=handle.max_mem_alloc_size,
    )


def _gpu_architecture(handle: cl.Device) -> Target:
    if "cl_nv_device_attribute_query" in handle.extensions:
        return nvidia_target(handle.compute_capability_major_nv, handle.compute_capability_minor_nv)
    # AMD's driver names a device by its architecture, as in "gfx90a:sramecc+:xnack-".
    name = re.sub(r"\W+", "_", handle.name.split(":")[0].strip().lower())
    if name in TARGETS:
        return TARGETS[name]
    is_amd = "cl_amd_device_attribute_query" in handle.extensions
    return Target(
        name=name,
        family="amd" if is_amd else "other",
        subgroup_size=handle.wavefront_width_amd if is_amd else min(32, handle.max_work_group_size),
        max_shared_bytes=handle.local_mem_size,
        compute_units=handle.max_compute_units,
        cache_bytes=handle.global_mem_cache_size,
    )


def _gpu_uid(index: int, handle: cl.Device) -> str:
    """The PCI bus where the driver tells it, since that is the same under every backend."""
    if "cl_nv_device_attribute_query" in handle.extensions:
        return f"pci-{handle.pci_domain_id_nv}-{handle.pci_bus_id_nv}"
    return f"opencl-{index}"
