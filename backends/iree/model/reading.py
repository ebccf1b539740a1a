"""Reads a model: has the compiler form its dispatches, and groups them by root op."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tiletune.backends.interface import CandidateError
from tiletune.backends.iree.compiler import INPUT_NAME, describe_build, lower
from tiletune.backends.iree.model import mlir
from tiletune.backends.iree.model.dispatches import DispatchGroup
from tiletune.backends.iree.model.executables import describe_executables
from tiletune.backends.iree.model.files import read_source
from tiletune.backends.iree.model.functions import Function, public_functions
from tiletune.backends.iree.model.isolated import Executable
from tiletune.backends.iree.model.mlir import UntunableError
from tiletune.backends.iree.model.roots import Root
from tiletune.backends.iree.model.sizes import (
    ASSUMED_SIZES,
    Site,
    Sized,
    SizeSet,
    known_sites,
    other_shapes,
    size_function,
)
from tiletune.backends.iree.recipe import IreeRecipe
from tiletune.common.errors import InputError, unknown
from tiletune.spaces.dtypes import DTYPES, is_float
from tiletune.spaces.iree.root_ops import ReductionRoot
from tiletune.spaces.iree.targets import compiled_target
from tiletune.spaces.shapes import Shape, format_shape
from tiletune.spaces.targets import TARGETS, Target

# Where the user gives no sizes, every dynamic extent gets the first of these that the model takes.
_ASSUMED_EXTENTS = (16, 64, 256, 1)
_PARAMETER = re.compile(
    r'\.parameter\.named<(?:"([^"]*)"::)?"([^"]*)"(?:> : tensor<((?:\d+x)*)(\w+))?'
)
_QUANTIZATION = re.compile(r"arith\.fpto[su]i \S+ : \w+ to i[48]\b")
_ELEMENT_TYPE = re.compile(r"tensor<(?:[\d?]+x)*(\w+)[>,]")


@dataclass(frozen=True)
class Skipped:
    """`is_kept` says that the user's own spec configures it."""

    name: str
    calls: int
    reason: str
    is_kept: bool = False


@dataclass(frozen=True, kw_only=True)
class Lowered:
    """A model for one target under some flags, before any sizes are known.

    `precision` is the narrowest float type in it, and `parameters` has the bytes of each that it
    loads, by scope and name. `static_sites` are the calls that do not depend on sizes.
    """

    path: Path
    source: bytes
    target: Target
    flags: tuple[str, ...]
    flow: str
    functions: tuple[Function, ...]
    executables: tuple[Executable, ...]
    static_sites: Mapping[str, Site]
    precision: np.dtype[Any]
    parameters: Mapping[str, Mapping[str, int]]

    @property
    def quantizes(self) -> bool:
        """Whether it rounds floats to narrow integers as it runs, as it does activations."""
        return bool(_QUANTIZATION.search(self.flow))

    def function(self, name: str) -> Function:
        by_name = {each.name: each for each in self.functions}
        if (wanted := name.removeprefix("@")) not in by_name:
            raise unknown("function", name, by_name)
        return by_name[wanted]

    def recipe(self, kept: str) -> IreeRecipe:
        """That of the whole model's default build."""
        target, flags = self.target, self.flags
        compiler = describe_build(target, flags)
        return IreeRecipe(
            module=self.source, target=target, compiler=compiler, flags=flags, kept=kept
        )


@dataclass(frozen=True, kw_only=True)
class Model:
    """`functions` are those that were asked for, and `executables` all that they call.

    `sized` has a dynamic function at each set of sizes, by the function's name.
    `function` names the one that was chosen among several.
    """

    lowered: Lowered
    function: str | None
    functions: tuple[Function, ...]
    sized: Mapping[str, Mapping[SizeSet, Sized]]
    executables: tuple[Executable, ...]
    groups: tuple[DispatchGroup, ...]
    skipped: tuple[Skipped, ...]


def compiler_message(error: CandidateError, path: Path) -> InputError:
    return InputError(f"Cannot compile {path}.\n{error.log.replace(INPUT_NAME, str(path)).strip()}")


