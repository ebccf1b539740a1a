"""Declares to PoCL's compiler only the built-in functions that a kernel names.

Clang's header declares some 15,000 overloads, and PoCL parses it twice for every build. That takes
as long as all the rest of a small kernel's build. A function keeps all of its overloads or none,
and calling an undeclared one is an error, so a kernel means the same with either header.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from tiletune.backends.opencl import pocl
from tiletune.backends.opencl.binding import cl
from tiletune.spaces.workload import KernelSource

_NAME = "tiletune_builtins.h"
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_DECLARATION = re.compile(r"^[\w *]*\b__ovld\b[\w\s*]*?\b(\w+)\s*\([^()#;]*\);\n", re.MULTILINE)


def can_shorten(device: cl.Device) -> bool:
    return pocl.is_pypi_version(device) and bool(_pieces())


def named_in(texts: Iterable[str]) -> set[str]:
    """PoCL renames most built-in functions, and the compiler's messages have the new names."""
    words = {word.removeprefix("_cl_") for text in texts for word in re.findall(r"\w+", text)}
    return words & {name for name, _ in _pieces()}


def declaring(source: KernelSource, names: Collection[str]) -> KernelSource:
    header = "".join(text for name, text in _pieces() if not name or name in names)
    return replace(
        source,
        text=f'#include "{_NAME}"\n#line 1\n{source.text}',
        headers={**source.headers, _NAME: header},
        # This is the guard of the whole header, which PoCL includes itself.
        flags=(*source.flags, "-D_OPENCL_H_"),
    )


@cache
def _pieces() -> list[tuple[str, str]]:
    """The header in order: each function's overloads with its name, and other text with none."""
    package = find_spec("pocl_binary_distribution")
    if not (package and package.origin):
        return []
    path = Path(package.origin).parent / ".libs/share/pocl/include/opencl-c.h"
    if not path.is_file():
        return []
    text = _COMMENT.sub("", path.read_text(encoding="utf-8"))
    # PoCL has included the base already, from a folder that a kernel's includes do not search.
    text = text.replace("_OPENCL_H_", "TILETUNE_H").replace('#include "opencl-c-base.h"', "")
    pieces, end = [], 0
    for found in _DECLARATION.finditer(text):
        if between := text[end : found.start()].strip():
            pieces.append(("", f"{between}\n"))
        pieces.append((found[1], found[0]))
        end = found.end()
    # PoCL's own headers end in the same way.
    return [*pieces, ("", f"{text[end:]}\n#pragma OPENCL EXTENSION all : disable\n")]
