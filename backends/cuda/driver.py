"""The part of the CUDA driver API that runs a kernel. PyCUDA and cuda-bindings each provide it."""

import os
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np

from tiletune.backends.cuda.toolkit import install_hint
from tiletune.common.errors import MachineError, UnavailableError, choose
from tiletune.spaces.dtypes import Array

Dimensions = tuple[int, int, int]

_LAUNCHER_MODULES = {"pycuda": "pycuda_driver", "bindings": "bindings_driver"}


class Driver(Protocol):
    """All work goes to the default stream of the device given to `activate`.

    A call that fails raises the exception that `errors.driver_error` gives for its error code.
    """

    def activate(self, index: int) -> None: ...

    def allocate(self, nbytes: int) -> Any:
        """`int()` of the result is the address. The memory is freed when the result is dropped."""

    def write(self, address: int, data: Array) -> None: ...

    def read(self, data: Array, address: int) -> None: ...

    def copy(self, destination: int, source: int, nbytes: int) -> None: ...

    def load_module(self, cubin: bytes) -> Any:
        """The module is unloaded when the result is dropped."""

    def function(self, module: Any, name: str, shared_bytes: int) -> Any:
        """Opts in to `shared_bytes` of dynamic shared memory, as is needed above 48 KiB."""

    def symbol(self, module: Any, name: str) -> tuple[int, int] | None:
        """The address and the size of a variable, if the module has it."""

    def launch(
        self,
        function: Any,
        grid: Dimensions,
        block: Dimensions,
        shared_bytes: int,
        arguments: Sequence[np.generic],
    ) -> None: ...

    def new_event(self) -> Any: ...

    def record(self, event: Any) -> None: ...

    def is_complete(self, event: Any) -> bool: ...

    def elapsed_ms(self, start: Any, end: Any) -> float:
        """Waits for `end`, and returns the time between the two events."""


def open_driver() -> Driver:
    """PyCUDA where it is installed, unless TILETUNE_CUDA_LAUNCHER says otherwise."""
    preferred = "pycuda" if find_spec("pycuda") else "bindings"
    launcher = choose(
        "TILETUNE_CUDA_LAUNCHER",
        os.environ.get("TILETUNE_CUDA_LAUNCHER", preferred),
        _LAUNCHER_MODULES,
    )
    try:
        driver: Driver = import_module(f"{__package__}.{_LAUNCHER_MODULES[launcher]}").open_driver()
    except ModuleNotFoundError as error:
        extra = "pycuda" if launcher == "pycuda" else "cuda"
        raise UnavailableError(
            f"The launcher {launcher!r} is not installed. {install_hint(extra)} ({error})"
        ) from None
    except MachineError:
        raise
    # Each library has its own exceptions for a libcuda that it cannot use.
    except Exception as error:
        cause = str(error).strip().splitlines()[0]
        raise MachineError(
            f"The launcher {launcher!r} cannot open NVIDIA's driver. Check nvidia-smi, or set "
            f"TILETUNE_CUDA_LAUNCHER to the other of pycuda and bindings. ({cause})"
        ) from None
    return driver
