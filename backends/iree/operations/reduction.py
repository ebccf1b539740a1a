"""Row reductions as `linalg.generic`.

As in a model, the reduction starts from its identity. The row's initial value is combined in an
elementwise op, which the compiler fuses into the same dispatch.
"""

from tiletune.backends.iree.matchers import Operand, indexing_maps, same_op_matcher, tensor_type
from tiletune.backends.iree.operations.description import Description, NamedLoops, filled
from tiletune.spaces.iree.root_ops import ReductionRoot
from tiletune.spaces.operations.reduction.operation import Reduction
from tiletune.spaces.shapes import Shape
from tiletune.spaces.targets import Target

# The op that combines two values, and its identity.
_COMBINERS = {
    "sum": ("arith.addf", "0.0"),
    "max": ("arith.maximumf", "0xFF800000"),
    "min": ("arith.minimumf", "0x7F800000"),
}


def describe_reduction(reduction: Reduction, target: Target) -> Description:
    loops = NamedLoops(dict(zip(("row", "column"), reduction.shape, strict=True)))
    combiner, identity = _COMBINERS[reduction.op.removeprefix("arg")]
    rows = reduction.shape[:1]
    body = filled("identity", rows, "f32", identity)
    if reduction.finds_index:
        body += filled("first", rows, "i64") + _op(reduction, loops)
    else:
        body += f"{_op(reduction, loops)}\n{_with_initial(combiner, rows)}"
    loops = loops.without_unit_dims()
    root = ReductionRoot(
        sizes=loops.sizes,
        reduced=loops.positions("column"),
        input_dtype=reduction.dtype,
        has_one_result=not reduction.finds_index,
    )
    exact, any_size = (
        same_op_matcher(_op(reduction, each), _operands(reduction, each))
        for each in (loops, loops.of_any_size())
    )
    return Description(body, root, exact, any_size, loops.indexing([loops.extents]))


def _operands(reduction: Reduction, loops: NamedLoops) -> list[Operand]:
    rows = loops.sizes[:-1]
    operands = [("%input", loops.sizes, reduction.dtype), ("%identity", rows, "f32")]
    if reduction.finds_index:
        operands.append(("%first", rows, "i64"))
    return operands


def _op(reduction: Reduction, loops: NamedLoops) -> str:
    (_, shape, dtype), *outputs = _operands(reduction, loops)
    output_types = ", ".join(tensor_type(*output[1:]) for output in outputs)
    maps = indexing_maps(loops.extents, [loops.extents, *[loops.among("row")] * len(outputs)])
    iterators = ", ".join(['"parallel"'] * (len(shape) - 1) + ['"reduction"'])
    element = "%element" if dtype == "f32" else "%wide"
    widen = "" if dtype == "f32" else f"  %wide = arith.extf %element : {dtype} to f32\n"
    if reduction.finds_index:
        results, index = "%reduced, %result", ", %best_index: i64"
        step = _index_step(reduction.op, element, len(shape) - 1)
    else:
        results, index = "%reduced", ""
        combiner = _COMBINERS[reduction.op][0]
        step = f"  %next = {combiner} {element}, %so_far : f32\n  linalg.yield %next : f32"
    return f"""\
{results} = linalg.generic {{{maps}, iterator_types = [{iterators}]}}
  ins(%input : {tensor_type(shape, dtype)})
  outs({", ".join(name for name, _, _ in outputs)} : {output_types}) {{
^bb0(%element: {dtype}, %so_far: f32{index}):
{widen}{step}
}} -> ({output_types})"""


def _index_step(op: str, element: str, column_loop: int) -> str:
    """As in NumPy, the first NaN wins, and otherwise the first of equal extremes."""
    return f"""\
  %column = linalg.index {column_loop} : index
  %index = arith.index_cast %column : index to i64
  %better = arith.cmpf {"ugt" if op == "argmax" else "ult"}, {element}, %so_far : f32
  %undecided = arith.cmpf ord, %so_far, %so_far : f32
  %wins = arith.andi %better, %undecided : i1
  %next = arith.select %wins, {element}, %so_far : f32
  %next_index = arith.select %wins, %index, %best_index : i64
  linalg.yield %next, %next_index : f32, i64"""


def _with_initial(combiner: str, rows: Shape) -> str:
    vector = tensor_type(rows, "f32")
    return (
        f"%result = linalg.map {{ {combiner} }} ins(%reduced, %initial : {vector}, {vector})"
        f" outs(%identity_empty : {vector})"
    )
