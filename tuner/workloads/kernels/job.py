"""A user's kernel as a workload, however it was described."""

import copy
import inspect
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from tiletune.common.errors import InputError, located
from tiletune.common.hashing import fingerprint
from tiletune.common.source_text import without_comments
from tiletune.spaces.config import Config, Value
from tiletune.spaces.config_data import ConfigData, Judge
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.objections import overruled_default
from tiletune.spaces.other_inputs import OtherInputs
from tiletune.spaces.outcomes import Judged
from tiletune.spaces.shapes import Shape, format_shape
from tiletune.spaces.space import Derived, Parameter, Rule, Space
from tiletune.spaces.symbols import UntraceableError, has_symbols
from tiletune.spaces.targets import Target
from tiletune.spaces.tolerance import Limit, require_valid_limits
from tiletune.spaces.verification import Case
from tiletune.spaces.workload import (
    Buffer,
    KernelPlan,
    KernelSource,
    KernelWorkload,
    Language,
    Launch,
    LocalMemory,
    Problem,
)
from tiletune.workloads.kernels.arguments import (
    Argument,
    Arguments,
    ArrayArgument,
    JobMap,
    LocalArgument,
    ScalarArgument,
    ScratchArgument,
    VaryingArgument,
    chosen_arguments,
    place_name,
)
from tiletune.workloads.kernels.defines import Defines
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.geometry import AXES
from tiletune.workloads.kernels.job_data import JobData
from tiletune.workloads.kernels.job_sources import Sources
from tiletune.workloads.kernels.judging import ERROR
from tiletune.workloads.kernels.search_space import find_default, make_rules
from tiletune.workloads.kernels.steps import MAX_LAUNCHES, JobStep
from tiletune.workloads.kernels.tensor_map_rules import ROOMIEST_TARGET, map_rules
from tiletune.workloads.kernels.tensor_maps import tiled
from tiletune.workloads.kernels.variants import name_scalars, name_variant

SIZE_NAMES = ("problem_size", "ProblemSize")
_PROBED_ELEMENTS = 1 << 20

