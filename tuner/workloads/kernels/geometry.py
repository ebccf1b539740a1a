"""How a user's kernel is launched: its workgroup, its grid, and the rules that follow."""

import math
import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from tiletune.common.errors import InputError
from tiletune.spaces import target_rules
from tiletune.spaces.shapes import Shape, ceil_div
from tiletune.spaces.space import Derived, Rule
from tiletune.spaces.symbols import has_symbols
from tiletune.spaces.targets import Target
from tiletune.workloads.kernels.formulas import Formula, FormulaLike
from tiletune.workloads.kernels.search_space import OnColumns

Extents = FormulaLike | Sequence[FormulaLike] | None
AXES = "xyz"
_MAX_CUDA_DEPTH = 64


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """`counts` says what `extents` are: workgroups, threads, or divisors of the problem's size.

    `size` stands in for that size where it depends on the config.
    """

    workgroup: tuple[Formula, ...]
    extents: tuple[Formula, ...]
    counts: str
    shared_bytes: Formula
    size: tuple[Formula, ...] = ()

    @property
    def needs_shape(self) -> bool:
        return self.counts == "divisors" and not self.size

    def launch(self, values: Mapping[str, Any], shape: Shape) -> tuple[Shape, Shape]:
        """The grid, in workgroups, and the workgroup, in as many dimensions as they need."""
        workgroup = _padded([each.count(values) for each in self.workgroup])
        grid = extents = _padded([each.count(values) for each in self.extents])
        if self.counts == "threads":
            grid = tuple(map(ceil_div, extents, workgroup))
        elif self.counts == "divisors":
            size = [each.count(values) for each in self.size] or shape[:3]
            grid = tuple(map(ceil_div, _padded(size), extents))
        if has_symbols(*shape):
            return grid, workgroup
        rank = max(axis for axis in range(3) if not axis or grid[axis] * workgroup[axis] > 1) + 1
        return grid[:rank], workgroup[:rank]

    def limits(
        self,
        target: Target,
        constants: Mapping[str, Any],
        local_bytes: Sequence[Formula],
        suffix: str = "",
    ) -> tuple[tuple[Derived, ...], tuple[Rule, ...]]:
        """Hidden values, and the target's rules on them. No parameter's name has a space.

        `suffix` tells the steps of a pipeline apart.
        """
        groups = {
            "workgroup": self.workgroup,
            "extent": self.extents + self.size,
            "bytes": (self.shared_bytes, *local_bytes),
        }
        derived, names = [], {}
        for group, formulas in groups.items():
            names[group] = tuple(f"{group}{suffix} {place}" for place in range(len(formulas)))
            for name, formula in zip(names[group], formulas, strict=True):
                compute = _Count(formula, constants)
                derived.append(Derived(name, compute, compute.reads, hidden=True))
        threads, memory = target_rules.max_threads(target), target_rules.max_shared_memory(target)
        deepest = _MAX_CUDA_DEPTH if target.family == "nvidia" else target.max_workgroup_size

        def threads_fit(*sizes: Any) -> Any:
            return threads.holds(math.prod(sizes)) & (_padded(sizes)[2] <= deepest)

        def is_positive(*sizes: Any) -> Any:
            return reduce(operator.and_, (size >= 1 for size in sizes))

        sizes = names["workgroup"] + names["extent"]
        rules = (
            Rule("launch_has_work", "No extent of the launch is below 1.", is_positive, sizes),
            Rule(threads.name, threads.reason, threads_fit, names["workgroup"]),
            Rule(memory.name, memory.reason, lambda *b: memory.holds(sum(b)), names["bytes"]),
        )
        return tuple(derived), tuple(replace(each, name=each.name + suffix) for each in rules)


class _Count(OnColumns):
    """Over symbols, a quotient is cut off as the launch will cut it."""

    def __call__(self, *columns: Any) -> Any:
        value = super().__call__(*columns)
        return math.floor(value) if has_symbols(*self.constants["problem_size"]) else value


def _padded(extents: Sequence[Any]) -> tuple[Any, ...]:
    return (*extents, 1, 1, 1)[:3]


def as_list(given: Any) -> list[Any]:
    is_list = isinstance(given, Sequence | np.ndarray) and not isinstance(given, str)
    return list(given) if is_list else [given]


def formulas(given: Extents, names: Collection[str], where: str) -> tuple[Formula, ...]:
    items = as_list(given)
    if not 1 <= len(items) <= 3:
        raise InputError(f"{where}: give 1 to 3 extents, x first.")
    return tuple(Formula(item or 0, names, f"{where}[{axis}]") for axis, item in enumerate(items))


def make_geometry(
    names: Collection[str],
    *,
    workgroup: Extents,
    grid: Extents,
    grid_divisors: Extents,
    shared_bytes: FormulaLike,
    size: Extents = None,
) -> Geometry:
    """What is left out follows Kernel Tuner: block_size_x and so on, which divide the size."""
    if workgroup is None:
        workgroup = [f"block_size_{a}" if f"block_size_{a}" in names else 1 for a in AXES]
        if workgroup == [1, 1, 1]:
            raise InputError("Give `workgroup`, or a parameter named block_size_x.")
    if grid is not None and grid_divisors is not None:
        raise InputError("Give `grid` or `grid_divisors`, and not both.")
    threads = formulas(workgroup, names, "workgroup")
    extents = threads
    if grid is not None:
        extents = formulas(grid, names, "grid")
    elif grid_divisors is not None:
        extents = formulas(_divisors(grid_divisors, workgroup), names, "grid_divisors")
        extents += threads[len(extents) :]
    return Geometry(
        workgroup=threads,
        extents=extents,
        counts="divisors" if grid is None else "workgroups",
        shared_bytes=Formula(shared_bytes, names, "shared_bytes"),
        size=() if size is None or grid is not None else _size_formulas(size, names),
    )


def _divisors(given: Extents, workgroup: Extents) -> list[Any]:
    """An axis may have a list of factors, as Kernel Tuner's `grid_div_x` is, or None as usual."""
    divisors = as_list(given) or [1, 1, 1]
    for axis, each in enumerate(divisors[:3]):
        if each is None:
            divisors[axis] = _padded(as_list(workgroup))[axis]
        elif isinstance(each, list | tuple):
            if any(map(callable, each)):
                raise InputError(
                    f"grid_divisors[{axis}]: give one function, or a list without any."
                )
            divisors[axis] = " * ".join(f"({factor})" for factor in each) or 1
    return divisors


def _size_formulas(size: Extents, names: Collection[str]) -> tuple[Formula, ...]:
    if not callable(size):
        return formulas(size, names, "size")
    # One function may give several extents.
    whole = Formula(size, names, "size")
    axes = [lambda values, a=axis: _padded(as_list(whole.value(values)))[a] for axis in range(3)]
    return formulas(axes, whole.reads, "size")
