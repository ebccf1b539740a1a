"""Depthwise and grouped convolutions, and poolings, on a GPU.

A workgroup takes `tile_m` x `tile_n` of the result's two innermost loops. Each thread computes
`vector_width` neighbouring results, and walks over the window by itself.
"""

from dataclasses import dataclass
from functools import cached_property

from tiletune.spaces import target_rules
from tiletune.spaces.config import Config
from tiletune.spaces.iree.attributes import (
    CompilationInfo,
    Tuning,
    gpu_lowering_config,
    gpu_translation_info,
)
from tiletune.spaces.iree.root_ops import WindowRoot
from tiletune.spaces.shapes import ceil_div, powers_of_two
from tiletune.spaces.space import Derived, Parameter, Rule, Space, hidden_values
from tiletune.spaces.symbols import sizes_in
from tiletune.spaces.targets import Target

_MAX_TILE = 256
_MAX_VECTORS_PER_THREAD = 4


def _tiles(extent: int) -> tuple[int, ...]:
    return tuple(size for size in range(1, min(extent, _MAX_TILE) + 1) if extent % size == 0)


@dataclass(frozen=True)
class GpuWindow(Tuning):
    root: WindowRoot
    target: Target

    @cached_property
    def space(self) -> Space:
        root, target = self.root, self.target
        m, n = root.extent(root.parallel[-2:-1]), root.extent(root.parallel[-1:])
        parameters = (
            target_rules.subgroup_count(),
            Parameter("tile_m", _tiles(m)),
            Parameter("tile_n", _tiles(n)),
            Parameter("vector_width", powers_of_two(1, 8)),
        )
        hidden = hidden_values(
            vectors=lambda tile_m, tile_n, vector_width: tile_m * tile_n // vector_width,
            workgroup_count=lambda tile_m, tile_n: root.extent(root.parallel) // (tile_m * tile_n),
        )
        pipeline = Derived("pipeline", lambda: "tile_and_fuse")
        rules = (
            target_rules.max_threads(target),
            target_rules.max_vector_bytes(target, root.input_bytes),
            Rule(
                "tile_divisibility",
                "A row of the tile is a whole number of vectors.",
                lambda tile_n, vector_width: tile_n % vector_width == 0,
            ),
            Rule(
                "subgroups_have_work",
                f"Every subgroup has work, and no thread over {_MAX_VECTORS_PER_THREAD} vectors.",
                lambda vectors, subgroup_count, workgroup_size: (
                    (ceil_div(vectors, target.subgroup_size) >= subgroup_count)
                    & (vectors <= _MAX_VECTORS_PER_THREAD * workgroup_size)
                ),
            ),
            target_rules.max_workgroup_count(target),
        )
        return Space(
            parameters, rules, (pipeline, target_rules.flat_workgroup_size(target), *hidden)
        )

    def compilation_info(self, config: Config) -> CompilationInfo:
        root, sizes = self.root, sizes_in(config)
        m, n, serial = root.parallel[-2:-1], root.parallel[-1:], (root.reduced, 0)
        lowering = gpu_lowering_config(
            workgroup=root.per_loop(1, (m, sizes["tile_m"]), (n, sizes["tile_n"]), serial),
            thread=root.per_loop(1, (n, sizes["vector_width"]), serial),
            reduction=root.per_loop(0, (root.reduced, 1)),
        )
        return CompilationInfo(lowering, gpu_translation_info(config, self.target))
