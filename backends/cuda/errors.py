"""Classifies the driver's errors as faults of the kernel or of the machine."""

from tiletune.backends.native.driver_errors import (
    DriverError,
    NotFoundError,
    grid_too_large,
    out_of_memory,
)
from tiletune.common.errors import MachineError

_BUSY = (
    "The GPU is busy or unavailable to this process. Wait for the process that nvidia-smi shows on "
    "it, check its compute mode, or choose another GPU with --device."
)
_LOST = (
    "The GPU stopped answering. Check nvidia-smi, and look for Xid errors in dmesg; "
    "the GPU may need a reset."
)
_HARDWARE_ERROR = (
    "The GPU reported a hardware error. Check nvidia-smi -q, and have the GPU reset, or choose "
    "another with --device."
)
_MISMATCH = (
    "NVIDIA's library does not match its kernel module, as happens after an update. "
    "Reboot, and take any other libcuda off LD_LIBRARY_PATH."
)
_TOO_OLD = (
    "The driver cannot load what this NVRTC builds. Update NVIDIA's driver, or install an NVRTC "
    "of the CUDA version that nvidia-smi shows."
)
_MPS = "The MPS server refused or dropped this process. Check its log, or run without MPS."
_MACHINE_FAULTS = {
    "DEVICE_UNAVAILABLE": _BUSY,
    "CONTEXT_ALREADY_IN_USE": _BUSY,
    "NO_DEVICE": "No CUDA device is visible. Check nvidia-smi and CUDA_VISIBLE_DEVICES.",
    "INVALID_DEVICE": "The GPU is not there. Check nvidia-smi and CUDA_VISIBLE_DEVICES.",
    "DEVICE_NOT_LICENSED": "The virtual GPU has no licence. Check nvidia-smi -q.",
    "UNKNOWN": _LOST,
    "NOT_INITIALIZED": _LOST,
    "DEINITIALIZED": _LOST,
    "CONTEXT_IS_DESTROYED": _LOST,
    "TIMEOUT": _LOST,
    "ECC_UNCORRECTABLE": _HARDWARE_ERROR,
    "NVLINK_UNCORRECTABLE": _HARDWARE_ERROR,
    "CONTAINED": _HARDWARE_ERROR,
    "SYSTEM_DRIVER_MISMATCH": _MISMATCH,
    "COMPAT_NOT_SUPPORTED_ON_DEVICE": _MISMATCH,
    "STUB_LIBRARY": "The toolkit's stub of libcuda was loaded. Take `stubs` off LD_LIBRARY_PATH.",
    "SYSTEM_NOT_READY": "The system is not ready. With NVSwitch, start nvidia-fabricmanager.",
    "OPERATING_SYSTEM": "The system refused the driver a call. Check access to /dev/nvidia*.",
    "CALL_REQUIRES_NEWER_DRIVER": _TOO_OLD,
    "NO_BINARY_FOR_GPU": _TOO_OLD,
    "INVALID_IMAGE": _TOO_OLD,
    "UNSUPPORTED_PTX_VERSION": _TOO_OLD,
}


def driver_error(call: str, name: str) -> Exception:
    """The exception for a call that returned an error such as CUDA_ERROR_OUT_OF_MEMORY."""
    failure, kind = f"{call} failed: {name}", name.removeprefix("CUDA_ERROR_")
    if kind == "NOT_FOUND":
        return NotFoundError(failure)
    if kind == "OUT_OF_MEMORY":
        return out_of_memory("nvidia-smi", failure)
    if kind == "COOPERATIVE_LAUNCH_TOO_LARGE":
        return grid_too_large(failure)
    advice = _MPS if kind.startswith("MPS_") else _MACHINE_FAULTS.get(kind)
    return MachineError(f"{advice} ({failure})") if advice else DriverError(failure)
