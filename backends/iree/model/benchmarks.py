"""Reads a `*_benchmark.mlir`, which the compiler dumps for one dispatch.

Such a file is fixed to a target, carries a config, and runs on untyped memory. So the dispatch's
computation is lifted into a plain function of tensors, which is built like any model.
"""

from pathlib import Path
from typing import Any

from tiletune.backends.iree.model import mlir
from tiletune.common.errors import InputError

_LOADS = ("iree_codegen.load_from_buffer", "iree_tensor_ext.dispatch.tensor.load")
_STORES = ("iree_codegen.store_to_buffer", "iree_tensor_ext.dispatch.tensor.store")
_CONFIGS = (
    "translation_info",
    "lowering_config",
    "compilation_info",
    "decomposition_config",
    "root_op",
    "tiletune.entry",
)


def is_benchmark(text: str) -> bool:
    return 'iree.benchmark = "dispatch"' in text and "hal.executable" in text


def lift_benchmark(text: str, path: Path) -> str:
    with mlir.context() as ir:
        try:
            dumped = ir.Module.parse(text)
        except ir.MLIRError as error:
            raise InputError(f"Cannot read {path}. {error}") from None
        functions = mlir.ops_named(dumped, "func.func")
        if len(functions) != 1 or not mlir.ops_named(functions[0], *_STORES):
            raise InputError(f"{path} holds no single dispatch that computes on tensors.")
        lifted = ir.Module.create()
        with ir.InsertionPoint(lifted.body):
            _take_and_return_tensors(ir, functions[0].clone().operation)
        mlir.run_passes(lifted.operation, "builtin.module(canonicalize)")
        if any(op.name.startswith(("hal.", "memref.")) for op in mlir.walk(lifted)):
            raise InputError(
                f"The dispatch in {path} depends on values or memory that only its model has. "
                "Tune the model itself."
            )
        return str(lifted)


def _take_and_return_tensors(ir: Any, function: Any) -> None:
    block = mlir.entry_block(function)
    for op in mlir.walk(function):
        for name in (each for each in _CONFIGS if each in op.attributes):
            del op.attributes[name]
    for load in mlir.ops_named(function, *_LOADS):
        (value,) = load.results
        value.replace_all_uses_with(block.add_argument(value.type, load.location))
        load.erase()
    stores = mlir.ops_named(function, *_STORES)
    results = [each.operands[0] for each in stores]
    for op in (*stores, *mlir.ops_named(function, "func.return")):
        op.erase()
    returned = _as_one_dispatch(ir, block, results)
    ir.Operation.create("func.return", operands=returned, ip=ir.InsertionPoint(block))
    types = [each.type for each in block.arguments], [each.type for each in results]
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))
    function.attributes["sym_name"] = ir.StringAttr.get("main")


def _as_one_dispatch(ir: Any, block: Any, results: list[Any]) -> list[Any]:
    """Left to itself, the compiler would split what it has decomposed, such as a softmax."""
    if not all(each.type.has_static_shape for each in results):
        return results
    ops = [each.operation for each in block]
    region = ir.Operation.create(
        "flow.dispatch.region",
        [each.type for each in results],
        attributes={"operandSegmentSizes": ir.DenseI32ArrayAttr.get([0, 0])},
        regions=2,
        ip=ir.InsertionPoint(block),
    )
    inside = ir.InsertionPoint(region.regions[0].blocks.append())
    end = ir.Operation.create("flow.return", operands=results, ip=inside)
    for op in ops:
        op.move_before(end)
    return list(region.results)
