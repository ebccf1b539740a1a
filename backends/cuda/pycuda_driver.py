"""The part of PyCUDA that runs a kernel. `bindings_driver` has the same names."""

import atexit
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pycuda.driver as cu

from tiletune.backends.cuda import libcuda
from tiletune.backends.cuda.errors import driver_error
from tiletune.backends.native.stream_queue import Dimensions

MAX_DYNAMIC_SHARED_SIZE_BYTES = cu.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
init = cu.init
mem_alloc = cu.mem_alloc
memcpy_htod = cu.memcpy_htod
memcpy_dtoh = cu.memcpy_dtoh
memcpy_dtod = cu.memcpy_dtod
module_from_buffer = cu.module_from_buffer
Event = cu.Event


@contextmanager
def classified_errors() -> Iterator[None]:
    """PyCUDA's errors carry the driver's description, and not the error's name."""
    try:
        yield
    except cu.Error as error:
        call, _, description = str(error).partition(" failed: ")
        # PyCUDA may add details after a dash.
        name = libcuda.error_names().get(re.sub(r"(?s) - .*", "", description))
        if name is None:
            raise
        raise driver_error(call, name) from None


def activate(index: int) -> None:
    cu.Device(index).retain_primary_context().push()
    # PyCUDA aborts a process that exits with a context still pushed.
    atexit.register(cu.Context.pop)


def launch(
    function: cu.Function,
    grid: Dimensions,
    block: Dimensions,
    shared_bytes: int,
    arguments: Sequence[np.generic],
) -> None:
    # PyCUDA packs by struct format, which has none for bf16. The bits are all that matter.
    words = [argument.view(f"u{argument.itemsize}") for argument in arguments]
    function(*words, grid=grid, block=block, shared=shared_bytes)
