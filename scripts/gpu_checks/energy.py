"""NVML's energy counter, and a search that rests on it. It changes no setting of the device."""

import contextlib
import statistics
import time
from itertools import pairwise
from typing import Any

from gpu_checks.correctness import find_device
from gpu_checks.problems import Problem
from gpu_checks.running import report
from tiletune import tune
from tiletune.backends.interface import Device
from tiletune.common.errors import NoResultError, UnavailableError
from tiletune.execution import power
from tiletune.spaces.objective import ENERGY, POWER, format_metrics
from tiletune.spaces.outcomes import TIME_LABELS

_WINDOWS = 5
_WATCH_SECONDS = 1.0
# A board may pass its limit for a moment, and a virtual one may report none.
_LEAST_WATTS, _OVER_LIMIT, _LARGEST_LIMIT_WATTS = 1.0, 1.25, 2000.0


def missing_counter(device: Device) -> str:
    """Why the device has no energy counter. Empty if it has one."""
    try:
        power.open_counter(device)()
    except UnavailableError as error:
        return str(error).partition(". ")[0]
    return ""


def _require_plausible(device: Device, watts: list[float]) -> None:
    import pynvml as nvml

    limit = _LARGEST_LIMIT_WATTS
    with contextlib.suppress(nvml.NVMLError):
        limit = (
            nvml.nvmlDeviceGetEnforcedPowerLimit(nvml.nvmlDeviceGetHandleByUUID(device.uid)) / 1e3
        )
    if not _LEAST_WATTS <= min(watts) <= max(watts) <= _OVER_LIMIT * limit:
        raise NoResultError(
            f"Power reads {min(watts):.4g} to {max(watts):.4g} W, and the limit is {limit:g} W."
        )


def watch_counter(device: str) -> None:
    """How often the counter ticks, and how well windows agree while the device idles."""
    found = find_device(device)
    counter, first_seen, readings = power.open_counter(found), {}, 0
    start = time.perf_counter()
    while (now := time.perf_counter()) < start + _WATCH_SECONDS:
        first_seen.setdefault(counter(), now)
        readings += 1
    watts = [
        power.measure_power(counter, lambda _: time.sleep(0.05), power.window_seconds())
        for _ in range(_WINDOWS)
    ]
    gaps = [later - earlier for earlier, later in pairwise(first_seen.values())]
    report(
        f"the counter ({found.kind}): a tick every {1e3 * statistics.median(gaps or [0]):.3g} ms, "
        f"a reading in {1e3 * _WATCH_SECONDS / readings:.2g} ms; {_WINDOWS} idle windows read "
        f"{min(watts):.4g} to {max(watts):.4g} W"
    )
    _require_plausible(found, watts)


def tune_for_energy(problem: list, **settings: Any) -> None:
    chosen = Problem(*problem)
    result = tune(chosen.make(), objective=ENERGY, **settings)
    print(result)
    if not (result.best and result.default and result.gain):
        raise NoResultError(result.failure or "The default config fails.")
    searched = next(each for each in result.trials if each.config == result.best.config)
    report(
        f"{chosen} ({TIME_LABELS[result.setup.device_kind]}): "
        f"{format_metrics(result.best.metrics)}; "
        f"{result.gain:.2f}x less energy than the default; the search had read "
        f"{searched.metrics[POWER]:.4g} W"
    )
    watts = [each.metrics[POWER] for each in result.trials if POWER in each.metrics]
    _require_plausible(find_device(settings["device"]), watts)
