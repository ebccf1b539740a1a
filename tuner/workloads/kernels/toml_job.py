"""Reads a TOML job: the fields of a Kernel, with arguments that are described and not given."""

import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from pydantic import Field, NonNegativeFloat

from tiletune.common.errors import InputError, choose, located
from tiletune.common.user_files import read_text
from tiletune.spaces.buffers import open_array
from tiletune.spaces.config import Value
from tiletune.spaces.dtypes import DTYPES, is_dtype_name, parse_dtype
from tiletune.spaces.shape_lists import expand_shapes
from tiletune.spaces.shapes import Shape, parse_shape
from tiletune.spaces.verification import Expected
from tiletune.spaces.workload import Buffer
from tiletune.workloads.kernels import arguments as parts
from tiletune.workloads.kernels import fills
from tiletune.workloads.kernels.description import (
    describe_job,
    size_depends_on_config,
    workloads_of,
)
from tiletune.workloads.kernels.documents import MAX_FILE_MIB, StrictModel, validated
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.geometry import as_list
from tiletune.workloads.kernels.job import Job, JobWorkload
from tiletune.workloads.kernels.judging import Verifier
from tiletune.workloads.kernels.references import call_reference, expectations
from tiletune.workloads.kernels.tensor_maps import TensorMap, describe_maps
from tiletune.workloads.kernels.user_functions import load_function, reported

_ROLES = {"input": "input", "output": "output", "in_place": "inout", "constant": "input"}
_Size = int | str


class _TensorMap(StrictModel):
    array: str | None = None
    box: _Size | list[_Size]
    swizzle: _Size = 0
    l2_promotion: _Size = 0
    oob_fill: str = "zero"
    element_strides: _Size | list[_Size] | None = None
    interleave: int = 0
    dims: _Size | list[_Size] | None = None
    strides: _Size | list[_Size] | None = None
    dtype: str | None = None


class _Argument(StrictModel):
    name: str
    dtype: str | None = None
    shape: _Size | list[_Size] | None = None
    role: str = "input"
    fill: float | str | None = None
    file: str | None = None
    expected: float | str | None = None
    value: Value | None = None
    local_bytes: _Size | None = None
    scratch_bytes: _Size | None = None
    null: bool = False
    tensor_map: _TensorMap | None = None


class _Step(StrictModel):
    kernel: str
    arguments: list[str] | None = None
    workgroup: _Size | list[_Size] | None = None
    grid: _Size | list[_Size] | None = None
    grid_divisors: _Size | list[_Size | list[_Size]] | None = None
    shared_bytes: _Size | None = None
    times: _Size = 1


class _Job(StrictModel):
    name: str = Field(alias="kernel")
    source: str | list[str]
    language: str | None = None
    parameters: dict[str, list[Value] | str | Value]
    arguments: list[_Argument]
    rules: list[str] | dict[str, str] = []
    default: dict[str, Value] = {}
    size: _Size | list[_Size] | None = None
    sizes: list[_Size | list[int]] = []
    dimensions: list[str] = []
    workgroup: _Size | list[_Size] | None = None
    grid: _Size | list[_Size] | None = None
    grid_divisors: _Size | list[_Size | list[_Size]] | None = None
    shared_bytes: _Size = 0
    reference: str | None = None
    atol: NonNegativeFloat | dict[str, NonNegativeFloat] | None = None
    rtol: NonNegativeFloat | dict[str, NonNegativeFloat] | None = None
    defines: dict[str, Value | dict[str, Value]] = {}
    flags: list[str] | str = []
    include_dirs: list[str] = []
    verify: str | None = None
    check: bool = True
    steps: list[_Step] = []
    metrics: dict[str, str] = {}
    fixed_inputs: list[str] = []


