"""Times launches with device events, leaving out the host's latency and, if asked, a warm L2."""

from collections.abc import Callable
from importlib.resources import files

import numpy as np

from tiletune.backends.cuda import nvrtc
from tiletune.backends.cuda.driver import Driver
from tiletune.backends.interface import CacheMode, Device
from tiletune.backends.memory import flush_bytes
from tiletune.spaces.workload import KernelSource

# About 0.1 ms and 3 ms. The limit ends the retries where launches block, as under a profiler.
_FIRST_HOLD_CYCLES = 200_000
_MAX_HOLD_CYCLES = 6_400_000


class Stopwatch:
    def __init__(self, driver: Driver, device: Device, cache: CacheMode) -> None:
        self._driver = driver
        self._units = device.target.compute_units
        text = (files(__package__) / "kernels" / "stopwatch.cu").read_text(encoding="utf-8")
        artifact = nvrtc.compile_source(KernelSource(text=text), device.target.name, ())
        self._module = driver.load_module(artifact.binary)
        self._evict = driver.function(self._module, "evict_cache", 0)
        self._hold = driver.function(self._module, "hold_stream", 0)
        self._start, self._end = driver.new_event(), driver.new_event()
        self._hold_cycles = _FIRST_HOLD_CYCLES
        self._zero_bytes = flush_bytes(device) if cache == "cold" else 0
        if self._zero_bytes:
            self._zeros = driver.allocate(self._zero_bytes)
            driver.write(int(self._zeros), np.zeros(self._zero_bytes, np.uint8))

    def time(self, reset: Callable[[], None], enqueue: Callable[[], None]) -> float:
        """Returns milliseconds. `reset` restores the buffers, and runs before each attempt."""
        driver = self._driver
        while True:
            reset()
            self._evict_cache()
            driver.launch(self._hold, (1, 1, 1), (1, 1, 1), 0, [np.int64(self._hold_cycles)])
            driver.record(self._start)
            enqueue()
            driver.record(self._end)
            # If the device got to the first event already, it may have stood waiting for the host.
            host_was_late = driver.reached(self._start)
            milliseconds = driver.milliseconds(self._start, self._end)
            if not host_was_late or self._hold_cycles >= _MAX_HOLD_CYCLES:
                return milliseconds
            self._hold_cycles *= 2

    def _evict_cache(self) -> None:
        if self._zero_bytes:
            zeros = np.uint64(int(self._zeros))
            arguments = [zeros, np.uint64(self._zero_bytes // 16), zeros]
            self._driver.launch(self._evict, (8 * self._units, 1, 1), (256, 1, 1), 0, arguments)
