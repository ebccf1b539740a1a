"""The errors of CUDA's and HIP's drivers that a queue acts on."""

from tiletune.backends.interface import CandidateError
from tiletune.common.errors import MachineError
from tiletune.spaces.outcomes import Status


class DriverError(RuntimeError):
    """A driver call failed, and the kernel or its launch is the likely cause."""


class NotFoundError(DriverError):
    pass


class DeviceMemoryError(MachineError):
    pass


def out_of_memory(monitor: str, failure: str) -> DeviceMemoryError:
    return DeviceMemoryError(
        f"The GPU is out of memory. Wait for the processes that {monitor} shows on it, or "
        f"tune a smaller problem. ({failure})"
    )


def grid_too_large(failure: str) -> CandidateError:
    return CandidateError(
        Status.RUNTIME_FAILED,
        "The kernel synchronises its grid, so all its blocks must fit on the GPU at once, and "
        f"these do not. Launch fewer blocks. ({failure})",
    )
