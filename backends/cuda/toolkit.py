"""Finds NVRTC and NVIDIA's headers in the wheels of the extra `cuda` or `cuda12`."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from tiletune.common.errors import UnavailableError

# Our stand-ins for the C and C++ standard headers, which NVRTC lacks.
C_HEADERS = Path(__file__).with_name("include")
_BINDINGS = "cuda-bindings"


@dataclass(frozen=True)
class _Layout:
    """The wheels of one major version of CUDA. `headers` gives each wheel's include folder."""

    extra: str
    nvrtc: str
    cccl: str
    library_folder: str
    headers: Mapping[str, str]


# By the major version of cuda-bindings, which loads only an NVRTC of the same major version. Both
# NVRTCs may be installed, since PyTorch brings its own.
_LAYOUTS = {
    "12": _Layout(
        "cuda12",
        "nvidia-cuda-nvrtc-cu12",
        "nvidia-cuda-cccl-cu12",
        "nvidia/cuda_nvrtc/lib",
        {
            "nvidia-cuda-runtime-cu12": "nvidia/cuda_runtime/include",
            "nvidia-cuda-nvcc-cu12": "nvidia/cuda_nvcc/include",
            "nvidia-cuda-cccl-cu12": "nvidia/cuda_cccl/include",
        },
    ),
    "13": _Layout(
        "cuda",
        "nvidia-cuda-nvrtc",
        "nvidia-cuda-cccl",
        "nvidia/cu13/lib",
        {
            "nvidia-cuda-runtime": "nvidia/cu13/include",
            "nvidia-cuda-crt": "nvidia/cu13/include",
            "nvidia-cuda-cccl": "nvidia/cu13/include/cccl",
        },
    ),
}
VERSIONED_PACKAGES = (_BINDINGS, *(n for e in _LAYOUTS.values() for n in (e.nvrtc, e.cccl)))
_OLDEST_IN_CUDA_13 = 75


@dataclass(frozen=True)
class Toolkit:
    """`library` is the module cuda.bindings.nvrtc."""

    library: Any
    nvrtc_version: str
    cccl_version: str
    include_folders: tuple[Path, ...]

    @property
    def major(self) -> int:
        return int(self.nvrtc_version.partition(".")[0])

    def why_unsupported(self, architecture: str) -> str | None:
        """Why this NVRTC cannot build for an architecture such as sm_70, and the cure."""
        supported = self.library.nvrtcGetSupportedArchs()[1]
        capability = int(architecture.removeprefix("sm_"))
        if capability in supported:
            return None
        if capability >= min(supported):
            cure = f"It needs a newer NVRTC. {install_hint('cuda', '--upgrade nvidia-cuda-nvrtc')}"
        elif self.major > 12:
            cure = f"CUDA 12 supports older GPUs. {install_hint('cuda12')}"
        else:
            cure = "Use --backend opencl."
        return f"NVRTC {self.nvrtc_version} cannot build for {architecture}. {cure}"


def install_hint(extra: str, *more: str) -> str:
    return " ".join([f"From a clone of tiletune, run: pip install '.[{extra}]'", *more])


def extra_for(driver_major: int, architecture: str) -> str:
    is_old = driver_major < 13 or int(architecture.removeprefix("sm_")) < _OLDEST_IN_CUDA_13
    return "cuda12" if is_old else "cuda"


def compiler_versions(versions: Mapping[str, str]) -> tuple[str | None, str | None] | None:
    """The NVRTC and the CCCL that a machine with these versions of VERSIONED_PACKAGES uses."""
    layout = _LAYOUTS.get(versions.get(_BINDINGS, "").partition(".")[0])
    return (versions.get(layout.nvrtc), versions.get(layout.cccl)) if layout else None


class MissingToolkitError(UnavailableError):
    """`cause` names what is missing."""

    def __init__(self, extra: str, cause: str) -> None:
        super().__init__(extra, cause)
        self.extra, self.cause = extra, cause

    def __str__(self) -> str:
        hint = install_hint(self.extra)
        return f"The cuda backend needs the extra `{self.extra}`. {hint} ({self.cause})"


@cache
def installed() -> Toolkit:
    layout = _LAYOUTS["13"]
    try:
        layout = _LAYOUTS.get(metadata.version(_BINDINGS).partition(".")[0], layout)
        library = import_module("cuda.bindings.nvrtc")
        wheel = metadata.distribution(layout.nvrtc)
        folders = [
            Path(str(metadata.distribution(name).locate_file(folder)))
            for name, folder in layout.headers.items()
        ]
        _load_libraries(Path(str(wheel.locate_file(layout.library_folder))))
        library.nvrtcVersion()
    except (ImportError, OSError, RuntimeError) as error:
        raise MissingToolkitError(layout.extra, str(error)) from None
    cccl_version = metadata.version(layout.cccl)
    return Toolkit(library, wheel.version, cccl_version, (C_HEADERS, *dict.fromkeys(folders)))


def _load_libraries(folder: Path) -> None:
    """Loads the wheel's NVRTC first, so that cuda-bindings uses the version that results name."""
    for pattern in ("libnvrtc-builtins.so.*", "libnvrtc.so.*"):
        for path in folder.glob(pattern):
            ctypes.CDLL(str(path))
