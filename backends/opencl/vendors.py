"""Vendor-specific queries, for what core OpenCL lacks: a GPU's UUID, cache and free memory."""

import ctypes
import struct

from tiletune.backends import pci
from tiletune.backends.amd import NO_SERIAL_NUMBER
from tiletune.backends.cuda import libcuda
from tiletune.backends.interface import gpu_uid
from tiletune.backends.opencl.binding import cl

# From cl_ext.h. pyopencl has no query for these, and refuses numbers that it does not know.
_DEVICE_UUID_KHR = 0x106A
_DEVICE_PCI_BUS_INFO_KHR = 0x410F
_DEVICE_WAVEFRONT_WIDTH_AMD = 0x4043


def is_nvidia(handle: cl.Device) -> bool:
    return "cl_nv_device_attribute_query" in handle.extensions


def is_amd(handle: cl.Device) -> bool:
    return "cl_amd_device_attribute_query" in handle.extensions


def subgroup_size(handle: cl.Device) -> int:
    width = is_amd(handle) and _device_info(handle, _DEVICE_WAVEFRONT_WIDTH_AMD, 4)
    return int(struct.unpack("I", width)[0] if width else min(32, handle.max_work_group_size))


def uid(handle: cl.Device) -> str | None:
    """The UUID, which identifies the GPU under CUDA and IREE too, or else its PCI address."""
    if "cl_khr_device_uuid" in handle.extensions:
        uuid = _device_info(handle, _DEVICE_UUID_KHR, 16)
        if uuid and any(uuid) and gpu_uid(uuid) != NO_SERIAL_NUMBER:
            return gpu_uid(uuid)
    address = _pci_address(handle)
    if address and is_amd(handle):
        try:
            # HIP's UUID is these 16 characters.
            return gpu_uid(pci.attribute(address, "unique_id").encode())
        except (OSError, ValueError):
            # Many Radeon cards have no such number.
            pass
    return address and f"pci-{address}"


def _pci_address(handle: cl.Device) -> str | None:
    try:
        if "cl_khr_pci_bus_info" in handle.extensions and (
            info := _device_info(handle, _DEVICE_PCI_BUS_INFO_KHR, 16)
        ):
            domain, bus, slot, function = struct.unpack("4I", info)
        elif is_nvidia(handle):
            domain, bus = handle.pci_domain_id_nv, handle.pci_bus_id_nv
            slot, function = divmod(handle.pci_slot_id_nv, 8)
        elif is_amd(handle):
            topology = handle.topology_amd
            domain, bus, slot, function = 0, topology.bus & 0xFF, topology.device, topology.function
        else:
            return None
    except cl.Error:
        return None
    return f"{domain:04x}:{bus:02x}:{slot:02x}.{function:x}"


def _device_info(handle: cl.Device, parameter: int, nbytes: int) -> bytes | None:
    # Symbols are looked up through pyopencl's library, which finds the ICD loader that it uses.
    loader = ctypes.CDLL(cl._cl.__file__)
    value = ctypes.create_string_buffer(nbytes)
    status = loader.clGetDeviceInfo(
        ctypes.c_void_p(handle.int_ptr), parameter, ctypes.c_size_t(nbytes), value, None
    )
    return None if status else value.raw


def cuda_gpu(handle: cl.Device, uid: str) -> libcuda.Gpu | None:
    """The same GPU under the CUDA driver, on which NVIDIA's OpenCL is built."""
    gpus = libcuda.gpus_if_any() if is_nvidia(handle) else []
    same_uid = [gpu for gpu in gpus if gpu.uid == uid]
    # An old driver has no UUID under OpenCL, and a MIG slice may have its whole GPU's.
    same_name = [gpu for gpu in gpus if gpu.name == handle.name.strip()]
    return same_uid[0] if same_uid else same_name[0] if len(same_name) == 1 else None


def amd_free_bytes(handle: cl.Device) -> int | None:
    try:
        # The first of two numbers is the total, in KiB. The second is the largest block.
        return int(handle.global_free_memory_amd[0]) * 1024 if is_amd(handle) else None
    except cl.Error:
        return None
