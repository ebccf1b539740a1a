"""Finds the op that decides a dispatch's config, and writes an exact matcher for it."""

import re
from dataclasses import replace
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import func, iree_codegen, linalg

from tiletune.backends.iree import matchers
from tiletune.spaces.iree import root_ops as roots
from tiletune.spaces.shapes import Shape


class UntunableError(Exception):
    """The message is the reason."""


def shape_and_dtype(tensor: Any) -> tuple[Shape, str]:
    return tuple(tensor.shape), str(tensor.element_type)


def find_root(function: Any) -> tuple[roots.RootOp, str, Any]:
    """The root, its matcher, and the op itself."""
    ops = [each.operation for each in function.regions[0].blocks[0]]
    found = [op for op in ops if op.name in _LINALG_EXT_OPS or _reduced_loops(op)]
    if len(found) > 1 or any(op.name == "linalg.softmax" for op in ops):
        raise UntunableError("it fuses several reductions, and a spec's entry configures one op")
    if not found:
        raise UntunableError("it has no contraction, convolution, reduction, scatter or attention")
    (op,) = found
    if op.name in _LINALG_EXT_OPS:
        return *_LINALG_EXT_OPS[op.name](op), op
    if linalg.isa_contraction_op(op):
        return *_contraction(op), op
    is_dense = linalg.isa_convolution_op(op) and "pooling" not in op.name
    return *(_convolution(op) if is_dense else _reduction(op)), op


def _maps(op: Any) -> list[Any]:
    found = linalg.get_indexing_maps(op) if op.name.startswith("linalg.") else None
    return [each.value for each in found or ()]


def _loops_of(affine_map: Any) -> list[int]:
    return [int(each) for each in re.findall(r"d(\d+)", str(affine_map).partition("->")[2])]


def _reduced_loops(op: Any) -> roots.Loops:
    maps = _maps(op)
    if not maps or not op.results:
        return ()
    written = {loop for each in maps[-len(op.results) :] for loop in _loops_of(each)}
    return tuple(loop for loop in range(maps[0].n_dims) if loop not in written)


def _sizes(op: Any, maps: list[Any]) -> Shape:
    sizes = {}
    for operand, affine_map in zip(op.operands, maps, strict=True):
        for extent, result in zip(
            getattr(operand.type, "shape", ()), affine_map.results, strict=True
        ):
            if re.fullmatch(r"d\d+", str(result)):
                sizes[int(str(result)[1:])] = extent
    return tuple(sizes[loop] for loop in range(maps[0].n_dims))


def _maps_text(maps: list[Any]) -> str:
    return "indexing_maps = [" + ", ".join(f"affine_map<{each}>" for each in maps) + "]"


def _product(op: Any) -> dict[str, Any]:
    first, second, result = (str(each.type.element_type) for each in op.operands)
    if first != second:
        raise UntunableError(f"it multiplies {first} by {second}, and the spaces need one type")
    return {"sizes": _sizes(op, _maps(op)), "input_dtype": first, "result_dtype": result}


def _contraction(op: Any) -> tuple[roots.RootOp, str]:
    found = linalg.infer_contraction_dimensions(op)
    loops: dict[str, Any] = {name: tuple(getattr(found, name)) for name in ("batch", "m", "n", "k")}
    if sum(map(len, loops.values())) < _maps(op)[0].n_dims or not loops["k"]:
        return _reduction(op)
    root = roots.ContractionRoot(**_product(op), **loops)
    return root, matchers.contraction_matcher(root, _maps_text(_maps(op)))


def _convolution(op: Any) -> tuple[roots.RootOp, str]:
    found = linalg.infer_convolution_dimensions(op)
    if list(found.depth) or len(op.operands) != 3:
        raise UntunableError("it is a depthwise, grouped or quantised convolution, or a pooling")
    if not (found.output_channel and found.input_channel):
        raise UntunableError("it is a pooling, or a convolution of a single channel")
    root = roots.ConvolutionRoot(
        **_product(op),
        batch=tuple(found.batch),
        image=tuple(found.output_image),
        output_channel=tuple(found.output_channel),
        window=tuple(found.filter_loop),
        input_channel=tuple(found.input_channel),
    )
    return root, matchers.convolution_matcher(root, _maps_text(_maps(op)))


