"""Reads from a kernel's PTX and source its parameters, and what it needs of a launch."""

import math
import re
from dataclasses import replace

from tiletune.backends.native.signatures import Declared

_PTX_PARAMETER = re.compile(r"\.param\s+(?:\.align\s+\d+\s+)?\.([a-z])(\d+)([^,\[]*)(?:\[(\d+)\])?")
_PTX_FUNCTION = re.compile(r"(?ms)\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([$\w]+)[^;{]*\{(.*?)^\}$")
_PTX_ADDRESS = re.compile(r"\b(add|mov|cvta\.local)\.[usb]64\s+(%\w+),\s*(%\w+)")
_PTX_MAP_OPERAND = re.compile(r"\.bulk\.tensor\.[^;]*?\[(%\w+),\s*\{")
_QUALIFIERS = re.compile(r"\b(const|volatile|__restrict__|__restrict|__grid_constant__)\b|\*")


def declared_parameters(ptx: str, entry: str, source: str, kernel: str) -> list[Declared]:
    header = re.search(rf"\.entry\s+{re.escape(entry)}\s*\(([^)]*)\)", ptx)
    found = [_from_ptx(*each) for each in _PTX_PARAMETER.findall(header[1] if header else "")]
    uncommented = re.sub(r"//.*|/\*[\s\S]*?\*/", " ", source)
    written = re.findall(rf"\bvoid\s+{re.escape(kernel)}\s*\(([^()#]*)\)", uncommented)
    # With overloads, macros or #if in the parameter list, only the PTX can be trusted.
    if len(written) != 1 or written[0].count(",") + 1 != len(found):
        return found
    return [_with_type(*each) for each in zip(found, written[0].split(","), strict=True)]


def most_threads(ptx: str, entry: str) -> int | None:
    """What the kernel's __launch_bounds__ allow. Only the product of the extents is limited."""
    found = re.search(rf"\.entry\s+{re.escape(entry)}\s*\([^{{;]*\.maxntid([\d, \t]+)", ptx)
    return math.prod(map(int, found[1].split(","))) if found else None


def reads_local_map(ptx: str, entry: str) -> bool:
    """Whether a tensor copy is given a map on the thread's stack, whose generic address is %SP."""
    if ".bulk.tensor" not in ptx:
        return False
    body = dict(_PTX_FUNCTION.findall(ptx)).get(entry, "")
    local = {"%SP"}
    for operation, result, operand in _PTX_ADDRESS.findall(body):
        if operation == "cvta.local" or operand in local:
            local.add(result)
    return not local.isdisjoint(_PTX_MAP_OPERAND.findall(body))


def synchronises_grid(ptx: str, entry: str) -> bool:
    """Whether a kernel, or a function that it calls, needs a cooperative launch.

    Such a launch leaves the address of the grid's barrier in the registers %envreg1 and %envreg2.
    """
    if "%envreg1" not in ptx:
        return False
    bodies = dict(_PTX_FUNCTION.findall(ptx))
    reached = [entry]
    for name in reached:
        words = set(re.findall(r"[%$\w]+", bodies.get(name, "")))
        if "%envreg1" in words:
            return True
        reached += (words & bodies.keys()).difference(reached)
    return False


def _from_ptx(letter: str, bits: str, rest: str, count: str) -> Declared:
    if ".ptr" in rest:
        return Declared("pointer")
    if count:
        return Declared("scalar", nbytes=int(count) * int(bits) // 8)
    kind = "word" if bits == "64" and letter != "f" else "scalar"
    is_float = None if letter == "b" else letter == "f"
    return Declared(kind, nbytes=int(bits) // 8, is_float=is_float)  # type: ignore[arg-type]


def _with_type(declared: Declared, text: str) -> Declared:
    if text.count("*") > 1 or "[" in text:
        return declared
    return replace(declared, type_name=" ".join(_QUALIFIERS.sub(" ", text).split()[:-1]))
