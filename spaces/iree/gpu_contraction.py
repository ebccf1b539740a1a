"""Matmul-like ops on a GPU, including convolutions as implicit GEMMs.

A workgroup computes `tile_m` x `tile_n` of the innermost m and n loops, in steps of `tile_k`.
Where m has several loops, as a convolution's has, it also takes `tile_outer_m` of the next one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tiletune.spaces import target_rules
from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import Array
from tiletune.spaces.iree import gpu_rules
from tiletune.spaces.iree.attributes import (
    CompilationInfo,
    Tuning,
    gpu_lowering_config,
    gpu_translation_info,
)
from tiletune.spaces.iree.root_ops import ContractionRoot
from tiletune.spaces.iree.targets import intrinsics_for
from tiletune.spaces.shapes import ceil_div, powers_of_two
from tiletune.spaces.space import Derived, Parameter, Rule, Space, hidden_values
from tiletune.spaces.symbols import sizes_in
from tiletune.spaces.targets import Intrinsic, Target

NO_INTRINSIC = "none"
_LANES_ALONG_N = 8
_MAX_STAGED_BYTES = 256
_MAX_UNROLLED_INTRINSICS = 128
_MAX_UNROLLED_PRODUCTS = 1024


@dataclass(frozen=True)
class GpuContraction(Tuning):
    root: ContractionRoot
    target: Target
    is_convolution: bool = False

    @cached_property
    def _intrinsics(self) -> tuple[Intrinsic, ...]:
        """Without a matrix instruction, a subgroup's lanes form a grid that stands in for one."""
        types = self.root.input_dtype, self.root.result_dtype
        lanes_along_m = self.target.subgroup_size // _LANES_ALONG_N
        grid = Intrinsic(NO_INTRINSIC, lanes_along_m, _LANES_ALONG_N, 1, *types)
        return (not self.root.second_dtype and intrinsics_for(self.target, *types)) or (grid,)

    @property
    def _has_intrinsics(self) -> bool:
        return self._intrinsics[0].name != NO_INTRINSIC

    @cached_property
    def _extents(self) -> tuple[int, ...]:
        """The extents of the outer m loop, and of the innermost m, n and k loops."""
        root = self.root
        return tuple(map(root.innermost_extent, (root.m[:-1], root.m, root.n, root.k)))

    @cached_property
    def space(self) -> Space:
        outer, m, n, k = self._extents
        pipelines = ("tile_and_fuse", "vector_distribute")
        distributes = self._has_intrinsics and not self.is_convolution
        smallest_k = min(each.k for each in self._intrinsics) if self._has_intrinsics else 4
        parameters = (
            Parameter("pipeline", pipelines if distributes else pipelines[:1]),
            Parameter("intrinsic", tuple(each.name for each in self._intrinsics)),
            Parameter("subgroup_m_count", powers_of_two(1, 8)),
            Parameter("subgroup_n_count", powers_of_two(1, 8)),
            *([Parameter("tile_outer_m", powers_of_two(1, min(outer, 8)))] if outer > 1 else []),
            gpu_rules.tile_parameter("tile_m", m, 16, 256),
            gpu_rules.tile_parameter("tile_n", n, 16, 256),
            gpu_rules.tile_parameter("tile_k", k, smallest_k, 256 // self.root.input_bytes),
            Parameter("stages", (1, 2, 3)),
        )
        return Space(parameters, self._rules(), self._derived())

    def _derived(self) -> tuple[Derived, ...]:
        outer, m, n, k = self._extents
        size, padding = self.root.input_bytes, gpu_rules.ROW_PADDING_BYTES
        untiled = self.root.iterations // self.root.extent(self.root.k) // (outer * m * n)

        def shared_bytes(rows: Array, tile_n: Array, tile_k: Array) -> Array:
            # The operands may be transposed, so the padding is counted along a tile's longer side.
            padded_rows = np.maximum(rows, tile_k) + np.maximum(tile_n, tile_k)
            return np.asarray((rows + tile_n) * tile_k * size + padded_rows * padding)

        hidden = hidden_values(
            rows=lambda tile_outer_m, tile_m: tile_outer_m * tile_m,
            outer_count=lambda subgroup_m_count, tile_outer_m: np.minimum(
                subgroup_m_count, tile_outer_m
            ),
            inner_count=lambda subgroup_m_count, outer_count: subgroup_m_count // outer_count,
            is_aligned=lambda tile_outer_m, tile_m, tile_n, tile_k: (
                (outer % tile_outer_m + m % tile_m + n % tile_n + k % tile_k) == 0
            ),
            is_power_of_two=lambda tile_m, tile_n, tile_k: gpu_rules.is_power_of_two(
                tile_m * tile_n * tile_k
            ),
            accumulators=lambda rows, tile_n, workgroup_size: rows * tile_n // workgroup_size,
            unrolled=lambda accumulators, tile_k, intrinsic_m, intrinsic_n, intrinsic_k: (
                accumulators
                * self.target.subgroup_size
                * tile_k
                // (intrinsic_m * intrinsic_n * intrinsic_k)
            ),
            shared_bytes=shared_bytes,
            workgroup_count=lambda tile_outer_m, tile_m, tile_n: (
                untiled * ceil_div(outer, tile_outer_m) * ceil_div(m, tile_m) * ceil_div(n, tile_n)
            ),
        )
        return (
            target_rules.flat_workgroup_size(self.target, "subgroup_m_count", "subgroup_n_count"),
            *gpu_rules.intrinsic_shape(self._intrinsics),
            *([] if outer > 1 else [Derived("tile_outer_m", lambda: 1, hidden=True)]),
            *hidden,
        )

    def _rules(self) -> tuple[Rule, ...]:
        size = self.root.input_bytes
        return (
            target_rules.max_threads(self.target),
            Rule(
                "tile_divisibility",
                "Each subgroup's share of a tile is a whole number of intrinsics.",
                lambda tile_m, tile_n, inner_count, subgroup_n_count, intrinsic_m, intrinsic_n: (
                    (tile_m % (inner_count * intrinsic_m) == 0)
                    & (tile_n % (subgroup_n_count * intrinsic_n) == 0)
                ),
            ),
            Rule(
                "depth_divisibility",
                "A step along K is a whole number of intrinsics.",
                lambda tile_k, intrinsic_k: tile_k % intrinsic_k == 0,
            ),
            Rule(
                "needs_aligned_tiles",
                "Only tile_and_fuse pads: vector_distribute needs tiles that divide the problem.",
                lambda pipeline, is_aligned: (pipeline == "tile_and_fuse") | is_aligned,
            ),
            Rule(
                "power_of_two_tiles",
                "vector_distribute copies only tiles whose sides are powers of two.",
                lambda pipeline, is_power_of_two: (pipeline == "tile_and_fuse") | is_power_of_two,
            ),
            Rule(
                "three_stages_copy_evenly",
                "With three stages the compiler may crash unless all threads copy equal shares.",
                lambda stages, is_power_of_two, rows, tile_n, tile_k, workgroup_size: (
                    (stages < 3)
                    | (is_power_of_two & (np.minimum(rows, tile_n) * tile_k >= workgroup_size))
                ),
            ),
            gpu_rules.max_accumulators(),
            target_rules.max_shared_memory(self.target),
            Rule(
                "max_staged_bytes",
                f"A thread copies at most {_MAX_STAGED_BYTES} bytes a step, or they spill.",
                lambda rows, tile_n, tile_k, workgroup_size: (
                    (rows + tile_n) * tile_k * size <= _MAX_STAGED_BYTES * workgroup_size
                ),
            ),
            gpu_rules.max_unrolling(
                _MAX_UNROLLED_INTRINSICS if self._has_intrinsics else _MAX_UNROLLED_PRODUCTS
            ),
            target_rules.max_workgroup_count(self.target),
        )

    def compilation_info(self, config: Config) -> CompilationInfo:
        root, sizes = self.root, sizes_in(config)
        fuses = config["pipeline"] == "tile_and_fuse"
        step = sizes["tile_k"] // sizes["intrinsic_k"] if fuses else sizes["tile_k"]
        lowering = gpu_lowering_config(
            workgroup=self._per_loop_sizes(sizes["tile_outer_m"], sizes["tile_m"], sizes["tile_n"]),
            reduction=root.per_loop(0, (root.k, 1), (root.k[-1:], step)),
            promote_operands=[0, 1],
            mma_kind=self._has_intrinsics and f"#iree_gpu.mma_layout<{config['intrinsic']}>",
            **(self._fused_entries(sizes) if fuses else self._distributed_entries(sizes)),
        )
        options = f"prefetch_num_stages = {sizes['stages']}"
        if self.is_convolution:
            options += ", use_igemm_convolution = true"
        translation = gpu_translation_info(
            config, self.target, gpu_pipeline_options=f"#iree_gpu.pipeline_options<{options}>"
        )
        return CompilationInfo(lowering, translation)

    def _per_loop_sizes(
        self, outer_m: int, m: int, n: int, k: tuple[int, int] = (0, 0)
    ) -> list[int]:
        root = self.root
        tiles = (root.m[-2:-1], outer_m), (root.m[-1:], m), (root.n[-1:], n)
        return root.per_loop(1, *tiles, (root.k, k[0]), (root.k[-1:], k[1]))

    def _fused_entries(self, sizes: dict[str, int]) -> dict[str, object]:
        """tile_and_fuse counts a subgroup's tile, and the step along K, in intrinsics."""
        tiles = sizes["tile_outer_m"], sizes["tile_m"], sizes["tile_n"]
        share = self._per_loop_sizes(
            sizes["tile_outer_m"] // sizes["outer_count"],
            sizes["tile_m"] // (sizes["inner_count"] * sizes["intrinsic_m"]),
            sizes["tile_n"] // (sizes["subgroup_n_count"] * sizes["intrinsic_n"]),
        )
        return {
            "subgroup" if self._has_intrinsics else "thread": share,
            "padding": not sizes["is_aligned"]
            and self._per_loop_sizes(*tiles, (1, sizes["tile_k"])),
            "convert_acc_gemm": self._has_intrinsics and self.target.family == "nvidia",
        }

    def _distributed_entries(self, sizes: dict[str, int]) -> dict[str, object]:
        counts = sizes["outer_count"], sizes["inner_count"], sizes["subgroup_n_count"]
        loops = list(range(len(self.root.sizes)))
        return {"subgroup_basis": [self._per_loop_sizes(*counts, (1, 1)), loops]}