def with_batch_of_one(root: roots.RootOp, op: Any) -> tuple[roots.RootOp, str] | None:
    """For the CPU, the compiler restores the batch loop of a convolution with a batch of 1."""
    if not isinstance(root, roots.ConvolutionRoot) or root.batch:
        return None
    groups = ("image", "output_channel", "window", "input_channel")
    shifted: dict[str, Any] = {n: tuple(loop + 1 for loop in getattr(root, n)) for n in groups}
    batched = replace(root, sizes=(1, *root.sizes), batch=(0,), **shifted)
    image, weights, result = ([str(each) for each in found.results] for found in _maps(op))
    loops = ["b", *(f"d{loop}" for loop in range(len(root.sizes)))]
    maps = matchers.indexing_maps(loops, (["b", *image], weights, ["b", *result]))
    return batched, matchers.convolution_matcher(batched, maps)


def _reduction(op: Any) -> tuple[roots.RootOp, str]:
    root = roots.ReductionRoot(
        sizes=_sizes(op, _maps(op)),
        input_dtype=str(op.operands[0].type.element_type),
        reduced=_reduced_loops(op),
        has_one_result=len(op.results) == 1,
    )
    return root, _same_op(op)


def _attention(op: Any) -> tuple[roots.RootOp, str]:
    maps = [each.value for each in op.attributes["indexing_maps"]]
    if len(maps) != 5:
        raise UntunableError("it is an attention with a mask")
    found = iree_codegen.get_attention_op_detail(*maps[:3], maps[-1])
    names = ("batch", "m", "k1", "k2", "n")
    loops = {name: tuple(getattr(found, f"{name}_dims")) for name in names}
    dtype = str(op.operands[0].type.element_type)
    root = roots.AttentionRoot(sizes=_sizes(op, maps), input_dtype=dtype, **loops)
    # The online form also keeps each row's maximum and sum.
    rows = [ir.AffineDimExpr.get(loop) for loop in _loops_of(maps[-1]) if loop not in root.n]
    per_row = ir.AffineMap.get(maps[0].n_dims, 0, rows)
    return root, matchers.attention_matcher(root, _maps_text([*maps, per_row, per_row]))


def _scatter(op: Any) -> tuple[roots.RootOp, str]:
    updates, _, original = (each.type for each in op.operands)
    slice_rank = original.rank - len(op.attributes["dimension_map"])
    root = roots.ScatterRoot(
        sizes=tuple(updates.shape),
        input_dtype=str(updates.element_type),
        batch_rank=updates.rank - slice_rank,
        unique_indices=bool(op.attributes["unique_indices"].value),
    )
    return root, _same_op(op)


_LINALG_EXT_OPS = {"iree_linalg_ext.attention": _attention, "iree_linalg_ext.scatter": _scatter}


def _same_op(op: Any) -> str:
    """A matcher for this exact op, made from a copy whose operands are a function's arguments."""
    body = op.regions[0].blocks[0]
    inside = [*body.arguments, *(result for each in body for result in each.results)]
    if any(operand not in inside for each in body for operand in each.operands):
        raise UntunableError("its reduction reads a value from outside, which no matcher can name")
    types = [each.type for each in op.operands]
    if not all(isinstance(each, ir.RankedTensorType) for each in types):
        raise UntunableError("its reduction takes a scalar")
    module = ir.Module.create()
    with ir.InsertionPoint(module.body):
        block = func.FuncOp("holder", (types, [])).add_entry_block()
    with ir.InsertionPoint(block):
        copy = op.clone()
        for place, argument in enumerate(block.arguments):
            copy.operands[place] = argument
        func.ReturnOp([])
    lines = module.body.operations[0].get_asm(use_local_scope=True).splitlines()[1:-2]
    operands = [(f"%arg{place}", *shape_and_dtype(each)) for place, each in enumerate(types)]
    return matchers.same_op_matcher("\n".join(line[2:] for line in lines), operands)
