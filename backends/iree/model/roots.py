"""Finds the op that decides a dispatch's config, in the dispatch as a spec sees it."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from tiletune.backends.iree import matchers
from tiletune.backends.iree.guards import Form
from tiletune.backends.iree.model import mlir
from tiletune.backends.iree.model.forms import (
    computing_ops,
    form_of,
    loops_of,
    maps_of,
    plain_loops,
    reduced_loops,
)
from tiletune.backends.iree.model.mlir import UntunableError
from tiletune.spaces.iree import root_ops as roots
from tiletune.spaces.iree.lowerings import LoweringKind

NO_ROOT = "it has no contraction, convolution, reduction, scatter or attention"
_ATTENTION, _SCATTER = "iree_linalg_ext.online_attention", "iree_linalg_ext.scatter"
_DATA_TILED = ("#iree_encoding", "linalg.mmt4d", "linalg.batch_mmt4d", "iree_codegen.inner_tiled")


@dataclass(frozen=True, kw_only=True)
class Root:
    """`rounding` names the type in which the op rounds. `default` is the compiler's own choice."""

    op: roots.RootOp
    matcher: str
    form: Form
    rounding: str
    default: LoweringKind | None = None


def find_root(function: Any) -> Root:
    text = function.get_asm(use_local_scope=True)
    if any(each in text for each in _DATA_TILED):
        raise UntunableError("it is data-tiled, and its layout decides its config")
    ops = computing_ops(function)
    if any(op.name.startswith("scf.") for op in (e.operation for e in mlir.entry_block(function))):
        raise UntunableError("the compiler has split it into loops already")
    found = [op for op in ops if op.name in (_ATTENTION, _SCATTER) or reduced_loops(op)]
    if not found:
        raise UntunableError(NO_ROOT)
    op = found[-1]
    form = form_of(ops, op)
    root = _describe(op, _shares_rows(form))
    if len(found) > 1 and not all(_is_row_reduction(each) for each in found):
        raise UntunableError("it fuses a product, window or scatter with another reduction")
    matcher = form.ops[form.root].check("%op")
    if isinstance(root, roots.ContractionRoot):
        listed = ", ".join(f"affine_map<{each}>" for each in maps_of(op))
        matcher = matchers.contraction_matcher(root, f"indexing_maps = [{listed}]")
    rounding = _element_type(op.operands[0 if op.name == _ATTENTION else len(op.operands) - 1])
    return Root(op=root, matcher=matcher, form=form, rounding=rounding)


def _shares_rows(form: Form) -> bool:
    rows = {None, *form.fused[form.root].reduced}
    others = (op for place, op in enumerate(form.fused) if place != form.root)
    return any(op.reduced or (op.is_consumer and rows.intersection(op.loops)) for op in others)


def _is_row_reduction(op: Any) -> bool:
    return isinstance(_describe(op, shares_rows=True), roots.ReductionRoot)


def _describe(op: Any, shares_rows: bool) -> roots.RootOp:
    from iree.compiler.dialects import linalg

    if op.name == _ATTENTION:
        return _attention(op)
    if op.name == _SCATTER:
        return _scatter(op)
    nest = _nest(op, maps_of(op))
    if linalg.isa_contraction_op(op):
        loops = _contraction_loops(maps_of(op))
        is_whole = sum(map(len, loops.values())) == len(nest["sizes"]) and loops["k"]
        if is_whole and (loops["m"] or loops["n"] or not shares_rows):
            rows = enumerate(loops_of(each)[-1:] for each in maps_of(op)[:2])
            along_k = tuple(place for place, last in rows if last == [loops["k"][-1]])
            return roots.ContractionRoot(**nest, **_product_types(op), **loops, along_k=along_k)
    elif any(len(plain_loops(each)) < len(set(loops_of(each))) for each in maps_of(op)):
        return _convolution(op, nest)
    return roots.ReductionRoot(
        **nest,
        reduced=reduced_loops(op),
        has_one_result=len(op.results) == 1,
        shares_rows=shares_rows,
        products=_products(op, nest),
    )


def _contraction_loops(maps: list[Any]) -> dict[str, Any]:
    from iree.compiler.dialects import linalg

    found = linalg.infer_contraction_dimensions_from_maps(maps)
    return {name: tuple(getattr(found, name, ())) for name in ("batch", "m", "n", "k")}


