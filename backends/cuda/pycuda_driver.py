"""The CUDA driver through PyCUDA."""

import atexit
from collections.abc import Sequence
from typing import Any

import numpy as np
import pycuda.driver as cu

from tiletune.backends.cuda.driver import Dimensions
from tiletune.spaces.dtypes import Array


class PyCudaDriver:
    def version(self) -> int:
        return int(cu.get_driver_version())

    def device_count(self) -> int:
        return int(cu.Device.count())

    def device_name(self, index: int) -> str:
        return str(cu.Device(index).name())

    def device_memory(self, index: int) -> int:
        return int(cu.Device(index).total_memory())

    def attribute(self, index: int, name: str) -> int:
        return int(cu.Device(index).get_attribute(getattr(cu.device_attribute, name)))

    def activate(self, index: int) -> None:
        cu.Device(index).retain_primary_context().push()
        # PyCUDA aborts a process that exits with a context still pushed.
        atexit.register(cu.Context.pop)

    def allocate(self, nbytes: int) -> Any:
        return cu.mem_alloc(nbytes)

    def write(self, address: int, data: Array) -> None:
        cu.memcpy_htod(address, data)

    def read(self, data: Array, address: int) -> None:
        cu.memcpy_dtoh(data, address)

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        cu.memcpy_dtod(destination, source, nbytes)

    def load_module(self, cubin: bytes) -> Any:
        return cu.module_from_buffer(cubin)

    def function(self, module: Any, name: str, shared_bytes: int) -> Any:
        function = module.get_function(name)
        if shared_bytes:
            limit = cu.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
            function.set_attribute(limit, shared_bytes)
        return function

    def symbol(self, module: Any, name: str) -> tuple[int, int] | None:
        try:
            address, nbytes = module.get_global(name)
        except cu.LogicError:
            return None
        return int(address), int(nbytes)

    def launch(
        self,
        function: Any,
        grid: Dimensions,
        block: Dimensions,
        shared_bytes: int,
        arguments: Sequence[np.generic],
    ) -> None:
        # PyCUDA packs by struct format, which has none for bf16. The bits are all that matter.
        words = [argument.view(f"u{argument.itemsize}") for argument in arguments]
        function(*words, grid=grid, block=block, shared=shared_bytes)

    def new_event(self) -> Any:
        return cu.Event()

    def record(self, event: Any) -> None:
        event.record()

    def reached(self, event: Any) -> bool:
        return bool(event.query())

    def milliseconds(self, start: Any, end: Any) -> float:
        end.synchronize()
        return float(end.time_since(start))


def open_driver() -> PyCudaDriver:
    cu.init()
    return PyCudaDriver()
