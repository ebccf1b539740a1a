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
def _translate_errors() -> Iterator[None]:
    """Classifies PyCUDA's errors, which carry the driver's description and not the error's name."""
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
    @_translate_errors()
    def activate(self, index: int) -> None:
        cu.Device(index).retain_primary_context().push()
        # PyCUDA aborts a process that exits with a context still pushed.
        atexit.register(cu.Context.pop)

    @_translate_errors()
    def allocate(self, nbytes: int) -> Any:
        return cu.mem_alloc(nbytes)

    @_translate_errors()
    def write(self, address: int, data: Array) -> None:
        cu.memcpy_htod(address, data)

    @_translate_errors()
    def read(self, data: Array, address: int) -> None:
        cu.memcpy_dtoh(data, address)

    @_translate_errors()
    def copy(self, destination: int, source: int, nbytes: int) -> None:
        cu.memcpy_dtod(destination, source, nbytes)

    @_translate_errors()
    def load_module(self, cubin: bytes) -> Any:
        return cu.module_from_buffer(cubin)

    @_translate_errors()
    def function(self, module: Any, name: str, shared_bytes: int) -> Any:
        function = module.get_function(name)
        if shared_bytes:
            limit = cu.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
            function.set_attribute(limit, shared_bytes)
        return function

    @_translate_errors()
    def symbol(self, module: Any, name: str) -> tuple[int, int] | None:
        try:
            address, nbytes = module.get_global(name)
        except cu.LogicError as error:
            if "not found" in str(error):
                return None
            raise
        return int(address), int(nbytes)

    @_translate_errors()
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

    @_translate_errors()
    def new_event(self) -> Any:
        return cu.Event()

    @_translate_errors()
    def record(self, event: Any) -> None:
        event.record()

    @_translate_errors()
    def is_complete(self, event: Any) -> bool:
        return bool(event.query())

    @_translate_errors()
    def elapsed_ms(self, start: Any, end: Any) -> float:
        end.synchronize()
        return float(end.time_since(start))


@_translate_errors()
def open_driver() -> PyCudaDriver:
    cu.init()
    return PyCudaDriver()
