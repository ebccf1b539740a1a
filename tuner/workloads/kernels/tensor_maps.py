"""Tensor maps as arguments: what a user declares, and the map that each config gets."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from tiletune.common.errors import InputError, choose, located, unknown
from tiletune.spaces.buffers import Buffer
from tiletune.spaces.dtypes import DTYPES, is_float, parse_dtype
from tiletune.spaces.tensor_maps import MAX_RANK, TiledMap
from tiletune.workloads.kernels.arguments import (
    Argument,
    ArrayArgument,
    JobMap,
    ScratchArgument,
    VaryingArgument,
)
from tiletune.workloads.kernels.formulas import Formula, FormulaLike
from tiletune.workloads.kernels.geometry import Extents, as_list

# Each is in the order of the driver's enum.
SWIZZLES, INTERLEAVES, L2_PROMOTIONS = (0, 32, 64, 128), (0, 16, 32), (0, 64, 128, 256)
_ENUM_NAME = re.compile(r"(?i)\d+ ?b(ytes)?|none|CU_TENSOR_MAP_\w+")
_FILLS = ("zero", "nan")
_ROUNDED_FLOATS = ("f32_ftz", "tf32", "tf32_ftz")
_DATA_TYPES = (
    *("u8", "u16", "u32", "i32", "u64", "i64", "f16", "f32", "f64", "bf16"),
    *_ROUNDED_FLOATS,
)


@dataclass(frozen=True)
class TensorMap:
    """A `CUtensorMap` over an array, or over the argument that `array` names.

    Axes run from the innermost, as for cuTensorMapEncodeTiled. docs/cuda.md describes each field.
    """

    array: Any
    _: KW_ONLY
    box: Extents
    swizzle: FormulaLike = 0
    l2_promotion: FormulaLike = 0
    oob_fill: str = "zero"
    element_strides: Extents = None
    interleave: int = 0
    dims: Extents = None
    strides: Extents = None
    dtype: str | None = None


def tiled(tensor_map: JobMap, values: Mapping[str, Any]) -> TiledMap:
    """The map of a legal config."""
    found = {name: tuple(e.count(values) for e in each) for name, each in tensor_map.sizes.items()}
    (item,), dims = found["element_bytes"], found["dims"]
    dense = tuple(dense_stride(item, *dims[:axis]) for axis in range(1, len(dims)))
    return TiledMap(
        buffer=tensor_map.buffer,
        data_type=found["data_type"][0],
        dims=dims,
        strides=found.get("strides", dense),
        box=found["box"],
        element_strides=found["element_strides"],
        interleave=INTERLEAVES.index(tensor_map.interleave),
        swizzle=SWIZZLES.index(found["swizzle"][0]),
        l2_promotion=L2_PROMOTIONS.index(found["l2_promotion"][0]),
        oob_fill=_FILLS.index(tensor_map.oob_fill),
    )


def dense_stride(element_bytes: Any, *inner_dims: Any) -> Any:
    return element_bytes * math.prod(inner_dims)


def describe_maps(
    declared: Mapping[str, TensorMap],
    passed: Mapping[str, Argument],
    names: Collection[str],
    shapes: Mapping[str, Sequence[FormulaLike]] | None = None,
) -> dict[str, JobMap]:
    """Each map's `array` is a name. `shapes` has the formulas behind an array's shape, if any."""
    maps = {}
    for name, given in declared.items():
        with located(f"The tensor map {name!r}"):
            if given.array not in passed:
                raise unknown("argument", given.array, passed)
            shape = (shapes or {}).get(given.array)
            maps[name] = _describe(given, passed[given.array], names, shape, name)
    return maps


def _describe(
    given: TensorMap,
    memory: Argument,
    names: Collection[str],
    shape: Sequence[FormulaLike] | None,
    name: str,
) -> JobMap:
    rank = len(as_list(given.box))
    if given.box is None or not 1 <= rank <= MAX_RANK:
        raise InputError(f"box has 1 to {MAX_RANK} extents, the innermost first.")
    if given.interleave not in INTERLEAVES or (given.interleave and rank < 3):
        raise InputError("interleave is 0, or else 16 or 32 for a box of at least 3 extents.")
    given = replace(
        given,
        oob_fill=choose("oob_fill", given.oob_fill, _FILLS),
        dtype=given.dtype and parse_dtype(given.dtype, (*DTYPES, *_ROUNDED_FLOATS)),
    )

    def formulas(group: str, items: Any, count: int = 1) -> tuple[Formula, ...]:
        if len(items := as_list(items)) != count:
            raise InputError(f"{group} needs {count} values for this box, and has {len(items)}.")
        return tuple(Formula(each, names, f"{name}.{group}") for each in items)

    if isinstance(memory, VaryingArgument):
        sizes = _varying_layout(given, memory, rank, name)
    else:
        layout = _layout(given, memory, rank, shape)
        sizes = {group: formulas(group, each, len(each)) for group, each in layout.items()}
    counts = {"dims": rank, "strides": rank - 1, "box": rank, "element_strides": rank}
    sizes["element_strides"] = formulas("element_strides", [1] * rank, rank)
    for group, count in counts.items():
        if (items := getattr(given, group)) is not None:
            sizes[group] = formulas(group, items, count)
    for group, choices in (("swizzle", SWIZZLES), ("l2_promotion", L2_PROMOTIONS)):
        value = getattr(given, group) or 0
        if isinstance(value, str) and value not in names and _ENUM_NAME.fullmatch(value):
            raise InputError(
                f"{group} is a number of bytes, one of {choices}, or a formula that gives one. "
                f"It is {value!r}."
            )
        sizes[group] = formulas(group, value)
    return JobMap(
        buffer=given.array, sizes=sizes, interleave=given.interleave, oob_fill=given.oob_fill
    )


def _layout(
    given: TensorMap, memory: Argument, rank: int, shape: Sequence[FormulaLike] | None = None
) -> dict[str, list[Any]]:
    """The sizes that come from the memory behind the map."""
    if isinstance(memory, ScratchArgument):
        if given.dims is None or not given.dtype:
            raise InputError("Scratch has no shape and no type, so give `dims` and `dtype`.")
        nbytes = memory.nbytes.function or memory.nbytes.text
        return {"array": [nbytes], **_element(given.dtype, given.oob_fill)}
    if not isinstance(memory, ArrayArgument):
        raise InputError(f"{given.array!r} is neither an array nor scratch.")
    buffer = memory.buffer
    element = _element(given.dtype or _type_of(buffer), given.oob_fill)
    extents, itemsize = list(shape or buffer.shape), buffer.dtype.itemsize
    if given.dims is None and len(extents) != rank:
        raise InputError(
            f"The array has the shape {buffer.shape}, so box needs {len(extents)} "
            f"extent{'s' * (len(extents) != 1)}, the innermost first, and has {rank}. To see the "
            "array with other axes, give `dims`."
        )
    if given.dims is None and element["element_bytes"] != [itemsize]:
        raise InputError(
            f"The array is {buffer.dtype} of the shape {buffer.shape}. To see it with {rank} axes "
            f"of {element['element_bytes'][0]}-byte elements, give `dims`."
        )
    dims = {"dims": extents[::-1]} if given.dims is None else {}
    return {"array": [itemsize, *extents], **element, **dims}


def _varying_layout(
    given: TensorMap, memory: VaryingArgument, rank: int, name: str
) -> dict[str, tuple[Formula, ...]]:
    """The rules ask about every config, so each different array is made only once for them."""

    @cache
    def layout(*read: Any) -> dict[str, list[Any]]:
        found = _layout(given, memory.resolve(dict(zip(memory.reads, read, strict=True))), rank)
        if not all(isinstance(each, int) for each in found["array"]):
            raise InputError("Give the function to Scratch, as its size.")
        return found | {"array": [math.prod(found["array"])]}

    def size(group: str, place: int, /, **values: Any) -> Any:
        return layout(*(_hashable(values[each]) for each in memory.reads))[group][place]

    counts = {"array": 1, "element_bytes": 1, "data_type": 1, "dims": rank * (given.dims is None)}
    return {
        group: tuple(
            Formula(partial(size, group, place), memory.reads, f"The tensor map {name!r}")
            for place in range(count)
        )
        for group, count in counts.items()
    }


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _type_of(buffer: Buffer) -> str:
    """A type that the driver lacks, such as i8 or an 8-bit float, is copied as its bits."""
    named = (name for name, dtype in DTYPES.items() if dtype == buffer.dtype)
    name = next(named, f"u{8 * buffer.dtype.itemsize}")
    if name not in DTYPES:
        raise InputError(f"A map has no elements like {buffer.dtype}. Give `dtype` and `dims`.")
    return name


def _element(name: str, oob_fill: str) -> dict[str, list[int]]:
    dtype = DTYPES.get(name, np.dtype(np.float32))
    if oob_fill == "nan" and not is_float(dtype):
        raise InputError(f"Only floats can be filled with NaN, and its elements are {name}.")
    data_type = _DATA_TYPES.index(name if name in _DATA_TYPES else f"u{8 * dtype.itemsize}")
    return {"element_bytes": [dtype.itemsize], "data_type": [data_type]}
