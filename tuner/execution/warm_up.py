"""Brings a device up to speed, so that the first candidates are not timed at idle clocks."""

import math
import time
from collections.abc import Callable

from tiletune.execution.estimates import typical_time

_BLOCK_SECONDS = 0.025
_LEAST_SECONDS_AT_FIRST = 0.2
MAX_WARM_UP_SECONDS = 1.5
_STILL_FALLING = 0.98
# A GPU lowers its clocks while it waits for builds. A CPU does the builds.
_GPU_COOLS_IN_SECONDS = 1.0


class WarmUp:
    """`has_run` says that an earlier process of this search has already warmed the device up."""

    def __init__(
        self, *, is_gpu: bool, has_run: bool = False, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._is_gpu, self._clock = is_gpu, clock
        self._last_busy = -math.inf if has_run else None

    def note_work(self) -> None:
        self._last_busy = self._clock()

    def run(self, launch: Callable[[], float]) -> None:
        """Where the device may be cold, launches in blocks until the times stop falling."""
        start = self._clock()
        if self._last_busy is None:
            least_seconds = _LEAST_SECONDS_AT_FIRST
        elif self._is_gpu and start - self._last_busy > _GPU_COOLS_IN_SECONDS:
            least_seconds = 0.0
        else:
            return
        earlier = float("inf")
        while self._clock() - start < MAX_WARM_UP_SECONDS:
            latest = self._block(launch)
            if latest > _STILL_FALLING * earlier and self._clock() - start >= least_seconds:
                break
            earlier = latest
        self.note_work()

    def _block(self, launch: Callable[[], float]) -> float:
        end, times = self._clock() + _BLOCK_SECONDS, [launch()]
        while self._clock() < end:
            times.append(launch())
        return typical_time(times)