def _products(op: Any, nest: dict[str, Any]) -> roots.ContractionRoot | None:
    """Contractions that the compiler has fused horizontally, as it does Q, K and V."""
    count, maps = len(op.results), maps_of(op)
    steps = Counter(each.name.removeprefix("arith.")[:3] for each in mlir.walk(op))
    if count < 2 or len(maps) != 2 * count + 1 or (steps["mul"], steps["add"]) != (count, count):
        return None
    pairs = zip(maps[1 : count + 1], maps[count + 1 :], strict=True)
    loops, *others = (_contraction_loops([maps[0], *pair]) for pair in pairs)
    if any(each != loops for each in others) or not all(loops[name] for name in "mnk"):
        return None
    return roots.ContractionRoot(**nest, **_product_types(op), **loops, count=count)


def _element_type(value: Any) -> str:
    name = str(getattr(value.type, "element_type", value.type))
    if not name.lstrip("bfisu")[:1].isdigit():
        raise UntunableError(f"it reduces elements of the type {name}")
    return name


def _nest(op: Any, maps: list[Any]) -> dict[str, Any]:
    """The fields of a LoopNest."""
    static: dict[int, int | None] = {}
    for operand, affine_map in zip(op.operands, maps, strict=True):
        extents = mlir.extents_of(operand.type)
        plain = plain_loops(affine_map).items()
        static |= {loop: extents[dimension] for dimension, loop in plain if extents[dimension]}
    return _loop_nest([static.get(loop) for loop in range(maps[0].n_dims)], op)


def _loop_nest(extents: list[int | None], op: Any) -> dict[str, Any]:
    return {
        "sizes": tuple(each or roots.DYNAMIC_EXTENT for each in extents),
        "dynamic": tuple(loop for loop, each in enumerate(extents) if not each),
        "input_dtype": _element_type(op.operands[0]),
    }


def _product_types(op: Any) -> dict[str, Any]:
    first, second, *_, result = map(_element_type, op.operands)
    return {"second_dtype": None if second == first else second, "result_dtype": result}


def _convolution(op: Any, nest: dict[str, Any]) -> roots.RootOp:
    from iree.compiler.dialects import linalg

    is_product = len(op.operands) == 3 and linalg.isa_convolution_op(op)
    found = linalg.infer_convolution_dimensions(op) if is_product else None
    parallel = tuple(loops_of(maps_of(op)[-1]))
    window = roots.WindowRoot(**nest, parallel=parallel, reduced=reduced_loops(op))
    if not (found and found.output_channel and found.input_channel):
        return window
    convolution = roots.ConvolutionRoot(
        **nest,
        **_product_types(op),
        batch=tuple(found.batch),
        image=tuple(found.output_image),
        output_channel=tuple(found.output_channel),
        window=tuple(found.filter_loop),
        input_channel=tuple(found.input_channel),
        has_unit_strides={*found.strides, *found.dilations} == {1},
        gemm=_implicit_gemm(op),
    )
    if not list(found.depth):
        return convolution
    return replace(window, grouped=convolution if convolution.gemm else None)


def _implicit_gemm(op: Any) -> roots.ContractionRoot | None:
    from iree.compiler.dialects import iree_codegen

    found = iree_codegen.get_igemm_generic_conv_details(op)
    if found is None:
        return None
    nest = _loop_nest([max(each, 0) for each in found.igemm_loop_bounds], op)
    loops = _contraction_loops([each.value for each in found.igemm_contraction_maps])
    return roots.ContractionRoot(**nest, **_product_types(op), **loops)


def _attention(op: Any) -> roots.RootOp:
    from iree.compiler.dialects import iree_codegen

    # The result is followed by each row's maximum and sum.
    maps = [each.value for each in op.attributes["indexing_maps"]]
    found = iree_codegen.get_attention_op_detail(*maps[:3], maps[-3])
    names = ("batch", "m", "k1", "k2", "n")
    loops: dict[str, Any] = {name: tuple(getattr(found, f"{name}_dims")) for name in names}
    return roots.AttentionRoot(**_nest(op, maps), **loops)


def _scatter(op: Any) -> roots.RootOp:
    updates, original = op.operands[0].type, op.results[0].type
    slice_rank = original.rank - len(op.attributes["dimension_map"])
    return roots.ScatterRoot(
        **_loop_nest([*mlir.extents_of(updates)], op),
        batch_rank=updates.rank - slice_rank,
        unique_indices=bool(op.attributes["unique_indices"].value),
    )
