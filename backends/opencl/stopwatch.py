"""Times launches with profiling events, after flushing the cache if asked.

On a GPU, a spin kernel keeps the queue busy while the driver submits the launches, so that the
host's launch latency is not timed.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from importlib.resources import files

import numpy as np

from tiletune.backends import memory
from tiletune.backends.interface import CacheMode, Device
from tiletune.backends.opencl.binding import cl
from tiletune.backends.opencl.compiler import compile_source, load_binary
from tiletune.spaces.workload import KernelSource

# The spin kernel takes some 25 cycles a step, so this is about 0.15 ms.
_SPIN_STEPS = 10_000
_VECTOR_BYTES = 16
# The driver chooses the flush kernel's workgroup size, so this is a multiple of the largest.
_FLUSH_GRANULE_BYTES = 4096 * _VECTOR_BYTES


class OpenCLStopwatch:
    def __init__(self, commands: cl.CommandQueue, device: Device, cache: CacheMode) -> None:
        self._commands, self._device = commands, device
        self._sink = cl.Buffer(commands.context, cl.mem_flags.READ_WRITE, 4)
        self._untimed_work = [self._cache_eviction()] if cache == "cold" else []
        if not device.shares_host_cpu:
            self._untimed_work.append(
                self._launch("hold_queue", 1, np.uint32(1), np.uint32(_SPIN_STEPS))
            )
        # Drivers allocate at first use. A lack of memory should show now, before any candidate.
        self._enqueue_untimed_work()
        commands.finish()

    def _cache_eviction(self) -> Callable[[], object]:
        nbytes = min(memory.flush_bytes(self._device), self._device.max_buffer_bytes)
        nbytes -= nbytes % _FLUSH_GRANULE_BYTES
        zeros = self._zeros = cl.Buffer(self._commands.context, cl.mem_flags.READ_WRITE, nbytes)
        cl.enqueue_fill_buffer(self._commands, zeros, np.uint32(0), 0, nbytes)
        if not self._device.shares_host_cpu:
            return self._launch("evict_cache", nbytes // _VECTOR_BYTES, zeros)
        # A copy needs no build, which on a CPU would add most of a second to every runner's start.
        half = nbytes // 2
        return partial(
            cl.enqueue_copy, self._commands, zeros, zeros, byte_count=half, dst_offset=half
        )

    @cached_property
    def _program(self) -> cl.Program:
        text = (files(__package__) / "kernels" / "stopwatch.cl").read_text(encoding="utf-8")
        artifact = compile_source(self._device, KernelSource(text=text), (), {})
        return load_binary(self._commands.context, artifact.binary)

    def _launch(self, name: str, work_items: int, *arguments: object) -> Callable[[], object]:
        kernel = cl.Kernel(self._program, name)
        kernel.set_args(*arguments, self._sink)
        return partial(cl.enqueue_nd_range_kernel, self._commands, kernel, (work_items,), None)

    def _enqueue_untimed_work(self) -> None:
        for enqueue in self._untimed_work:
            enqueue()

    def time(self, reset: Callable[[], None], enqueue: Callable[[], Sequence[cl.Event]]) -> float:
        """Returns the milliseconds from the start of the first launch to the end of the last."""
        reset()
        # Nothing starts until everything is queued, so the device never waits for Python.
        # clFlush is not called before the gate opens: some drivers run the queue in it, and hang.
        gate = cl.UserEvent(self._commands.context)
        try:
            cl.enqueue_barrier(self._commands, wait_for=[gate])
            self._enqueue_untimed_work()
            events = enqueue()
        finally:
            gate.set_status(cl.command_execution_status.COMPLETE)
        cl.wait_for_events(events)
        return float(events[-1].profile.end - events[0].profile.start) / 1e6
