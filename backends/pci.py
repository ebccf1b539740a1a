"""Tells which vendors' GPUs are in this machine, even where no driver is installed."""

from contextlib import suppress
from pathlib import Path

_DEVICES = Path("/sys/bus/pci/devices")
_FAMILIES = {"0x10de": "nvidia", "0x1002": "amd"}
# Display controllers, and processing accelerators such as the MI300.
_GPU_CLASSES = ("0x03", "0x12")


def gpu_families() -> set[str]:
    families = set()
    for device in _DEVICES.glob("*"):
        with suppress(OSError):
            vendor = (device / "vendor").read_text().strip()
            if vendor in _FAMILIES and (device / "class").read_text().startswith(_GPU_CLASSES):
                families.add(_FAMILIES[vendor])
    return families
