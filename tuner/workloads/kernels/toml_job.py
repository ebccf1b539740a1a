"""Reads a TOML job: the fields of a Kernel, with arguments that are described and not given."""

import runpy
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from pydantic import Field, NonNegativeFloat

from tiletune.common.errors import InputError, choose, located, unknown
from tiletune.common.user_files import read_text
from tiletune.spaces.config import Value
from tiletune.spaces.dtypes import DTYPES, parse_dtype
from tiletune.spaces.shape_lists import expand_shapes
from tiletune.spaces.shapes import Shape, parse_shape
from tiletune.spaces.verification import Expected
from tiletune.spaces.workload import Buffer
from tiletune.workloads.kernels import arguments as parts
from tiletune.workloads.kernels import fills
from tiletune.workloads.kernels.description import describe_job, workloads_of
from tiletune.workloads.kernels.documents import MAX_FILE_MIB, Table, validated
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.job import JobWorkload, size_constants
from tiletune.workloads.kernels.references import call_reference, expectations

_ROLES = {"input": "input", "output": "output", "in_place": "inout", "constant": "input"}
_Size = int | str


class _Argument(Table):
    name: str
    dtype: str | None = None
    shape: _Size | list[_Size] | None = None
    role: str = "input"
    fill: float | str | None = None
    file: str | None = None
    expected: float | str | None = None
    value: Value | None = None
    local_bytes: _Size | None = None


class _Job(Table):
    name: str = Field(alias="kernel")
    source: str
    language: str | None = None
    parameters: dict[str, list[Value] | str | Value]
    arguments: list[_Argument]
    rules: list[str] | dict[str, str] = []
    default: dict[str, Value] = {}
    size: _Size | list[int] | None = None
    sizes: list[_Size | list[int]] = []
    dimensions: list[str] = []
    workgroup: _Size | list[_Size] | None = None
    grid: _Size | list[_Size] | None = None
    grid_divisors: _Size | list[_Size] | None = None
    shared_bytes: _Size = 0
    reference: str | None = None
    atol: NonNegativeFloat | None = None
    rtol: NonNegativeFloat | None = None
    defines: dict[str, Value] = {}
    flags: list[str] | str = []
    include_dirs: list[str] = []


def load(path: Path, shape: Shape | None) -> list[JobWorkload]:
    text = read_text(path, max_mib=MAX_FILE_MIB)
    with located(str(path)):
        try:
            given = validated(_Job, tomllib.loads(text))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"It is not valid TOML: {error}.") from None
        job = describe_job(given, partial(_arguments, given, path.parent), path)
        shapes = expand_shapes(given.sizes if given.size is None else [given.size])
        return workloads_of(job, [shape] if shape else shapes)


def _arguments(job: _Job, folder: Path, shape: Shape) -> parts.Arguments:
    constants = size_constants(shape, job.dimensions) | job.defines
    has_answer = bool(job.reference) or any(each.expected is not None for each in job.arguments)
    passed: dict[str, parts.Argument] = {}
    symbols, written, answers = {}, [], {}
    for each in job.arguments:
        with located(f"argument {each.name!r}"):
            if each.name in passed or each.name in symbols:
                raise InputError("Two arguments have this name.")
            argument = _argument(each, folder, constants, (*job.parameters, *constants), has_answer)
            if isinstance(argument, parts.ArrayArgument) and each.role.lower() == "constant":
                symbols[each.name] = argument
                continue
            passed[each.name] = argument
            if isinstance(argument, parts.ArrayArgument) and argument.buffer.role != "input":
                written.append(argument.buffer)
                if each.expected is not None:
                    answers[each.name] = _answer(each.expected, argument.buffer, folder, constants)
            elif each.expected is not None:
                raise InputError('With `expected`, the role must be "output" or "in_place".')
    if job.reference and answers:
        raise InputError("Give `reference` or `expected`, and not both.")

    def answer(values: dict[str, Any]) -> dict[str, Expected]:
        found = {name: make() for name, make in answers.items()}
        if job.reference:
            found = _run_reference(folder, job.reference, constants | values, passed)
        return expectations(found, written, job.atol, job.rtol)

    declared = tuple(each.name for each in job.arguments if each.role.strip().lower() == "output")
    return parts.Arguments(
        passed=passed,
        symbols=symbols,
        expected=answer if has_answer and written else None,
        compared=tuple(each.name for each in written),
        outputs=() if has_answer else declared,
    )


