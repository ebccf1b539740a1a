"""The launches of a pipeline."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tiletune.common.errors import InputError, located
from tiletune.workloads.kernels.formulas import Formula, FormulaLike
from tiletune.workloads.kernels.geometry import Extents, Geometry, make_geometry

MAX_STEPS = 100
MAX_LAUNCHES = 1000


@dataclass(frozen=True)
class Step:
    """One launch of a pipeline. What it leaves out of its geometry is the Kernel's.

    `arguments` name the Kernel's, in this kernel's order, and are by default all of them. `times`
    repeats the launch, and 0 skips it.
    """

    kernel: str
    arguments: Sequence[str | int] | None = None
    _: KW_ONLY
    workgroup: Extents = None
    grid: Extents = None
    grid_divisors: Extents = None
    shared_bytes: FormulaLike | None = None
    times: FormulaLike = 1


@dataclass(frozen=True, kw_only=True)
class JobStep:
    """With no `arguments`, it takes all of the job's."""

    kernel: str
    geometry: Geometry
    arguments: Sequence[str | int] | None = None
    times: Formula | None = None


def describe_steps(given: Any, names: Collection[str], size: Extents) -> tuple[JobStep, ...]:
    """`given` has the fields of a Kernel. `size` is the size, if that depends on the config."""
    if not isinstance(given.steps, Sequence) or len(given.steps) > MAX_STEPS:
        raise InputError(f"steps is a list of at most {MAX_STEPS} steps.")
    steps = []
    for place, step in enumerate(given.steps or [Step(given.name)]):
        with located(f"steps[{place}]" if given.steps else ""):
            if not hasattr(step, "times"):
                raise InputError(f"Expected a tiletune.Step, and got {step!r}.")
            if isinstance(step.arguments, str):
                raise InputError("arguments is a list of names.")
            grid = given if step.grid is None and step.grid_divisors is None else step
            geometry = make_geometry(
                names,
                workgroup=given.workgroup if step.workgroup is None else step.workgroup,
                grid=grid.grid,
                grid_divisors=grid.grid_divisors,
                shared_bytes=given.shared_bytes if step.shared_bytes is None else step.shared_bytes,
                size=size,
            )
            times = None if step.times == 1 else Formula(step.times, names, "times")
            steps.append(
                JobStep(
                    kernel=step.kernel, geometry=geometry, arguments=step.arguments, times=times
                )
            )
    return tuple(steps)
