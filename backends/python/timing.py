"""Times one call of a function, with all the work that it has started."""

import sys
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from tiletune.backends.interface import CacheMode, Device
from tiletune.backends.memory import flush_bytes
from tiletune.backends.python.arrays import torchs_gpu, wait_for
from tiletune.backends.triton.stopwatch import Action, EventStopwatch

# About 0.1 ms, in which the host queues a graph.
_SPIN_CYCLES = 200_000


class CallTimer:
    """With PyTorch on a GPU it reads that library's events, and otherwise the host's clock."""

    def __init__(self, device: Device, cache: CacheMode) -> None:
        self._is_cold = cache == "cold" and not device.is_interpreter
        self._bytes, self._is_gpu = flush_bytes(device), device.target.family != "cpu"

    @property
    def gpu(self) -> Any:
        return torchs_gpu() if self._is_gpu else None

    @cached_property
    def _flush(self) -> Action:
        if self.gpu:
            torch = sys.modules["torch"]
            zero: Action = torch.empty(self._bytes, dtype=torch.uint8, device="cuda").zero_
            return zero
        if self._is_gpu and (jax := sys.modules.get("jax")):
            return lambda: jax.numpy.zeros(self._bytes, np.uint8).block_until_ready()
        return np.ones(self._bytes, np.uint8).max

    @cached_property
    def _events(self) -> EventStopwatch:
        gpu = self.gpu
        return EventStopwatch(
            gpu, self._flush if self._is_cold else lambda: gpu._sleep(_SPIN_CYCLES)
        )

    def time_graph(self, reset: Action, replay: Action) -> float:
        return self._events.time(reset, replay)

    def time_call(self, call: Callable[[], Any]) -> tuple[float, Any]:
        """A function that is not captured pays for its time on the host, as it does when in use."""
        if self._is_cold:
            self._flush()
        if gpu := self.gpu:
            start, end = gpu.Event(enable_timing=True), gpu.Event(enable_timing=True)
            gpu.synchronize()
            start.record()
            # The work may be on any stream.
            wait_for(result := call())
            end.record()
            end.synchronize()
            return float(start.elapsed_time(end)), result
        began = time.perf_counter()
        wait_for(result := call())
        return (time.perf_counter() - began) * 1e3, result
