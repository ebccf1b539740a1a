"""Reads a T1 file. Its kernel is read only when something needs more than the space."""

import logging
import math
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from tiletune.common.errors import InputError, located
from tiletune.common.spreadsheet import read_cell
from tiletune.common.user_files import parse_json, read_text
from tiletune.spaces.config import Config, Value
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.shapes import Shape, parse_shape
from tiletune.spaces.space import Space
from tiletune.spaces.workload import Problem, Workload
from tiletune.workloads.kernels import t1_schema as t1
from tiletune.workloads.kernels.description import find_language
from tiletune.workloads.kernels.documents import MAX_FILE_MIB, validated
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.geometry import Geometry, formulas
from tiletune.workloads.kernels.includes import gather_source
from tiletune.workloads.kernels.job import SIZE_NAMES, Job, JobWorkload, size_constants
from tiletune.workloads.kernels.search_space import (
    find_default,
    make_parameters,
    make_rules,
    name_rules,
)
from tiletune.workloads.kernels.steps import JobStep
from tiletune.workloads.kernels.t1_arguments import T1Arguments, local_bytes, supported

log = logging.getLogger("tiletune")

_SAMPLERS = {
    "Random": "random",
    "random_sample": "random",
    "Deterministic": "exhaustive",
    "brute_force": "exhaustive",
    "bayes_opt": "gp",
}
_LANGUAGES = ("CUDA", "HIP", "OpenCL")
_BUDGETS = ("ConfigurationCount", "ConfigurationFraction", "TuningDuration")
_PARAMETER_TYPES = ("int", "uint", "float", "bool", "string")


def load(path: Path, shape: Shape | None) -> list["T1Workload"]:
    given = parse_json(read_text(path, max_mib=MAX_FILE_MIB), path)
    with located(str(path)):
        if isinstance(given, dict):
            if given.keys() & {"cache", "results", "Results"}:
                raise InputError("It holds results. Use --backend replay, or `tiletune import`.")
            given.pop("$schema", None)
        return [T1Workload(validated(t1.Document, given), path, shape)]


def _lowered(table: Mapping[str, Any] | None) -> dict[str, Any]:
    return {key.lower(): value for key, value in (table or {}).items()}


def _typed_values(given: t1.TuningParameter) -> str | list[Value]:
    """A list may hold its numbers as text."""
    if isinstance(given.Values, str) or given.Type.lower() not in ("int", "uint", "float", "bool"):
        return given.Values
    return [read_cell(value) if isinstance(value, str) else value for value in given.Values]


