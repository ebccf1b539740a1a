"""Keeps a config's macros out of CUDA's and HIP's system headers."""

import re
from collections.abc import Callable
from dataclasses import replace

from tiletune.spaces.workload import KernelSource

_INCLUDE = re.compile(r'(?m)^([ \t]*#[ \t]*include[ \t]*)["<]([^">\n]+)[">]')
# A config's #define lines come first, and a #line directive separates them from the user's text.
_CONFIG_LINES = re.compile(r'(?s)(.*?)^#line 1 "', re.MULTILINE)
_DEFINE = re.compile(r"(?m)^#define (\w+).*\n")
_UNDEFINE = re.compile(r"(?m)^[ \t]*#[ \t]*undef[ \t]+(\w+)")


def hide_config_macros(
    source: KernelSource, is_system_header: Callable[[str], bool], settings: re.Pattern[str]
) -> KernelSource:
    """`settings` matches the macros that configure the system headers, which must see them.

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
        if each[1] not in undefined and not settings.fullmatch(each[1])
    }
    if not hidden:
        return source
    hide = "".join(f"#undef {name}\n" for name in hidden)
    restore = hide + "".join(hidden.values())
    wrappers: dict[str, str] = {}

    def wrap(directive: re.Match[str]) -> str:
        name = directive[2]
        if name in source.headers or not is_system_header(name):
            return directive[0]
        wrapper = f"tiletune_wrapper_{name.replace('/', '-')}"
        wrappers[wrapper] = f"{hide}#include <{name}>\n{restore}"
        return f'{directive[1]}"{wrapper}"'

    text = _INCLUDE.sub(wrap, source.text)
    headers = {name: _INCLUDE.sub(wrap, each) for name, each in source.headers.items()}
    return replace(source, text=text, headers=headers | wrappers)
