"""Memory, launches and event timing on an OpenCL device."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from tiletune.backends.interface import Artifact, CacheMode, Device
from tiletune.backends.native.toolchain import Argument, Region, bound_arguments
from tiletune.backends.opencl import devices
from tiletune.backends.opencl.compiler import load_binary
from tiletune.spaces.dtypes import Array
from tiletune.spaces.workload import Launch, LocalMemory

# Drivers often report the first-level cache, so a flush moves at least this much.
_MIN_FLUSH_BYTES = 64 << 20


class OpenCLQueue:
    def __init__(self, device: Device, cache: CacheMode) -> None:
        self.context = devices.context(device.index)
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.commands = cl.CommandQueue(self.context, properties=profiling)
        self._flush_buffers: list[Region] = []
        if cache == "cold":
            nbytes = max(device.target.cache_bytes, _MIN_FLUSH_BYTES)
            self._flush_buffers = [self.allocate(nbytes), self.allocate(nbytes)]
            self.write(self._flush_buffers[1], np.ones(nbytes, np.uint8))

    def allocate(self, nbytes: int) -> Region:
        return Region(cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes), 0, nbytes)

    def write(self, region: Region, data: Array) -> None:
        cl.enqueue_copy(self.commands, region.allocation, data, dst_offset=region.offset)

    def read(self, region: Region) -> Array:
        data = np.empty(region.nbytes, np.uint8)
        cl.enqueue_copy(self.commands, data, region.allocation, src_offset=region.offset)
        return data

    def copy(self, destination: Region, source: Region) -> None:
        cl.enqueue_copy(
            self.commands,
            destination.allocation,
            source.allocation,
            byte_count=source.nbytes,
            src_offset=source.offset,
            dst_offset=destination.offset,
        )

    def flush_cache(self) -> None:
        if self._flush_buffers:
            self.copy(*self._flush_buffers)

    def load(
        self, artifact: Artifact, launches: Sequence[Launch], buffers: Mapping[str, Region]
    ) -> "OpenCLModule":
        return OpenCLModule(self, artifact, launches, buffers)


class OpenCLModule:
    def __init__(
        self,
        queue: OpenCLQueue,
        artifact: Artifact,
        launches: Sequence[Launch],
        buffers: Mapping[str, Region],
    ) -> None:
        self._queue = queue
        (handle,) = queue.context.devices
        program = load_binary(queue.context, artifact.binary)
        self._launches = [(cl.Kernel(program, each.kernel), each) for each in launches]
        # A kernel does not keep its arguments alive.
        self._arguments = [
            list(map(_kernel_argument, bound_arguments(each, buffers))) for each in launches
        ]
        for (kernel, _), arguments in zip(self._launches, self._arguments, strict=True):
            kernel.set_args(*arguments)
        info = cl.kernel_work_group_info
        self.resources = {
            name: max(int(kernel.get_work_group_info(key, handle)) for kernel, _ in self._launches)
            for name, key in (
                ("shared_bytes", info.LOCAL_MEM_SIZE),
                ("private_bytes", info.PRIVATE_MEM_SIZE),
            )
        }

    def enqueue(self) -> None:
        """Queues the launches, without timing them or flushing the cache."""
        self._enqueue_launches()

    def run(self, reset: Callable[[], None]) -> float:
        reset()
        self._queue.flush_cache()
        events = self._enqueue_launches()
        cl.wait_for_events(events)
        return float(events[-1].profile.end - events[0].profile.start) / 1e6

    def _enqueue_launches(self) -> list[cl.Event]:
        return [
            cl.enqueue_nd_range_kernel(
                self._queue.commands,
                kernel,
                tuple(a * b for a, b in zip(launch.grid, launch.workgroup, strict=True)),
                launch.workgroup,
            )
            for kernel, launch in self._launches
        ]


def _kernel_argument(argument: Argument) -> Any:
    if isinstance(argument, Region):
        return argument.allocation.get_sub_region(argument.offset, argument.nbytes)
    if isinstance(argument, LocalMemory):
        return cl.LocalMemory(argument.nbytes)
    return argument.tobytes()
