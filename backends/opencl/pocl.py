"""What PoCL, the OpenCL driver for CPUs, needs before it can build."""

import ctypes
import os
import shutil
from collections.abc import Collection
from functools import cache
from pathlib import Path

from tiletune.backends.opencl.binding import cl
from tiletune.common.errors import UnavailableError

# PoCL links the library of built-in functions that suits the CPU's features, and the kernel must
# be compiled for the same vector registers. The order is PoCL's: widest first.
_MODELS_BY_FEATURE = {"avx512f": "skylake-avx512", "avx2": "haswell", "avx": "sandybridge"}
# PoCL 3.0's LLVM calls Zen 5 "generic", and mistakes Zen 4 for Zen 3, which lacks AVX-512.
_UNKNOWN, _ZEN_3 = "generic", "znver3"
DEVICE_RECORD_WORDS = 256


def is_pocl(device: cl.Device) -> bool:
    return bool(device.platform.name == "Portable Computing Language")


def require_linker() -> None:
    """Without a linker PoCL aborts the process at the first launch."""
    if not shutil.which("ld"):
        raise UnavailableError(
            "PoCL needs the linker `ld`, which is not on PATH. Install binutils "
            "(on Debian or Ubuntu: apt install binutils)."
        )


def is_pypi_version(device: cl.Device) -> bool:
    return is_pocl(device) and bool(device.driver_version.startswith("3.0"))


def corrected_model(reported: str, features: Collection[str]) -> str | None:
    """The model to build for, where PoCL 3.0 misjudges a CPU with these features."""
    if reported == _UNKNOWN or (reported == _ZEN_3 and "avx512f" in features):
        return next((name for key, name in _MODELS_BY_FEATURE.items() if key in features), "x86-64")
    return None


def cpu_correction(device: cl.Device) -> tuple[str, str] | None:
    """The name that PoCL has for this CPU and the one that it needs, where they differ."""
    if not is_pypi_version(device):
        return None
    reported = device.version.rpartition("-")[2]
    model = corrected_model(reported, Path("/proc/cpuinfo").read_text().split())
    return (reported, model) if model else None


def patch_note(device: cl.Device) -> str:
    if correction := cpu_correction(device):
        reported, model = correction
        return (
            f"PoCL 3.0 takes this CPU for {reported!r}, so tiletune changes the name to {model!r} "
            "in PoCL's memory. A newer PoCL (apt install pocl-opencl-icd) is used as it is."
        )
    return ""


def name_unknown_cpu(device: cl.Device) -> None:
    """Lets PoCL 3.0, the version on PyPI, build on CPUs newer than its LLVM, such as Zen 4.

    Under the name "generic" every build fails. Under that of a model with narrower vectors than
    the library of built-in functions, builds take minutes or crash. PoCL 3.0 has no setting for
    it, so this finds the pointer to the name in PoCL's record of the device and points it at an
    older model with the same vector instructions.
    """
    if correction := cpu_correction(device):
        reported, model = correction
        if not replace_string(device.int_ptr, reported, model):
            raise UnavailableError(
                f"PoCL 3.0 takes this CPU for {reported!r}, and cannot build for it. Install a "
                "newer PoCL (on Debian or Ubuntu: apt install pocl-opencl-icd)."
            )


@cache
def replace_string(address: int, old: str, new: str) -> bool:
    """Redirects the struct's first pointer to the string `old`. False if it has none."""
    wanted = old.encode() + b"\0"
    strdup = ctypes.CDLL(None).strdup
    strdup.restype = ctypes.c_void_p
    record = (ctypes.c_ssize_t * DEVICE_RECORD_WORDS).from_address(address)
    # Reading through this file turns an invalid pointer into an error instead of a crash.
    with Path("/proc/self/mem").open("rb", buffering=0) as memory:
        for position in range(DEVICE_RECORD_WORDS):
            try:
                text = os.pread(memory.fileno(), len(wanted), record[position])
            except OSError:
                continue
            if text == wanted:
                record[position] = strdup(new.encode())
                return True
    return False
