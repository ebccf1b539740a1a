"""Names an AMD GPU alike under HIP, IREE, Triton and OpenCL, so that they take the same lock."""

import ctypes
from pathlib import Path

import psutil

from tiletune.backends.interface import gpu_uid

# HIP's UUID is the 16 digits of a card's serial number. Many Radeon cards have none, and get this.
NO_SERIAL_NUMBER = gpu_uid(b"XX".ljust(16, b"\0"))


def loaded_library(name: str) -> str | None:
    """The path of a library that this process has, such as libamdhip64.so, in any version."""
    paths = (each.path for each in psutil.Process().memory_maps())
    return next((each for each in paths if Path(each).name.startswith(name)), None)


def amd_uid(reported: str, ordinal: int) -> str:
    """`reported` is the UUID that HIP gave for its device `ordinal`, as `gpu_uid` spells it."""
    if reported != NO_SERIAL_NUMBER:
        return reported
    # PyTorch brings its own copy of the library, and only the one in use knows the ordinal.
    library, address = loaded_library("libamdhip64.so"), ctypes.create_string_buffer(32)
    if not library or ctypes.CDLL(library).hipDeviceGetPCIBusId(address, len(address), ordinal):
        return reported
    return f"pci-{address.value.decode().lower()}"
