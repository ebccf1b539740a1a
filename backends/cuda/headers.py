"""How a kernel includes the system headers: NVIDIA's, and our stand-ins for the C++ library."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tiletune.backends.cuda.toolkit import C_HEADERS
from tiletune.common.source_text import without_comments
from tiletune.spaces.workload import KernelSource

_INCLUDE = re.compile(r'(?m)^([ \t]*#[ \t]*include[ \t]*)["<]([^">\n]+)[">]')
# A config's #define lines come first, and a #line directive separates them from the user's text.
_CONFIG_LINES = re.compile(r'(?s)(.*?)^#line 1 "', re.MULTILINE)
_DEFINE = re.compile(r"(?m)^#define (\w+).*\n")
_UNDEFINE = re.compile(r"(?m)^[ \t]*#[ \t]*undef[ \t]+(\w+)")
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


def hide_config_macros(source: KernelSource, system_folders: Sequence[Path]) -> KernelSource:
    """Keeps a config's macros out of the system headers.

    Names such as T, N and BLOCK_THREADS are template parameters there. So each system header is
    included through a wrapper, which undefines the macros and restores them afterwards. One
    directive replaces another, so the line numbers in messages stay right.
    """
    config = _CONFIG_LINES.match(source.text)
    # NVRTC has no push_macro, so a macro that the kernel undefines itself could not be restored.
    undefined = set(_UNDEFINE.findall("\n".join([source.text, *source.headers.values()])))
    hidden = {
        each[1]: each[0]
        for each in _DEFINE.finditer(config[1] if config else "")
        if each[1] not in undefined and not _HEADER_SETTING.fullmatch(each[1])
    }
    if not hidden:
        return source
    hide = "".join(f"#undef {name}\n" for name in hidden)
    restore = hide + "".join(hidden.values())
    wrappers: dict[str, str] = {}

    def wrap(directive: re.Match[str]) -> str:
        name = directive[2]
        paths = (folder / name for folder in system_folders)
        if name in source.headers or not any(map(os.path.isfile, paths)):
            return directive[0]
        wrapper = f"tiletune_wrapper_{name.replace('/', '-')}"
        wrappers[wrapper] = f"{hide}#include <{name}>\n{restore}"
        return f'{directive[1]}"{wrapper}"'

    text = _INCLUDE.sub(wrap, source.text)
    headers = {name: _INCLUDE.sub(wrap, each) for name, each in source.headers.items()}
    return replace(source, text=text, headers=headers | wrappers)


def with_linux_integers(source: KernelSource, system_folders: Sequence[Path]) -> KernelSource:
    """Makes int64_t a long, as under nvcc, by overriding the headers that make it a long long."""
    overrides = {"cuda/std/cstdint": (C_HEADERS / "linux_cstdint.h").read_text(encoding="utf-8")}
    for path in (folder / name for folder in system_folders for name in _OWN_UINT64):
        if path.is_file():
            text = path.read_text(encoding="utf-8")
            overrides[path.name] = re.sub(r"long long( +uint64_t;)", r"long\1", text)
    return replace(source, headers={**overrides, **source.headers})
