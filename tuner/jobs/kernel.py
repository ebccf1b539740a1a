"""`Kernel`: a user's own kernel, described in Python."""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

from tiletune.jobs import arguments as parts
from tiletune.jobs.formulas import Formula, FormulaLike
from tiletune.jobs.geometry import Extents, make_geometry
from tiletune.jobs.includes import gather_source
from tiletune.jobs.job import SIZE_NAMES, Job, JobWorkload
from tiletune.jobs.search_space import checked_name, checked_value, make_parameters, name_rules
from tiletune.spaces.config import Value
from tiletune.spaces.dtypes import is_float
from tiletune.spaces.errors import InputError, choose, located, unknown
from tiletune.spaces.shape_lists import expand_shapes
from tiletune.spaces.shapes import Shape, format_shape, parse_shape
from tiletune.spaces.verification import Expected
from tiletune.spaces.workload import Buffer, KernelSource, Language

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
        # With no answer to hold it against, poison that stays would only mark what is unwritten.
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


def describe_job(
    given: Any, arguments: Callable[[Shape], parts.Arguments], origin: Path | None = None
) -> Job:
    """`given` has the fields of a Kernel, as a job file does too."""
    base = origin.parent if origin else Path()
    is_text = isinstance(given.source, str) and not origin and re.search("[\n{]", given.source)
    with located("source"):
        flags = [given.flags] if isinstance(given.flags, str) else given.flags
        source = gather_source(
            given.source if is_text else base / given.source,
            flags,
            map(Path, given.include_dirs),
            base,
        )
    parameters = make_parameters(given.parameters)
    with located("defines"):
        defines = {checked_name(n): checked_value(value) for n, value in given.defines.items()}
    names = (*given.parameters, *defines, *given.dimensions, *SIZE_NAMES)
    rules = name_rules(given.rules)
    return Job(
        kernel=given.name,
        language=find_language(given.language, source),
        source=source,
        parameters=parameters,
        rules={name: Formula(rule, names, f"rules.{name}") for name, rule in rules.items()},
        default=given.default,
        defines=defines,
        geometry=make_geometry(
            names,
            workgroup=given.workgroup,
            grid=given.grid,
            grid_divisors=given.grid_divisors,
            shared_bytes=given.shared_bytes,
        ),
        dimensions=tuple(given.dimensions),
        arguments=arguments,
        tolerance=(given.atol, given.rtol),
        origin=str(origin or ""),
    )


def workloads_of(job: Job, shapes: Sequence[Shape]) -> list[JobWorkload]:
    if not shapes and job.geometry.counts == "divisors":
        raise InputError("Give `grid`, or the `size` that the workgroups are to cover.")
    return [JobWorkload(job, shape) for shape in shapes or [()]]


def find_language(given: str | None, source: KernelSource) -> Language:
    if given:
        return cast(Language, choose("language", given, ("cuda", "opencl")))
    text = "\n".join([source.text, *source.headers.values()])
    is_cuda = "__global__" in text
    if is_cuda == bool(re.search(r"\b(__)?kernel\s+(void|__attribute__)", text)):
        raise InputError("The source does not show its language. Give `language`: cuda or opencl.")
    return "cuda" if is_cuda else "opencl"


def call_reference(
    reference: Callable[..., Any], values: Mapping[str, Any], order: Iterable[str]
) -> Any:
    """By name where its own arguments name the kernel's, and else with all of them in order."""
    own = inspect.signature(reference).parameters.values()
    wanted = [p.name for p in own if p.name in values or p.default is p.empty]
    positional = [values[name] for name in order if name in values]
    if any(p.kind is p.VAR_KEYWORD for p in own):
        return reference(**values)
    if set(wanted) <= values.keys():
        return reference(**{name: values[name] for name in wanted})
    is_variadic = any(p.kind is p.VAR_POSITIONAL for p in own)
    if not set(wanted) & values.keys() and (is_variadic or len(wanted) == len(positional)):
        return reference(*positional)
    missing = next(name for name in wanted if name not in values)
    raise unknown("argument of the reference", missing, values)


def expectations(
    found: Any, written: Sequence[Buffer], atol: float | None, rtol: float | None
) -> dict[str, Expected]:
    """`found` is a dict by name, or an array for each written one. Scratch may go unnamed."""
    buffers = {each.name: each for each in written}
    if not isinstance(found, Mapping):
        arrays = found if isinstance(found, tuple) else (found,)
        if found is None or len(arrays) != len(buffers):
            raise InputError(f"The reference must return {', '.join(buffers)}, or a dict of them.")
        found = dict(zip(buffers, arrays, strict=True))
    for name in found.keys() - buffers.keys():
        raise unknown("output", name, buffers)
    for name, buffer in buffers.items():
        if name not in found and (buffer.role == "output" or not found):
            raise InputError(f"Nothing says what the output {name!r} should be.")
    return {name: parts.expectation(v, buffers[name], atol, rtol) for name, v in found.items()}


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
