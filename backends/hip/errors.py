"""Classifies the HIP runtime's errors as faults of the kernel or of the machine.

ROCm reports most faults inside a kernel by ending the process, which the runner sees as a crash.
"""

from tiletune.backends.native.driver_errors import (
    DriverError,
    NotFoundError,
    grid_too_large,
    out_of_memory,
)
from tiletune.common.errors import MachineError

MONITOR = "amd-smi"
_NOT_VISIBLE = (
    "No AMD GPU is visible. Check rocminfo, HIP_VISIBLE_DEVICES, ROCR_VISIBLE_DEVICES and access "
    "to /dev/kfd; start a container with --device /dev/kfd --device /dev/dri."
)
_LOST = (
    f"The GPU stopped answering. Check {MONITOR}, and look for amdgpu's errors in dmesg; "
    "the GPU may need a reset."
)
_MISMATCH = (
    "The HIP runtime cannot load what this hiprtc builds. Take both from one ROCm: check "
    "ROCM_PATH and LD_LIBRARY_PATH."
)
_MACHINE_FAULTS = {
    "NoDevice": _NOT_VISIBLE,
    "InvalidDevice": _NOT_VISIBLE,
    "ContextAlreadyInUse": f"The GPU is busy. Wait for the process that {MONITOR} shows on it.",
    "Unknown": _LOST,
    "NotInitialized": _LOST,
    "Deinitialized": _LOST,
    "ContextIsDestroyed": _LOST,
    "ECCNotCorrectable": (
        f"The GPU reported a hardware error. Check {MONITOR}, and have the GPU reset, or choose "
        "another with --device."
    ),
    "InsufficientDriver": "The amdgpu driver is older than this ROCm needs. Update it.",
    "OperatingSystem": "The system refused the runtime a call. Check access to /dev/kfd.",
    "NoBinaryForGpu": _MISMATCH,
    "InvalidImage": _MISMATCH,
}


def runtime_error(call: str, name: str) -> Exception:
    """The exception for a call that returned an error such as hipErrorOutOfMemory."""
    failure, kind = f"{call} failed: {name}", name.removeprefix("hipError")
    if kind == "NotFound":
        return NotFoundError(failure)
    if kind == "OutOfMemory":
        return out_of_memory(MONITOR, failure)
    if kind == "CooperativeLaunchTooLarge":
        return grid_too_large(failure)
    advice = _MACHINE_FAULTS.get(kind)
    return MachineError(f"{advice} ({failure})") if advice else DriverError(failure)
