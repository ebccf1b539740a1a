"""Turns a config's rules into conditions on the shape, which travel with an exported selector."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from tiletune.backends import load_backend
from tiletune.backends.interface import Program
from tiletune.common.errors import InputError
from tiletune.db.records import Setup
from tiletune.selectors.plan_writing import general_plan, plan_terms
from tiletune.selectors.plans import PlanTerms
from tiletune.spaces.config import COMPILERS_CHOICE, Config
from tiletune.spaces.shapes import Shape
from tiletune.spaces.space import Space
from tiletune.spaces.symbols import (
    Term,
    UntraceableError,
    apply,
    extents,
    term_of,
    trace_rules,
    trace_values,
)
from tiletune.spaces.workload import Workload

LISTED = "listed_shapes"


class Guards:
    """If a rule cannot be traced, the config is limited to the shapes where it was verified.

    `workload_at` gives the workload at such a shape, or raises InputError.
    """

    def __init__(
        self,
        workload: Workload,
        setup: Setup,
        workload_at: Callable[[Shape], Workload] | None = None,
    ) -> None:
        self._setup, self._workload_at = setup, workload_at
        self._extents = extents(len(setup.problem.shape))
        self._program = self._program_of(workload)
        self._programs: dict[Shape, Program | None] = {workload.problem.shape: self._program}

    def _program_of(self, workload: Workload) -> Program:
        return load_backend(self._setup.backend).program(workload, self._setup.target, None)

    def _program_allowing(self, config: Config, shape: Shape) -> Program | None:
        """The program at this shape, or None unless the config is legal there."""
        if shape not in self._programs and self._workload_at:
            try:
                self._programs[shape] = self._program_of(self._workload_at(shape))
            except InputError:
                self._programs[shape] = None
        program = self._programs.get(shape)
        return program if program and allows(program.space, config) else None

    @property
    def last_resort(self) -> Config | None:
        return self._program.fallback_config

    def rules(self, config: Config, verified_at: Sequence[Shape]) -> dict[str, Term]:
        """A rule that is 0 refuses the config at every shape."""
        try:
            space = self._program.with_symbols(self._extents).space
            if not _is_listed(space, config):
                return {"listed_values": 0}
            return trace_rules(space, config)
        except ZeroDivisionError:
            pass
        except UntraceableError:
            if config == self._program.universal_config:
                return {}
        return {LISTED: is_among([s for s in verified_at if self._program_allowing(config, s)])}

    def plans(
        self, config: Config, verified_at: Sequence[Shape], *, is_probed: bool = False
    ) -> list[PlanTerms]:
        """One for all shapes if the launch can be traced, and else one for each of these."""
        if self._program.launch_plan is None:
            return []
        traced = self._traced_plan(config)
        exact = self._exact_plans(config, verified_at)
        general = traced and general_plan(traced, exact, is_probed=is_probed)
        return [general] if general else [plan for _, plan in exact]

    def _traced_plan(self, config: Config) -> PlanTerms | None:
        try:
            symbolic = self._program.with_symbols(self._extents)
            if not _is_listed(symbolic.space, config):
                return None
            return _plan(symbolic, trace_values(symbolic.space, config), 1)
        except (UntraceableError, ZeroDivisionError):
            return None

    def _exact_plans(
        self, config: Config, shapes: Sequence[Shape]
    ) -> list[tuple[Shape, PlanTerms]]:
        plans = []
        for shape in shapes:
            if program := self._program_allowing(config, shape):
                values = program.space.complete(config, hidden=True)
                if plan := _plan(program, values, is_among([shape])):
                    plans.append((shape, plan))
        return plans


def _plan(program: Program, values: Config, when: Term) -> PlanTerms | None:
    plan = program.launch_plan(values) if program.launch_plan else None
    return plan_terms(plan, program.flags, when) if plan else None


def allows(space: Space, config: Config) -> bool:
    """Its derived values too must be the same here, since a selector returns them."""
    return config == COMPILERS_CHOICE or (config in space and space.complete(config) == config)


def _is_listed(space: Space, config: Config) -> bool:
    """Whether it has today's parameters and no others, each with one of today's values."""
    names = {*space.names, *(each.name for each in space.derived if not each.hidden)}
    return config.keys() == names and all(config[e.name] in e.values for e in space.parameters)


def is_among(shapes: Sequence[Shape]) -> Term:
    def is_shape(shape: Shape) -> Any:
        pairs = zip(extents(len(shape)), shape, strict=True)
        return reduce(lambda a, b: a & b, (extent == size for extent, size in pairs), True)

    return term_of(_any_of([is_shape(shape) for shape in shapes]))


def is_not_among(shapes: Sequence[Shape]) -> Term:
    term = is_among(shapes)
    return int(not term) if isinstance(term, int) else ["==", term, 0]


def _any_of(conditions: Sequence[Any]) -> Any:
    """Builds a balanced tree of `or`, so that a long list does not nest deeply."""
    if len(conditions) < 2:
        return conditions[0] if conditions else False
    middle = len(conditions) // 2
    return apply("or", _any_of(conditions[:middle]), _any_of(conditions[middle:]))
