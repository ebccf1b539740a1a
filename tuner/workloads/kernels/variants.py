"""Names the variant of a user's kernel, such as `<float,4> FAST=1 f32 with alpha=2.0`."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from tiletune.common.hashing import fingerprint
from tiletune.spaces.config import Value
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.shapes import Shape
from tiletune.spaces.workload import WITH_SCALARS, Buffer
from tiletune.workloads.kernels.arguments import Arguments, ScalarArgument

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


def name_scalars(scalars: Mapping[str, np.generic]) -> str:
    """The end of a variant's name."""
    words = (
        f"{name}={fingerprint(value.tobytes().hex())[:8] if value.dtype.names else value!s}"
        for name, value in sorted(scalars.items())
    )
    return WITH_SCALARS + " ".join(words) if scalars else ""


def scalars_besides_extents(arguments: Arguments, shape: Shape) -> dict[str, np.generic]:
    """For arguments that were made for one size. An extent, or a product of some, is the size."""
    subsets = (e for count in range(len(shape)) for e in itertools.combinations(shape, count + 1))
    sizes = set(map(math.prod, subsets))
    given = _given_scalars(arguments).items()
    return {name: each for name, each in given if each.dtype.names or each.item() not in sizes}


def unchanging_scalars(
    arguments_at: Callable[[Shape], Arguments], rank: int
) -> dict[str, np.generic]:
    """Those that a function of the size gives alike at two sizes.

    These are always the same two, so that all sizes of a sweep get one name. They are small, and
    multiples of what most kernels ask for.
    """
    extents = (64, 320) if rank < 3 else (16, 80) if rank == 3 else (2, 4)
    try:
        first, second = (_given_scalars(arguments_at((each,) * rank)) for each in extents)
    # The user's own code may raise anything at a size that it did not expect.
    except Exception:
        return {}
    return {n: each for n, each in first.items() if repr(each) == repr(second.get(n))}


def _given_scalars(arguments: Arguments) -> dict[str, np.generic]:
    return {
        name: each.value
        for name, each in arguments.passed.items()
        if isinstance(each, ScalarArgument) and isinstance(each.value, np.generic)
    }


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