_KERNEL_NAME = re.compile(r"[A-Za-z_][\w:]*(<[\w\s:,<>*+/()-]*>)?", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class Job:
    """`dimensions` name the extents of a size. `origin` is the file, for messages and exports.

    Unless `strict_default`, an illegal default gives way to the nearest legal config. With
    `sources`, each config has a source of its own, and `source` is empty. `files` are those
    that it reads besides its origin and its source. `fixed_scalars` tells which scalars do not
    follow the size, where Python has worked them out. Unless `may_have_maps`, the space can be
    listed without making the arguments.
    """

    kernel: str
    language: Language
    source: KernelSource
    sources: Sources | None = None
    parameters: tuple[Parameter, ...]
    rules: Mapping[str, Formula]
    error_rules: Mapping[str, Formula] = field(default_factory=dict)
    default: Mapping[str, Value]
    strict_default: bool = True
    defines: Defines = field(default_factory=Defines)
    steps: tuple[JobStep, ...]
    dimensions: tuple[str, ...] = ()
    arguments: Callable[[Shape], Arguments]
    tolerance: tuple[Limit, Limit] = (None, None)
    is_checked: bool = True
    may_have_maps: bool = False
    metrics: Mapping[str, Any] = field(default_factory=dict)
    origin: str = ""
    files: tuple[Path, ...] = ()
    fixed_scalars: Callable[[Arguments, Shape], Mapping[str, np.generic]] | None = None

    def __post_init__(self) -> None:
        for kernel in (self.kernel, *(each.kernel for each in self.steps)):
            if not (isinstance(kernel, str) and _KERNEL_NAME.fullmatch(kernel)):
                raise InputError(f"{kernel!r} is not the name of a kernel.")
        names = [*(each.name for each in self.parameters), *self.defines.names, *self.dimensions]
        for name in names:
            if names.count(name) > 1 or name in SIZE_NAMES:
                raise InputError(f"The name {name!r} stands for two things.")

    def constants(self, shape: Sequence[Any]) -> dict[str, Any]:
        size = size_constants(shape, self.dimensions)
        return size | self.defines.at(size)

    @property
    def size_names(self) -> tuple[str, ...]:
        """Every name whose value follows the size."""
        return (*SIZE_NAMES, *self.dimensions, *self.defines.sized)


def size_constants(shape: Sequence[Any], dimensions: Sequence[str]) -> dict[str, Any]:
    if dimensions and len(shape) != len(dimensions):
        raise InputError(f"Bad size {format_shape(shape)!r}: expected {'x'.join(dimensions)}.")
    return {name: list(shape) for name in SIZE_NAMES} | dict(zip(dimensions, shape, strict=False))


class JobWorkload(KernelWorkload):
    """A job at one problem size."""

    is_users_kernel = True

    def __init__(self, job: Job, shape: Shape) -> None:
        self.job = job
        self.origin = job.origin
        self.problem = Problem(job.kernel.partition("<")[0], shape)
        # Most CUDA is HIP too, and only hiprtc can tell.
        self.languages = ("cuda", "hip") if job.language == "cuda" else (job.language,)
        self.metrics = job.metrics
        with located(job.origin):
            self.named_values = self._constants = job.constants(shape)
        self._replacement: JobWorkload | None = None
        self._is_replacement = False

    def unchecked(self) -> "JobWorkload":
        return JobWorkload(replace(self.job, is_checked=False), self.problem.shape)

    def with_any_default(self) -> "JobWorkload":
        return JobWorkload(replace(self.job, strict_default=False), self.problem.shape)

    @cached_property
    def extent_names(self) -> Sequence[str]:
        return self.job.dimensions or super().extent_names

    def reconsidered(self, trials: Sequence[Judged]) -> "JobWorkload | None":
        """The expected outputs are part of a setup, so one with another default replaces it."""
        if self._replacement or self._is_replacement or self.checked_against != "default":
            return self._replacement
        names = [each.name for each in self.job.parameters]
        if default := overruled_default(self.problem, trials, names):
            self._replacement = JobWorkload(replace(self.job, default=default), self.problem.shape)
            self._replacement._is_replacement = True
        return self._replacement

    @cached_property
    def arguments(self) -> Arguments:
        with located(self.origin):
            arguments = self.job.arguments(self.problem.shape)
            kinds = {type(each) for each in arguments.passed.values()}
            if LocalArgument in kinds and self.job.language != "opencl":
                name = self.job.language.upper()
                raise InputError(f"{name} has no local-memory arguments. Give `shared_bytes`.")
            if arguments.symbols and self.job.language == "opencl":
                raise InputError("In OpenCL, pass constant memory as a __constant argument.")
            if arguments.maps and self.job.language != "cuda":
                raise InputError("Only a CUDA kernel can take a tensor map. Pass the array itself.")
            if not self.job.is_checked:
                return arguments.without_checks()
            require_valid_limits(*self.job.tolerance, arguments.compared)
            _require_a_check(arguments, self.job)
            return arguments

    @cached_property
    def _data(self) -> JobData:
        job = self.job
        return JobData(
            self.arguments,
            [each.name for each in job.parameters],
            self.named_values,
            tolerance=job.tolerance,
            error_rules=job.error_rules if job.is_checked else {},
            wants_error=any(map(reads_error, job.metrics.values())),
            hashes_outputs=bool(self.origin),
        )

    def _arguments_of(self, step: JobStep) -> list[str]:
        names = list(self.arguments.passed)
        with located(f"The step {step.kernel}"):
            return names if step.arguments is None else chosen_arguments(step.arguments, names)

    def source(self, language: Language) -> KernelSource:
        return self.job.source

    def standalone_space(self) -> tuple[Space, Config | None]:
        rules, derived = make_rules(self.job.rules, self._constants), tuple[Derived, ...]()
        if self.job.language == "cuda" and self.job.may_have_maps:
            with located(self.origin):
                maps = self.job.arguments(self.problem.shape).maps
            derived, limits = self._map_rules(maps, ROOMIEST_TARGET)
            rules += limits
        space = Space(self.job.parameters, rules, derived)
        return space, find_default(space, self.job.default, strict=self.job.strict_default)

    def space(self, target: Target, language: Language) -> Space:
        job, constants, passed = self.job, self._constants, self.arguments.passed
        rules, derived = make_rules(job.rules, constants), tuple[Derived, ...]()
        for number, step in enumerate(job.steps, start=1):
            taken = (passed[name] for name in self._arguments_of(step))
            local_bytes = [each.nbytes for each in taken if isinstance(each, LocalArgument)]
            suffix = f"_in_step_{number}" * (len(job.steps) > 1)
            values, limits = step.geometry.limits(target, constants, local_bytes, suffix)
            rules, derived = rules + limits, derived + values
        values, limits = self._map_rules(self.arguments.maps, target)
        return Space(job.parameters, rules + limits, derived + values)

    def _map_rules(
        self, maps: Mapping[str, JobMap], target: Target
    ) -> tuple[tuple[Derived, ...], tuple[Rule, ...]]:
        with located(self.origin):
            found = [map_rules(name, each, target, self._constants) for name, each in maps.items()]
        return sum((each[0] for each in found), ()), sum((each[1] for each in found), ())

    def with_symbols(self, extents: tuple[Any, ...]) -> Self:
        # A T1 file may give no problem size. Its launch is then the one that was verified.
        if not extents or self._sizes_memory_itself or self._size_decides_the_build:
            raise UntraceableError
        symbolic = copy.copy(self)
        symbolic._constants = self.job.constants(extents)
        return symbolic

    @property
    def _size_decides_the_build(self) -> bool:
        """Whether the source or the number of launches may change with the size."""
        job = self.job
        formulas = [*(job.sources.formulas if job.sources else ()), *(e.times for e in job.steps)]
        reads = {name for each in formulas if each for name in each.reads}
        return not reads.isdisjoint(job.size_names)

    @cached_property
    def _sizes_memory_itself(self) -> bool:
        """Whether the user's Python sizes memory or a tensor map in a way that tracing misses."""

        def formulas(arguments: Arguments) -> list[str]:
            passed = arguments.passed.values()
            sized = [each for each in passed if isinstance(each, LocalArgument | ScratchArgument)]
            mapped = (e for each in arguments.maps.values() for e in each.sizes.values())
            return [e.hash for e in itertools.chain((each.nbytes for each in sized), *mapped)]

        behind_maps = (self.arguments.passed[e.buffer] for e in self.arguments.maps.values())
        if any(isinstance(each, VaryingArgument) for each in behind_maps):
            return True
        scratch = [e for e in self.arguments.passed.values() if isinstance(e, ScratchArgument)]
        if not self.origin and any(not each.nbytes.reads for each in scratch):
            return True
        if not (ours := formulas(self.arguments)):
            return False
        shape = self.problem.shape
        # A size that is rounded up, or has a floor, changes only at a much larger shape.
        growth = int((_PROBED_ELEMENTS / math.prod(shape)) ** (1 / len(shape)))
        # The user's own code may raise anything at a size that it did not expect.
        with suppress(Exception):
            if growth > 1 and ours != formulas(
                self.job.arguments(tuple(growth * e for e in shape))
            ):
                return True
        with suppress(Exception):
            return ours != formulas(self.job.arguments(tuple(e // 2 or 2 for e in shape)))
        return True

    def default(self, target: Target, language: Language) -> Config:
        space = self.space(target, language)
        with located(self.origin):
            default = find_default(space, self.job.default, strict=self.job.strict_default)
        if default is None:
            enumerate_legal(space).require_any()
        return default or {}

    def _chosen(self, config: Config) -> Config:
        return {each.name: config[each.name] for each in self.job.parameters}

    def plan(self, config: Config, target: Target, language: Language) -> KernelPlan:
        job, chosen = self.job, self._chosen(config)
        values = self._constants | chosen
        with located(self.origin):
            passed = self._data.resolved(chosen)
            launches, names = zip(*self._launches(passed, values), strict=True)
            if language == "opencl" and any(each.shared_bytes for each in launches):
                raise InputError("OpenCL has no dynamic shared memory. Pass a local argument.")
            source = job.sources.at(values) if job.sources else None
            scratch = [
                Buffer(name, (_at_least_one(each.nbytes.count(values)),), DTYPES["u8"], "scratch")
                for name, each in passed.items()
                if isinstance(each, ScratchArgument)
            ]
        defines: dict[str, Value] = {"kernel_tuner": 1}
        if len(job.steps) == 1 and job.steps[0].geometry.counts == "divisors":
            first = launches[0]
            for name, extents in (("grid_size", first.grid), ("block_size", first.workgroup)):
                padded = zip(AXES, (*extents, 1, 1), strict=False)
                defines |= {f"{name}_{axis}": extent for axis, extent in padded}
        defines |= {name: values[name] for name in (*job.defines.names, *chosen)}
        text, constants = _apply_unroll_factors(source or job.source, chosen, language)
        return KernelPlan(
            defines={name: value for name, value in defines.items() if name not in constants},
            launches=tuple(launches),
            scratch=tuple(scratch),
            prelude="".join(constants.values()),
            text=text,
            source=source,
            argument_names=tuple(tuple("" if e in self._unnamed else e for e in n) for n in names),
        )

    @cached_property
    def _unnamed(self) -> set[str]:
        return set(map(place_name, range(len(self.arguments.passed) + len(self.arguments.symbols))))

    def _launches(
        self, passed: Mapping[str, Argument], values: Mapping[str, Any]
    ) -> list[tuple[Launch, list[str]]]:
        """Each with the names of its arguments."""
        launches: list[tuple[Launch, list[str]]] = []
        maps = {name: tiled(each, values) for name, each in self.arguments.maps.items()}
        for step in self.job.steps:
            names = self._arguments_of(step)
            grid, workgroup = step.geometry.launch(values, self._constants["problem_size"])
            launch = Launch(
                kernel=step.kernel,
                grid=grid,
                workgroup=workgroup,
                arguments=tuple(maps.get(n) or _bind(n, passed[n], values) for n in names),
                shared_bytes=step.geometry.shared_bytes.count(values),
                symbols={name: each.buffer.name for name, each in self.arguments.symbols.items()},
            )
            launches += [(launch, names)] * min(
                step.times.count(values) if step.times else 1, MAX_LAUNCHES + 1
            )
        if not 1 <= len(launches) <= MAX_LAUNCHES:
            raise InputError(f"The steps must make 1 to {MAX_LAUNCHES:,} launches for each config.")
        return launches

    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(each.buffer for each in self._data.arrays)

    def shared_buffers(self) -> tuple[Buffer, ...]:
        with located(self.origin):
            return tuple(each.buffer for each in self._data.shared)

    def case(self) -> Case:
        with located(self.origin):
            return self._data.case()[0]

    def config_data(self, config: Config) -> ConfigData | None:
        with located(self.origin):
            return self._data.config_data(self._chosen(config))

    def judge(self, default: Config) -> Judge | None:
        with located(self.origin):
            return self._data.judge(self._chosen(default))

    def other_inputs(self, case: Case) -> Mapping[str, OtherInputs]:
        return self._data.other_inputs()

    @cached_property
    def checked_against(self) -> str:
        if not self.job.is_checked:
            return "unchecked"
        return "reference" if self.arguments.expected or self.arguments.verifier else "default"

    @cached_property
    def variant(self) -> str:
        job = self.job
        # Exports tell users' kernels from built-in operations by their having a variant.
        name = name_variant(job.kernel, job.defines.fixed, job.source.flags, self.buffers())
        return (name or "any") + " unchecked" * (not job.is_checked) + name_scalars(self._scalars())

    def _scalars(self) -> Mapping[str, np.generic]:
        """Those that follow neither the size nor the config."""
        job, passed = self.job, self.arguments.passed.items()
        scalars = {name: each for name, each in passed if isinstance(each, ScalarArgument)}
        if scalars and job.fixed_scalars:
            return job.fixed_scalars(self.arguments, self.problem.shape)
        with located(self.origin):
            return {
                name: each.at(self._constants)
                for name, each in scalars.items()
                if not isinstance(each.value, Formula)
                or {*each.value.reads} <= {*job.defines.fixed}
            }

    @cached_property
    def kernel_hash(self) -> str:
        source = self.job.source
        texts = without_comments(
            [source.text, *map(source.headers.__getitem__, sorted(source.headers))]
        )
        return fingerprint(texts, self.variant)

    def files(self, *, with_source: bool) -> Sequence[Path]:
        sources = (each.path for each in self.job.source.files if each.path and with_source)
        return (Path(self.origin), *self.job.files, *sources) if self.origin else ()

    @cached_property
    def case_hash(self) -> str:
        with located(self.origin):
            return self._data.hash()


def _require_a_check(arguments: Arguments, job: Job) -> None:
    if job.error_rules and not arguments.expected:
        raise InputError("A rule reads `error`, which needs a `reference` or `expected`.")
    if arguments.expected or arguments.verifier:
        return
    if not arguments.compared:
        raise InputError("Nothing would be checked: give a reference, or name an output.")
    for name in arguments.compared:
        if isinstance(arguments.passed[name], VaryingArgument):
            raise InputError(
                f"{name!r} depends on the config, so it cannot be compared with the default's. "
                "Give a `reference` or `verify`."
            )


def reads_error(metric: Any) -> bool:
    return ERROR in (
        inspect.signature(metric).parameters
        if callable(metric)
        else re.findall(r"\w+", str(metric))
    )


def _at_least_one(nbytes: Any) -> Any:
    """No driver allocates nothing."""
    return nbytes if has_symbols(nbytes) else max(nbytes, 1)


def _bind(
    name: str, argument: Argument, values: Mapping[str, Any]
) -> str | np.generic | LocalMemory | None:
    if isinstance(argument, ArrayArgument | ScratchArgument):
        return name
    if isinstance(argument, LocalArgument):
        return LocalMemory(argument.nbytes.count(values))
    if not isinstance(argument, ScalarArgument):
        return None
    if has_symbols(*values["problem_size"]):
        return cast(np.generic, argument.traced(values))
    return argument.at(values)


def _apply_unroll_factors(
    source: KernelSource, config: Config, language: Language
) -> tuple[str, dict[str, str]]:
    """Kernel Tuner's convention. Gives the text, and by name the lines that replace a #define."""
    factors = {name: value for name, value in config.items() if "loop_unroll_factor" in name}
    pragmas = {
        name: re.compile(rf"(?m)^[ \t]*#[ \t]*pragma[ \t]+unroll[ \t(]+{name}\b.*$")
        for name, value in factors.items()
        if value == 0
    }
    text, texts = source.text, (source.text, *source.headers.values())
    # Compilers built on clang may refuse a factor of 0, and no macro can take a pragma away. A
    # constant gives the pragma 1, while an #if still reads 0.
    ones = {name: 1 for name, pragma in pragmas.items() if any(map(pragma.search, texts))}
    if language == "opencl":
        return text, {name: f"enum {{ {name} = 1 }};\n#define {name} {name}\n" for name in ones}
    # CUDA expands no macro in a pragma. It ignores one with a factor of 0, but warns.
    if language == "cuda":
        for pragma in pragmas.values():
            text = pragma.sub("", text)
    else:
        factors |= ones
    lines = {name: f"constexpr int {name} = {value};\n" for name, value in factors.items()}
    for name in lines:
        # The source's own value is under an #ifndef, which only a macro satisfies.
        if any(re.search(rf"#[ \t]*define[ \t]+{name}\b", each) for each in texts):
            lines[name] += f"#define {name} {name}\n"
    return text, lines
