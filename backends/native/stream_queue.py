"""Memory and launches on a CUDA or HIP device.

A driver is a module with PyCUDA's names. All work goes to the default stream of the device given
to `activate`. Memory and modules are freed with their last reference. Within `classified_errors`,
a call that fails raises a MachineError, a CandidateError or one of `driver_errors`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import ModuleType

import numpy as np

from tiletune.backends.interface import Artifact, CacheMode, CandidateError, Device, MisfitError
from tiletune.backends.native.driver_errors import DeviceMemoryError, DriverError, NotFoundError
from tiletune.backends.native.stopwatch import EventStopwatch, stopwatch_source
from tiletune.backends.native.toolchain import BoundArgument, DeviceMemory, bound_arguments
from tiletune.common.errors import InputError, MachineError
from tiletune.spaces.dtypes import Array
from tiletune.spaces.outcomes import Status
from tiletune.spaces.tensor_maps import TiledMap
from tiletune.spaces.workload import KernelSource, Launch, LocalMemory

Dimensions = tuple[int, int, int]

_MAX_THREADS_PER_MULTIPROCESSOR = 2048


class StreamQueue(ABC):
    # The vendor's tool that shows the state of a GPU.
    monitor: str

    def __init__(self, driver: ModuleType, device: Device, cache: CacheMode) -> None:
        self.device, self.driver = device, driver
        try:
            with driver.classified_errors():
                driver.activate(device.index)
                binary = self._build(stopwatch_source()).binary
                self.stopwatch = EventStopwatch(driver, binary, device, cache)
        except (DriverError, CandidateError) as error:
            # No candidate has run yet, so none can be at fault.
            raise MachineError(
                f"Cannot open {device.name}. Check {self.monitor}. ({error})"
            ) from None

    @abstractmethod
    def _build(self, source: KernelSource) -> Artifact: ...

    def allocate(self, nbytes: int) -> DeviceMemory:
        with self.driver.classified_errors():
            return DeviceMemory(self.driver.mem_alloc(nbytes), 0, nbytes)

    def write(self, region: DeviceMemory, data: Array) -> None:
        with self.driver.classified_errors():
            self.driver.memcpy_htod(address_of(region), data)

    def read(self, region: DeviceMemory) -> Array:
        data = np.empty(region.nbytes, np.uint8)
        with self.driver.classified_errors():
            self.driver.memcpy_dtoh(data, address_of(region))
        return data

    def copy(self, destination: DeviceMemory, source: DeviceMemory) -> None:
        with self.driver.classified_errors():
            self.driver.memcpy_dtod(address_of(destination), address_of(source), source.nbytes)


class StreamModule:
    """A `cooperative` launch starts all blocks at once, so that they can wait for one another."""

    def __init__(
        self,
        queue: StreamQueue,
        driver: ModuleType,
        artifact: Artifact,
        launches: Sequence[Launch],
        buffers: Mapping[str, DeviceMemory],
        *,
        cooperative: bool,
    ) -> None:
        launch = partial(driver.launch, cooperative=True) if cooperative else driver.launch
        self._queue, self._driver = queue, driver
        # The launches hold only addresses, which do not keep the memory alive.
        self._buffers = dict(buffers)
        self._stack_bytes = artifact.resources.get("stack_bytes", 0)
        self._module = driver.module_from_buffer(artifact.binary)
        self._launches = [
            partial(
                launch,
                self._function(artifact.entry_points[each.kernel], each.shared_bytes),
                _three_dimensions(each.grid),
                _three_dimensions(each.workgroup),
                each.shared_bytes,
                [_kernel_argument(argument) for argument in bound_arguments(each, buffers)],
            )
            for each in launches
        ]
        for symbol, name in (pair for each in launches for pair in each.symbols.items()):
            self._fill_symbol(symbol, buffers[name])
        self.resources: dict[str, int] = {}

    def _function(self, name: str, shared_bytes: int) -> object:
        return self._module.get_function(name)

    def _fill_symbol(self, symbol: str, region: DeviceMemory) -> None:
        address, nbytes = 0, 0
        with suppress(NotFoundError), self._driver.classified_errors():
            address, nbytes = map(int, self._module.get_global(symbol))
        if nbytes < region.nbytes:
            given = f"The constant {symbol!r} is given {region.nbytes:,} bytes"
            has = f"has only {nbytes:,}" if nbytes else "has no such __constant__ variable"
            raise MisfitError(Status.RUNTIME_FAILED, f"{given}, and the kernel {has}.")
        self._driver.memcpy_dtod(address, address_of(region), region.nbytes)

    def run(self, reset: Callable[[], None]) -> float:
        with self._queue.driver.classified_errors():
            return self._queue.stopwatch.time(reset, self.enqueue)

    def enqueue(self) -> None:
        """Queues the launches, without timing them or flushing the cache."""
        try:
            with self._driver.classified_errors():
                for launch in self._launches:
                    launch()
        except DeviceMemoryError:
            _refuse_huge_stack(self._stack_bytes, self._queue.device)
            raise


def _refuse_huge_stack(stack_bytes: int, device: Device) -> None:
    """A launch reserves a stack for every thread that the GPU can hold, however few it starts.

    A config that needs over half of the memory for that is at fault, and not the machine.
    """
    reserved = stack_bytes * device.target.compute_units * _MAX_THREADS_PER_MULTIPROCESSOR
    if reserved > device.memory_bytes // 2:
        raise CandidateError(
            Status.RUNTIME_FAILED,
            f"The GPU has no memory for {stack_bytes:,} bytes of local variables in each thread.",
        )


def address_of(region: DeviceMemory) -> int:
    return int(region.allocation) + region.offset


def _three_dimensions(extents: tuple[int, ...]) -> Dimensions:
    x, y, z = (*extents, 1, 1)[:3]
    return x, y, z


def _kernel_argument(argument: BoundArgument) -> np.generic:
    if isinstance(argument, LocalMemory):
        raise InputError("Only OpenCL has local-memory arguments; use dynamic shared memory.")
    if isinstance(argument, TiledMap):
        raise InputError("Only a CUDA kernel can take a tensor map.")
    if argument is None:
        return np.uint64(0)
    return np.uint64(address_of(argument)) if isinstance(argument, DeviceMemory) else argument
