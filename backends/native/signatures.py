"""Checks a launch's arguments and threads against what its kernel declares."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tiletune.backends.interface import CandidateError, MisfitError
from tiletune.spaces.dtypes import DTYPES, is_float
from tiletune.spaces.outcomes import Status
from tiletune.spaces.tensor_maps import MAP_BYTES, TiledMap
from tiletune.spaces.workload import Launch, LocalMemory

_TENSOR_MAP = "CUtensorMap"
# Types of one byte are left out: kernels use them for bytes of any kind.
_C_TYPES = {
    name: DTYPES[short]
    for short, names in {
        "f32": ("float",),
        "f64": ("double",),
        "f16": ("half", "__half", "_Float16"),
        "bf16": ("__nv_bfloat16", "nv_bfloat16", "__hip_bfloat16", "hip_bfloat16", "__bf16"),
        "i32": ("int", "uint", "unsigned", "unsigned int", "int32_t", "uint32_t"),
        "i64": (
            *("long", "ulong", "unsigned long", "long long", "unsigned long long"),
            *("size_t", "int64_t"),
        ),
    }.items()
    for name in names
}


@dataclass(frozen=True)
class Declared:
    """A kernel's parameter, as far as the compiler tells. `word` is a pointer or 64-bit integer."""

    kind: Literal["pointer", "local", "scalar", "word"]
    type_name: str = ""
    nbytes: int | None = None
    is_float: bool | None = None


def require_fitting(
    launch: Launch, declared: Sequence[Declared], dtypes: Mapping[str, np.dtype[Any]]
) -> None:
    """`dtypes` are those of the buffers that are to be checked, by name."""
    start = f"The arguments do not fit the kernel {launch.kernel}:"
    if len(declared) != len(launch.arguments):
        counts = f"it takes {len(declared)}, and {len(launch.arguments)} are given"
        raise MisfitError(Status.COMPILE_FAILED, f"{start} {counts}.")
    for number, (given, wanted) in enumerate(zip(launch.arguments, declared, strict=True), 1):
        if not _fits(given, wanted, dtypes):
            raise MisfitError(
                Status.COMPILE_FAILED,
                f"{start} number {number} is {_describe_given(given, dtypes)}, "
                f"and the kernel takes {_describe(wanted)}.",
            )


def require_within_bounds(launch: Launch, most_threads: int, resources: Mapping[str, int]) -> None:
    """A driver's own error for this does not name the cause."""
    if (threads := math.prod(launch.workgroup)) > most_threads:
        raise CandidateError(
            Status.COMPILE_FAILED,
            f"max_threads: a workgroup has {threads:,} threads, and the __launch_bounds__ of "
            f"{launch.kernel} allow {most_threads:,}.",
            resources=resources,
        )


def _fits(given: object, wanted: Declared, dtypes: Mapping[str, np.dtype[Any]]) -> bool:
    named = _C_TYPES.get(wanted.type_name)
    if isinstance(given, LocalMemory):
        return wanted.kind == "local"
    if isinstance(given, TiledMap):
        return wanted.nbytes == MAP_BYTES or (wanted.kind in ("pointer", "word") and named is None)
    if isinstance(given, str) or given is None:
        dtype = dtypes.get(given or "")
        # Integers may be room in which the kernel makes a map of its own.
        if wanted.type_name == _TENSOR_MAP and dtype is not None and is_float(dtype):
            return False
        return wanted.kind in ("pointer", "word") and (dtype is None or _alike(dtype, named))
    assert isinstance(given, np.generic)
    return (
        wanted.kind in ("scalar", "word")
        and wanted.nbytes in (None, given.dtype.itemsize)
        and wanted.is_float in (None, is_float(given.dtype))
        and _alike(given.dtype, named)
    )


def _alike(given: np.dtype[Any], named: np.dtype[Any] | None) -> bool:
    """Signed and unsigned integers match, and a structured dtype matches any type."""
    if named is None or given.names or given == named:
        return True
    return not is_float(given) and not is_float(named) and given.itemsize == named.itemsize


def _describe_given(given: object, dtypes: Mapping[str, np.dtype[Any]]) -> str:
    if isinstance(given, str):
        return f"the array {given!r}" + (f" of {dtypes[given]}" if given in dtypes else "")
    if given is None:
        return "a null pointer"
    if isinstance(given, TiledMap):
        return f"a tensor map over {given.buffer!r}"
    return f"a {given.dtype} scalar" if isinstance(given, np.generic) else "local memory"


def _describe(wanted: Declared) -> str:
    if wanted.type_name == _TENSOR_MAP:
        return "a tensor map: declare one with tiletune.TensorMap, or `tensor_map` in a job file"
    if wanted.kind in ("pointer", "local"):
        space = "__local " * (wanted.kind == "local")
        return f"a {space}pointer" + f" to {wanted.type_name}" * bool(wanted.type_name)
    if wanted.kind == "word":
        return "a pointer or a 64-bit integer"
    number = {True: "float", False: "integer", None: "value"}[wanted.is_float]
    return f"a scalar {wanted.type_name or f'{number} of {wanted.nbytes} bytes'}"
