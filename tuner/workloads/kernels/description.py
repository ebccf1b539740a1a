"""Turns the fields that a Kernel and a TOML job share into a job."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from tiletune.common.errors import InputError, choose, located
from tiletune.spaces.shapes import Shape
from tiletune.spaces.workload import KernelSource, Language
from tiletune.workloads.kernels import arguments as parts
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.geometry import make_geometry
from tiletune.workloads.kernels.includes import gather_source
from tiletune.workloads.kernels.job import SIZE_NAMES, Job, JobWorkload
from tiletune.workloads.kernels.search_space import (
    checked_name,
    checked_value,
    make_parameters,
    name_rules,
)


def describe_job(
    given: Any, arguments: Callable[[Shape], parts.Arguments], origin: Path | None = None
) -> Job:
    """`given` has the fields of a Kernel, as a job file does too."""
    base = origin.parent if origin else Path()
    is_text = isinstance(given.source, str) and not origin and re.search("[\n{]", given.source)
    parameters = make_parameters(given.parameters)
    with located("defines"):
        defines = {checked_name(n): checked_value(value) for n, value in given.defines.items()}
    macros = {each.name: each.values for each in parameters}
    macros |= {name: (value,) for name, value in defines.items()}
    with located("source"):
        flags = [given.flags] if isinstance(given.flags, str) else given.flags
        source = gather_source(
            given.source if is_text else base / given.source,
            flags,
            map(Path, given.include_dirs),
            base,
            macros,
        )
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
