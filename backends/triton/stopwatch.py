"""Times one launch. On a GPU, that is with events, after the L2 cache has been flushed.

The flush also keeps the stream busy while Python prepares the launch, so that this is not timed.
"""

import time
from collections.abc import Callable
from typing import Any

from tiletune.backends.triton.devices import active_driver

Action = Callable[[], object]

# A flush takes about 0.1 ms. The limit is needed where launches are synchronous.
_MAX_FLUSHES = 16
# A host that was busy for a while must not make all later launches dearer.
_TIMELY_BEFORE_FEWER = 32
# The share of a time that the host may have added, before the launch is made again.
_NEGLIGIBLE = 0.002


class HostStopwatch:
    def time(self, reset: Action, launch: Action) -> float:
        reset()
        start = time.perf_counter()
        launch()
        return (time.perf_counter() - start) * 1e3


class EventStopwatch:
    """`gpu` is `torch.cuda`. `flush` queues about 0.1 ms of work."""

    def __init__(self, gpu: Any, flush: Action) -> None:
        self._start, self._end = gpu.Event(enable_timing=True), gpu.Event(enable_timing=True)
        self._flush = flush
        self._flushes = 1
        self._timely = 0

    def time(self, reset: Action, launch: Action) -> float:
        milliseconds = self._try(reset, launch)
        # One delay is no reason for more flushes: a kernel's first launch also loads it.
        milliseconds = self._try(reset, launch) if milliseconds is None else milliseconds
        while milliseconds is None:
            self._flushes, self._timely = 2 * self._flushes, 0
            milliseconds = self._try(reset, launch)
        return milliseconds

    def _try(self, reset: Action, launch: Action) -> float | None:
        """None if the device may have idled while being timed, and more flushes could cure that."""
        reset()
        for _ in range(self._flushes):
            self._flush()
        began = time.perf_counter()
        self._start.record()
        launch()
        self._end.record()
        host_ms = (time.perf_counter() - began) * 1e3
        # If the start event is still to come, so is all that was queued behind it.
        host_was_late = self._start.query()
        self._end.synchronize()
        milliseconds = float(self._start.elapsed_time(self._end))
        if host_was_late and host_ms > _NEGLIGIBLE * milliseconds:
            return milliseconds if self._flushes >= _MAX_FLUSHES else None
        self._timely += 1
        if self._timely % _TIMELY_BEFORE_FEWER == 0:
            self._flushes = max(self._flushes // 2, 1)
        return milliseconds


class GpuStopwatch(EventStopwatch):
    """With the events and the flush of Triton's driver."""

    def __init__(self) -> None:
        driver = active_driver()
        cache = driver.get_empty_cache_for_benchmark()
        super().__init__(driver.get_device_interface(), lambda: driver.clear_cache(cache))
