"""A kernel's arguments at one problem size, and what its outputs must become."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from tiletune.common.errors import InputError, unknown
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.symbols import Symbol, TracedScalar, UntraceableError
from tiletune.spaces.verification import Expected
from tiletune.spaces.workload import Buffer
from tiletune.workloads.kernels.formulas import Formula, FormulaLike
from tiletune.workloads.kernels.judging import Verifier

_KEPT_ARRAYS = 4


@dataclass(frozen=True)
class Local:
    """An OpenCL `__local` pointer argument. Its size is a number, an expression or a function."""

    nbytes: FormulaLike


@dataclass(frozen=True)
class Scratch:
    """Device memory that starts as garbage and is not checked. Its size is a formula."""

    nbytes: FormulaLike


@dataclass(frozen=True)
class ArrayArgument:
    """An array of a kernel. `make` is called only once the problem is known to fit.

    A `random` array has generated values, so finalists may also be checked on other values in it.
    An `unfilled` array starts as zeros only because the user gave no contents. A `supplied`
    array holds the user's own data, whose structure other values must keep.
    """

    buffer: Buffer
    make: Callable[[], Array]
    random: bool = False
    unfilled: bool = False
    supplied: bool = False

    def with_role(self, role: Any) -> "ArrayArgument":
        return replace(self, buffer=replace(self.buffer, role=role))


@dataclass(frozen=True)
class ScalarArgument:
    dtype: np.dtype[Any]
    value: Formula | np.generic

    def at(self, values: Mapping[str, Any]) -> np.generic:
        if isinstance(self.value, np.generic):
            return self.value
        return typed_scalar(self.value.value(values), self.dtype, self.value.where)

    def traced(self, values: Mapping[str, Any]) -> TracedScalar:
        """A number that was given may have been worked out from the size, so it says nothing."""
        with suppress(UntraceableError, InputError):
            if isinstance(self.value, Formula):
                value = self.value.on_symbols(values)
                if not isinstance(value, Symbol):
                    value = typed_scalar(value, self.dtype, self.value.where)
                return TracedScalar(self.dtype, value)
        return TracedScalar(self.dtype, None)


@dataclass(frozen=True)
class LocalArgument:
    nbytes: Formula


@dataclass(frozen=True)
class ScratchArgument:
    nbytes: Formula


class NullArgument:
    pass


FixedArgument = ArrayArgument | ScalarArgument | LocalArgument | ScratchArgument | NullArgument


@dataclass(frozen=True)
class VaryingArgument:
    """`make` gets the values of `reads`. An array that it gives is to have the `role`."""

    reads: tuple[str, ...]
    make: Callable[[Mapping[str, Any]], FixedArgument]
    role: str
    _latest: dict[str, FixedArgument] = field(default_factory=dict, compare=False)

    def resolve(self, values: Mapping[str, Any]) -> FixedArgument:
        read = {name: values[name] for name in self.reads}
        if (key := repr(read)) not in self._latest:
            if len(self._latest) >= _KEPT_ARRAYS:
                del self._latest[next(iter(self._latest))]
            self._latest[key] = self.make(read)
        made = self._latest[key]
        return made.with_role(self.role) if isinstance(made, ArrayArgument) else made


Argument = FixedArgument | VaryingArgument


@dataclass(frozen=True, kw_only=True)
class JobMap:
    """A tensor map over the argument `buffer`.

    `sizes` has, by their group, the formulas of all that may follow the config or the shape. The
    group `array` multiplies to the buffer's bytes. With no `strides`, the tensor is dense.
    """

    buffer: str
    sizes: Mapping[str, tuple[Formula, ...]]
    interleave: int
    oob_fill: str


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """`symbols` are arrays for CUDA's `__constant__` variables of those names.

    `expected` takes the arrays and scalars by name, and the buffers that are `compared`. With
    neither it nor a `verifier`, the default config's output is the right answer in those.
    `reference` loads the function behind `expected`, if it has one. `outputs` and
    `optional_outputs` are those of a `Case`. The `fixed` arrays never get other contents.

    The kernel gets each of `maps` in place of the passed argument of its name. That is its array,
    or a null pointer where it maps another argument, so the checks need not know of maps.
    """

    passed: Mapping[str, Argument]
    symbols: Mapping[str, ArrayArgument] = field(default_factory=dict)
    maps: Mapping[str, JobMap] = field(default_factory=dict)
    expected: Callable[[dict[str, Any], Sequence[Buffer]], Mapping[str, Expected]] | None
    reference: Callable[[], Callable[..., Any]] | None = None
    verifier: Verifier | None = None
    is_unchecked: bool = False
    compared: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    optional_outputs: tuple[str, ...] = ()
    fixed: Sequence[str] = ()

    def without_checks(self) -> "Arguments":
        """Outputs keep the contents that they were given. If none is named, any may be written."""
        roles = {
            name: each.buffer.role if isinstance(each, ArrayArgument) else each.role
            for name, each in self.passed.items()
            if isinstance(each, ArrayArgument | VaryingArgument)
        }
        written = [name for name, role in roles.items() if role != "input"] or list(roles)
        passed = dict(self.passed)
        for name in written:
            if isinstance(each := passed[name], ArrayArgument):
                passed[name] = each.with_role("inout")
            elif isinstance(each, VaryingArgument):
                passed[name] = replace(each, role="inout")
        outputs = (*self.outputs, *(name for name, role in roles.items() if role == "output"))
        return Arguments(
            passed=passed,
            symbols=self.symbols,
            maps=self.maps,
            expected=None,
            is_unchecked=True,
            outputs=outputs,
        )


def place_name(place: int) -> str:
    """For an argument that the user gave no name."""
    return f"argument_{place}"


def chosen_arguments(wanted: Sequence[str | int], names: Collection[str]) -> list[str]:
    """Each is wanted by its name or by its place."""
    by_place: dict[str | int, str] = dict(enumerate(names))
    found = [by_place.get(e, str(e)) for e in ([wanted] if isinstance(wanted, str) else wanted)]
    for name in found:
        if name not in names:
            raise unknown("argument", name, names)
    return found


def typed_scalar(value: Any, dtype: np.dtype[Any], where: str) -> np.generic:
    try:
        scalar = cast(np.generic, np.array(value, dtype=dtype)[()])
        if np.ndim(scalar) == 0 and (is_float(dtype) or scalar == value):
            return scalar
    except (OverflowError, TypeError, ValueError):
        pass
    raise InputError(f"{where}: {value!r} is no value of the type {dtype}.")