def load(path: Path, shape: Shape | None) -> list[JobWorkload]:
    text = read_text(path, max_mib=MAX_FILE_MIB)
    with located(str(path)):
        try:
            given = validated(_Job, tomllib.loads(text))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"It is not valid TOML: {error}.") from None
        is_fixed = given.size is not None and not size_depends_on_config(given)
        shapes = expand_shapes(cast(Any, [given.size] if is_fixed else given.sizes))

        def arguments(shape: Shape) -> parts.Arguments:
            return _arguments(given, path.parent, job.constants(shape))

        job: Job = replace(
            describe_job(given, arguments, shapes, path),
            files=_files(given, path),
            may_have_maps=any(each.tensor_map for each in given.arguments),
        )
        return workloads_of(job, [shape] if shape else shapes)


def _files(job: _Job, path: Path) -> tuple[Path, ...]:
    scripts = [each.rpartition(":")[0] for each in (job.reference, job.verify) if each]
    answers = [str(e.expected) for e in job.arguments if str(e.expected).lower().endswith(".npy")]
    arrays = [each.file for each in job.arguments if each.file]
    return tuple(path.parent / each for each in (*scripts, *answers, *arrays))


def _arguments(job: _Job, folder: Path, constants: dict[str, Any]) -> parts.Arguments:
    has_values = bool(job.reference) or any(each.expected is not None for each in job.arguments)
    has_answer = has_values or bool(job.verify)
    passed: dict[str, parts.Argument] = {}
    symbols, written, answers = {}, [], {}
    for each in job.arguments:
        with located(f"argument {each.name!r}"):
            if each.name in passed or each.name in symbols:
                raise InputError("Two arguments have this name.")
            argument = _argument(each, folder, constants, tuple(job.parameters), has_answer)
            if isinstance(argument, parts.ArrayArgument) and each.role.lower() == "constant":
                symbols[each.name] = argument
                continue
            passed[each.name] = argument
            if _role(each, has_answer) != "input":
                written.append(each.name)
                if each.expected is not None:
                    answers[each.name] = _answer(each.expected, folder, constants)
            elif each.expected is not None:
                raise InputError('With `expected`, the role must be "output" or "in_place".')
    if job.reference and answers:
        raise InputError("Give `reference` or `expected`, and not both.")
    reference = cache(partial(load_function, folder, job.reference or "", "reference"))

    def answer(values: dict[str, Any], buffers: Sequence[Buffer]) -> dict[str, Expected]:
        found = {each.name: answers[each.name](each) for each in buffers if each.name in answers}
        if job.reference:
            with reported(job.reference, "reference"):
                found = call_reference(reference(), constants | values, passed)
        return expectations(found, buffers, job.atol, job.rtol, is_verified=bool(job.verify))

    declared = tuple(each.name for each in job.arguments if each.role.strip().lower() == "output")
    return parts.Arguments(
        passed=passed,
        symbols=symbols,
        maps=_maps(job, passed, constants),
        expected=answer if has_values and written else None,
        reference=reference if job.reference else None,
        verifier=_verifier(job, folder, constants) if written else None,
        compared=tuple(written),
        outputs=() if has_answer else declared,
        fixed=parts.chosen_arguments(job.fixed_inputs, passed),
    )


def _maps(
    job: _Job, passed: Mapping[str, parts.Argument], constants: dict[str, Any]
) -> dict[str, parts.JobMap]:
    given = {each.name: TensorMap(**dict(e)) for each in job.arguments if (e := each.tensor_map)}
    declared = {name: replace(each, array=each.array or name) for name, each in given.items()}
    shapes = {each.name: as_list(each.shape) for each in job.arguments if each.shape is not None}
    return describe_maps(declared, passed, (*job.parameters, *constants), shapes)


def _verifier(job: _Job, folder: Path, constants: dict[str, Any]) -> Verifier | None:
    if not (job.verify and job.check):
        return None
    names = [each.name for each in job.arguments if each.role.lower() != "constant"]
    return Verifier(
        load_function(folder, job.verify, "verify"), names, (*job.parameters, *constants)
    )


def _role(given: _Argument, has_answer: bool) -> Any:
    role = _ROLES[choose("role", given.role, _ROLES)]
    # With no answer, it takes a run of the default to tell which elements can be poisoned.
    return "inout" if role == "output" and not has_answer else role


