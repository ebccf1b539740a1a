"""Chooses the library that runs kernels. Either is a driver as `native.stream_queue` has it."""

import os
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from tiletune.backends.cuda.toolkit import install_hint
from tiletune.common.errors import MachineError, UnavailableError, choose


def open_driver() -> ModuleType:
    """PyCUDA where it is installed, unless TILETUNE_CUDA_LAUNCHER says otherwise."""
    preferred = "pycuda" if find_spec("pycuda") else "bindings"
    launcher = choose(
        "TILETUNE_CUDA_LAUNCHER",
        os.environ.get("TILETUNE_CUDA_LAUNCHER", preferred),
        ("pycuda", "bindings"),
    )
    try:
        driver = import_module(f"{__package__}.{launcher}_driver")
        with driver.classified_errors():
            driver.init()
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
