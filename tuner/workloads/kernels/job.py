"""A user's kernel as a workload, however it was described."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Self, cast

import numpy as np

from tiletune.common.errors import InputError, located
from tiletune.spaces.baselines import only_nan
from tiletune.spaces.case_hash import hash_case
from tiletune.spaces.config import Config, Value
from tiletune.spaces.dtypes import Array
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.other_inputs import OtherInputs
from tiletune.spaces.shapes import Shape, format_shape
from tiletune.spaces.space import Parameter, Space
from tiletune.spaces.symbols import UntraceableError, has_symbols
from tiletune.spaces.targets import Target
from tiletune.spaces.verification import Case, Expected, Tolerance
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
    LocalArgument,
    ScalarArgument,
)
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.geometry import AXES, Geometry
from tiletune.workloads.kernels.other_cases import other_cases
from tiletune.workloads.kernels.search_space import find_default, make_rules
from tiletune.workloads.kernels.variants import name_variant

SIZE_NAMES = ("problem_size", "ProblemSize")
_KERNEL_NAME = re.compile(r"[A-Za-z_][\w:]*(<[\w\s:,<>*+/()-]*>)?", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class Job:
    """`dimensions` name the extents of a size. `origin` is the file, for messages and exports.

    Unless `strict_default`, an illegal default gives way to the nearest legal config.
    """

    kernel: str
    language: Language
    source: KernelSource
    parameters: tuple[Parameter, ...]
    rules: Mapping[str, Formula]
    default: Mapping[str, Value]
    strict_default: bool = True
    defines: Mapping[str, Value] = field(default_factory=dict)
    geometry: Geometry
    dimensions: tuple[str, ...] = ()
    arguments: Callable[[Shape], Arguments]
    tolerance: tuple[float | None, float | None] = (None, None)
    origin: str = ""

    def __post_init__(self) -> None:
        if not _KERNEL_NAME.fullmatch(self.kernel):
            raise InputError(f"{self.kernel!r} is not the name of a kernel.")
        names = [*(each.name for each in self.parameters), *self.defines, *self.dimensions]
        for name in names:
            if names.count(name) > 1 or name in SIZE_NAMES:
                raise InputError(f"The name {name!r} stands for two things.")

    def constants(self, shape: Sequence[Any]) -> dict[str, Any]:
        return size_constants(shape, self.dimensions) | dict(self.defines)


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
        self.languages = (job.language,)
        self._constants = job.constants(shape)

    @cached_property
    def arguments(self) -> Arguments:
        with located(self.origin):
            arguments = self.job.arguments(self.problem.shape)
            kinds = {type(each) for each in arguments.passed.values()}
            if LocalArgument in kinds and self.job.language == "cuda":
                raise InputError("CUDA has no local-memory arguments. Give `shared_bytes`.")
            if arguments.symbols and self.job.language == "opencl":
                raise InputError("In OpenCL, pass constant memory as a __constant argument.")
            if not arguments.expected and not arguments.compared:
                raise InputError("Nothing would be checked: give a reference, or name an output.")
            return arguments

    @property
    def _arrays(self) -> list[ArrayArgument]:
        every = (*self.arguments.passed.values(), *self.arguments.symbols.values())
        return list({a.buffer.name: a for a in every if isinstance(a, ArrayArgument)}.values())

    def source(self, language: Language) -> KernelSource:
        return self.job.source

    def standalone_space(self) -> tuple[Space, Config | None]:
        space = Space(self.job.parameters, make_rules(self.job.rules, self._constants))
        return space, find_default(space, self.job.default, strict=self.job.strict_default)

    def space(self, target: Target, language: Language) -> Space:
        constants, passed = self._constants, self.arguments.passed.values()
        local_bytes = [each.nbytes for each in passed if isinstance(each, LocalArgument)]
        derived, limits = self.job.geometry.limits(target, constants, local_bytes)
        return Space(self.job.parameters, make_rules(self.job.rules, constants) + limits, derived)

    def with_symbols(self, extents: tuple[Any, ...]) -> Self:
        # A T1 file may give no problem size. Its launch is then the one that was verified.
        if not extents or self._sizes_local_memory_itself:
            raise UntraceableError
        symbolic = copy.copy(self)
        symbolic._constants = self.job.constants(extents)
        return symbolic

    @cached_property
    def _sizes_local_memory_itself(self) -> bool:
        """Whether the user's function computes local memory from the size, unseen by tracing."""

        def formulas(arguments: Arguments) -> list[str]:
            passed = arguments.passed.values()
            return [each.nbytes.text for each in passed if isinstance(each, LocalArgument)]

        if not (ours := formulas(self.arguments)):
            return False
        other_shape = tuple(extent // 2 or 2 for extent in self.problem.shape)
        try:
            return ours != formulas(self.job.arguments(other_shape))
        # The user's own code may raise anything at a size that it did not expect.
        except Exception:
            return True

    def default(self, target: Target, language: Language) -> Config:
        space = self.space(target, language)
        with located(self.origin):
            default = find_default(space, self.job.default, strict=self.job.strict_default)
        if default is None:
            enumerate_legal(space).require_any()
        return default or {}

    def plan(self, config: Config, target: Target, language: Language) -> KernelPlan:
        job = self.job
        chosen = {each.name: config[each.name] for each in job.parameters}
        values = self._constants | chosen
        with located(self.origin):
            grid, workgroup = job.geometry.launch(values, self._constants["problem_size"])
            launch = Launch(
                kernel=job.kernel,
                grid=grid,
                workgroup=workgroup,
                arguments=tuple(_bind(*each, values) for each in self.arguments.passed.items()),
                shared_bytes=job.geometry.shared_bytes.count(values),
                symbols={name: each.buffer.name for name, each in self.arguments.symbols.items()},
            )
            if language == "opencl" and launch.shared_bytes:
                raise InputError("OpenCL has no dynamic shared memory. Pass a local argument.")
        defines: dict[str, Value] = {"kernel_tuner": 1}
        if job.geometry.counts == "divisors":
            for name, extents in (("grid_size", grid), ("block_size", workgroup)):
                padded = zip(AXES, (*extents, 1, 1), strict=False)
                defines |= {f"{name}_{axis}": extent for axis, extent in padded}
        defines |= {**job.defines, **chosen}
        text, constants = _apply_unroll_factors(job.source.text, chosen, language)
        macros = {name: value for name, value in defines.items() if name not in constants}
        prelude = "".join(f"constexpr int {name} = {value};\n" for name, value in constants.items())
        return KernelPlan(defines=macros, launches=(launch,), prelude=prelude, text=text)

    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(each.buffer for each in self._arrays)

    def case(self) -> Case:
        return _latest_case(self)

    def make_case(self) -> Case:
        arguments = self.arguments
        with located(self.origin):
            inputs = {each.buffer.name: each.make() for each in self._arrays}
            case = Case(
                inputs, {}, outputs=arguments.outputs, optional_outputs=arguments.optional_outputs
            )
            if arguments.expected is None:
                limits = self.job.tolerance
                compared = {
                    name: Tolerance(inputs[name].dtype, *limits) for name in arguments.compared
                }
                return replace(case, compared=compared)
            expected = self._reference(inputs)
            if name := only_nan({name: each.values for name, each in expected.items()}):
                raise InputError(f"The expected {name!r} is only NaN, which would check nothing.")
            return replace(case, expected=expected)

    def _reference(self, inputs: Mapping[str, Array]) -> Mapping[str, Expected]:
        arguments = self.arguments
        # The reference may work in place, so it gets copies.
        given: dict[str, Any] = {name: array.copy() for name, array in inputs.items()}
        for name, each in arguments.passed.items():
            if isinstance(each, ScalarArgument) and not self._varies(each):
                given[name] = each.at(self._constants)
        return arguments.expected(given) if arguments.expected else {}

    def other_inputs(self, case: Case) -> Mapping[str, OtherInputs]:
        return _latest_other_inputs(self)

    def make_other_inputs(self) -> Mapping[str, OtherInputs]:
        return other_cases(self.arguments, self.case(), self._reference, self.job.tolerance)

    def _varies(self, scalar: ScalarArgument) -> bool:
        reads = scalar.value.reads if isinstance(scalar.value, Formula) else ()
        return not self._constants.keys() >= set(reads)

    @cached_property
    def checked_against(self) -> str:
        return "reference" if self.arguments.expected else "default"

    @cached_property
    def variant(self) -> str:
        job = self.job
        return name_variant(job.kernel, job.defines, job.source.flags, self.buffers())

    @cached_property
    def case_hash(self) -> str:
        case = self.case()
        # In Python an output is usually made by np.empty, and differs from run to run.
        unread = () if self.origin else case.outputs
        return hash_case(self.buffers(), case, self.other_inputs(case), unread)


@lru_cache(maxsize=1)
def _latest_case(workload: JobWorkload) -> Case:
    """One search runs its reference once, and a sweep does not hold all its sizes' data."""
    return workload.make_case()


@lru_cache(maxsize=1)
def _latest_other_inputs(workload: JobWorkload) -> Mapping[str, OtherInputs]:
    return workload.make_other_inputs()


def _bind(
    name: str, argument: Argument, values: Mapping[str, Any]
) -> str | np.generic | LocalMemory:
    if isinstance(argument, ArrayArgument):
        return name
    if isinstance(argument, LocalArgument):
        return LocalMemory(argument.nbytes.count(values))
    if has_symbols(*values["problem_size"]):
        # An export says where a scalar goes, and leaves its value to the caller.
        return cast(np.generic, argument.dtype.type())
    return argument.at(values)


def _apply_unroll_factors(text: str, config: Config, language: Language) -> tuple[str, Config]:
    """Kernel Tuner's convention. CUDA expands no macro in a pragma, and 0 drops the pragma."""
    factors = {name: value for name, value in config.items() if "loop_unroll_factor" in name}
    for name in (name for name, value in factors.items() if value == 0):
        text = re.sub(rf"(?m)^[ \t]*#[ \t]*pragma[ \t]+unroll[ \t(]+{name}\b.*$", "", text)
    return text, factors if language == "cuda" else {}