class T1Workload(Workload):
    def __init__(self, document: t1.Document, path: Path, shape: Shape | None) -> None:
        self._document, self._path = document, path
        self.origin = str(path)
        kernel = _lowered(document.KernelSpecification)
        size = kernel.get("problemsize")
        if shape and not size:
            raise InputError("It has no ProblemSize for a shape to replace.")
        with located("KernelSpecification.ProblemSize"):
            shape = shape or (parse_shape(size) if size else ())
        name = kernel.get("kernelname") or _lowered(document.General).get("benchmarkname")
        self.problem = Problem(str(name or path.stem).partition("<")[0], shape)
        self._read_space(document.ConfigurationSpace)

    def _read_space(self, given: t1.ConfigurationSpace) -> None:
        where = "ConfigurationSpace.TuningParameters"
        values = {each.Name: _typed_values(each) for each in given.TuningParameters}
        if len(values) < len(given.TuningParameters):
            raise InputError(f"{where}: two parameters have one name.")
        self._parameters = make_parameters(values, where)
        self._default = {}
        for each, parameter in zip(given.TuningParameters, self._parameters, strict=True):
            with located(f"{where}.{each.Name}"):
                supported("Type", each.Type or "int", _PARAMETER_TYPES)
            default = (
                next(iter(each.Default), None) if isinstance(each.Default, list) else each.Default
            )
            given_as = (default, read_cell(default) if isinstance(default, str) else str(default))
            if found := [value for one in given_as for value in parameter.values if value == one]:
                self._default[each.Name] = found[0]
            elif default is not None:
                log.info("The Default of %s, %r, is not among its Values.", each.Name, default)
        self._names = (*values, *SIZE_NAMES)
        conditions = name_rules([each.Expression for each in given.Conditions])
        self._rules = {
            name: Formula(text, self._names, f"ConfigurationSpace.Conditions[{place}]")
            for place, (name, text) in enumerate(conditions.items())
        }

    @cached_property
    def _space(self) -> Space:
        constants = size_constants(self.problem.shape, ())
        return Space(self._parameters, make_rules(self._rules, constants))

    def standalone_space(self) -> tuple[Space, Config | None]:
        with located(self.origin):
            return self._space, find_default(self._space, self._default, strict=False)

    def preferred_settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The file's budget and searcher, where the user has given none."""
        document, settings = self._document, dict[str, Any]()
        with located(self.origin):
            if document.Search and "sampler" not in given:
                with located("Search (--sampler overrides it)"):
                    name = supported("searcher", document.Search.Name, _SAMPLERS)
                    for attribute in document.Search.Attributes:
                        raise InputError(
                            f"The attribute {attribute.get('Name')!r} is not supported."
                        )
                settings["sampler"] = _SAMPLERS[name]
            for limit in [] if given.keys() & {"budget", "time"} else document.Budget:
                kind, amount = supported("Budget", limit.Type, _BUDGETS), limit.BudgetValue
                if kind == "ConfigurationFraction":
                    amount *= enumerate_legal(self._space).count
                key = "time" if kind == "TuningDuration" else "budget"
                amount = amount if key == "time" else math.ceil(amount)
                settings[key] = min(amount, settings.get(key, amount))
        if _lowered(document.General).get("outputfile"):
            log.info("General.OutputFile is not written; `tiletune export --format t4` does that.")
        if _lowered(document.KernelSpecification).get("device"):
            log.info("KernelSpecification.Device does not choose the device; --device does.")
        return settings

    def runnable(self) -> JobWorkload:
        with located(self.origin):
            if self._document.KernelSpecification is None:
                raise InputError("It has no KernelSpecification, so only its space can be used.")
            given = self._document.KernelSpecification
            kernel = validated(t1.KernelSpecification, given, "KernelSpecification")
            return JobWorkload(self._job(kernel), self.problem.shape)

    def unchecked(self) -> JobWorkload:
        return self.runnable().unchecked()

    def _job(self, kernel: t1.KernelSpecification) -> Job:
        folder = self._path.parent
        with located("KernelSpecification"):
            for key in ("Profiling", "SimulationInput", "Stream"):
                if getattr(kernel, key):
                    raise InputError(f"{key} is not supported.")
            for key in _lowered(kernel.Misc).keys() - {"jitify"}:
                raise InputError(f"Misc.{key} is not supported.")
            language = supported("Language", kernel.Language, _LANGUAGES)
            geometry = self._geometry(kernel, language)
            # Kernel Tuner's own files name kernels from the folder above.
            places = [each / kernel.KernelFile for each in (folder, folder.resolve().parent)]
            file = next(filter(Path.is_file, places), places[0])
            listed = {each.name: list(each.values) for each in self._parameters}
            source = gather_source(file, kernel.CompilerOptions, (), folder, listed)
        types = f"<{', '.join(kernel.KernelTypeNames)}>" * bool(kernel.KernelTypeNames)
        arguments = (*kernel.Arguments, *kernel.ReferenceArguments)
        fills = [each for each in arguments if each.FillType.strip().lower() == "binaryraw"]
        return Job(
            kernel=kernel.KernelName + types,
            language=find_language(language, source),
            source=source,
            parameters=self._parameters,
            rules=self._rules,
            default=self._default,
            strict_default=False,
            steps=(JobStep(kernel=kernel.KernelName + types, geometry=geometry),),
            arguments=T1Arguments(kernel, folder, listed),
            origin=self.origin,
            files=tuple(folder / each.DataSource for each in fills if each.DataSource),
        )

    def _geometry(self, kernel: t1.KernelSpecification, language: str) -> Geometry:
        local = [*kernel.LocalSize.model_dump().values()]
        if self.problem.shape:
            divisors = zip((kernel.GridDivX, kernel.GridDivY, kernel.GridDivZ), local, strict=True)
            given = [" * ".join(f"({e})" for e in each or [threads]) for each, threads in divisors]
            extents, counts = formulas(given, self._names, "GridDiv"), "divisors"
        elif kernel.GlobalSize and not (kernel.GridDivX or kernel.GridDivY or kernel.GridDivZ):
            style = supported("GlobalSizeType", kernel.GlobalSizeType or language, _LANGUAGES)
            extents = formulas(
                [*kernel.GlobalSize.model_dump().values()], self._names, "GlobalSize"
            )
            counts = "threads" if style == "OpenCL" else "workgroups"
        else:
            raise InputError("Give GlobalSize alone, or ProblemSize.")
        shared = [f"({kernel.SharedMemory})"]
        if language != "OpenCL":
            shared += [local_bytes(a) for a in kernel.Arguments if a.MemoryType.lower() == "local"]
        return Geometry(
            workgroup=formulas(local, self._names, "LocalSize"),
            extents=extents,
            counts=counts,
            shared_bytes=Formula(" + ".join(shared), self._names, "SharedMemory"),
        )
