"""Reads a GPU's clocks, throttling and other users from NVML, and says when times are doubtful.

Nothing here changes a setting of the device, or opens a context on it.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import psutil

from tiletune.backends.contexts import holds_context
from tiletune.backends.interface import Device

_SECONDS_BETWEEN_READINGS = 0.5
# NVML's bits. Idleness and clocks that an administrator has set are no cause for doubt.
_THROTTLING = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
_STEADY_CLOCK = 0.9
# The kinds of doubt that this process has given.
_given: set[str] = set()


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Taken just after a timed launch. None is what the device does not report."""

    device: str
    sm_clock_mhz: int | None
    max_sm_clock_mhz: int | None
    memory_clock_mhz: int | None
    temperature_c: int | None
    throttling: tuple[str, ...]
    other_processes: int | None


class Monitor:
    def __init__(self, device: Device) -> None:
        self._uid = device.uid
        self._readings: list[Reading] = []
        self._next_at = 0.0

    @cached_property
    def _handles(self) -> tuple[Any, Any] | None:
        """The GPU or MIG slice, and the whole GPU, which has the clocks."""
        if not self._uid.startswith("GPU-"):
            return None
        import pynvml as nvml

        with contextlib.suppress(nvml.NVMLError):
            nvml.nvmlInit()
            with contextlib.suppress(nvml.NVMLError):
                gpu = nvml.nvmlDeviceGetHandleByUUID(self._uid)
                return gpu, gpu
            part = nvml.nvmlDeviceGetHandleByUUID(self._uid.replace("GPU-", "MIG-"))
            return part, nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(part)
        return None

    def read(self) -> None:
        if time.monotonic() < self._next_at or self._handles is None:
            return
        import pynvml as nvml

        def ask(function: Callable[..., Any], *arguments: Any) -> Any:
            with contextlib.suppress(nvml.NVMLError):
                return function(*arguments)

        part, gpu = self._handles
        reasons = ask(nvml.nvmlDeviceGetCurrentClocksThrottleReasons, gpu) or 0
        processes = ask(nvml.nvmlDeviceGetComputeRunningProcesses, part)
        self._readings.append(
            Reading(
                device=self._uid,
                sm_clock_mhz=ask(nvml.nvmlDeviceGetClockInfo, gpu, nvml.NVML_CLOCK_SM),
                max_sm_clock_mhz=ask(nvml.nvmlDeviceGetMaxClockInfo, gpu, nvml.NVML_CLOCK_SM),
                memory_clock_mhz=ask(nvml.nvmlDeviceGetClockInfo, gpu, nvml.NVML_CLOCK_MEM),
                temperature_c=ask(nvml.nvmlDeviceGetTemperature, gpu, nvml.NVML_TEMPERATURE_GPU),
                throttling=tuple(name for bit, name in _THROTTLING.items() if reasons & bit),
                other_processes=None if processes is None else self._others(processes),
            )
        )
        self._next_at = time.monotonic() + _SECONDS_BETWEEN_READINGS

    def take_readings(self) -> list[Reading]:
        readings, self._readings = self._readings, []
        return readings

    def _others(self, processes: Sequence[Any]) -> int:
        """tiletune's own processes take turns on a device, and this one waits while they time."""
        recognised = sum(map(_is_ours, {each.pid for each in processes}))
        # In a container NVML gives the host's ids, and none is recognised. The runner is listed all
        # the same, and so is this process if the user's program has tensors on the GPU.
        present = 1 + holds_context(self._uid)
        return max(len(processes) - max(recognised, present), 0)


def _is_ours(pid: int) -> bool:
    with contextlib.suppress(psutil.Error):
        return (
            pid == psutil.Process().pid or f"{__package__}.serve" in psutil.Process(pid).cmdline()
        )
    return False


def summarize(readings: Sequence[Reading]) -> list[dict[str, Any]]:
    """For each GPU, what is stored with a run. A range is a list of its lowest and highest."""
    summaries = []
    for device in dict.fromkeys(each.device for each in readings):
        own = [each for each in readings if each.device == device]
        ranges = {}
        for name in ("sm_clock_mhz", "memory_clock_mhz", "temperature_c", "other_processes"):
            known = [value for each in own if (value := getattr(each, name)) is not None]
            ranges[name] = [min(known), max(known)] if known else None
        summaries.append(
            {
                "device": device,
                "readings": len(own),
                "max_sm_clock_mhz": own[0].max_sm_clock_mhz,
                **ranges,
                "throttled_readings": sum(bool(each.throttling) for each in own),
                "throttling": sorted({name for each in own for name in each.throttling}),
            }
        )
    return summaries


def doubts(summary: dict[str, Any]) -> Iterator[str]:
    """Each kind comes once in a process, which may tune hundreds of shapes on one busy GPU."""
    device, found = summary["device"], {}
    if others := (summary["other_processes"] or [0])[-1]:
        found["other processes"] = (
            f"{others} other process{'es' * (others > 1)} used {device} during the run, so its "
            "times are doubtful. nvidia-smi lists them."
        )
    if summary["throttling"]:
        found["throttling"] = (
            f"{device} was throttled ({', '.join(summary['throttling'])}) in "
            f"{summary['throttled_readings']} of {summary['readings']} readings, so its times are "
            "doubtful."
        )
    elif (clock := summary["sm_clock_mhz"]) and clock[0] < _STEADY_CLOCK * clock[1]:
        found["clock"] = (
            f"The clock of {device} moved between {clock[0]} and {clock[1]} MHz, so the search's "
            "times are doubtful. The finals, which are interleaved, suffer less."
        )
    for kind, doubt in found.items():
        if kind not in _given:
            _given.add(kind)
            yield f"{doubt} This is said once; `tiletune runs --json` has each run's conditions."
