"""Tells which vendors' GPUs are in this machine, even where no driver is installed."""

from contextlib import suppress
from pathlib import Path

_DEVICES = Path("/sys/bus/pci/devices")
_FAMILIES = {"0x10de": "nvidia", "0x1002": "amd"}
# Display controllers, and processing accelerators such as the MI300.
_GPU_CLASSES = ("0x03", "0x12")


def attribute(address: str, name: str) -> str:
    """What sysfs says of the device at an address such as 0000:3b:00.0. Raises OSError."""
    return (_DEVICES / address / name).read_text().strip()


def gpu_families() -> set[str]:
    families = set()
    for device in _DEVICES.glob("*"):
        with suppress(OSError):
            vendor = attribute(device.name, "vendor")
            if vendor in _FAMILIES and attribute(device.name, "class").startswith(_GPU_CLASSES):
                families.add(_FAMILIES[vendor])
    return families
