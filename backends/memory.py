"""Refuses a problem that cannot fit, before any of it is allocated."""

from collections.abc import Sequence
from pathlib import Path

import psutil

from tiletune.backends.interface import Device
from tiletune.common.errors import InputError, MachineError
from tiletune.spaces.workload import Buffer

# An input stands in the tuner, in the runner, and twice on its way between them. A float64
# reference and its tolerances multiply an output further.
_HOST_COPIES = {"input": 4, "inout": 12, "output": 12, "scratch": 0}
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
# A cache's replacement policy is not strictly least-recently-used.
_EVICTION_FACTOR = 4


def flush_bytes(device: Device) -> int:
    """The size of the buffer that is read before a launch to empty the device's cache."""
    return _EVICTION_FACTOR * device.target.cache_bytes


def _device_bytes(buffers: Sequence[Buffer], device: Device) -> int:
    # A buffer that is reset before each launch keeps its first contents beside it.
    own = sum(each.nbytes * (2 if each.role == "inout" else 1) for each in buffers)
    return own + (0 if device.kind == "cpu" else flush_bytes(device))


def has_room_for_checks(
    buffers: Sequence[Buffer], checked: Sequence[Buffer], device: Device
) -> bool:
    """Whether the device can hold poison and two bounds for these outputs, and still scratch."""
    extra = sum(3 * each.nbytes for each in checked if each.role != "input")
    available = device.memory_bytes if device.free_bytes is None else device.free_bytes
    return not available or _device_bytes(buffers, device) + 2 * extra <= available


def require_fit(buffers: Sequence[Buffer], device: Device) -> None:
    on_device = _device_bytes(buffers, device)
    largest = max((each.nbytes for each in buffers), default=0)
    on_host = sum(each.nbytes * _HOST_COPIES[each.role] for each in buffers)
    if device.shares_host_cpu:
        on_host += on_device
    for needed, available, place in (
        (on_device, device.memory_bytes, f"the memory of {device.name}"),
        (largest, device.max_buffer_bytes, f"one buffer on {device.name}"),
        (on_host, host_bytes(), "the host's free memory"),
    ):
        if available and needed > available:
            raise InputError(
                f"The problem is too large: it needs {needed / 2**30:,.1f} GiB, "
                f"and {place} holds {available / 2**30:,.1f} GiB."
            )
    if device.free_bytes is not None and on_device > device.free_bytes:
        raise MachineError(
            f"The problem needs {on_device / 2**20:,.1f} MiB on {device.name}, and only "
            f"{device.free_bytes / 2**20:,.1f} of its {device.memory_bytes / 2**20:,.0f} MiB are "
            "free. Wait for the processes that hold the rest, or choose another device."
        )


def host_bytes() -> int:
    available = int(psutil.virtual_memory().available)
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    return available if limit == "max" else min(available, int(limit))
