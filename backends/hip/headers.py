"""The two ways in which a source meets the system headers: as under hiprtc, and as under hipcc.

hiprtc reads a header of its own first. In ROCm 6 that defines int64_t and parts of `std`, so no
source can include the C++ library. As under hipcc, macros give those definitions other names.
"""

import re
from dataclasses import replace
from pathlib import Path

from tiletune.backends.hip import installation
from tiletune.backends.hip.flags import HEADER_SETTING
from tiletune.backends.native.config_macros import hide_config_macros
from tiletune.spaces.workload import KernelSource

# A source, and the options that go with it.
Dialect = tuple[KernelSource, list[str]]

_OURS = Path(__file__).with_name("include")
_RENAMED = ("std", "int32_t", "uint32_t", "int64_t", "uint64_t")
_INCLUDED_NAME = re.compile(r'#[ \t]*include[ \t]*["<]?([^">\n]*)')


def includes_system_header(source: KernelSource) -> bool:
    texts = (source.text, *source.headers.values())
    return any(name not in source.headers for e in texts for name in _INCLUDED_NAME.findall(e))


def as_under_hiprtc(source: KernelSource) -> Dialect:
    real = installation.installed().headers
    last = [real, _OURS / "last"] if real else [_OURS / "last"]
    folders = [f"-I{_OURS / 'first'}", *(f"-idirafter{each}" for each in last)]
    return hide_config_macros(source, lambda name: True, HEADER_SETTING), folders


def as_under_hipcc(source: KernelSource) -> Dialect:
    source, folders = as_under_hiprtc(source)
    above = "".join(f"#undef {name}\n" for name in _RENAMED) + "#include <tiletune_hipcc.h>\n"
    renames = [f"-D{name}=__hiprtc_{name}" for name in _RENAMED]
    return replace(source, text=above + source.text), folders + renames
