"""Scatter: `destination[indices[i]] = updates[i]`, or `+=`, for slices of any rank.

A slice is contiguous in both arrays, so its dimensions are tiled as one. `tile_and_fuse` gives a
workgroup a `batch_tile` x `slice_tile` block. `distribute` gives it a run of the flattened updates,
which it walks in panels of `slice_tile` columns if that is not 0.

Where indices repeat and atomics do not settle it, two small launches first elect one update as the
owner of each row, and only owners write. For an overwrite that is the last update. For an add, the
owner heads a linked list of all the row's updates, and sums them.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from tiletune.common.errors import InputError
from tiletune.spaces import target_rules
from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.operations.base import (
    KernelOperation,
    OptionReader,
    memory_rates,
    one_of,
    whole_number,
)
from tiletune.spaces.operations.scatter import tiles as scatter_tiles
from tiletune.spaces.operations.scatter.case import scatter_case
from tiletune.spaces.operations.scatter.indices import MAX_ROWS, read_indices
from tiletune.spaces.shapes import MAX_RANK, ceil_div, powers_of_two
from tiletune.spaces.space import Derived, Parameter, Rule, Space
from tiletune.spaces.symbols import larger, smaller
from tiletune.spaces.targets import Target
from tiletune.spaces.verification import Case
from tiletune.spaces.workload import Buffer, KernelPlan, Language, Launch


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
        "rows": whole_number(MAX_ROWS),
    }

    def _post_init(self) -> None:
        batch = self.shape[0]
        if batch > MAX_ROWS:
            raise InputError(f"Too many updates: {batch:,}, and the limit is {MAX_ROWS:,}.")
        self.op = str(self.options["op"])
        self.indices = read_indices(self.options["indices"], batch, self.rows)
        self.options["indices"] = self.indices.label

    @property
    def rows(self) -> Any:
        return self.options.get("rows") or smaller(2 * self.shape[0], MAX_ROWS)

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
            scatter_tiles.PIPELINES,
            Parameter("slice_tile", (0, *powers_of_two(1, 16384))),
            target_rules.subgroup_count(),
            Parameter("vector_width", powers_of_two(1, 16)),
            Parameter("vectors_per_thread", powers_of_two(1, 64 if target.family == "cpu" else 8)),
        ]
        if self._may_add_atomically:
            parameters.append(Parameter("conflicts", ("atomic", "owner")))
        derived = (
            target_rules.flat_workgroup_size(target),
            scatter_tiles.WORKGROUP_TILE,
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
            scatter_tiles.vector_divides_slice(width),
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
        fitting = target.max_workgroup_size // target.subgroup_size
        subgroups = min(scatter_tiles.FALLBACK_SUBGROUPS, fitting)
        config = scatter_tiles.FALLBACK | {"subgroup_count": subgroups}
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
        batch, width, rows = self.shape[0], self.slice_size, self.rows
        pipeline, threads = str(config["pipeline"]), int(config["workgroup_size"])
        slice_tile, tile = int(config["slice_tile"]) or width, int(config["workgroup_tile"])
        panels = ceil_div(width, slice_tile)
        if pipeline == "tile_and_fuse":
            tiles = ceil_div(batch, int(config["batch_tile"])) * panels
        else:
            tiles = ceil_div(batch * panels * slice_tile, tile)
        # Past the limit of a launch, each workgroup takes several tiles.
        workgroups = smaller(tiles, target.max_workgroup_count)
        defines = {
            f"PIPELINE_{pipeline.upper()}": 1,
            f"OP_{self.op.upper()}": 1,
            f"CONFLICTS_{conflicts.upper()}": 1,
            "ELEMENT": self.dtype,
            f"ELEMENT_{self.dtype.upper()}": 1,
            "WIDE_OFFSETS": larger(tiles * tile, rows * width) >= 2**31,
            "BATCH": batch,
            "SLICE": width,
            "ROWS": rows,
            "SLICE_TILE": slice_tile,
            "PANELS": panels,
            "TILES": tiles,
            "WORKGROUPS": workgroups,
            "WORKGROUP_SIZE": threads,
            "VECTOR_WIDTH": config["vector_width"],
            "VECTORS_PER_THREAD": config["vectors_per_thread"],
        }
        elects = conflicts == "owner"
        scratch = (
            Buffer("owners", (rows if elects else 1,), DTYPES["i32"], "scratch"),
            Buffer(
                "links", (batch if elects and self.op == "add" else 1,), DTYPES["i32"], "scratch"
            ),
        )
        election_threads = min(256, target.max_workgroup_size)
        election = tuple(
            Launch(
                kernel=kernel,
                grid=(ceil_div(batch, election_threads),),
                workgroup=(election_threads,),
                arguments=("indices", "owners", "links"),
            )
            for kernel in ("clear_owners", "elect_owners")
            if elects
        )
        scatter = Launch(
            kernel=f"scatter_{pipeline}",
            grid=(workgroups,),
            workgroup=(threads,),
            arguments=("updates", "indices", "destination", "owners", "links"),
        )
        return KernelPlan(defines=defines, launches=(*election, scatter), scratch=scratch)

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
