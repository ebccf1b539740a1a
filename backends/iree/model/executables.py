"""Reads each of a model's executables, both as it was formed and as a spec sees it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tiletune.backends.iree.compiler import Lowering
from tiletune.backends.iree.model import mlir
from tiletune.backends.iree.model.isolated import PLACEHOLDER, Executable
from tiletune.backends.iree.model.mlir import UntunableError
from tiletune.backends.iree.model.roots import Root, find_root
from tiletune.backends.iree.readback import read_dispatches
from tiletune.backends.iree.spec import INSERT_BATCH_PASS
from tiletune.spaces.iree.root_ops import ScatterRoot
from tiletune.spaces.targets import Target

_ORDINAL = "iree_tensor_ext.dispatch.workload.ordinal"
# A strided 1x1 convolution is a contraction of a slice. The compiler sees that only if it can fold
# the window before it forms dispatches. Otherwise it neither vectorises the op nor gives it a
# matrix instruction, and no config can, unless the spec runs this pass.
_SLICE_STRIDES_PASS = "iree-global-opt-convert-strided-contraction-to-contraction"
# A blob begins with four bytes that give its alignment.
_BLOB = re.compile(r'^\s*("[^"]*"|[^\s:]+): "0x[0-9A-Fa-f]{8}([0-9A-Fa-f]*)"', re.MULTILINE)
_RESOURCE = re.compile(r'dense_resource<("[^"]*"|[^>]*)>')


def describe_executables(
    ir: Any, module: Any, lowering: Lowering, target: Target
) -> Iterator[Executable]:
    """They have neither calls nor sites yet."""
    blobs = dict(_BLOB.findall(lowering.resources))
    parsed = [ir.Module.parse(each) for each in lowering.views]
    seen = {mlir.symbol(op): op for each in parsed for op in mlir.ops_named(each, "func.func")}
    defaults = {each.name: each.kind for each in read_dispatches(lowering.configured)}
    for op in mlir.ops_named(module, "flow.executable"):
        function = next(iter(mlir.ops_named(op, "func.func")), op)
        name = mlir.symbol(function)
        text = _text(op, name, blobs)
        found = Executable(name=name, symbol=mlir.symbol(op), text=text, root="it is never built")
        if name in seen:
            found = _with_root(found, function, seen[name], target)
        if isinstance(found.root, Root):
            found = replace(found, root=replace(found.root, default=defaults.get(name)))
        yield found


def _text(op: Any, name: str, blobs: dict[str, str]) -> str:
    """Small weights are inlined into a dispatch, and their bytes lie outside its text."""
    text: str = op.get_asm(use_local_scope=True)
    for symbol in (name, mlir.symbol(op)):
        text = re.sub(rf'@"?{re.escape(symbol)}(?![\w$.])"?', f"@{PLACEHOLDER}", text)
    return _RESOURCE.sub(lambda r: f'dense<"0x{blobs[r[1]]}">' if r[1] in blobs else r[0], text)


def _with_root(found: Executable, function: Any, view: Any, target: Target) -> Executable:
    found = replace(found, promises=_promises(function, view))
    is_strided = _rewrites(view, _SLICE_STRIDES_PASS)
    # For the CPU, the compiler restores the batch loop of a convolution with a batch of 1.
    gains_batch_loop = target.family == "cpu" and _rewrites(view, INSERT_BATCH_PASS)
    try:
        root = find_root(view)
    except UntunableError as why:
        return replace(found, root=str(why))
    if is_strided:
        root = replace(root, op=replace(root.op, early_passes=(_SLICE_STRIDES_PASS,)))
    if isinstance(root.op, ScatterRoot) and root.op.unique_indices:
        found = replace(found, unique_indices=_indices_argument(function))
    return replace(found, root=root, gains_batch_loop=gains_batch_loop)


def _rewrites(view: Any, name: str) -> bool:
    """Runs one of the compiler's passes, and says whether a structured op got other operands."""

    def operand_types() -> list[str]:
        ops = (op for op in mlir.walk(view) if op.name.startswith("linalg."))
        return [str(each.type) for op in ops for each in op.operands]

    before = operand_types()
    mlir.run_passes(view, f"func.func({name})")
    return operand_types() != before


def _promises(function: Any, view: Any) -> dict[int, dict[str, int]]:
    """A GPU's passes split a loop that is known to be a multiple, which changes the ops."""
    by_ordinal = {
        op.attributes["ordinal"].value: mlir.bounds_of(mlir.producer(value), value.result_number)
        for op in mlir.ops_named(view, _ORDINAL)
        if mlir.is_made_by(value := op.operands[0], "util.assume.int")
    }
    arguments = list(mlir.entry_block(function).arguments)
    return {
        arguments.index(op.operands[0]): by_ordinal.get(op.attributes["ordinal"].value, {})
        for op in mlir.ops_named(function, _ORDINAL)
        if op.operands[0] in arguments
    }


def _indices_argument(function: Any) -> str | None:
    (scatter,) = mlir.ops_named(function, "iree_linalg_ext.scatter")
    value = scatter.operands[1]
    while (op := mlir.producer(value)) is not None and len(op.operands):
        value = op.operands[0]
    arguments = list(mlir.entry_block(function).arguments)
    return f"arg{arguments.index(value)}" if value in arguments else None
