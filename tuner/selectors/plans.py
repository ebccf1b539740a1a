"""What it takes to build and launch a config: as terms over the shape, and at one shape."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from tiletune.selectors.terms import function_of
from tiletune.spaces.symbols import Suffixed, Symbol, Term, term_of
from tiletune.spaces.workload import KernelPlan, Launch, LocalMemory

ArgumentKind = Literal["buffer", "scratch", "local", "scalar"]


class ExportedArgument(NamedTuple):
    """Only a buffer has a `name`. `bytes` is the size of scratch or local memory, and else 0."""

    kind: ArgumentKind
    name: str
    bytes: int


class ExportedLaunch(NamedTuple):
    """`grid` counts workgroups. `shared_bytes` is CUDA's dynamic shared memory."""

    kernel: str
    grid: tuple[int, ...]
    workgroup: tuple[int, ...]
    shared_bytes: int
    arguments: tuple[ExportedArgument, ...]


class ExportedPlan(NamedTuple):
    """`preamble` goes above the source, and has a line for each of `defines`."""

    defines: dict[str, int | str]
    preamble: str
    flags: tuple[str, ...]
    launches: tuple[ExportedLaunch, ...]


class DefineTerms(BaseModel):
    """A macro's value is the digits of `number`, if it has one, followed by `text`."""

    number: Any = None
    text: str = ""


class ArgumentTerms(BaseModel):
    kind: ArgumentKind
    name: str = ""
    bytes: Any = 0


class LaunchTerms(BaseModel):
    kernel: str
    grid: list[Any] = Field(min_length=3, max_length=3)
    workgroup: list[Any] = Field(min_length=3, max_length=3)
    shared_bytes: Any
    arguments: list[ArgumentTerms]


class PlanTerms(BaseModel):
    """It holds for the shapes that meet `when`. `prelude` is source that follows the defines."""

    when: Any = 1
    defines: dict[str, DefineTerms]
    prelude: str
    flags: list[str]
    launches: list[LaunchTerms]

    def at(self, shape: Sequence[int]) -> ExportedPlan:
        def value(term: Term) -> int:
            return int(function_of(term, len(shape))(shape))

        def macro(define: DefineTerms) -> int | str:
            if define.number is None:
                return define.text
            return f"{value(define.number)}{define.text}" if define.text else value(define.number)

        defines = {name: macro(define) for name, define in self.defines.items()}
        lines = "".join(f"#define {name} {text}\n" for name, text in defines.items())
        launches = (
            ExportedLaunch(
                kernel=each.kernel,
                grid=tuple(map(value, each.grid)),
                workgroup=tuple(map(value, each.workgroup)),
                shared_bytes=value(each.shared_bytes),
                arguments=tuple(
                    ExportedArgument(a.kind, a.name, value(a.bytes)) for a in each.arguments
                ),
            )
            for each in self.launches
        )
        return ExportedPlan(defines, lines + self.prelude, tuple(self.flags), tuple(launches))


def plan_terms(plan: KernelPlan, flags: Sequence[str], when: Term = 1) -> PlanTerms:
    """`plan` may hold symbols. Raises UntraceableError where one of its sizes is no term."""
    scratch = {each.name: each.nbytes for each in plan.scratch}
    return PlanTerms(
        when=when,
        defines={name: _define_terms(value) for name, value in plan.defines.items()},
        prelude=plan.prelude,
        flags=list(plan.source.flags if plan.source else flags),
        launches=[_launch_terms(each, scratch) for each in plan.launches],
    )


def _define_terms(value: object) -> DefineTerms:
    if isinstance(value, Suffixed):
        return DefineTerms(number=value.number.term, text=value.suffix)
    if isinstance(value, Symbol) or (isinstance(value, int) and abs(value) < 2**62):
        return DefineTerms(number=term_of(value))
    return DefineTerms(text=str(value))


def _launch_terms(launch: Launch, scratch: dict[str, Any]) -> LaunchTerms:
    def argument_terms(argument: object) -> ArgumentTerms:
        if isinstance(argument, LocalMemory):
            return ArgumentTerms(kind="local", bytes=term_of(argument.nbytes))
        if not isinstance(argument, str):
            return ArgumentTerms(kind="scalar")
        if argument in scratch:
            return ArgumentTerms(kind="scratch", name=argument, bytes=term_of(scratch[argument]))
        return ArgumentTerms(kind="buffer", name=argument)

    return LaunchTerms(
        kernel=launch.kernel,
        grid=[term_of(each) for each in (*launch.grid, 1, 1)[:3]],
        workgroup=[term_of(each) for each in (*launch.workgroup, 1, 1)[:3]],
        shared_bytes=term_of(launch.shared_bytes),
        arguments=list(map(argument_terms, launch.arguments)),
    )
