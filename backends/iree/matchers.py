"""Matchers: transform ops that succeed only if `%op` is the op described.

A matcher sees the op as it is inside its dispatch, where most loops of extent 1 are gone.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from textwrap import indent
from typing import TypeVar

from tiletune.spaces.iree.root_ops import (
    AttentionRoot,
    ContractionRoot,
    ConvolutionRoot,
    LoopNest,
    Loops,
)
from tiletune.spaces.shapes import Shape

# Its name, shape and dtype.
Operand = tuple[str, Shape, str]

Nest = TypeVar("Nest", bound=LoopNest)

# In a shape, it stands for any extent.
ANY_EXTENT = -1
_RETURNS_SIZES = ": !transform.any_op -> !transform.param<i64>"


def tensor_type(shape: Shape, dtype: str) -> str:
    extents = ("?" if each == ANY_EXTENT else str(each) for each in shape)
    return f"tensor<{'x'.join([*extents, dtype])}>"


def of_any_size(root: Nest) -> Nest:
    return replace(root, dynamic=root.other_loops(()))


def indexing_maps(loops: Iterable[str], operands: Iterable[Iterable[str]]) -> str:
    """Each operand lists its index expressions, in terms of the loops' names."""
    domain = ", ".join(loops)
    maps = (f"affine_map<({domain}) -> ({', '.join(operand)})>" for operand in operands)
    return "indexing_maps = [\n" + indent(",\n".join(maps), "    ") + "\n  ]"


def _extents(root: LoopNest, loops: Loops) -> list[int]:
    return [ANY_EXTENT if loop in root.dynamic else root.sizes[loop] for loop in loops]


def _structured(kind: str, root: LoopNest, groups: dict[str, Loops | None], *details: str) -> str:
    """IREE's matcher for a kind of op gives the extents of its groups of loops."""
    results = ", ".join(f"%{name}" for name in groups)
    checks = (
        f"transform.iree.match.dims_equal %{name}, {_extents(root, loops)} : !transform.param<i64>"
        for name, loops in groups.items()
        if loops is not None
    )
    arguments = ",\n  ".join(["%op", *details])
    match = f"{results} = transform.iree.match.{kind} {arguments} {_RETURNS_SIZES}"
    return "\n".join([match, *checks])


def _product_types(root: ContractionRoot | ConvolutionRoot) -> str:
    first, second = root.input_dtype, root.second_dtype or root.input_dtype
    return f"lhs_type = {first}, rhs_type = {second}, output_type = {root.result_dtype}"


def contraction_matcher(root: ContractionRoot, maps: str) -> str:
    """Matches the named op and its `linalg.generic` alike, as the target decides which it is."""
    groups: dict[str, Loops | None] = {"batch": root.batch, "m": root.m, "n": root.n, "k": root.k}
    return _structured("contraction", root, groups, _product_types(root), maps)


def convolution_matcher(root: ConvolutionRoot, maps: str) -> str:
    groups = {
        "batch": root.batch,
        "image": root.image,
        "output_channel": root.output_channel,
        "window": root.window,
        "input_channel": root.input_channel,
        "depth": (),
        # The maps already hold these.
        "strides": None,
        "dilations": None,
    }
    return _structured("convolution", root, groups, _product_types(root), maps)


def attention_matcher(root: AttentionRoot, maps: str) -> str:
    """`maps` are those of the `online_attention` that an attention becomes."""
    groups: dict[str, Loops | None]
    groups = {"batch": root.batch, "m": root.m, "n": root.n, "k1": root.k1, "k2": root.k2}
    inputs = (f"{name}_type = {root.input_dtype}" for name in ("query", "key", "value", "scale"))
    results = (f"{name}_type = f32" for name in ("output", "max", "sum"))
    return _structured(
        "online_attention", root, groups, ", ".join(inputs), ", ".join(results), maps
    )


def same_op_matcher(op: str, operands: Sequence[Operand]) -> str:
    """Matches the op's name, attributes and body.

    IREE's matcher accepts a dynamic extent for any static one, so each extent is checked too.
    """
    arguments = ", ".join(f"{name}: {tensor_type(shape, dtype)}" for name, shape, dtype in operands)
    lines = [
        "%ins, %outs = transform.iree.match.cast_compatible_dag_from_root %op {",
        f"^bb0({arguments}):",
        indent(op, "  "),
        "} : (!transform.any_op) -> (!transform.any_value, !transform.any_value)",
    ]
    for index, (_, shape, _) in enumerate(operands):
        lines.append(
            f"%operand{index} = transform.get_operand %op[{index}]"
            " : (!transform.any_op) -> !transform.any_value"
        )
        lines += (
            f"transform.iree.match.dim_bounds %operand{index}[{axis}], "
            f"umin = {extent}, umax = {extent} : !transform.any_value"
            for axis, extent in enumerate(shape)
            if extent != ANY_EXTENT
        )
    return "\n".join(lines)
