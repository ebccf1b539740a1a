"""What PoCL, the OpenCL driver for CPUs, needs before it can build."""

import ctypes
import os
import shutil
from pathlib import Path

import pyopencl as cl

from tiletune.spaces.errors import UnavailableError

# PoCL links the library of built-in functions that suits the CPU's features, and the kernel must
# be compiled for the same vector registers. Best first, as PoCL chooses.
_MODELS_BY_FEATURE = {"avx512f": b"skylake-avx512", "avx2": b"haswell", "avx": b"sandybridge"}
# What its LLVM calls newer CPUs: it knows no Zen 5, and takes Zen 4 for Zen 3, without AVX-512.
_MISTAKEN_MODELS = ("generic", "znver3")
_DEVICE_RECORD_WORDS = 256


def is_pocl(device: cl.Device) -> bool:
    return bool(device.platform.name == "Portable Computing Language")


def require_linker() -> None:
    """Without a linker PoCL aborts the process at the first launch."""
    if not shutil.which("ld"):
        raise UnavailableError(
            "PoCL needs the linker `ld`, which is not on PATH. Install binutils "
            "(on Debian or Ubuntu: apt install binutils)."
        )


def name_unknown_cpu(device: cl.Device) -> None:
    """Lets PoCL 3.0, the version on PyPI, build on CPUs newer than its LLVM, such as Zen 4.

    Under the name "generic" every build fails. Under that of a model with narrower vectors than
    the library of built-in functions, builds take minutes or crash. PoCL 3.0 has no setting for
    it, so this finds the pointer to the name in PoCL's record of the device and aims it at an
    older model with the same vector instructions.
    """
    name = device.version.rpartition("-")[2]
    if name not in _MISTAKEN_MODELS or not device.driver_version.startswith("3.0"):
        return
    features = Path("/proc/cpuinfo").read_text().split()
    if name != "generic" and "avx512f" not in features:
        return
    mistaken = name.encode() + b"\0"
    model = next((name for key, name in _MODELS_BY_FEATURE.items() if key in features), b"x86-64")
    strdup = ctypes.CDLL(None).strdup
    strdup.restype = ctypes.c_void_p
    record = (ctypes.c_ssize_t * _DEVICE_RECORD_WORDS).from_address(device.int_ptr)
    # Through this file, a word that is no pointer gives an error and not a crash.
    with Path("/proc/self/mem").open("rb", buffering=0) as memory:
        for position in range(_DEVICE_RECORD_WORDS):
            try:
                text = os.pread(memory.fileno(), len(mistaken), record[position])
            except OSError:
                continue
            if text == mistaken:
                record[position] = strdup(model)
                return