def _argument(
    given: _Argument,
    folder: Path,
    constants: dict[str, Any],
    parameters: tuple[str, ...],
    has_answer: bool,
) -> parts.Argument:
    array = given.file or given.shape
    mapped = given.tensor_map and given.tensor_map.array
    kinds = (given.value, given.local_bytes, given.scratch_bytes, given.null or None, array, mapped)
    if sum(each is not None for each in kinds) != 1:
        raise InputError(
            "Give exactly one of: value, local_bytes, scratch_bytes, null, shape or file."
            + " A tensor_map's `array` stands for these." * bool(given.tensor_map)
        )
    if given.tensor_map and given.role.lower() == "constant":
        raise InputError("A constant cannot have a tensor map.")
    for key in {"role", "fill"} & given.model_fields_set if array is None else ():
        raise InputError(f"Only an array has a {key}.")
    names, role = (*parameters, *constants), _role(given, has_answer)
    if given.null or mapped:
        return parts.NullArgument()
    if given.local_bytes is not None:
        return parts.LocalArgument(Formula(given.local_bytes, names, "local_bytes"))
    if given.scratch_bytes is not None:
        return parts.ScratchArgument(Formula(given.scratch_bytes, names, "scratch_bytes"))

    tunable = [name for name in parameters if name == given.dtype and not is_dtype_name(name)]

    def make(chosen: Mapping[str, Any]) -> parts.FixedArgument:
        values = {**constants, **chosen}
        named = chosen[given.dtype] if given.dtype in tunable else given.dtype
        dtype = DTYPES[parse_dtype(named or "f32", DTYPES)]
        if array is not None:
            return _array(given, folder, values, dtype, role)
        formula = Formula(str(given.value), names, given.name)
        return parts.ScalarArgument(dtype, formula)

    # A dtype may be the name of a parameter, and a shape or a fill may read some.
    texts = [*tunable, given.shape, given.fill]
    words = set(re.findall(r"\w+", " ".join(str(each) for each in texts if each is not None)))
    reads = tuple(name for name in parameters if name in words - {fills.INDEX, "random"})
    if reads and given.role.lower() == "constant":
        raise InputError("A constant cannot depend on the config.")
    return parts.VaryingArgument(reads, make, role) if reads else make({})


def _array(
    given: _Argument, folder: Path, constants: dict[str, Any], dtype: np.dtype[Any], role: Any
) -> parts.ArrayArgument:
    shape = cast(Shape, ())
    if given.shape is not None:
        extents = given.shape if isinstance(given.shape, list) else [given.shape]
        shape = parse_shape([Formula(e, constants, "shape").count(constants) for e in extents])
    if given.file:
        if given.fill is not None:
            raise InputError("Give `fill` or `file`, and not both.")
        path = folder / given.file
        stored = open_array(path)
        buffer = Buffer(
            given.name, shape or stored.shape, dtype if given.dtype else stored.dtype, role
        )
        return parts.ArrayArgument(
            buffer, partial(fills.file_fill, buffer, stored, path), supplied=True
        )
    buffer = Buffer(given.name, shape, dtype, role)
    fill = ("random" if role == "input" else 0) if given.fill is None else given.fill
    if str(fill).lower() in ("random", "random-positive"):
        make = partial(fills.random_fill, buffer, 100 if dtype.kind in "iu" else 1)
        return parts.ArrayArgument(buffer, make, random=str(fill).lower() == "random")
    formula = Formula(fill, (*constants, fills.INDEX), "fill")
    make = partial(fills.formula_fill, buffer, formula, constants)
    return parts.ArrayArgument(buffer, make, unfilled=given.fill is None)


def _answer(given: float | str, folder: Path, constants: dict[str, Any]) -> Callable[[Buffer], Any]:
    if str(given).lower().endswith(".npy"):
        stored = open_array(folder / str(given))
        return lambda _: np.array(stored)
    formula = Formula(given, (*constants, fills.INDEX), "expected")
    return lambda buffer: fills.formula_fill(buffer, formula, constants)