def _stamp(path: Path) -> tuple[int, ...]:
    """Changes with the file. A large model is read many times in one run."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def model_source(path: Path) -> bytes:
    return _source(path.absolute(), _stamp(path))


@lru_cache(maxsize=1)
def _source(path: Path, stamp: object) -> bytes:
    return read_source(path)


def lower_model(path: Path, target: Target, flags: Sequence[str] = ()) -> Lowered:
    found = _lower(path.absolute(), _stamp(path), compiled_target(target), tuple(flags))
    if isinstance(found, CandidateError):
        raise compiler_message(found, path)
    return replace(found, path=path)


@lru_cache(maxsize=4)
def _lower(
    path: Path, stamp: object, target: Target, flags: tuple[str, ...]
) -> Lowered | CandidateError:
    source = model_source(path)
    try:
        lowering = lower(source, target, flags)
    except CandidateError as error:
        return error
    flow = lowering.flow
    types = [DTYPES[name] for name in set(_ELEMENT_TYPE.findall(flow)) if name in DTYPES]
    floats = sorted(filter(is_float, types), key=lambda each: (each.itemsize, each.name))
    with mlir.context() as ir:
        module = ir.Module.parse(flow)
        return Lowered(
            path=path,
            source=source,
            target=target,
            flags=flags,
            flow=flow,
            functions=tuple(public_functions(module)),
            executables=tuple(describe_executables(ir, module, lowering, target)),
            static_sites=known_sites(module),
            precision=floats[0] if floats else DTYPES["f32"],
            parameters=_parameters(flow),
        )


def _parameters(flow: str) -> dict[str, dict[str, int]]:
    """One whose type NumPy lacks gets 0 bytes."""
    found: dict[str, dict[str, int]] = {}
    for scope, name, extents, element in _PARAMETER.findall(flow):
        size = DTYPES[element].itemsize if element in DTYPES else 0
        found.setdefault(scope, {})[name] = size * math.prod(map(int, extents.split("x")[:-1]))
    return found


def read_model(
    path: Path,
    target: Target = TARGETS["cpu"],
    flags: Sequence[str] = (),
    *,
    function: str | None = None,
    sizes: Mapping[str, Sequence[Sequence[Shape]]] | None = None,
) -> Model:
    """`sizes` gives, for a function, the shapes of its inputs in each of several sets."""
    lowered = lower_model(path, target, flags)
    functions = (lowered.function(function),) if function else lowered.functions
    sized = {
        each.name: _size(lowered.flow, each, tuple(map(tuple, (sizes or {}).get(each.name, ()))))
        for each in functions
        if each.is_dynamic
    }
    calls = sum((Counter(each.calls) for each in functions), Counter[str]())
    called = [
        _with_sites(each, calls[each.symbol], lowered, sized)
        for each in lowered.executables
        if calls[each.symbol]
    ]
    # With one function, naming it changes nothing, and must not change the results' key.
    chosen = functions[0].name if len(functions) < len(lowered.functions) else None
    groups, skipped = _group(called, lowered, chosen)
    return Model(
        lowered=lowered,
        function=chosen,
        functions=functions,
        sized=sized,
        executables=tuple(called),
        groups=tuple(groups),
        skipped=tuple(skipped),
    )


def _size(flow: str, function: Function, given: Sequence[Sequence[Shape]]) -> dict[SizeSet, Sized]:
    found = {}
    for number, shapes in enumerate(given, 1):
        try:
            found[SizeSet.given(number)] = size_function(flow, function, shapes)
        except UntunableError as why:
            listed = ", ".join(map(format_shape, shapes))
            raise InputError(f"{function.name} refuses inputs of {listed}: {why}.") from None
    for name, shapes in other_shapes(function, given[0]).items() if given else ():
        with contextlib.suppress(UntunableError):
            found[SizeSet(name)] = size_function(flow, function, shapes)
    for extent in () if given else _ASSUMED_EXTENTS:
        extents = (each.extents if each else () for each in function.arguments)
        assumed = [tuple(size or extent for size in each) for each in extents]
        with contextlib.suppress(UntunableError):
            return {ASSUMED_SIZES: size_function(flow, function, assumed)}
    return found


def _with_sites(
    found: Executable, calls: int, lowered: Lowered, sized: Mapping[str, Mapping[SizeSet, Sized]]
) -> Executable:
    sites = {
        sizes: each.sites[found.symbol]
        for sets in sized.values()
        for sizes, each in sets.items()
        if found.symbol in each.sites
    }
    if found.symbol in lowered.static_sites:
        sites = {SizeSet.given(1): lowered.static_sites[found.symbol]}
    elif any(each.is_given for each in sites):
        sites.pop(ASSUMED_SIZES, None)
    return replace(found, calls=calls, sites=sites)


def _group(
    called: Sequence[Executable], lowered: Lowered, function: str | None
) -> tuple[list[DispatchGroup], list[Skipped]]:
    groups: dict[object, DispatchGroup] = {}
    skipped = []
    for executable in called:
        root = executable.root
        if not isinstance(root, Root) or not executable.sites:
            unknown_sizes = "its sizes or arguments depend on the data"
            reason = unknown_sizes if isinstance(root, Root) else root
            skipped.append(Skipped(executable.name, executable.calls, reason))
            continue
        # A config for rows that several ops share is written for just those ops.
        shares_rows = isinstance(root.op, ReductionRoot) and root.op.shares_rows
        key = root.matcher, shares_rows and root.form, ASSUMED_SIZES in executable.sites
        group = groups.get(key) or DispatchGroup(
            origin=str(lowered.path),
            flags=lowered.flags,
            function=function,
            root=root.op,
            matcher=root.matcher,
            forms=(),
            precision=DTYPES.get(root.rounding, DTYPES["f32"]),
            executables=(),
        )
        forms = {form.guard: form for form in (*group.forms, root.form)}
        executables = (*group.executables, executable)
        groups[key] = replace(group, forms=tuple(forms.values()), executables=executables)
    return list(groups.values()), skipped
