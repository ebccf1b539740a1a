"""Turns the fields that a Kernel and a TOML job share into a job."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np

from tiletune.common.errors import InputError, choose
from tiletune.common.source_text import without_comments
from tiletune.spaces.shapes import Shape
from tiletune.spaces.space import Parameter, Space
from tiletune.spaces.workload import KernelSource, Language
from tiletune.workloads.kernels import arguments as parts
from tiletune.workloads.kernels.defines import Defines
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.job import SIZE_NAMES, Job, JobWorkload, size_constants
from tiletune.workloads.kernels.job_sources import Sources
from tiletune.workloads.kernels.judging import ERROR
from tiletune.workloads.kernels.search_space import (
    find_default,
    make_parameters,
    make_rules,
    name_rules,
)
from tiletune.workloads.kernels.steps import describe_steps

_CONDITIONAL = re.compile(r"#\s*if")
_HIP_HEADER = re.compile(r'#\s*include\s*["<]hip/')


def size_depends_on_config(given: Any) -> bool:
    """As Kernel Tuner's `problem_size="num_blocks"` does. Such a size is no shape of a problem."""
    items = given.size if isinstance(given.size, list | tuple | np.ndarray) else [given.size]
    words = {w for each in items if isinstance(each, str) for w in re.findall(r"\w+", each)}
    return any(map(callable, items)) or not words.isdisjoint([*given.parameters, *given.defines])


def describe_job(
    given: Any,
    arguments: Callable[[Shape], parts.Arguments],
    shapes: Sequence[Shape],
    origin: Path | None = None,
) -> Job:
    """`given` has the fields of a Kernel, as a job file does too."""
    parameters = make_parameters(given.parameters)
    defines = Defines.of(given.defines, (*given.dimensions, *SIZE_NAMES), given.parameters)
    macros = {each.name: each.values for each in parameters}
    macros |= {name: (value,) for name, value in defines.fixed.items()}
    names = (*given.parameters, *defines.names, *given.dimensions, *SIZE_NAMES)
    sources = Sources(given, names, macros, origin)
    rules, error_rules = read_rules(given.rules, names)
    values: dict[str, Any] = {}
    if sources.formulas:
        # The language shows only in a source, and a function need make one only for legal configs.
        values = size_constants(shapes[0] if shapes else (), given.dimensions)
        values |= defines.at(values)
        values |= _first_legal(parameters, rules, values, given.default)
    source = sources.at(values)
    size = given.size if size_depends_on_config(given) else None
    return Job(
        kernel=given.name,
        language=find_language(given.language, source),
        source=KernelSource(text="") if sources.formulas else source,
        sources=sources if sources.formulas else None,
        parameters=parameters,
        rules=rules,
        error_rules=error_rules,
        default=given.default,
        defines=defines,
        steps=describe_steps(given, names, size),
        dimensions=tuple(given.dimensions),
        arguments=arguments,
        tolerance=(given.atol, given.rtol),
        is_checked=given.check,
        metrics=given.metrics,
        origin=str(origin or ""),
    )


def read_rules(given: Any, names: Sequence[str]) -> tuple[dict[str, Formula], dict[str, Formula]]:
    """Those that decide what is legal, and those that bound the error of what has run."""
    rules, error_rules = {}, {}
    for name, rule in name_rules(given).items():
        with_error = Formula(rule, (*names, ERROR), f"rules.{name}")
        # A function that takes all names in one dict is asked before anything has run.
        if ERROR in with_error.reads and ERROR not in names and not with_error.takes_all:
            error_rules[name] = with_error
        else:
            rules[name] = Formula(rule, names, f"rules.{name}")
    return rules, error_rules


def _first_legal(
    parameters: tuple[Parameter, ...],
    rules: Mapping[str, Formula],
    constants: Mapping[str, Any],
    default: Mapping[str, Any],
) -> dict[str, Any]:
    found = find_default(Space(parameters, make_rules(rules, constants)), default, strict=False)
    return found or {each.name: each.values[0] for each in parameters}


def workloads_of(job: Job, shapes: Sequence[Shape]) -> list[JobWorkload]:
    if not shapes and any(each.geometry.needs_shape for each in job.steps):
        raise InputError("Give `grid`, or the `size` that the workgroups are to cover.")
    return [JobWorkload(job, shape) for shape in shapes or [()]]


def find_language(given: str | None, source: KernelSource) -> Language:
    if given:
        return cast(Language, choose("language", given, get_args(Language)))
    # A source that is both CUDA and HIP includes HIP's headers only under an #if.
    unconditional = _CONDITIONAL.split(without_comments([source.text])[0])[0]
    if source.filename.endswith(".hip") or _HIP_HEADER.search(unconditional):
        return "hip"
    text = "\n".join([source.text, *source.headers.values()])
    is_cuda = "__global__" in text
    if is_cuda == bool(re.search(r"\b(__)?kernel\s+(void|__attribute__)", text)):
        raise InputError(
            "The source does not show its language. Give `language`: cuda, hip or opencl."
        )
    return "cuda" if is_cuda else "opencl"
