"""Works out what each dispatch is called with, given the shapes of a function's inputs.

The shapes go into the function as constants, and the compiler's own folding does the rest. So
this needs no device, and a size that depends on the data stays unknown.
"""

import contextlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tiletune.backends.iree.model import mlir
from tiletune.backends.iree.model.functions import (
    BOUNDARY_DTYPES,
    Function,
    boundary_dtype,
    executable_of,
)
from tiletune.backends.iree.model.mlir import UntunableError
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.shapes import Shape
from tiletune.spaces.workload import Buffer

_PROMISE = "tiletune.promise"
# A run-time float, such as a scale, does not change the work that a dispatch does.
_ANY_FLOAT = 0.5
# Nor does an integer that is too narrow for a size, such as a zero point.
_NARROW_INTEGERS = ("i8", "i16")
_RAGGED_EXTENTS = (3, 37, 19, 11, 23, 29, 13, 17)


@dataclass(frozen=True)
class SizeSet:
    """A shape for each input. Sets that the user gave are timed, and the others only checked."""

    name: str
    is_given: bool = False

    @classmethod
    def given(cls, number: int) -> "SizeSet":
        return cls(f"sizes{number}", is_given=True)


# Made up where the user gave none.
ASSUMED_SIZES = SizeSet("assumed")


@dataclass(frozen=True)
class Scalar:
    type: str
    value: int | float


@dataclass(frozen=True)
class Site:
    """One call of an executable: a value for each of its function's arguments, in order."""

    arguments: tuple[Buffer | Scalar, ...]
    workload: tuple[int, ...] = ()


@dataclass(frozen=True)
class Sized:
    """A function at some shapes. `sites` has each executable's most frequent call.

    `results` may instead say why they are unknown.
    """

    inputs: tuple[Shape, ...]
    sites: dict[str, Site]
    results: tuple[Buffer, ...] | str


def size_function(flow: str, function: Function, shapes: Sequence[Shape]) -> Sized:
    """Raises UntunableError if the model refuses these shapes."""
    with mlir.context() as ir:
        module = ir.Module.parse(flow)
        bodies = mlir.ops_named(module, "util.func")
        body = next(op for op in bodies if mlir.symbol(op) == function.body)
        _insert_shapes(ir, body, shapes)
        promises = _keep_promises(ir, body)
        mlir.run_passes(body, "util.func(canonicalize,cse,canonicalize)")
        _require_accepted(body, promises)
        try:
            results: tuple[Buffer, ...] | str = tuple(_results(body))
        except UntunableError as why:
            results = str(why)
        return Sized(tuple(shapes), known_sites(module), results)


def other_shapes(function: Function, given: Sequence[Shape]) -> dict[str, tuple[Shape, ...]]:
    """Shapes that test an entry's edges. Dynamic extents that were equal stay equal."""
    pairs = [
        list(zip(argument.extents if argument else shape, shape, strict=True))
        for argument, shape in zip(function.arguments, given, strict=True)
    ]
    dynamic = sorted({size for each in pairs for fixed, size in each if fixed is None})
    odd = _RAGGED_EXTENTS[1:] if len(dynamic) == 1 else _RAGGED_EXTENTS
    ragged = {size: odd[place % len(odd)] for place, size in enumerate(dynamic)}
    replacements = {"unit": dict.fromkeys(dynamic, 1), "ragged": ragged}
    return {
        name: tuple(tuple(new[size] if f is None else size for f, size in each) for each in pairs)
        for name, new in replacements.items()
        if dynamic
    }


def _insert_shapes(ir: Any, body: Any, shapes: Sequence[Shape]) -> None:
    given = dict(zip(mlir.entry_block(body).arguments, shapes, strict=False))
    for op in mlir.ops_named(body, "hal.buffer_view.dim"):
        if op.operands[0] in given:
            extent = given[op.operands[0]][op.attributes["index"].value]
            value = {"value": ir.IntegerAttr.get(ir.IndexType.get(), extent)}
            constant = ir.Operation.create(
                "arith.constant", [ir.IndexType.get()], attributes=value, ip=ir.InsertionPoint(op)
            )
            op.results[0].replace_all_uses_with(constant.results[0])


def _keep_promises(ir: Any, body: Any) -> list[dict[str, int]]:
    """Folding would drop a promise about a size unchecked. A barrier keeps each, by its place."""
    promises: list[dict[str, int]] = []
    for op in mlir.ops_named(body, "util.assume.int"):
        for place, (operand, result) in enumerate(zip(op.operands, op.results, strict=True)):
            ir.Operation.create(
                "util.optimization_barrier",
                [operand.type],
                [operand],
                {_PROMISE: ir.IntegerAttr.get(ir.IndexType.get(), len(promises))},
                ip=ir.InsertionPoint(op),
            )
            promises.append(mlir.bounds_of(op, place))
            result.replace_all_uses_with(operand)
    return promises


