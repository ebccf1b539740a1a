"""Scatter: `destination[indices[i]] = updates[i]`, or `+=`, for slices of any rank.

A slice is contiguous in both arrays, so its dimensions are tiled as one. `tile_and_fuse` gives a
workgroup a `batch_tile` x `slice_tile` block. `distribute` gives it a run of the flattened updates,
which it walks in panels of `slice_tile` columns if that is not 0.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from tiletune.common.errors import InputError
from tiletune.spaces import target_rules
from tiletune.spaces.config import Config, Value
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.operations.base import KernelOperation, OptionReader, one_of
from tiletune.spaces.operations.rates import memory_rates
from tiletune.spaces.operations.scatter import tiles as scatter_tiles
from tiletune.spaces.operations.scatter.case import scatter_case
from tiletune.spaces.operations.scatter.indices import MAX_ROWS, read_indices
from tiletune.spaces.operations.scatter.plan import scatter_plan
from tiletune.spaces.shapes import MAX_RANK, powers_of_two
from tiletune.spaces.space import Derived, Parameter, Rule, Space
from tiletune.spaces.symbols import smaller
from tiletune.spaces.targets import Target
from tiletune.spaces.verification import Case
from tiletune.spaces.workload import Buffer, KernelPlan, Language


def _row_count(name: str, given: Value | None) -> int | None:
    if given is None:
        return None
    text = str(given).strip()
    if not (text.isdecimal() and len(text) < 20 and 1 <= int(text) <= MAX_ROWS):
        raise InputError(f"{name} must be a whole number from 1 to {MAX_ROWS:,}, and is {given!r}.")
    return int(text)


class Scatter(KernelOperation):
    name = "scatter"
    shape_help = "the shape of the updates"
    default_shape = "4096x1024"
    case_hash = "1"
    ranks = range(1, MAX_RANK + 1)
    dtypes = ("f32", "f16", "bf16", "i32", "i8")
    option_readers: ClassVar[Mapping[str, OptionReader]] = {
        "op": one_of("overwrite", "add"),
        "indices": lambda name, given: "unique" if given is None else given,
        "rows": _row_count,
    }

    def __init__(
        self, shape: str | int | Sequence[int] | None, dtype: str | None, options: Mapping[str, Any]
    ) -> None:
        super().__init__(shape, dtype, options)
        batch = self.shape[0]
        if batch > MAX_ROWS:
            raise InputError(f"Too many updates: {batch:,}, and the limit is {MAX_ROWS:,}.")
        self.op = str(self.options["op"])
        self.rows = self._rows_for(batch)
        self.indices = read_indices(self.options["indices"], batch, self.rows)
        self.options["indices"] = self.indices.label

    def _rows_for(self, batch: Any) -> Any:
        return int(self.options["rows"]) if "rows" in self.options else smaller(2 * batch, MAX_ROWS)

    def with_symbols(self, extents: tuple[Any, ...]) -> Self:
        symbolic = super().with_symbols(extents)
        symbolic.rows = self._rows_for(extents[0])
        return symbolic

    @property
    def unique_indices(self) -> bool:
        return self.indices.unique

    @property
    def slice_size(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def _may_add_atomically(self) -> bool:
        """Narrower types have no atomics in OpenCL, and would round after every update."""
        return self.op == "add" and not self.unique_indices and self.element.itemsize == 4

    def space(self, target: Target, language: Language) -> Space:
        parameters = [
            Parameter("pipeline", ("tile_and_fuse", "distribute")),
            Parameter("slice_tile", (0, *powers_of_two(1, 16384))),
            target_rules.subgroup_count(),
            Parameter("vector_width", powers_of_two(1, 16)),
            Parameter("vectors_per_thread", powers_of_two(1, 64 if target.family == "cpu" else 8)),
        ]
        if self._may_add_atomically:
            parameters.append(Parameter("conflicts", ("atomic", "owner")))
        derived = (
            target_rules.flat_workgroup_size(target),
            Derived(
                "workgroup_tile",
                lambda workgroup_size, vector_width, vectors_per_thread: (
                    workgroup_size * vector_width * vectors_per_thread
                ),
            ),
            Derived(
                "batch_tile",
                lambda pipeline, workgroup_tile, slice_tile: np.where(
                    (pipeline == "tile_and_fuse") & (slice_tile > 0),
                    workgroup_tile // np.maximum(slice_tile, 1),
                    0,
                ),
            ),
        )
        rules = (self._fallback_rule(target, language), *self._tiling_rules(target))
        return Space(tuple(parameters), rules, derived)

    def _fallback_rule(self, target: Target, language: Language) -> Rule:
        unique, width = self.unique_indices, self.slice_size
        return Rule(
            scatter_tiles.FALLBACK_RULE,
            scatter_tiles.BATCH_ONLY_REASON if unique else scatter_tiles.REPEATED_INDICES_REASON,
            lambda pipeline, slice_tile: (
                (pipeline == "distribute")
                | (scatter_tiles.splits_slice([slice_tile], [width]) & unique)
            ),
            fallback=self.universal_config(target, language),
        )

    def _tiling_rules(self, target: Target) -> tuple[Rule, ...]:
        batch, width = self.shape[0], self.slice_size
        most = 256 if target.family == "cpu" else 32
        return (
            target_rules.max_threads(target),
            target_rules.max_vector_bytes(target, self.element.itemsize),
            Rule(
                "max_thread_elements",
                f"A thread holds at most {most} elements, or they spill.",
                lambda vector_width, vectors_per_thread: vector_width * vectors_per_thread <= most,
            ),
            Rule(
                "vector_divides_slice",
                "A slice and its tile are whole numbers of vectors, so that each one is aligned.",
                lambda vector_width, slice_tile: (
                    (width % vector_width == 0) & (slice_tile % vector_width == 0)
                ),
            ),
            Rule(
                "slice_tile_fits_workgroup",
                "With tile_and_fuse, the threads of a workgroup cover at least one slice tile.",
                lambda pipeline, slice_tile, workgroup_tile: (
                    (pipeline == "distribute") | (slice_tile <= workgroup_tile)
                ),
            ),
            Rule(
                "panels_change_order",
                "With distribute, slice_tile is 0 unless it cuts several slices into panels.",
                lambda pipeline, slice_tile: (
                    (pipeline == "tile_and_fuse")
                    | (slice_tile == 0)
                    | ((slice_tile < width) & (batch > 1))
                ),
            ),
            Rule(
                "tile_fits_problem",
                "Unless it is as small as the fallback, no tile is twice the problem's size.",
                lambda workgroup_tile, batch_tile, subgroup_count, vectors_per_thread: (
                    ((workgroup_tile < 2 * batch * width) & (batch_tile < 2 * batch))
                    | (
                        (subgroup_count <= scatter_tiles.FALLBACK_SUBGROUPS)
                        & (vectors_per_thread == 1)
                    )
                ),
            ),
        )

    def universal_config(self, target: Target, language: Language) -> Config:
        """The fallback, which is legal for every shape."""
        subgroups = target.max_workgroup_size // target.subgroup_size
        config: Config = {
            "pipeline": "distribute",
            "slice_tile": 0,
            "subgroup_count": min(scatter_tiles.FALLBACK_SUBGROUPS, subgroups),
            "vector_width": 1,
            "vectors_per_thread": 1,
        }
        return config | {"conflicts": "atomic"} if self._may_add_atomically else config

    def default(self, target: Target, language: Language) -> Config:
        """One subgroup with one vector for each thread, or else the fallback."""
        vector = scatter_tiles.preferred_vector_width(self.shape, self.element.itemsize)
        tiles = scatter_tiles.preferred_workgroup_tiles(self.shape, vector, target.subgroup_size)
        if not (self.unique_indices and scatter_tiles.splits_slice(tiles[1:], self.shape[1:])):
            return self.universal_config(target, language)
        return {
            "pipeline": "tile_and_fuse",
            "slice_tile": vector * target.subgroup_size,
            "subgroup_count": 1,
            "vector_width": vector,
            "vectors_per_thread": 1,
        }

    def plan(self, config: Config, target: Target, language: Language) -> KernelPlan:
        conflicts = "none" if self.unique_indices else str(config.get("conflicts", "owner"))
        sizes = (self.shape[0], self.slice_size, self.rows)
        return scatter_plan(config, target, sizes, self.dtype, self.op, conflicts)

    @cached_property
    def metrics(self) -> dict[str, str]:
        """Each update is read and written. To add it, its row is read too."""
        updates, indices, _ = self.buffers()
        return memory_rates((3 if self.op == "add" else 2) * updates.nbytes + indices.nbytes)

    def buffers(self) -> tuple[Buffer, ...]:
        return (
            Buffer("updates", self.shape, self.element, "input"),
            Buffer("indices", self.shape[:1], DTYPES["i32"], "input"),
            Buffer("destination", (self.rows, *self.shape[1:]), self.element, "inout"),
        )

    def case(self) -> Case:
        return scatter_case(self.op, self.shape, self.rows, self.element, self.indices)
