"""`Kernel`: a user's own kernel, described in Python."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np

from tiletune.common.errors import InputError, unknown
from tiletune.spaces.config import Value
from tiletune.spaces.dtypes import is_float
from tiletune.spaces.shape_lists import expand_shapes
from tiletune.spaces.shapes import Shape, format_shape, parse_shape
from tiletune.spaces.verification import Expected
from tiletune.spaces.workload import Buffer
from tiletune.workloads.kernels import arguments as parts
from tiletune.workloads.kernels.description import describe_job, workloads_of
from tiletune.workloads.kernels.formulas import Formula, FormulaLike
from tiletune.workloads.kernels.geometry import Extents
from tiletune.workloads.kernels.job import SIZE_NAMES, Job, JobWorkload
from tiletune.workloads.kernels.references import call_reference, expectations

Named = Mapping[str, Any] | Sequence[Any]
_PYTHON_SCALARS = {bool: np.bool_, int: np.int32, float: np.float32}


@dataclass(frozen=True, eq=False)
class Kernel:
    """A CUDA or OpenCL kernel for `tune`. docs/your-own-kernel.md describes each field."""

    name: str
    source: str | os.PathLike[str]
    _: KW_ONLY
    parameters: Mapping[str, Iterable[Value] | str]
    arguments: Named | Callable[..., Named]
    rules: Mapping[str, FormulaLike] | Sequence[FormulaLike] = ()
    default: Mapping[str, Value] = field(default_factory=dict)
    size: str | int | Sequence[int] | None = None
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
    atol: float | None = None
    rtol: float | None = None
    language: str | None = None
    defines: Mapping[str, Value] = field(default_factory=dict)
    flags: Sequence[str] = ()
    include_dirs: Sequence[str | os.PathLike[str]] = ()

    def __post_init__(self) -> None:
        if self.reference and self.expected is not None:
            raise InputError("Give `reference` or `expected`, and not both.")
        if not (self.atol or 0) >= 0 or not (self.rtol or 0) >= 0:
            raise InputError("atol and rtol cannot be negative.")
        if len(self._shapes) > 1 and not callable(self.arguments):
            raise InputError("With several sizes, `arguments` is a function of the size.")
        _ = self._job

    @cached_property
    def _shapes(self) -> list[Shape]:
        return [parse_shape(self.size)] if self.size is not None else expand_shapes(self.sizes)

    @cached_property
    def _names(self) -> tuple[str, ...]:
        return (*self.parameters, *self.defines, *self.dimensions, *SIZE_NAMES)

    @cached_property
    def _job(self) -> Job:
        return describe_job(self, self._arguments_at)

    def workloads(self, shape: Shape | None) -> list[JobWorkload]:
        if shape and shape not in self._shapes and not callable(self.arguments):
            raise InputError(
                f"For the size {format_shape(shape)}, `arguments` must be a function of the size."
            )
        return workloads_of(self._job, [shape] if shape else self._shapes)

    def _arguments_at(self, shape: Shape) -> parts.Arguments:
        given = _named(self.arguments(*shape) if callable(self.arguments) else self.arguments)
        expected = {n: v for n, v in _named(self.expected or {}, given).items() if v is not None}
        outputs, in_place = _chosen(self.outputs, given), _chosen(self.in_place, given)
        in_place += [name for name in _chosen([*expected], given) if name not in outputs]
        if not (outputs or in_place):
            raise InputError("Name the arrays that the kernel writes, in `outputs` or `in_place`.")
        has_answer = bool(self.reference or expected)
        # With no answer, it takes a run of the default to tell which elements can be poisoned.
        roles = dict.fromkeys(outputs, "output" if has_answer else "inout")
        roles |= dict.fromkeys(in_place, "inout")
        passed = {n: self._argument(n, v, roles.get(n, "input")) for n, v in given.items()}
        buffers = [cast(parts.ArrayArgument, passed[name]).buffer for name in roles]

        def answer(values: dict[str, Any]) -> dict[str, Expected]:
            found = call_reference(self.reference, values, given) if self.reference else expected
            return expectations(found, buffers, self.atol, self.rtol)

        return parts.Arguments(
            passed=passed,
            symbols={n: _array(f"constant {n}", v, "input") for n, v in self.constants.items()},
            expected=answer if has_answer else None,
            compared=tuple(roles),
            outputs=() if has_answer else tuple(n for n in outputs if n not in in_place),
        )

    def _argument(self, name: str, value: Any, role: str) -> parts.Argument:
        where = f"arguments[{name!r}]"
        if isinstance(value, np.ndarray) and (value.ndim or role != "input"):
            return _array(name, value, role)
        if role != "input":
            raise InputError(f"{where} is written by the kernel, and so must be a NumPy array.")
        if isinstance(value, parts.Local):
            return parts.LocalArgument(Formula(value.nbytes, self._names, where))
        if type(value) in _PYTHON_SCALARS:
            value = parts.typed_scalar(value, np.dtype(_PYTHON_SCALARS[type(value)]), where)
        if not isinstance(value, np.generic | np.ndarray):
            raise InputError(f"{where} is a {type(value).__name__}, not a NumPy array or a number.")
        return parts.ScalarArgument(value.dtype, cast(np.generic, np.asarray(value)[()]))


def _named(given: Named, names: Iterable[str] = ()) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    labels = [*names] or [f"argument_{place}" for place in range(len(given))]
    if len(labels) != len(given):
        raise InputError(f"A list of expected arrays needs {len(labels)} items; None skips one.")
    return dict(zip(labels, given, strict=True))


def _chosen(wanted: Sequence[str | int], given: Mapping[str, Any]) -> list[str]:
    by_place: dict[str | int, str] = dict(enumerate(given))
    names = [by_place.get(e, str(e)) for e in ([wanted] if isinstance(wanted, str) else wanted)]
    for name in names:
        if name not in given:
            raise unknown("argument", name, given)
    return names


def _array(name: str, given: Any, role: Any) -> parts.ArrayArgument:
    array = np.asarray(given)
    if not array.size or not (array.dtype.kind in "biuV" or is_float(array.dtype)):
        hint = " View complex numbers as floats." * (array.dtype.kind == "c")
        raise InputError(f"{name!r} is empty or holds {array.dtype}, which no kernel takes.{hint}")
    # A kernel that indexes by columns expects such an array's memory as it lies.
    if array.ndim > 1 and array.flags.f_contiguous and not array.flags.c_contiguous:
        raise InputError(f"{name!r} is in Fortran order. Pass a copy in C order, or its transpose.")
    return parts.ArrayArgument(Buffer(name, array.shape, array.dtype, role), array.copy)
