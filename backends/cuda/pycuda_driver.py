"""The CUDA driver through PyCUDA."""

import atexit
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pycuda.driver as cu

from tiletune.backends.cuda import libcuda
from tiletune.backends.cuda.driver import Dimensions
from tiletune.backends.cuda.errors import driver_error
from tiletune.spaces.dtypes import Array


@contextmanager
def _named_errors() -> Iterator[None]:
    """PyCUDA's exceptions carry the driver's description of an error, and not its name."""
    try:
        yield
    except cu.Error as error:
        call, _, description = str(error).partition(" failed: ")
        # PyCUDA may add details after a dash.
        name = libcuda.error_names().get(re.sub(r"(?s) - .*", "", description))
        if name is None:
            raise
        raise driver_error(call, name) from None


class PyCudaDriver:
    @_named_errors()
    def activate(self, index: int) -> None:
        cu.Device(index).retain_primary_context().push()
        # PyCUDA aborts a process that exits with a context still pushed.
        atexit.register(cu.Context.pop)

    @_named_errors()
    def allocate(self, nbytes: int) -> Any:
        return cu.mem_alloc(nbytes)

    @_named_errors()
    def write(self, address: int, data: Array) -> None:
        cu.memcpy_htod(address, data)

    @_named_errors()
    def read(self, data: Array, address: int) -> None:
        cu.memcpy_dtoh(data, address)

    @_named_errors()
    def copy(self, destination: int, source: int, nbytes: int) -> None:
        cu.memcpy_dtod(destination, source, nbytes)

    @_named_errors()
    def load_module(self, cubin: bytes) -> Any:
        return cu.module_from_buffer(cubin)

    @_named_errors()
    def function(self, module: Any, name: str, shared_bytes: int) -> Any:
        function = module.get_function(name)
        if shared_bytes:
            limit = cu.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
            function.set_attribute(limit, shared_bytes)
        return function

    @_named_errors()
    def symbol(self, module: Any, name: str) -> tuple[int, int] | None:
        try:
            address, nbytes = module.get_global(name)
        except cu.LogicError as error:
            if "not found" in str(error):
                return None
            raise
        return int(address), int(nbytes)

    @_named_errors()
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

    @_named_errors()
    def new_event(self) -> Any:
        return cu.Event()

    @_named_errors()
    def record(self, event: Any) -> None:
        event.record()

    @_named_errors()
    def reached(self, event: Any) -> bool:
        return bool(event.query())

    @_named_errors()
    def milliseconds(self, start: Any, end: Any) -> float:
        end.synchronize()
        return float(end.time_since(start))


@_named_errors()
def open_driver() -> PyCudaDriver:
    cu.init()
    return PyCudaDriver()
