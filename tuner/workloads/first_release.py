"""Recognises what tiletune 0.1.0 measured, so that its results are reused after an upgrade.

It stored no key with a trial, only one hash for a setup. That hash is computed here just as it was
then, and so nothing in this file may change with the rest of the code. The built-in operations were
hashed by their Python text; tests/compatibility checks that they still build, launch and check what
they did then.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from tiletune.backends.interface import Program
from tiletune.common.hashing import fingerprint
from tiletune.db.records import Setup
from tiletune.spaces.verification import as_bytes
from tiletune.spaces.workload import Workload
from tiletune.workloads.kernels.arguments import Argument, LocalArgument, ScalarArgument
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.job import JobWorkload

# From a built-in kernel's hash of today to the one that it had then. A kernel that has changed
# since has another hash, and is not found here.
_BUILT_IN_HASHES = {
    "d292bcc5578f665645d1db284e141ee6": "8252b0d07ccc1186f0cb33501452d18a",  # cuda matmul
    "e12aefb056a1dcb4bcbbfa816a500c9a": "84a9cd4856ee5150c0e691b3b6226c33",  # cuda reduction
    "7dfd47d92e7de6f60c6bfa95c4125db6": "daeeeb7077cdc3e28dde60284503e86b",  # cuda relayout
    "8861444b43ea8b623bbd12cb55771314": "a5c0911c005e586a22f50f31dbb4ef67",  # cuda scatter
    "5c5de96b4d91b93467902032a1659c7f": "df66f40d31770e6e1a93a8ed0b314542",  # opencl matmul
    "cb2899c99e21b7c9f3e95210073d5036": "f2fed97d92a6ecacb18f1287a45215c8",  # opencl reduction
    "737c76fc40188c371fbbd2c395d8dfa4": "9400ab7c2645a38aefeb303bedc8e8b3",  # opencl relayout
    "d31d534c2a5217aec372d36396ace817": "b4f32cbda383bf5a1e9c29cc365012ee",  # opencl scatter
}


@dataclass(frozen=True)
class FirstRelease:
    workload: Workload
    program: Program
    setup: Setup

    def stands_for(self, source_hash: str) -> bool:
        """Whether the release gave this hash to today's program, for the same problem."""
        # For IREE the problem decides the module: a dispatch of a model is named by its hash.
        return self.setup.backend == "iree" or source_hash == self._hash

    @property
    def leaves_doubt(self) -> bool:
        """The hash missed a function's default arguments, and most of what lay around it."""
        return self._job is not None and any(each.function for each in _formulas(self._job))

    @cached_property
    def _job(self) -> JobWorkload | None:
        return self.workload if isinstance(self.workload, JobWorkload) else None

    @cached_property
    def _hash(self) -> str:
        if self._job is None:
            # A recording's hash is of its contents, now as then.
            return _BUILT_IN_HASHES.get(self.program.source_hash, self.program.source_hash)
        source = self._job.job.source
        return fingerprint(source.text, dict(source.headers), source.flags, _revision(self._job))


def _revision(workload: JobWorkload) -> str:
    job, case = workload.job, workload.case()
    roles = {each.name: each.role for each in workload.buffers()}
    buffers = [
        f"Buffer(name={e.name!r}, shape={e.shape!r}, dtype={e.dtype!r}, role={e.role!r})"
        for e in workload.buffers()
    ]
    listed = f"({', '.join(buffers)}{',' * (len(buffers) == 1)})"
    expected = (
        np.asarray(part)
        for each in case.expected.values()
        for part in (each.values, each.atol, each.rtol, each.total_error or 0)
    )
    return fingerprint(
        [job.kernel, dict(job.defines), job.steps[0].geometry.counts, job.tolerance, listed],
        list(map(_formula_text, _geometry(workload))),
        [_argument_text(*each) for each in workload.arguments.passed.items()],
        [*case.compared, dict(job.default) if case.compared else None],
        *(as_bytes(array).data for name, array in case.inputs.items() if roles[name] != "output"),
        *(as_bytes(array).data for array in expected),
    )


def _geometry(workload: JobWorkload) -> list[Formula]:
    geometry = workload.job.steps[0].geometry
    return [*geometry.workgroup, *geometry.extents, geometry.shared_bytes]


def _formulas(workload: JobWorkload) -> Iterator[Formula]:
    yield from _geometry(workload)
    for argument in workload.arguments.passed.values():
        if (value := _value(argument)) is not None and not isinstance(value, np.generic):
            yield value


def _value(argument: Argument) -> Formula | np.generic | None:
    """A scalar's number or formula, or the formula for local memory. None for an array."""
    if isinstance(argument, ScalarArgument):
        return argument.value
    return argument.nbytes if isinstance(argument, LocalArgument) else None


def _argument_text(name: str, argument: Argument) -> str:
    if (value := _value(argument)) is None:
        return name
    shown = value if isinstance(value, np.generic) else _formula_text(value)
    kind = argument.dtype if isinstance(argument, ScalarArgument) else "local"
    return f"{kind} {shown!r}"


def _formula_text(formula: Formula) -> str:
    function: Callable[..., Any] | None = formula.function
    if not inspect.isfunction(function):
        return formula.text
    code, around = function.__code__, inspect.getclosurevars(function)
    used = (*code.co_consts, *around.nonlocals.values(), *around.globals.values())
    return f"{code.co_code.hex()} {code.co_names} {[e for e in used if isinstance(e, Real | str)]}"
