"""The two ways in which a source meets the system headers: as under hiprtc, and as under hipcc.

hiprtc reads a header of its own first. In ROCm 6 that defines int64_t and parts of `std`, so no
source can include the C++ library. As under hipcc, macros give those definitions other names.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tiletune.backends.hip import installation
from tiletune.backends.hip.flags import HEADER_SETTING
from tiletune.backends.native.config_macros import hide_config_macros
from tiletune.spaces.workload import KernelSource

_OURS = Path(__file__).with_name("include")
_RENAMED = ("std", "int32_t", "uint32_t", "int64_t", "uint64_t")
_HOST_CODE = re.compile(r"<<<|\bhip[A-Z]\w+(_t\b|\s*\()")
_INCLUDED_NAME = re.compile(r'#[ \t]*include[ \t]*["<]?([^">\n]*)')


def dialects(source: KernelSource, lines: str) -> Iterator[tuple[KernelSource, list[str]]]:
    """Each as a source and its options, the likelier first. `lines` go above the source."""
    texts = (source.text, *source.headers.values())
    included = {name for text in texts for name in _INCLUDED_NAME.findall(text)}
    source = replace(source, text=lines + source.text)
    source = hide_config_macros(source, lambda name: True, HEADER_SETTING)
    real = installation.installed().headers
    folders = [f"-I{_OURS / 'first'}", *([f"-idirafter{real}"] if real else ())]
    folders.append(f"-idirafter{_OURS / 'last'}")
    above = "".join(f"#undef {name}\n" for name in _RENAMED) + "#include <tiletune_hipcc.h>\n"
    if any(map(_HOST_CODE.search, texts)):
        above += "#include <hip/hip_runtime_api.h>\n"
    renames = [f"-D{name}=__hiprtc_{name}" for name in _RENAMED]
    both = [(source, folders), (replace(source, text=above + source.text), folders + renames)]
    yield from reversed(both) if included - source.headers.keys() else both
