"""Finds the ROCm that AMD's bindings will load, and asks its compiler what it can build for."""

import ctypes
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tiletune.backends.amd import loaded_library
from tiletune.common.errors import UnavailableError

_INSTALL_ROCM = "Install ROCm 6 or later, and set ROCM_PATH if it is not in /opt/rocm."


@dataclass(frozen=True)
class Rocm:
    """`hiprtc` is the library's real path, whose name ends in its version."""

    hiprtc: Path

    @cached_property
    def version(self) -> str:
        """hiprtcVersion gives that of the interface, and hipRuntimeGetVersion opens the GPUs."""
        version = self.hiprtc.name.partition(".so.")[2] or "of unknown version"
        # In AMD's wheels, a library's name has only the major version.
        with suppress(metadata.PackageNotFoundError):
            version += f" (rocm-sdk-core {metadata.version('rocm-sdk-core')})"
        return version

    @cached_property
    def headers(self) -> Path | None:
        """The folder that holds hip/. Debian's libraries lie one level deeper than AMD's."""
        folders = (each / "include" for each in self.hiprtc.parents[1:3])
        return next((each for each in folders if (each / "hip/hip_runtime.h").is_file()), None)

    @cached_property
    def architectures(self) -> list[str]:
        """hiprtc crashes on any other, so comgr, the compiler behind it, is asked first."""
        beside = sorted(self.hiprtc.parent.glob("libamd_comgr.so*"))
        comgr = _open(str(beside[0]) if beside else "libamd_comgr.so")
        count, name, names = ctypes.c_size_t(), ctypes.c_char_p(), []
        comgr.amd_comgr_get_isa_count(ctypes.byref(count))
        for index in range(count.value):
            comgr.amd_comgr_get_isa_name(ctypes.c_size_t(index), ctypes.byref(name))
            # As in amdgcn-amd-amdhsa--gfx942.
            names.append((name.value or b"").decode().rpartition("--")[2])
        return names

    def why_unsupported(self, architecture: str) -> str | None:
        if architecture in self.architectures:
            return None
        known = ", ".join(each for each in self.architectures if "generic" not in each)
        return (
            f"hiprtc {self.version} cannot build for {architecture}. Install a newer ROCm, and "
            f"point ROCM_PATH at it. This one builds for {known}."
        )


def _where_sought() -> str:
    """In the order of AMD's bindings."""
    named = next((each for each in ("ROCM_PATH", "ROCM_HOME") if os.environ.get(each)), None)
    folder = f"{os.environ[named]} ({named})" if named else "/opt/rocm"
    return f"in {folder} or on the library path"


def _open(library: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(library)
    except OSError as error:
        cause = f"The hip backend needs ROCm, and found none {_where_sought()}. {_INSTALL_ROCM}"
        if Path(library).is_absolute():
            # conda's needs a newer libstdc++ than the system's, which NumPy has loaded by now.
            cause = f"ROCm does not load. Put {Path(library).parent} on LD_LIBRARY_PATH."
        raise UnavailableError(f"{cause} ({error})") from None


@cache
def installed() -> Rocm:
    """It loads nothing that it can find by its path, since the tuner's own process calls it."""
    try:
        paths = import_module("rocm.bindings.util.paths")
        if missing := [name for name in ("rocm.bindings.hip", "msgpack") if not find_spec(name)]:
            raise ImportError(f"No module named {missing[0]!r}")
    except ImportError as error:
        raise UnavailableError(
            "The hip backend needs the extra `hip`, and ROCm. From a clone of tiletune, run: "
            f"pip install '.[hip]' ({error})"
        ) from None
    path = os.fsdecode(paths.get_library_path("hiprtc"))
    if not Path(path).is_absolute():
        _open(path)
        path = loaded_library(path) or path
    return Rocm(Path(path).resolve())


@cache
def bindings(name: str) -> Any:
    """AMD's module `hip` or `hiprtc`, whose library is known to load."""
    installed()
    library = "amdhip64" if name == "hip" else name
    _open(os.fsdecode(import_module("rocm.bindings.util.paths").get_library_path(library)))
    module = import_module(f"rocm.bindings.{name}")
    if name == "hip" and not module.has_symbol("hipGetDevicePropertiesR0600"):
        raise UnavailableError(f"This ROCm is too old. {_INSTALL_ROCM}")
    return module
