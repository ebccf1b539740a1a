"""Memory and launches on an OpenCL device."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tiletune.backends.interface import Artifact, CacheMode, CandidateError, Device
from tiletune.backends.native.toolchain import BoundArgument, DeviceMemory, bound_arguments
from tiletune.backends.opencl import devices, errors
from tiletune.backends.opencl.binding import cl
from tiletune.backends.opencl.compiler import load_artifact
from tiletune.backends.opencl.stopwatch import OpenCLStopwatch
from tiletune.common.errors import InputError
from tiletune.spaces.dtypes import Array
from tiletune.spaces.outcomes import Status
from tiletune.spaces.tensor_maps import TiledMap
from tiletune.spaces.workload import Launch, LocalMemory

_OUT_OF_RESOURCES_HINT = (
    " The kernel needs too many registers or too much local memory, or it made an illegal access."
)


class OpenCLQueue:
    def __init__(self, device: Device, cache: CacheMode) -> None:
        self._device = device
        self._kernel_ran = False
        self.context = devices.context(device)
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        with self._classify_errors():
            self.commands = cl.CommandQueue(self.context, properties=profiling)
            self.stopwatch = OpenCLStopwatch(self.commands, device, cache)

    @contextmanager
    def _classify_errors(self) -> Iterator[None]:
        """Raises a driver's error as a MachineError or, after a launch, a CandidateError."""
        try:
            with errors.machine_faults(self._device.name, no_kernel_ran=not self._kernel_ran):
                yield
        except cl.Error as error:
            if not self._kernel_ran:
                raise
            hint = _OUT_OF_RESOURCES_HINT if error.code == cl.status_code.OUT_OF_RESOURCES else ""
            raise CandidateError(Status.RUNTIME_FAILED, f"{error}.{hint}") from None

    @contextmanager
    def launching(self) -> Iterator[None]:
        self._kernel_ran = True
        with self._classify_errors():
            yield

    def allocate(self, nbytes: int) -> DeviceMemory:
        with self._classify_errors():
            return DeviceMemory(cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes), 0, nbytes)

    def write(self, region: DeviceMemory, data: Array) -> None:
        with self._classify_errors():
            cl.enqueue_copy(self.commands, region.allocation, data, dst_offset=region.offset)

    def read(self, region: DeviceMemory) -> Array:
        data = np.empty(region.nbytes, np.uint8)
        with self._classify_errors():
            cl.enqueue_copy(self.commands, data, region.allocation, src_offset=region.offset)
        return data

    def copy(self, destination: DeviceMemory, source: DeviceMemory) -> None:
        with self._classify_errors():
            cl.enqueue_copy(
                self.commands,
                destination.allocation,
                source.allocation,
                byte_count=source.nbytes,
                src_offset=source.offset,
                dst_offset=destination.offset,
            )

    def load(
        self, artifact: Artifact, launches: Sequence[Launch], buffers: Mapping[str, DeviceMemory]
    ) -> "OpenCLModule":
        with errors.machine_faults(self._device.name):
            return OpenCLModule(self, artifact, launches, buffers)


class OpenCLModule:
    def __init__(
        self,
        queue: OpenCLQueue,
        artifact: Artifact,
        launches: Sequence[Launch],
        buffers: Mapping[str, DeviceMemory],
    ) -> None:
        self._queue = queue
        (handle,) = queue.context.devices
        program = load_artifact(queue.context, artifact)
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
        with self._queue.launching():
            self._enqueue_launches()

    def run(self, reset: Callable[[], None]) -> float:
        with self._queue.launching():
            return self._queue.stopwatch.time(reset, self._enqueue_launches)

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


def _kernel_argument(argument: BoundArgument) -> Any:
    if isinstance(argument, DeviceMemory):
        return argument.allocation.get_sub_region(argument.offset, argument.nbytes)
    if isinstance(argument, TiledMap):
        raise InputError("Only a CUDA kernel can take a tensor map.")
    if isinstance(argument, LocalMemory):
        return cl.LocalMemory(argument.nbytes)
    return None if argument is None else argument.tobytes()
