"""Attention on a GPU without matrix instructions, as for one token or a ragged length.

Each thread has one query. A subgroup's lanes are shared out among `row_lanes` queries and
`key_lanes` keys, and the rest of them among the vectors of a key or a value. A workgroup takes
`tile_n` columns of the values, and in each step every thread takes `keys_per_thread` keys.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tiletune.spaces import target_rules
from tiletune.spaces.config import Config
from tiletune.spaces.iree import gpu_rules
from tiletune.spaces.iree.attributes import (
    CompilationInfo,
    Tuning,
    dictionary,
    gpu_lowering_config,
    gpu_translation_info,
)
from tiletune.spaces.iree.root_ops import AttentionRoot, Loops
from tiletune.spaces.shapes import next_power_of_two, powers_of_two
from tiletune.spaces.space import Derived, Parameter, Rule, Space, hidden_values
from tiletune.spaces.symbols import sizes_in
from tiletune.spaces.targets import Target

_MAX_UNROLLED_PRODUCTS = 512
_MAX_TILE_N = 256


def _dividing(extent: int, high: int) -> tuple[int, ...]:
    return tuple(size for size in powers_of_two(1, high) if extent % size == 0)


@dataclass(frozen=True)
class GpuAttentionReduction(Tuning):
    root: AttentionRoot
    target: Target

    @cached_property
    def space(self) -> Space:
        root, target, lanes = self.root, self.target, self.target.subgroup_size
        m, n, keys, depth = map(root.innermost_extent, (root.m, root.n, root.k2, root.k1))
        rows, knobs = next_power_of_two(m), gpu_rules.knobs(target, flush_denormals=(True, False))
        row_lanes, key_lanes = powers_of_two(1, min(rows, lanes)), _dividing(keys, lanes)
        tiles = [size for size in range(1, min(n, _MAX_TILE_N) + 1) if n % size == 0]
        widths = _dividing(np.gcd(depth, n), target.max_vector_bytes // root.input_bytes)
        parameters = (
            Parameter("subgroup_m_count", powers_of_two(1, min(rows, 8))),
            Parameter("subgroup_k_count", _dividing(keys, 8)),
            Parameter("row_lanes", row_lanes),
            Parameter("key_lanes", key_lanes),
            Parameter("keys_per_thread", _dividing(keys, 4)),
            Parameter("tile_n", tuple(size for size in tiles if size >= min(16, tiles[-1]))),
            Parameter("vector_width", widths[-2:]),
            *knobs.parameters,
        )
        hidden = hidden_values(
            tile_m=lambda subgroup_m_count, row_lanes: subgroup_m_count * row_lanes,
            tile_k=lambda subgroup_k_count, key_lanes, keys_per_thread: (
                subgroup_k_count * key_lanes * keys_per_thread
            ),
            depth_lanes=lambda row_lanes, key_lanes, tile_n, vector_width: np.gcd(
                lanes // (row_lanes * key_lanes), np.gcd(depth, tile_n) // vector_width
            ),
            busy_lanes=lambda row_lanes, key_lanes, depth_lanes: (
                row_lanes * key_lanes * depth_lanes
            ),
            # Subgroups that share a query combine their sums, maxima and totals, all in f32.
            shared_bytes=lambda subgroup_k_count, tile_m, tile_n: (
                (subgroup_k_count > 1) * subgroup_k_count * tile_m * (tile_n + 2) * 4
            ),
            unrolled=lambda keys_per_thread, tile_n, depth_lanes: (
                keys_per_thread * (depth + tile_n) // depth_lanes
            ),
        )
        most = row_lanes[-1] * key_lanes[-1]
        rules = (
            target_rules.max_threads(target),
            Rule(
                "needs_aligned_tiles",
                "A step divides the keys, and a tile of columns is a whole number of vectors.",
                lambda tile_k, tile_n, vector_width: keys % tile_k + tile_n % vector_width == 0,
            ),
            Rule(
                "lanes_have_work",
                "Every lane has work of its own, as far as the queries and the keys allow.",
                lambda busy_lanes, row_lanes, key_lanes, tile_m: (
                    (tile_m <= rows)
                    & (row_lanes * key_lanes <= lanes)
                    & ((busy_lanes == lanes) | (row_lanes * key_lanes == most))
                ),
            ),
            target_rules.max_shared_memory(target),
            gpu_rules.max_unrolling(_MAX_UNROLLED_PRODUCTS),
        )
        derived = (
            Derived("pipeline", lambda: "vector_distribute"),
            target_rules.flat_workgroup_size(target, "subgroup_m_count", "subgroup_k_count"),
            *hidden,
        )
        return Space(parameters, rules, derived, implied=knobs.implied)

    def compilation_info(self, config: Config) -> CompilationInfo:
        root, config = self.root, {**self.space.implied, **config}
        sizes = sizes_in(config)
        tiles = (root.m[-1:], sizes["tile_m"]), (root.n[-1:], sizes["tile_n"])
        lowering = gpu_lowering_config(
            workgroup=root.per_loop(1, *tiles, (root.k1 + root.k2, 0)),
            partial_reduction=root.per_loop(0, (root.k2, 1), (root.k2[-1:], sizes["tile_k"])),
        )
        decomposition = dictionary(
            qk_attrs=self._matmul_attributes(sizes, along=root.k1, without=root.n),
            pv_attrs=self._matmul_attributes(sizes, along=root.n, without=root.k1),
        )
        return CompilationInfo(lowering, gpu_translation_info(config, self.target), decomposition)

    def _matmul_attributes(self, sizes: dict[str, int], *, along: Loops, without: Loops) -> str:
        """Both matmuls count their lanes alike, and the vectors' lanes are the innermost."""
        root = self.root
        loops = root.other_loops(without)
        spread = (*root.m[-1:], *root.k2[-1:], *along[-1:])
        order = [*(loop for loop in loops if loop not in spread), *spread]

        def basis(rows: int, keys: int, vectors: int) -> list[list[int]]:
            counts = root.per_loop(
                1, (root.m[-1:], rows), (root.k2[-1:], keys), (along[-1:], vectors)
            )
            return [[counts[loop] for loop in order], [order.index(loop) for loop in loops]]

        vector = root.per_loop(0, (along[-1:], sizes["vector_width"]))
        return dictionary(
            lowering_config=gpu_lowering_config(
                lane_basis=basis(sizes["row_lanes"], sizes["key_lanes"], sizes["depth_lanes"]),
                subgroup_basis=basis(sizes["subgroup_m_count"], sizes["subgroup_k_count"], 1),
                thread=[vector[loop] for loop in loops],
            )
        )
