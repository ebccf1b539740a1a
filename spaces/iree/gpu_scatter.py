"""Scatter on a GPU.

With `tile_and_fuse` a workgroup takes `slice_tile` of the updates' innermost dimension (0 for all),
and its remaining threads cover the outer dimensions. With `distribute` it takes a contiguous range
of the innermost dimension.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tiletune.spaces import target_rules
from tiletune.spaces.config import Config
from tiletune.spaces.iree.attributes import (
    CompilationInfo,
    Tuning,
    gpu_lowering_config,
    gpu_translation_info,
)
from tiletune.spaces.iree.root_ops import ScatterRoot
from tiletune.spaces.operations.scatter import tiles as scatter_tiles
from tiletune.spaces.shapes import next_power_of_two, powers_of_two
from tiletune.spaces.space import Derived, Parameter, Rule, Space
from tiletune.spaces.symbols import sizes_in
from tiletune.spaces.targets import Target


def _distribute_info(tiles: list[int], config: Config, target: Target) -> CompilationInfo:
    lowering = f"#iree_codegen.lowering_config<tile_sizes = [{tiles}]>"
    return CompilationInfo(lowering, gpu_translation_info(config, target))


@dataclass(frozen=True)
class GpuSerialScatter(Tuning):
    """If indices may repeat, the compiler distributes no loop, since two threads would race."""

    target: Target

    @cached_property
    def space(self) -> Space:
        rule = Rule(
            scatter_tiles.FALLBACK_RULE,
            scatter_tiles.REPEATED_INDICES_REASON,
            lambda pipeline: pipeline == "distribute",
            fallback={"pipeline": "distribute"},
        )
        return Space((scatter_tiles.PIPELINES,), (rule,), (Derived("workgroup_size", lambda: 1),))

    def compilation_info(self, config: Config) -> CompilationInfo:
        return _distribute_info([], config, self.target)


@dataclass(frozen=True)
class GpuScatter(Tuning):
    root: ScatterRoot
    target: Target

    @cached_property
    def space(self) -> Space:
        widest = min(next_power_of_two(self.root.sizes[-1]) // 2, 16384)
        parameters = (
            scatter_tiles.PIPELINES,
            Parameter("slice_tile", (0, *powers_of_two(1, widest))),
            target_rules.subgroup_count(),
            Parameter("vector_width", powers_of_two(1, 16)),
            Parameter("vectors_per_thread", powers_of_two(1, 8)),
        )
        derived = (target_rules.flat_workgroup_size(self.target), scatter_tiles.WORKGROUP_TILE)
        return Space(parameters, self._rules(), derived)

    def _fused_tiles(self, slice_tile: Any, workgroup_tile: Any) -> list[Any]:
        """The workgroup's tile for each loop. Takes integers, or arrays with a value per config."""
        *outer, inner = self.root.sizes
        tiles = [np.where(slice_tile > 0, slice_tile, inner)]
        spare = workgroup_tile // tiles[0]
        for extent in reversed(outer):
            tiles.insert(0, np.clip(spare, 1, extent))
            spare = spare // extent
        return tiles

    def _splits_slice(self, pipeline: Any, slice_tile: Any, workgroup_tile: Any) -> Any:
        first = self.root.batch_rank
        tiles = self._fused_tiles(slice_tile, workgroup_tile)[first:]
        splits = scatter_tiles.splits_slice(tiles, self.root.sizes[first:])
        return (pipeline == "distribute") | splits

    def _rules(self) -> tuple[Rule, ...]:
        inner, lanes = self.root.sizes[-1], self.target.subgroup_size
        return (
            Rule(
                scatter_tiles.FALLBACK_RULE,
                scatter_tiles.BATCH_ONLY_REASON,
                self._splits_slice,
                fallback=scatter_tiles.FALLBACK,
            ),
            target_rules.max_threads(self.target),
            target_rules.max_vector_bytes(self.target, self.root.input_bytes),
            scatter_tiles.vector_divides_slice(inner),
            Rule(
                "slice_tile_fits_workgroup",
                "With tile_and_fuse, the threads of a workgroup cover at least one slice tile.",
                lambda pipeline, slice_tile, workgroup_tile: (
                    (pipeline == "distribute")
                    | (np.where(slice_tile > 0, slice_tile, inner) <= workgroup_tile)
                ),
            ),
            Rule(
                "distribute_is_scalar",
                "With distribute, slice_tile is 0 and vector_width is 1.",
                lambda pipeline, slice_tile, vector_width: (
                    (pipeline != "distribute") | ((slice_tile == 0) & (vector_width == 1))
                ),
            ),
            Rule(
                "tile_fits_problem",
                "A tile larger than the fallback's is less than twice the data that it can cover.",
                lambda pipeline, slice_tile, workgroup_tile: (
                    (workgroup_tile <= scatter_tiles.FALLBACK_SUBGROUPS * lanes)
                    | (workgroup_tile < 2 * self._max_elements(pipeline, slice_tile))
                ),
            ),
        )

    def _max_elements(self, pipeline: Any, slice_tile: Any) -> Any:
        """The most elements that one workgroup can be given."""
        inner = self.root.sizes[-1]
        rows = self.root.iterations // inner
        fused = rows * np.where(slice_tile > 0, slice_tile, inner)
        return np.where(pipeline == "distribute", inner, fused)

    def compilation_info(self, config: Config) -> CompilationInfo:
        root, sizes = self.root, sizes_in(config)
        innermost = (len(root.sizes) - 1,)
        if config["pipeline"] == "distribute":
            tiles = root.per_loop(1, (innermost, sizes["workgroup_tile"]))
            return _distribute_info(tiles, config, self.target)
        tiles = list(map(int, self._fused_tiles(sizes["slice_tile"], sizes["workgroup_tile"])))
        thread = root.per_loop(1, (innermost, sizes["vector_width"]))
        lowering = gpu_lowering_config(workgroup=tiles, thread=thread)
        return CompilationInfo(lowering, gpu_translation_info(config, self.target))
