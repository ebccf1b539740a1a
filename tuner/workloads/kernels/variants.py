"""Names the variant of a user's kernel, such as `<float,4> FAST=1 f32`."""

import re
from collections.abc import Iterable, Mapping, Sequence

from tiletune.spaces.config import Value
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.workload import Buffer

_SHORT_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def name_variant(
    kernel: str, defines: Mapping[str, Value], flags: Sequence[str], buffers: Sequence[Buffer]
) -> str:
    """Its template arguments, its fixed macros by name, and the types of its arrays."""
    macros = dict(_defined_by(flags))
    macros |= {n: str(int(v) if isinstance(v, bool) else v) for n, v in defines.items()}
    words = [
        *filter(None, [_template_arguments(kernel)]),
        *(f"{name}={' '.join(value.split())}" for name, value in sorted(macros.items())),
    ]
    read = _types(each for each in buffers if each.role == "input")
    written = _types(each for each in buffers if each.role != "input")
    return " ".join(
        [*words, written if read in ("", written) else f"in={read} out={written}"]
    ).strip()


def _template_arguments(kernel: str) -> str:
    _, bracket, rest = " ".join(kernel.split()).partition("<")
    return re.sub(r" ?([<>,*]) ?", r"\1", bracket + rest)


def _defined_by(flags: Sequence[str]) -> Iterable[tuple[str, str]]:
    for before, flag in zip(["", *flags], flags, strict=False):
        whole = f"-D{flag}" if before == "--define-macro" else flag
        if found := re.fullmatch(r"(?:-D|--define-macro=)([^=]+)(?:=(.*))?", whole, re.DOTALL):
            yield found[1], "1" if found[2] is None else found[2]


def _types(buffers: Iterable[Buffer]) -> str:
    """Each type once, so that another argument of the same type makes no new variant."""
    return ",".join(dict.fromkeys(_SHORT_NAMES.get(e.dtype, e.dtype.name) for e in buffers))
