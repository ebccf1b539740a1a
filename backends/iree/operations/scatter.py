"""Scatter as `iree_linalg_ext.scatter`."""

from tiletune.backends.iree.matchers import ANY_EXTENT, Operand, same_op_matcher, tensor_type
from tiletune.backends.iree.operations.description import Description, dtype_of
from tiletune.spaces.dtypes import is_float
from tiletune.spaces.iree.root_ops import ScatterRoot
from tiletune.spaces.operations.scatter.operation import Scatter
from tiletune.spaces.targets import Target


def describe_scatter(scatter: Scatter, target: Target) -> Description:
    operands = [(f"%{each.name}", each.shape, dtype_of(each)) for each in scatter.buffers()]
    # The compiler drops a slice's dimensions of extent 1, unless that leaves none.
    slice_shape = tuple(extent for extent in scatter.shape[1:] if extent > 1) or scatter.shape[1:2]
    folded = [
        (name, shape if name == "%indices" else (shape[0], *slice_shape), dtype)
        for name, shape, dtype in operands
    ]
    root = ScatterRoot(
        sizes=folded[0][1], input_dtype=scatter.dtype, unique_indices=scatter.unique_indices
    )
    sizeless = [(name, (ANY_EXTENT,) * len(shape), dtype) for name, shape, dtype in folded]
    exact, any_size = (same_op_matcher(_op(scatter, each), each) for each in (folded, sizeless))
    return Description(_op(scatter, operands), root, exact, any_size, [root.other_loops(())])


def _op(scatter: Scatter, operands: list[Operand]) -> str:
    updates, indices, destination = (tensor_type(shape, dtype) for _, shape, dtype in operands)
    dtype, unique = scatter.dtype, str(scatter.unique_indices).lower()
    combine = f"iree_linalg_ext.yield %update : {dtype}"
    if scatter.op == "add":
        add = "arith.addf" if is_float(scatter.element) else "arith.addi"
        combine = f"%sum = {add} %update, %old : {dtype}\n  iree_linalg_ext.yield %sum : {dtype}"
    return f"""\
%result = iree_linalg_ext.scatter dimension_map = [0] unique_indices({unique})
  ins(%updates, %indices : {updates}, {indices}) outs(%destination : {destination}) {{
^bb0(%update: {dtype}, %old: {dtype}):
  {combine}
}} -> {destination}"""
