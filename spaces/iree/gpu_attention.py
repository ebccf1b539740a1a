"""Attention on a GPU.

A workgroup takes `tile_m` queries and `tile_n` columns of the values, and walks the keys in steps
of `tile_k`. The queries are divided among its subgroups.
"""

from dataclasses import dataclass
from functools import cached_property

from tiletune.common.errors import InputError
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
from tiletune.spaces.iree.targets import intrinsics_for
from tiletune.spaces.shapes import powers_of_two
from tiletune.spaces.space import Derived, Parameter, Rule, Space, hidden_values
from tiletune.spaces.symbols import sizes_in
from tiletune.spaces.targets import Target

_MAX_UNROLLED_INTRINSICS = 128
# The compiler's own attention config has this, and without it every exponential is slower.
_FLUSH_DENORMALS = {
    "iree_codegen.denormal_fp_math_f32": '#iree_codegen.denormal_fp_math<"preserve-sign">'
}


def _positions(*chosen: bool) -> list[int]:
    return [position for position, is_chosen in enumerate(chosen) if is_chosen]


@dataclass(frozen=True)
class GpuAttention(Tuning):
    root: AttentionRoot
    target: Target

    @cached_property
    def space(self) -> Space:
        root, target = self.root, self.target
        intrinsics = intrinsics_for(target, root.input_dtype, "f32")
        if not intrinsics:
            raise InputError(
                f"Tuning attention needs a matrix instruction, and {target.name} has none for "
                f"{root.input_dtype}."
            )
        m, n, keys = map(root.innermost_extent, (root.m, root.n, root.k2))
        depth, size, padding = root.extent(root.k1), root.input_bytes, gpu_rules.ROW_PADDING_BYTES
        parameters = (
            Parameter("intrinsic", tuple(each.name for each in intrinsics)),
            Parameter("subgroup_m_count", powers_of_two(1, 8)),
            gpu_rules.tile_parameter("tile_m", m, 16, 256),
            gpu_rules.tile_parameter("tile_n", n, 16, 256),
            gpu_rules.tile_parameter("tile_k", keys, 16, 128),
        )
        hidden = hidden_values(
            accumulators=lambda tile_m, tile_n, tile_k, workgroup_size: (
                tile_m * (tile_n + tile_k) // workgroup_size
            ),
            intrinsic_volume=lambda intrinsic_m, intrinsic_n, intrinsic_k: (
                intrinsic_m * intrinsic_n * intrinsic_k
            ),
            unrolled=lambda tile_m, tile_n, tile_k, subgroup_m_count, intrinsic_volume: (
                tile_m * tile_k * (depth + tile_n) // (subgroup_m_count * intrinsic_volume)
            ),
            # Queries, keys, values, and the scores that pass from the first matmul to the second.
            shared_bytes=lambda tile_m, tile_n, tile_k: (
                (tile_m + tile_k) * (depth * size + padding)
                + tile_k * (tile_n * size + padding)
                + tile_m * (tile_k * size + padding)
            ),
        )
        derived = (
            Derived("pipeline", lambda: "vector_distribute"),
            target_rules.flat_workgroup_size(target, "subgroup_m_count"),
            *gpu_rules.intrinsic_shape(intrinsics),
            *hidden,
        )
        return Space(parameters, self._rules(), derived)

    def _rules(self) -> tuple[Rule, ...]:
        root = self.root
        m, n, keys, depth = map(root.innermost_extent, (root.m, root.n, root.k2, root.k1))
        return (
            target_rules.max_threads(self.target),
            Rule(
                "needs_aligned_tiles",
                "The compiler does not pad attention, so the tiles must divide the problem.",
                lambda tile_m, tile_n, tile_k: (m % tile_m + n % tile_n + keys % tile_k) == 0,
            ),
            Rule(
                "tile_divisibility",
                "Each subgroup's share of a tile is a whole number of intrinsics.",
                lambda tile_m, tile_n, subgroup_m_count, intrinsic_m, intrinsic_n: (
                    (tile_m % (subgroup_m_count * intrinsic_m) == 0) & (tile_n % intrinsic_n == 0)
                ),
            ),
            Rule(
                "depth_divisibility",
                "The head dimension and a step of keys are whole numbers of intrinsics.",
                lambda tile_k, intrinsic_n, intrinsic_k: (
                    (depth % intrinsic_k + tile_k % intrinsic_k + tile_k % intrinsic_n) == 0
                ),
            ),
            gpu_rules.max_accumulators(),
            target_rules.max_shared_memory(self.target),
            gpu_rules.max_unrolling(_MAX_UNROLLED_INTRINSICS),
        )

    def compilation_info(self, config: Config) -> CompilationInfo:
        root, sizes = self.root, sizes_in(config)
        tiles = (root.m[-1:], sizes["tile_m"]), (root.n[-1:], sizes["tile_n"])
        depth, keys = root.extent(root.k1), sizes["tile_k"]
        # An operand that cannot be copied to shared memory is read from global memory.
        query, key, value = (
            gpu_rules.is_power_of_two(elements)
            for elements in (sizes["tile_m"] * depth, keys * depth, keys * sizes["tile_n"])
        )
        lowering = gpu_lowering_config(
            workgroup=root.per_loop(1, *tiles, (root.k1 + root.k2, 0)),
            reduction=root.per_loop(0, (root.k2, 1), (root.k2[-1:], sizes["tile_k"])),
            promote_operands=_positions(query, key, value),
        )
        decomposition = dictionary(
            qk_attrs=self._matmul_attributes(
                config, without=root.n, promoted=_positions(query, key)
            ),
            pv_attrs=self._matmul_attributes(
                config, without=root.k1, promoted=_positions(False, value)
            ),
        )
        translation = gpu_translation_info(config, self.target, **_FLUSH_DENORMALS)
        return CompilationInfo(lowering, translation, decomposition)

    def _matmul_attributes(self, config: Config, *, without: Loops, promoted: list[int]) -> str:
        """One of the two matmuls, each of which lacks some of the attention's loops."""
        root = self.root
        counts = root.per_loop(1, (root.m[-1:], sizes_in(config)["subgroup_m_count"]))
        # Transposed, an MFMA's result is already laid out as the next one's operand.
        layout = ", col_major = true" if str(config["intrinsic"]).startswith("MFMA") else ""
        return dictionary(
            lowering_config=gpu_lowering_config(
                mma_kind=f"#iree_gpu.mma_layout<{config['intrinsic']}{layout}>",
                promote_operands=promoted,
                subgroup_basis=[counts, list(root.other_loops(without))],
            )
        )