def _argument(
    given: _Argument,
    folder: Path,
    constants: dict[str, Any],
    names: tuple[str, ...],
    has_answer: bool,
) -> parts.Argument:
    kinds = (given.value, given.local_bytes, given.file or given.shape)
    if sum(each is not None for each in kinds) != 1:
        raise InputError("Give exactly one of: value, local_bytes, shape or file.")
    if given.value is None and given.local_bytes is None:
        return _array(given, folder, constants, has_answer)
    for key in {"role", "fill"} & given.model_fields_set:
        raise InputError(f"Only an array has a {key}.")
    if given.local_bytes is not None:
        return parts.LocalArgument(Formula(given.local_bytes, names, "local_bytes"))
    dtype = DTYPES[parse_dtype(given.dtype or "f32", DTYPES)]
    return parts.ScalarArgument(dtype, Formula(str(given.value), names, given.name))


def _array(
    given: _Argument, folder: Path, constants: dict[str, Any], has_answer: bool
) -> parts.ArrayArgument:
    role: Any = _ROLES[choose("role", given.role, _ROLES)]
    # With no answer, it takes a run of the default to tell which elements can be poisoned.
    role = "inout" if role == "output" and not has_answer else role
    dtype, shape = DTYPES[parse_dtype(given.dtype or "f32", DTYPES)], cast(Shape, ())
    if given.shape is not None:
        extents = given.shape if isinstance(given.shape, list) else [given.shape]
        shape = parse_shape([Formula(e, constants, "shape").count(constants) for e in extents])
    if given.file:
        if given.fill is not None:
            raise InputError("Give `fill` or `file`, and not both.")
        path = folder / given.file
        stored = fills.open_array(path)
        buffer = Buffer(
            given.name, shape or stored.shape, dtype if given.dtype else stored.dtype, role
        )
        return parts.ArrayArgument(buffer, partial(fills.file_fill, buffer, stored, path))
    buffer = Buffer(given.name, shape, dtype, role)
    fill = ("random" if role == "input" else 0) if given.fill is None else given.fill
    if str(fill).lower() in ("random", "random-positive"):
        make = partial(fills.random_fill, buffer, 100 if dtype.kind in "iu" else 1)
        return parts.ArrayArgument(buffer, make, random=str(fill).lower() == "random")
    formula = Formula(fill, (*constants, fills.INDEX), "fill")
    make = partial(fills.formula_fill, buffer, formula, constants)
    return parts.ArrayArgument(buffer, make, unfilled=given.fill is None)


def _answer(
    given: float | str, buffer: Buffer, folder: Path, constants: dict[str, Any]
) -> Callable[[], Any]:
    if str(given).lower().endswith(".npy"):
        return partial(np.array, fills.open_array(folder / str(given)))
    formula = Formula(given, (*constants, fills.INDEX), "expected")
    return partial(fills.formula_fill, buffer, formula, constants)


def _run_reference(folder: Path, given: str, values: dict[str, Any], order: Any) -> Any:
    file, _, name = given.rpartition(":")
    with located("reference"):
        if not file or not (folder / file).is_file():
            raise InputError(
                f"Expected FILE.py:FUNCTION, of a file that exists, and got {given!r}."
            )
        try:
            found = runpy.run_path(str(folder / file))
            if name not in found:
                raise unknown("function", name, (n for n, v in found.items() if callable(v)))
            return call_reference(found[name], values, order)
        except InputError:
            raise
        # The user's own code may raise anything.
        except Exception as error:
            raise InputError(f"{given} failed: {type(error).__name__}: {error}") from error
