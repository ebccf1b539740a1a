"""Writes a config's build and launches down as terms over the shape."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tiletune.selectors.plans import (
    FORMATS,
    ArgumentTerms,
    DefineTerms,
    ExportedArgument,
    LaunchTerms,
    MapTerms,
    PlanTerms,
    ValueTerms,
)
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.shapes import Shape
from tiletune.spaces.symbols import Suffixed, Symbol, Term, TracedScalar, extents, term_of
from tiletune.spaces.tensor_maps import TiledMap
from tiletune.spaces.workload import KernelPlan, Launch, LocalMemory

_TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def plan_terms(plan: KernelPlan, flags: Sequence[str], when: Term = 1) -> PlanTerms:
    """`plan` may hold symbols. Raises UntraceableError where one of its sizes is no term."""
    scratch, source = {each.name: each.nbytes for each in plan.scratch}, plan.source
    named = list(itertools.zip_longest(plan.launches, plan.argument_names, fillvalue=()))
    pairs = (e for each, names in named if each for e in zip(each.arguments, names, strict=False))
    buffers = {buffer: name for buffer, name in pairs if isinstance(buffer, str) and name}
    return PlanTerms(
        when=when,
        defines={name: _define_terms(value) for name, value in plan.defines.items()},
        prelude=plan.prelude,
        flags=list(source.flags if source else flags),
        launches=[_launch_terms(each, names, scratch, buffers) for each, names in named if each],
        sources={each.name: each.sha256 for each in (source.files if source else ())},
    )


def _define_terms(value: object) -> DefineTerms:
    if isinstance(value, Suffixed):
        return DefineTerms(number=value.number.term, text=value.suffix)
    if isinstance(value, Symbol) or (isinstance(value, int) and abs(value) < 2**62):
        return DefineTerms(number=term_of(value))
    return DefineTerms(text=str(value))


def _launch_terms(
    launch: Launch, names: Sequence[str], scratch: dict[str, Any], buffers: dict[str, str]
) -> LaunchTerms:
    """`buffers` has the exported name of each buffer that some launch takes as a pointer."""

    def argument_terms(argument: Any, name: str) -> ArgumentTerms:
        if isinstance(argument, LocalMemory):
            return ArgumentTerms(kind="local", name=name, bytes=term_of(argument.nbytes))
        if isinstance(argument, TiledMap):
            size = term_of(scratch.get(argument.buffer, 0))
            terms = _map_terms(argument, buffers.get(argument.buffer, argument.buffer))
            return ArgumentTerms(kind="tensor_map", name=name, bytes=size, tensor_map=terms)
        if not isinstance(argument, str):
            return _scalar_terms(argument, name)
        size = term_of(scratch.get(argument, 0))
        kind: Any = "scratch" if argument in scratch else "buffer"
        return ArgumentTerms(kind=kind, name=name or argument, bytes=size)

    return LaunchTerms(
        kernel=launch.kernel,
        grid=[term_of(each) for each in (*launch.grid, 1, 1)[:3]],
        workgroup=[term_of(each) for each in (*launch.workgroup, 1, 1)[:3]],
        shared_bytes=term_of(launch.shared_bytes),
        arguments=list(map(argument_terms, launch.arguments, names or itertools.repeat(""))),
    )


def _map_terms(tiled: TiledMap, buffer: str) -> MapTerms:
    lists = {n: list(map(term_of, each)) for n, each in vars(tiled).items() if type(each) is tuple}
    return MapTerms.model_validate(vars(tiled) | lists | {"buffer": buffer})


def _scalar_terms(scalar: np.generic | TracedScalar | None, name: str) -> ArgumentTerms:
    if scalar is None:
        return ArgumentTerms(
            kind="scalar", name=name, type="pointer", values=[ValueTerms(number=0)]
        )
    type_name = _TYPE_NAMES.get(scalar.dtype, scalar.dtype.name)
    value, values = scalar.value if isinstance(scalar, TracedScalar) else scalar, []
    if isinstance(value, Symbol):
        values = [ValueTerms(number=value.term)] * _takes_terms(type_name)
    elif value is not None:
        is_term = value.dtype.kind in "biu" and abs(int(value.item())) < 2**62
        number, data = (term_of(value), "") if is_term else (None, value.tobytes().hex())
        values = [ValueTerms(number=number, data=data)]
    return ArgumentTerms(kind="scalar", name=name, type=type_name, values=values)


def _takes_terms(type_name: str) -> bool:
    """C has no type to convert a term to f16 with."""
    return type_name in FORMATS and type_name != "f16"


def general_plan(
    traced: PlanTerms, exact: Sequence[tuple[Shape, PlanTerms]], *, is_probed: bool
) -> PlanTerms | None:
    """The traced plan with its scalars' values, or None unless it gives each of the exact ones.

    A user's function may work from the concrete shape, which tracing cannot see. A scalar that it
    gives is known only at these shapes, unless they were probes and one formula fits them all.
    """
    for shape, plan in exact:
        # Neither a type nor a map is an item of an argument's tuple.
        ours, theirs = (
            [(each.type, each.tensor_map and each.tensor_map.at(shape)) for each in _arguments(one)]
            for one in (traced, plan)
        )
        is_alike = ours == theirs and traced.sources == plan.sources
        if not is_alike or traced.at(shape) != plan.at(shape):
            return None
    general = traced.model_copy(deep=True)
    columns = zip(_arguments(general), *(_arguments(plan) for _, plan in exact), strict=True)
    for argument, *given in (each for each in columns if each[0].kind == "scalar"):
        seen = {shape: each.at(shape) for (shape, _), each in zip(exact, given, strict=True)}
        formulas = _formulas(argument, given, seen) if is_probed and seen else ()
        for value in itertools.chain(argument.values, formulas):
            argument.values = [value]
            if _gives(argument, seen):
                break
        else:
            argument.values = [
                each.values[0].model_copy(update={"when": plan.when})
                for (_, plan), each in zip(exact, given, strict=True)
            ]
    return general


def _arguments(plan: PlanTerms) -> list[ArgumentTerms]:
    return [each for launch in plan.launches for each in launch.arguments]


def _gives(argument: ArgumentTerms, seen: dict[Shape, ExportedArgument]) -> bool:
    try:
        return all(argument.at(shape).data == each.data for shape, each in seen.items())
    except ArithmeticError:
        return False


def _formulas(
    argument: ArgumentTerms, given: Sequence[ArgumentTerms], seen: dict[Shape, ExportedArgument]
) -> Iterator[ValueTerms]:
    """A constant, and then each line through the values over a product of extents."""
    yield given[0].values[0]
    if not _takes_terms(argument.type) or not all(abs(e.value) < 2**53 for e in seen.values()):
        return
    symbols = extents(len(next(iter(seen))))
    for count in range(len(symbols)):
        for axes in itertools.combinations(range(len(symbols)), count + 1):
            points = {math.prod(s[axis] for axis in axes): int(e.value) for s, e in seen.items()}
            # Some line passes through any two points.
            if len(points) > 2:
                (x, y), (next_x, next_y), *_ = sorted(points.items())
                factor = (next_y - y) // (next_x - x)
                if abs(offset := y - factor * x) < 2**53:
                    line = factor * math.prod(symbols[axis] for axis in axes) + offset
                    yield ValueTerms(number=term_of(line))
