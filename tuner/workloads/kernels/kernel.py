"""`Kernel`: a user's own kernel, described in Python."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields, replace
from functools import cache, cached_property, partial
from typing import Any, cast

import numpy as np

from tiletune.common.display import Shown
from tiletune.common.errors import InputError, located
from tiletune.spaces.buffers import Buffer, as_pairs
from tiletune.spaces.config import Value
from tiletune.spaces.dtypes import is_float
from tiletune.spaces.shape_lists import expand_shapes
from tiletune.spaces.shapes import Shape, parse_shape
from tiletune.spaces.tolerance import Limit, require_valid_limits
from tiletune.spaces.verification import Expected
from tiletune.workloads.kernels import arguments as parts
from tiletune.workloads.kernels.description import (
    describe_job,
    size_depends_on_config,
    workloads_of,
)
from tiletune.workloads.kernels.formulas import Formula, FormulaLike
from tiletune.workloads.kernels.geometry import Extents
from tiletune.workloads.kernels.host_arrays import as_array, is_array
from tiletune.workloads.kernels.job import SIZE_NAMES, Job, JobWorkload
from tiletune.workloads.kernels.judging import Verifier
from tiletune.workloads.kernels.references import call_reference, expectations
from tiletune.workloads.kernels.steps import Step
from tiletune.workloads.kernels.tensor_maps import TensorMap, describe_maps
from tiletune.workloads.kernels.variants import scalars_besides_extents, unchanging_scalars

Named = Mapping[str, Any] | Sequence[Any]
SourceLike = str | os.PathLike[str]
_PYTHON_SCALARS = {bool: np.bool_, int: np.int32, float: np.float32, complex: np.complex64}


@dataclass(frozen=True, eq=False)
class Kernel(Shown):
    """A CUDA, HIP or OpenCL kernel for `tune`. docs/your-own-kernel.md describes each field."""

    name: str
    source: SourceLike | Sequence[SourceLike] | Callable[..., Any]
    _: KW_ONLY
    parameters: Mapping[str, Iterable[Value] | str]
    arguments: Named | Callable[..., Named]
    rules: Mapping[str, FormulaLike] | Sequence[FormulaLike] = ()
    default: Mapping[str, Value] = field(default_factory=dict)
    size: Extents = None
    sizes: Sequence[str | int | Sequence[int]] = ()
    dimensions: Sequence[str] = ()
    workgroup: Extents = None
    grid: Extents = None
    grid_divisors: Extents = None
    shared_bytes: FormulaLike = 0
    outputs: Sequence[str | int] = ()
    in_place: Sequence[str | int] = ()
    constants: Mapping[str, Any] = field(default_factory=dict)
    reference: Callable[..., Any] | None = None
    expected: Named | None = None
    atol: Limit = None
    rtol: Limit = None
    language: str | None = None
    defines: Mapping[str, Value | Callable[..., Value] | Mapping[str, FormulaLike]] = field(
        default_factory=dict
    )
    flags: Sequence[str] | Callable[..., Any] = ()
    include_dirs: Sequence[str | os.PathLike[str]] = ()
    verify: Callable[..., Any] | None = None
    check: bool = True
    steps: Sequence[Step] = ()
    metrics: Mapping[str, FormulaLike] = field(default_factory=dict)
    fixed_inputs: Sequence[str | int] = ()

    def __post_init__(self) -> None:
        # A caller that passes its own optional arguments on gives None for those that it lacks.
        for each in fields(self):
            if getattr(self, each.name) is None and each.default is not None:
                usual = each.default_factory() if callable(each.default_factory) else each.default
                if usual is MISSING:
                    raise InputError(f"A Kernel needs `{each.name}`, which is None.")
                if not isinstance(usual, bool):
                    object.__setattr__(self, each.name, usual)
        if not isinstance(self.default, Mapping):
            raise InputError("`default` maps the names of parameters to values, as a dict does.")
        if self.reference and self.expected is not None:
            raise InputError("Give `reference` or `expected`, and not both.")
        for name, function in (("reference", self.reference), ("verify", self.verify)):
            if function is not None and not callable(function):
                raise InputError(f"{name} must be a function that names the arguments it reads.")
        require_valid_limits(self.atol, self.rtol)
        if len(self._shapes) > 1 and not callable(self.arguments):
            raise InputError("With several sizes, `arguments` is a function of the size.")
        _ = self._job

    @cached_property
    def _shapes(self) -> list[Shape]:
        if self.size is None or size_depends_on_config(self):
            return expand_shapes(self.sizes)
        return [parse_shape(cast(Any, self.size))]

    @cached_property
    def _names(self) -> tuple[str, ...]:
        return (*self.parameters, *self.defines, *self.dimensions, *SIZE_NAMES)

    @cached_property
    def _job(self) -> Job:
        unchanging = cache(partial(unchanging_scalars, self._arguments_at))

        def fixed_scalars(arguments: parts.Arguments, shape: Shape) -> Mapping[str, np.generic]:
            if callable(self.arguments) and shape:
                return unchanging(len(shape))
            return scalars_besides_extents(arguments, shape)

        job = describe_job(self, self._arguments_at, self._shapes)
        may_have_maps = callable(self.arguments) or any(
            isinstance(each, TensorMap) for each in _named(self.arguments).values()
        )
        return replace(job, fixed_scalars=fixed_scalars, may_have_maps=may_have_maps)

    def workloads(self, shape: Shape | None) -> list[JobWorkload]:
        if shape and shape not in self._shapes and not callable(self.arguments):
            raise InputError(
                "For any size but the kernel's own, `arguments` must be a function of the size."
            )
        return workloads_of(self._job, [shape] if shape else self._shapes)

    def _arguments_at(self, shape: Shape) -> parts.Arguments:
        given = _named(self.arguments(*shape) if callable(self.arguments) else self.arguments)
        expected = {n: v for n, v in _named(self.expected or {}, given).items() if v is not None}
        outputs, in_place = (
            parts.chosen_arguments(e, given) for e in (self.outputs, self.in_place)
        )
        in_place += [
            name for name in parts.chosen_arguments([*expected], given) if name not in outputs
        ]
        if self.check and not (outputs or in_place):
            raise InputError("Name the arrays that the kernel writes, in `outputs` or `in_place`.")
        verifier = self._verifier(given, expected)
        # Kernel Tuner's form of `verify` compares with the expected arrays by itself.
        has_values = bool(self.reference or expected) and not (verifier and verifier.takes_lists)
        has_answer = bool(has_values or verifier)
        # With no answer, it takes a run of the default to tell which elements can be poisoned.
        roles = dict.fromkeys(outputs, "output" if has_answer else "inout")
        roles |= dict.fromkeys(in_place, "inout")

        def answer(values: dict[str, Any], written: Sequence[Buffer]) -> dict[str, Expected]:
            found = call_reference(self.reference, values, given) if self.reference else expected
            return expectations(found, written, self.atol, self.rtol, is_verified=bool(verifier))

        reference = self.reference
        passed = {n: self._argument(n, v, roles.get(n, "input")) for n, v in given.items()}
        maps = {
            name: each if isinstance(each.array, str) else replace(each, array=name)
            for name, each in given.items()
            if isinstance(each, TensorMap)
        }
        return parts.Arguments(
            passed=passed,
            maps=describe_maps(maps, passed, self._names),
            symbols={n: _array(f"constant {n}", v, "input") for n, v in self.constants.items()},
            expected=answer if has_values else None,
            reference=(lambda: reference) if reference else None,
            verifier=verifier,
            compared=tuple(roles),
            outputs=() if has_answer else tuple(n for n in outputs if n not in in_place),
            fixed=parts.chosen_arguments(self.fixed_inputs, given),
        )

    def _verifier(self, given: Mapping[str, Any], expected: Mapping[str, Any]) -> Verifier | None:
        if self.verify is None:
            return None
        atol = (
            max(self.atol.values(), default=None) if isinstance(self.atol, Mapping) else self.atol
        )
        verifier = Verifier(self.verify, list(given), self._names, expected, atol)
        return verifier if verifier.takes_lists else Verifier(self.verify, list(given), self._names)

    def _argument(self, name: str, value: Any, role: str) -> parts.Argument:
        if isinstance(value, TensorMap):
            if isinstance(value.array, str) and role != "input":
                raise InputError(f"{name!r} maps {value.array!r}, so name that as the output.")
            value = None if isinstance(value.array, str) else value.array
        if is_array(value) or not callable(value):
            return self._fixed_argument(name, value, role)
        formula = Formula(value, self._names, f"arguments[{name!r}]")

        def make(values: Mapping[str, Any]) -> parts.FixedArgument:
            made = formula.value(values)
            if isinstance(made, parts.Local):
                raise InputError(f"{formula.where}: give the function to Local, as its size.")
            if isinstance(made, TensorMap):
                raise InputError(f"{formula.where}: give functions to TensorMap, as its fields.")
            # An output may be left out for some configs.
            return self._fixed_argument(name, made, "input" if made is None else role)

        return parts.VaryingArgument(formula.reads, make, role)

    def _fixed_argument(self, name: str, value: Any, role: str) -> parts.FixedArgument:
        where = f"arguments[{name!r}]"
        if is_array(value):
            with located(where):
                value = as_array(value)
            if value.ndim or role != "input":
                return _array(name, value, role)
        if role != "input":
            raise InputError(f"{where} is written by the kernel, and so must be a NumPy array.")
        if value is None:
            return parts.NullArgument()
        if isinstance(value, parts.Local):
            return parts.LocalArgument(Formula(value.nbytes, self._names, where))
        if isinstance(value, parts.Scratch):
            return parts.ScratchArgument(Formula(value.nbytes, self._names, where))
        if type(value) in _PYTHON_SCALARS:
            dtype = np.dtype(_PYTHON_SCALARS[type(value)])
            value = (
                dtype.type(value) if dtype.kind == "c" else parts.typed_scalar(value, dtype, where)
            )
        if not isinstance(value, np.generic | np.ndarray):
            raise InputError(f"{where} is a {type(value).__name__}, not a NumPy array or a number.")
        return parts.ScalarArgument(value.dtype, cast(np.generic, np.asarray(value)[()]))


def _named(given: Named, names: Iterable[str] = ()) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    labels = [*names] or list(map(parts.place_name, range(len(given))))
    if len(labels) != len(given):
        raise InputError(f"A list of expected arrays needs {len(labels)} items; None skips one.")
    return dict(zip(labels, given, strict=True))


def _array(name: str, given: Any, role: Any) -> parts.ArrayArgument:
    array = as_array(given)
    if not array.size or not (array.dtype.kind in "biuVc" or is_float(array.dtype)):
        raise InputError(f"{name!r} is empty or holds {array.dtype}, which no kernel takes.")
    # A kernel that indexes by columns expects such an array's memory as it lies.
    if array.ndim > 1 and array.flags.f_contiguous and not array.flags.c_contiguous:
        raise InputError(
            f"{name!r} is in Fortran order. Pass np.ascontiguousarray of it, or its transpose."
        )
    is_complex, array = array.dtype.kind == "c", as_pairs(array)
    buffer = Buffer(name, array.shape, array.dtype, role, is_complex)
    return parts.ArrayArgument(buffer, array.copy, supplied=True)
