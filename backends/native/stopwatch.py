"""Times launches with CUDA's or HIP's events, after flushing the L2 cache if asked.

A spin kernel keeps the stream busy while the host queues the launches, so that the host's launch
latency is not timed.
"""

from collections.abc import Callable
from importlib.resources import files
from types import ModuleType

import numpy as np

from tiletune.backends.interface import CacheMode, Device
from tiletune.backends.memory import flush_bytes
from tiletune.spaces.workload import KernelSource

# The spin starts at about 0.1 ms, and doubles up to about 3 ms while the host is too slow.
# The limit is needed where launches are synchronous, as under a profiler.
_FIRST_SPIN_CYCLES = 200_000
_MAX_SPIN_CYCLES = 6_400_000


def stopwatch_source() -> KernelSource:
    return KernelSource(text=(files(__package__) / "stopwatch.cu").read_text(encoding="utf-8"))


class EventStopwatch:
    """`binary` is built from `stopwatch_source`."""

    def __init__(self, driver: ModuleType, binary: bytes, device: Device, cache: CacheMode) -> None:
        self._driver = driver
        self._sm_count = device.target.compute_units
        self._module = driver.module_from_buffer(binary)
        self._evict = self._module.get_function("evict_cache")
        self._spin = self._module.get_function("hold_stream")
        self._start, self._end = driver.Event(), driver.Event()
        self._spin_cycles = _FIRST_SPIN_CYCLES
        self._zero_bytes = flush_bytes(device) if cache == "cold" else 0
        if self._zero_bytes:
            self._zeros = driver.mem_alloc(self._zero_bytes)
            driver.memcpy_htod(int(self._zeros), np.zeros(self._zero_bytes, np.uint8))

    def time(self, reset: Callable[[], None], enqueue: Callable[[], None]) -> float:
        """Returns milliseconds. `reset` restores the buffers, and runs before each attempt."""
        while True:
            reset()
            self._evict_cache()
            self._driver.launch(self._spin, (1, 1, 1), (1, 1, 1), 0, [np.int64(self._spin_cycles)])
            self._start.record()
            enqueue()
            self._end.record()
            # If the start event is complete already, the device may have idled while being timed.
            host_was_late = self._start.query()
            self._end.synchronize()
            milliseconds = float(self._end.time_since(self._start))
            if not host_was_late or self._spin_cycles >= _MAX_SPIN_CYCLES:
                return milliseconds
            self._spin_cycles *= 2

    def _evict_cache(self) -> None:
        if self._zero_bytes:
            zeros = np.uint64(int(self._zeros))
            arguments = [zeros, np.uint64(self._zero_bytes // 16), zeros]
            self._driver.launch(self._evict, (8 * self._sm_count, 1, 1), (256, 1, 1), 0, arguments)
