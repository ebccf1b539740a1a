"""A model's public functions, and the arguments that they take."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiletune.backends.iree.model import mlir
from tiletune.backends.iree.model.mlir import UntunableError
from tiletune.spaces.dtypes import DTYPES

# The element types that can cross a function's boundary, by their names in MLIR.
BOUNDARY_DTYPES: dict[str, np.dtype[Any]] = {
    **DTYPES,
    **{f"si{bits}": DTYPES[f"i{bits}"] for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": DTYPES[f"u{bits}"] for bits in (8, 16, 32, 64)},
    "i1": np.dtype(np.bool_),
}
_KEEPS_VALUES = ("flow.tensor.reshape", "flow.tensor.clone", "flow.tensor.bitcast")


@dataclass(frozen=True)
class ModelInput:
    """None stands for a dynamic extent. `rows` is the size of the table that it indexes, if any."""

    extents: tuple[int | None, ...]
    dtype: str
    rows: int | None = None

    def __str__(self) -> str:
        return "x".join([*("?" if e is None else str(e) for e in self.extents), self.dtype])


@dataclass(frozen=True, kw_only=True)
class Function:
    """`body` names the function that does its work, and `calls` counts each executable's calls.

    An argument that it never reads is None. `problem` says why it cannot be run.
    """

    name: str
    body: str
    calls: dict[str, int]
    arguments: tuple[ModelInput | None, ...] = ()
    result_count: int = 0
    problem: str | None = None

    @property
    def is_dynamic(self) -> bool:
        return any(each and None in each.extents for each in self.arguments)


def executable_of(dispatch: Any) -> str:
    return str(dispatch.attributes["entry_points"][0].value[0])


def public_functions(module: Any) -> list[Function]:
    by_name = {mlir.symbol(op): op for op in mlir.ops_named(module, "util.func")}
    executables = {mlir.symbol(op): op for op in mlir.ops_named(module, "flow.executable")}
    functions = []
    for name, op in by_name.items():
        # An exported PyTorch model has an asynchronous function, and a plain one that wraps it.
        if "iree.abi.stub" not in op.attributes or name.endswith("$async"):
            continue
        body = by_name.get(f"{name}$async", op)
        known = {"name": name, "body": mlir.symbol(body), "calls": _calls(op, by_name, {name})}
        try:
            functions.append(Function(**known, **_interface(op, body, executables)))  # type: ignore[arg-type]
        except UntunableError as why:
            functions.append(Function(**known, problem=str(why)))  # type: ignore[arg-type]
    return functions


def _calls(function: Any, by_name: dict[str, Any], entered: set[str]) -> Counter[str]:
    calls = Counter(map(executable_of, mlir.ops_named(function, "flow.dispatch")))
    for call in mlir.ops_named(function, "util.call"):
        callee = str(call.attributes["callee"].value)
        if callee in by_name and callee not in entered:
            calls += _calls(by_name[callee], by_name, entered | {callee})
    return calls


def _interface(public: Any, body: Any, executables: dict[str, Any]) -> dict[str, Any]:
    kind = public.attributes["function_type"].value
    if any(str(each) != "!hal.buffer_view" for each in (*kind.inputs, *kind.results)):
        raise UntunableError("it takes or returns more than tensors")
    if not kind.results:
        raise UntunableError("it returns nothing to compare")
    imports = {op.operands[0]: op for op in mlir.ops_named(body, "hal.tensor.import")}
    values = [*mlir.entry_block(body).arguments][: len(kind.inputs)]
    arguments = (_argument(imports[e], executables) if e in imports else None for e in values)
    return {"arguments": tuple(arguments), "result_count": len(kind.results)}


def boundary_dtype(tensor_type: Any) -> str:
    name = str(tensor_type.element_type)
    if name not in BOUNDARY_DTYPES:
        raise UntunableError(f"no data can be made or compared for its {tensor_type}")
    return name


def _argument(imported: Any, executables: dict[str, Any]) -> ModelInput:
    declared = imported.attributes["target_encoding"].value
    tables = _tables_indexed_by(imported.results[0], executables)
    rows = min(tables) if tables and all(tables) else None
    return ModelInput(mlir.extents_of(declared), boundary_dtype(declared), rows)


def _tables_indexed_by(value: Any, executables: dict[str, Any]) -> list[int]:
    """The rows of each table that the value's readers gather from, or 0 for any other reader."""
    rows = []
    for reader in (use.owner.operation for use in value.uses):
        if reader.name in _KEEPS_VALUES:
            rows += _tables_indexed_by(reader.results[0], executables)
        elif reader.name == "flow.dispatch":
            inner = executables.get(executable_of(reader), reader)
            gathers = mlir.ops_named(inner, "tensor.extract", "iree_linalg_ext.gather")
            shapes = [mlir.extents_of(each.operands[0].type) for each in gathers]
            rows += [shape[0] or 0 for shape in shapes if len(shape) > 1] or [0]
        else:
            rows.append(0)
    return rows
