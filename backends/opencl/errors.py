"""Tells a fault of the machine from a fault of the kernel, by OpenCL's error code."""

from collections.abc import Iterator
from contextlib import contextmanager

from tiletune.backends.opencl.binding import cl
from tiletune.common.errors import MachineError

_FREE_DEVICE_MEMORY = "End other programs that use it, or tune a smaller problem."
_INSTALL_COMPILER = "Install the whole of the vendor's OpenCL runtime."
_CAUSES = {
    cl.status_code.DEVICE_NOT_AVAILABLE: (
        "The device is busy or lost. Wait for it, or choose another with --device."
    ),
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE: (
        f"The device is out of memory. {_FREE_DEVICE_MEMORY}"
    ),
    cl.status_code.OUT_OF_HOST_MEMORY: "The host is out of memory. Free some, or lower --jobs.",
    cl.status_code.COMPILER_NOT_AVAILABLE: f"The driver has no compiler. {_INSTALL_COMPILER}",
    cl.status_code.LINKER_NOT_AVAILABLE: f"The driver has no linker. {_INSTALL_COMPILER}",
}
_EXHAUSTED = f"The device is out of memory or other resources. {_FREE_DEVICE_MEMORY}"


def summary(error: cl.Error) -> str:
    """The call and its code, without the build log that may follow them."""
    return f"{error.routine} failed: {cl.status_code.to_string(error.code, 'error %d')}"


@contextmanager
def machine_faults(device_name: str, *, no_kernel_ran: bool = False) -> Iterator[None]:
    """Raises MachineError for the errors that no kernel causes, and lets the others through.

    NVIDIA reports a kernel's illegal access as OUT_OF_RESOURCES, from any later call. So that code
    counts as a fault of the machine only with `no_kernel_ran`.
    """
    try:
        yield
    except cl.Error as error:
        cause = _CAUSES.get(error.code)
        if no_kernel_ran and error.code == cl.status_code.OUT_OF_RESOURCES:
            cause = _EXHAUSTED
        if cause is None:
            raise
        raise MachineError(f"On {device_name}, {summary(error)}. {cause}") from None
