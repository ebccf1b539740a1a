"""Measures a GPU's power from NVML's total-energy counter. It changes no setting of the device.

The counter advances only every 100 ms or so, and a window that ends between two ticks is wrong by
up to one of them. So a window opens and closes at the moments when the counter moves.
"""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from tiletune.backends.interface import Device
from tiletune.common.errors import InputError, UnavailableError

# Reads the millijoules that a device has used so far.
Counter = Callable[[], int]

WINDOW_VARIABLE = "TILETUNE_POWER_SECONDS"
MIN_WINDOW_SECONDS, MAX_WINDOW_SECONDS = 0.01, 10.0
STUCK_SECONDS = 2.0
_DEFAULT_WINDOW_SECONDS = 0.5
_POLL_SECONDS = 0.001
# Each batch of launches ends with a wait, during which the device idles.
_BATCH_SHARE_OF_WINDOW = 0.1
_CURE = "Choose an objective and metrics that read neither energy nor power."


def window_seconds() -> float:
    text = os.environ.get(WINDOW_VARIABLE) or str(_DEFAULT_WINDOW_SECONDS)
    with contextlib.suppress(ValueError):
        if MIN_WINDOW_SECONDS <= float(text) <= MAX_WINDOW_SECONDS:
            return float(text)
    raise InputError(
        f"{WINDOW_VARIABLE} must be from {MIN_WINDOW_SECONDS:g} to {MAX_WINDOW_SECONDS:g} seconds, "
        f"and is {text!r}."
    )


def _no_counter(device: Device, reason: str) -> UnavailableError:
    return UnavailableError(
        f"Cannot measure energy or power on {device.name}: {reason}. They need NVML's energy "
        f"counter, which a whole NVIDIA GPU has from Volta on. {_CURE}"
    )


def require_gpu(device: Device) -> None:
    """What can be told without the device, which may be on another machine."""
    if not device.uid.startswith("GPU-"):
        raise _no_counter(device, "it is not an NVIDIA GPU")


@cache
def open_counter(device: Device) -> Counter:
    import pynvml as nvml

    require_gpu(device)
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        raise _no_counter(device, f"NVML does not start ({error})") from None
    try:
        handle = nvml.nvmlDeviceGetHandleByUUID(device.uid)
    except nvml.NVMLError as error:
        # A MIG slice is not found by this name. Its GPU's counter includes the other slices' work.
        raise _no_counter(device, f"NVML does not find it as a whole GPU ({error})") from None

    def read() -> int:
        try:
            return int(nvml.nvmlDeviceGetTotalEnergyConsumption(handle))
        except nvml.NVMLError as error:
            raise _no_counter(device, f"NVML answers '{error}'") from None

    return read


def measure_power(counter: Counter, launch: Callable[[int], None], seconds: float) -> float:
    """Mean watts over at least `seconds`. `launch` runs the kernel so many times, and waits.

    Another thread reads the counter, so that the device never idles for a reading.
    """
    abandoned, count = threading.Event(), 1
    with ThreadPoolExecutor(1) as thread:
        watts = thread.submit(watch_window, counter, seconds, abandoned.wait)
        try:
            while not watts.done():
                start = time.perf_counter()
                launch(count)
                if time.perf_counter() - start < _BATCH_SHARE_OF_WINDOW * seconds / 2:
                    count *= 2
        finally:
            abandoned.set()
        return watts.result()


def watch_window(
    counter: Counter,
    seconds: float,
    wait: Callable[[float], bool],
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    """`wait` sleeps, and returns True if the window is no longer wanted."""

    def next_tick(last: int) -> tuple[float, int] | None:
        before = began = clock()
        while not wait(_POLL_SECONDS):
            asked = clock()
            reading, now = counter(), clock()
            if reading < last:
                raise UnavailableError(f"The device's energy counter ran backwards. {_CURE}")
            if reading > last:
                # The tick came at some time since the last reading that did not show it.
                return (before + now) / 2, reading
            if now - began > STUCK_SECONDS:
                raise UnavailableError(
                    f"The device's energy counter is stuck at {reading} mJ: it has not moved in "
                    f"{STUCK_SECONDS:g} s of work, as happens in some virtual machines. {_CURE}"
                )
            before = asked
        return None

    # The first tick is passed over, since the sensor lags behind the change from what ran before.
    settled = next_tick(counter())
    first = last = settled and next_tick(settled[1])
    while first and last and last[0] - first[0] < seconds:
        last = next_tick(last[1])
    return (last[1] - first[1]) / 1e3 / (last[0] - first[0]) if first and last else math.nan
