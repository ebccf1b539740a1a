"""How a kernel includes the system headers: NVIDIA's, and our stand-ins for the C++ library."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tiletune.backends.cuda.toolkit import C_HEADERS
from tiletune.backends.native.config_macros import hide_config_macros
from tiletune.common.source_text import without_comments
from tiletune.spaces.workload import KernelSource

# The macros by which a user configures the system headers, which must therefore see them.
_HEADER_SETTING = re.compile(
    r"_\w+|N?DEBUG|CG_DEBUG|(CCCL|CUB|CUDA|CUDART|CU|LIBCUDACXX|NV|THRUST)_\w+"
)
# A macro may hold a header's name too.
_HEADER_NAME = re.compile(r'(?:\binclude|\bdefine \w+|=) ?["<]([\w./]+)[">]')
# The C headers, such as stdint.h, are left out: they take only constants and typedefs from CCCL.
_CCCL_HEADER = re.compile(
    r"(cub|cuda|thrust|cooperative_groups)/.+|cooperative_groups\.h"
    r"|array|complex|functional|iterator|limits|tuple|type_traits|utility"
)
# Under NVRTC, these define uint64_t for themselves.
_OWN_UINT64 = ("cuda_awbarrier_helpers.h", "cuda_pipeline_helpers.h")


def includes_cccl(source: KernelSource) -> bool:
    """Whether the kernel may get code from CCCL, which is CUB, libcu++ and Thrust."""
    texts = [*without_comments([source.text, *source.headers.values()]), *source.flags]
    names = {name for text in texts for name in _HEADER_NAME.findall(text)}
    return any(map(_CCCL_HEADER.fullmatch, names - source.headers.keys()))


def with_macros_hidden(source: KernelSource, system_folders: Sequence[Path]) -> KernelSource:
    def is_system_header(name: str) -> bool:
        return any(map(os.path.isfile, (folder / name for folder in system_folders)))

    return hide_config_macros(source, is_system_header, _HEADER_SETTING)


def with_linux_integers(source: KernelSource, system_folders: Sequence[Path]) -> KernelSource:
    """Makes int64_t a long, as under nvcc, by overriding the headers that make it a long long."""
    overrides = {"cuda/std/cstdint": (C_HEADERS / "linux_cstdint.h").read_text(encoding="utf-8")}
    for path in (folder / name for folder in system_folders for name in _OWN_UINT64):
        if path.is_file():
            text = path.read_text(encoding="utf-8")
            overrides[path.name] = re.sub(r"long long( +uint64_t;)", r"long\1", text)
    return replace(source, headers={**overrides, **source.headers})
