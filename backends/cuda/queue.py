"""Memory and launches on a CUDA device."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tiletune.backends.cuda.driver import Dimensions, Driver, open_driver
from tiletune.backends.cuda.stopwatch import Stopwatch
from tiletune.backends.interface import Artifact, CacheMode, Device, MisfitError
from tiletune.backends.native.toolchain import Argument, Region, bound_arguments
from tiletune.spaces.dtypes import Array
from tiletune.spaces.errors import InputError
from tiletune.spaces.outcomes import Status
from tiletune.spaces.workload import Launch, LocalMemory


class CudaQueue:
    def __init__(self, device: Device, cache: CacheMode) -> None:
        self.driver = open_driver()
        self.driver.activate(device.index)
        self.stopwatch = Stopwatch(self.driver, device.target, cache)

    def allocate(self, nbytes: int) -> Region:
        return Region(self.driver.allocate(nbytes), 0, nbytes)

    def write(self, region: Region, data: Array) -> None:
        self.driver.write(_address(region), data)

    def read(self, region: Region) -> Array:
        data = np.empty(region.nbytes, np.uint8)
        self.driver.read(data, _address(region))
        return data

    def copy(self, destination: Region, source: Region) -> None:
        self.driver.copy(_address(destination), _address(source), source.nbytes)

    def load(
        self, artifact: Artifact, launches: Sequence[Launch], buffers: Mapping[str, Region]
    ) -> "CudaModule":
        return CudaModule(self, artifact, launches, buffers)


class CudaModule:
    def __init__(
        self,
        queue: CudaQueue,
        artifact: Artifact,
        launches: Sequence[Launch],
        buffers: Mapping[str, Region],
    ) -> None:
        driver = queue.driver
        self._stopwatch = queue.stopwatch
        self._module = driver.load_module(artifact.binary)
        self._launches = [
            partial(
                driver.launch,
                driver.function(
                    self._module, artifact.entry_points[each.kernel], each.shared_bytes
                ),
                _three_dimensions(each.grid),
                _three_dimensions(each.workgroup),
                each.shared_bytes,
                [_kernel_argument(argument) for argument in bound_arguments(each, buffers)],
            )
            for each in launches
        ]
        for symbol, name in (pair for each in launches for pair in each.symbols.items()):
            _fill_symbol(driver, self._module, symbol, buffers[name])
        self.resources: dict[str, int] = {}

    def run(self, reset: Callable[[], None]) -> float:
        return self._stopwatch.time(reset, self._enqueue)

    def _enqueue(self) -> None:
        for launch in self._launches:
            launch()


def _fill_symbol(driver: Driver, module: Any, symbol: str, region: Region) -> None:
    address, nbytes = driver.symbol(module, symbol) or (0, 0)
    if nbytes < region.nbytes:
        has = f"has only {nbytes:,}" if nbytes else "has no such __constant__ variable"
        message = f"The constant {symbol!r} is given {region.nbytes:,} bytes, and the kernel {has}."
        raise MisfitError(Status.RUNTIME_FAILED, message)
    driver.copy(address, _address(region), region.nbytes)


def _address(region: Region) -> int:
    return int(region.allocation) + region.offset


def _three_dimensions(extents: tuple[int, ...]) -> Dimensions:
    x, y, z = (*extents, 1, 1)[:3]
    return x, y, z


def _kernel_argument(argument: Argument) -> np.generic:
    if isinstance(argument, LocalMemory):
        raise InputError("CUDA has no local-memory arguments; use dynamic shared memory.")
    return np.uint64(_address(argument)) if isinstance(argument, Region) else argument
