"""Has the compiler tell the types of a kernel's parameters.

A code object gives their sizes, and which are pointers. For their types, lines after the source
store the name of a template that is instantiated with each, free of typedefs and macros.
"""

import re
from collections.abc import Sequence

from tiletune.backends.hip.code_objects import KernelMetadata
from tiletune.backends.interface import MisfitError
from tiletune.backends.native.signatures import Declared
from tiletune.spaces.outcomes import Status

_TEMPLATES = """
#line 1 "tiletune_signatures"
template <int tiletune_kernel, class... tiletune_types>
__device__ constexpr const char* tiletune_signature(void (*)(tiletune_types...)) {
  return __PRETTY_FUNCTION__;
}
"""
_QUALIFIERS = re.compile(r"\b(const|volatile|__restrict)\b")
_INTEGER = re.compile(r"bool|((un)?signed )?(char|short|int|long|long long)")
_FLOATS = ("float", "double", "_Float16", "__bf16")


def signature_lines(kernels: Sequence[str]) -> str:
    return _TEMPLATES + "".join(
        f"__device__ const char* tiletune_signature_{number} = "
        f"tiletune_signature<{number}>(&{kernel});\n"
        for number, kernel in enumerate(kernels)
    )


def require_found(kernels: Sequence[str], log: str) -> None:
    """If a failed build's first error is in the line that names a kernel, the name is at fault."""
    first = re.search(r"(?m)^(\S+?):(\d+):\d+: (?:fatal )?error: (.*)", log)
    if not first or first[1] != "tiletune_signatures":
        return
    # After the templates, each kernel has one line.
    number = int(first[2]) - (_TEMPLATES.count("\n") - 1)
    if 0 <= number < len(kernels):
        cause = first[3]
        if "tiletune_signature" in cause:
            cause = "it is overloaded, lacks its template arguments, or is no function"
        raise MisfitError(
            Status.COMPILE_FAILED,
            f"The name {kernels[number]!r} does not pick one kernel of the source: {cause}",
        )


def declared_parameters(code: bytes, number: int, kernel: KernelMetadata) -> list[Declared]:
    """`number` is the kernel's place among those given to `signature_lines`."""
    arguments = [e for e in kernel.get(".args", ()) if not e[".value_kind"].startswith("hidden_")]
    found = re.search(rb"\[tiletune_kernel = %d, tiletune_types = <([^\0]*)>\]\0" % number, code)
    types = _split(found[1].decode(errors="replace")) if found else []
    if len(types) != len(arguments):
        types = [""] * len(arguments)
    return [_declared(*each) for each in zip(arguments, types, strict=True)]


def _split(listed: str) -> list[str]:
    """At the commas that are outside any brackets."""
    types, depth = [""], 0
    for character in listed:
        depth += (character in "<(") - (character in ">)")
        if character == "," and not depth:
            types.append("")
        else:
            types[-1] += character
    return types if listed else []


def _declared(argument: KernelMetadata, spelt: str) -> Declared:
    name = " ".join(_QUALIFIERS.sub(" ", spelt).split())
    if name.endswith(("*", "&")) or argument[".value_kind"] == "global_buffer":
        return Declared("pointer", name[:-1].strip() if name.endswith(("*", "&")) else "")
    is_float = True if name in _FLOATS else False if _INTEGER.fullmatch(name) else None
    return Declared("scalar", name, argument[".size"], is_float)
