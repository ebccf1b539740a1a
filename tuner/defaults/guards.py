"""Turns a config's rules into conditions on the shape, which travel with an exported selector."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from tiletune.backends import load_backend
from tiletune.backends.interface import Program
from tiletune.backends.iree.program import COMPILERS_CHOICE, IreeProgram
from tiletune.backends.native.program import KernelProgram
from tiletune.db.records import Setup
from tiletune.spaces.config import Config
from tiletune.spaces.shapes import Shape
from tiletune.spaces.symbols import Term, UntraceableError, apply, extents, term_of, trace_rules
from tiletune.spaces.workload import Workload

LISTED = "listed_shapes"


class Guards:
    """Rules that cannot be traced confine a config to the shapes at which it was verified."""

    def __init__(self, workload: Workload, setup: Setup) -> None:
        self._rank = len(setup.problem.shape)
        self._program: Program = load_backend(setup.backend).program(workload, setup.target, None)

    @property
    def last_resort(self) -> Config | None:
        """A built-in operation's is legal for every shape. A user's kernel has its default."""
        program = self._program
        if isinstance(program, KernelProgram):
            return program.universal or program.default
        return COMPILERS_CHOICE if isinstance(program, IreeProgram) else None

    def rules(self, config: Config, verified_at: Sequence[Shape]) -> dict[str, Term]:
        program = self._program
        if config == COMPILERS_CHOICE:
            return {}
        if isinstance(program, KernelProgram):
            try:
                return trace_rules(program.symbolic_space(extents(self._rank)), config)
            except ZeroDivisionError:
                pass
            except UntraceableError:
                if config == program.universal:
                    return {}
        return {LISTED: term_of(_any_of([self._is(shape) for shape in verified_at]))}

    def _is(self, shape: Shape) -> Any:
        pairs = zip(extents(self._rank), shape, strict=True)
        return reduce(lambda a, b: a & b, (extent == size for extent, size in pairs), True)


def _any_of(conditions: Sequence[Any]) -> Any:
    """By halves, so that a long list does not nest deeply."""
    if len(conditions) < 2:
        return conditions[0] if conditions else False
    middle = len(conditions) // 2
    return apply("or", _any_of(conditions[:middle]), _any_of(conditions[middle:]))