def _require_accepted(body: Any, promises: Sequence[dict[str, int]]) -> None:
    for op in (each.operation for each in mlir.entry_block(body)):
        value = mlir.constant_of(op.operands[0]) if len(op.operands) else None
        if value is None:
            continue
        if op.name == "cf.assert" and not value:
            raise UntunableError(f"it asserts: {op.attributes['msg'].value}")
        if _PROMISE in op.attributes:
            bounds = promises[op.attributes[_PROMISE].value]
            is_within = bounds.get("umin", 0) <= value <= bounds.get("umax", value)
            if not is_within or value % (bounds.get("udiv") or 1):
                text = " ".join(f"{name}={bound}" for name, bound in bounds.items())
                raise UntunableError(f"a size of {value} breaks its assumption {text}")
        if op.name == "flow.dispatch":
            extents = map(mlir.constant_of, [*_segments(op)[2], *_segments(op)[3]])
            if any(each is not None and each < 1 for each in extents):
                raise UntunableError("one of its tensors would be empty")


def _segments(dispatch: Any) -> list[list[Any]]:
    """Its workload, arguments, arguments' dynamic extents, and results' dynamic extents."""
    operands = iter(dispatch.operands)
    sizes = dispatch.attributes["operandSegmentSizes"]
    return [[next(operands) for _ in range(size)] for size in sizes]


def known_sites(module: Any) -> dict[str, Site]:
    """Leaves out the executables whose arguments are known only at run time."""
    found: dict[str, Counter[Site]] = defaultdict(Counter)
    for dispatch in mlir.ops_named(module, "flow.dispatch"):
        with contextlib.suppress(UntunableError):
            found[executable_of(dispatch)][_site(dispatch)] += 1
    return {name: sites.most_common(1)[0][0] for name, sites in found.items() if sites}


def _site(dispatch: Any) -> Site:
    workload, operands, operand_extents, result_extents = _segments(dispatch)
    attributes = dispatch.attributes
    has_ties = "tied_operands" in attributes
    ties = [each.value for each in attributes["tied_operands"]] if has_ties else []
    extents = iter([*operand_extents, *result_extents])
    arguments: list[Buffer | Scalar] = []
    for place, value in enumerate(operands):
        if hasattr(value.type, "shape"):
            role = "inout" if place in ties else "input"
            arguments.append(_buffer(f"arg{place}", value.type, extents, role))
        elif str(value.type).startswith(("f", "bf")):
            arguments.append(Scalar(str(value.type), float(mlir.constant_of(value) or _ANY_FLOAT)))
        elif str(value.type) in _NARROW_INTEGERS and mlir.constant_of(value) is None:
            arguments.append(Scalar(str(value.type), 1))
        else:
            arguments.append(Scalar(str(value.type), _integer(value)))
    for place, value in enumerate(dispatch.results):
        buffer = _buffer(f"arg{len(arguments)}", value.type, extents, "output")
        arguments += [] if ties and ties[place] >= 0 else [buffer]
    return Site(tuple(arguments), tuple(map(_integer, workload)))


def _integer(value: Any) -> int:
    number = mlir.constant_of(value)
    if number is None:
        raise UntunableError("the shape of a result depends on the data")
    return int(number)


def _shape(tensor_type: Any, extents: Iterator[Any]) -> Shape:
    listed = mlir.extents_of(tensor_type)
    return tuple(_integer(next(extents)) if each is None else each for each in listed)


def _buffer(name: str, tensor_type: Any, extents: Iterator[Any], role: Any) -> Buffer:
    """A dispatch gets untyped memory, so bytes can stand in for a type that NumPy lacks."""
    shape, element = _shape(tensor_type, extents), str(tensor_type.element_type)
    if element in DTYPES:
        dtype = DTYPES[element]
    elif width := re.fullmatch(r"[fi](\d+)(E\w+)?", element):
        bits = 8 if element == "i1" else int(width[1])
        shape, dtype = (math.ceil(math.prod(shape) * bits / 8),), DTYPES["i8"]
    else:
        raise UntunableError(f"no test data can be made for its {tensor_type}")
    if tensor_type.encoding is not None:
        raise UntunableError("its layout is not known yet")
    return Buffer(name, shape, dtype, role)


def _results(body: Any) -> Iterator[Buffer]:
    for place, value in enumerate(mlir.ops_named(body, "util.return")[-1].operands):
        if not mlir.is_made_by(value, "hal.tensor.export"):
            raise UntunableError("the shape of a result depends on the path that it takes")
        exported = mlir.producer(value)
        source, *extents = exported.operands
        dtype = BOUNDARY_DTYPES[boundary_dtype(exported.attributes["source_encoding"].value)]
        yield Buffer(f"output{place}", _shape(source.type, iter(extents)), dtype, "output")
