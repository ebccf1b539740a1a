"""Attention on a GPU.

A workgroup takes `tile_m` queries and `tile_n` columns of the values, and walks the keys in steps
of `tile_k`. The queries are divided among its subgroups. `intrinsic` multiplies the weights by the
values, and also the queries by the keys unless `qk_intrinsic` names a deeper one.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import numpy as np

from tiletune.spaces import target_rules
from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import Array
from tiletune.spaces.iree import gpu_rules
from tiletune.spaces.iree.attributes import (
    CompilationInfo,
    Tuning,
    dictionary,
    gpu_lowering_config,
    gpu_translation_info,
    mma_kind,
)
from tiletune.spaces.iree.root_ops import AttentionRoot, Loops
from tiletune.spaces.iree.targets import intrinsics_for
from tiletune.spaces.shapes import ceil_div, powers_of_two
from tiletune.spaces.space import Derived, Parameter, Rule, Space, hidden_values
from tiletune.spaces.symbols import sizes_in
from tiletune.spaces.targets import Intrinsic, Target

_MAX_UNROLLED_INTRINSICS = 128
_MIN_TILE = 16
_MAX_KEY_BYTES = 512
_SAME = "same"


def matrix_attention(root: AttentionRoot, target: Target) -> "GpuAttention | None":
    """None for a single query, or where the target has no instruction for the type.

    The compiler can mask a ragged head or ragged lengths, and not both.
    """
    found = intrinsics_for(target, root.input_dtype, "f32")
    intrinsics = tuple(each for each in found if each.blocks == 1 and each.m >= _MIN_TILE)
    can_mask = not (_is_ragged(root, root.k1, root.n) and _is_ragged(root, root.m, root.k2))
    tuning = GpuAttention(root, target, intrinsics)
    is_usable = tuning.pv_intrinsics and can_mask and root.innermost_extent(root.m) > 1
    return tuning if is_usable else None


def _is_ragged(root: AttentionRoot, *groups: Loops) -> bool:
    return any(root.innermost_extent(loops) % _MIN_TILE for loops in groups)


def _keeps_layout(intrinsic: Intrinsic) -> bool:
    """Whether its result is laid out as its operand is, once AMD's are transposed."""
    return intrinsic.m * intrinsic.k == _MIN_TILE**2 and not intrinsic.name.startswith("WMMAR3")


def _positions(*chosen: bool) -> list[int]:
    return [position for position, is_chosen in enumerate(chosen) if is_chosen]


@dataclass(frozen=True)
class GpuAttention(Tuning):
    root: AttentionRoot
    target: Target
    intrinsics: tuple[Intrinsic, ...]

    @property
    def is_compilers_scheme(self) -> bool:
        """By itself, the compiler uses no intrinsic where tiles need masks or keys are long."""
        root = self.root
        is_ragged = _is_ragged(root, root.m, root.n, root.k1, root.k2)
        return not is_ragged and root.extent(root.k1) * root.input_bytes <= _MAX_KEY_BYTES

    @property
    def pv_intrinsics(self) -> list[Intrinsic]:
        """Scores that change their layout pass through shared memory, and a 2D mask cannot."""
        root = self.root
        has_mask = _is_ragged(root, root.m) and _is_ragged(root, root.k2)
        real = (each for each in self.intrinsics if not each.is_virtual)
        return [each for each in real if _keeps_layout(each) or not has_mask]

    def _is_deeper(self, qk_intrinsic: Array, intrinsic_m: Array, intrinsic_k: Array) -> Array:
        depth = self.root.innermost_extent(self.root.k1)
        fits = (
            (qk_intrinsic == each.name) & (intrinsic_m == each.m) & (intrinsic_k < each.k)
            for each in self.intrinsics
            if depth % each.k == 0
        )
        return np.asarray(np.any([qk_intrinsic == _SAME, *fits], axis=0))

    def _masks_differ(self, *columns: Array) -> Array:
        """A ragged loop has a mask as long as its tile, and one for each count of intrinsics."""
        root = self.root
        tile_m, tile_n, tile_k, side_m, side_n, side_k, qk_intrinsic = columns
        chosen = [qk_intrinsic == each.name for each in self.intrinsics]
        qk_side = np.select(chosen, [each.k for each in self.intrinsics], side_k)
        depth = np.full_like(tile_m, root.innermost_extent(root.k1))
        masks = [
            (root.innermost_extent(loops) % tile > 0, [tile, *(tile // side for side in sides)])
            for loops, tile, sides in (
                (root.m, tile_m, [side_m]),
                (root.n, tile_n, [side_n]),
                (root.k2, tile_k, [side_n, side_k]),
                (root.k1, ceil_div(depth, qk_side) * qk_side, [qk_side]),
            )
        ]
        clashes = [
            is_ragged & is_other_ragged & (length == other_length)
            for (is_ragged, lengths), (is_other_ragged, others) in combinations(masks, 2)
            for length, other_length in product(lengths, others)
        ]
        return np.asarray(~np.any(clashes, axis=0))

    @cached_property
    def space(self) -> Space:
        root, target = self.root, self.target
        intrinsics = self.pv_intrinsics
        deeper = [
            each.name
            for each in self.intrinsics
            if any(other.m == each.m and other.k < each.k for other in intrinsics)
        ]
        knobs = gpu_rules.knobs(
            target, qk_intrinsic=(_SAME, *deeper), stages=(1, 2), flush_denormals=(True, False)
        )
        m, n, keys = map(root.innermost_extent, (root.m, root.n, root.k2))
        depth, size, padding = root.extent(root.k1), root.input_bytes, gpu_rules.ROW_PADDING_BYTES
        parameters = (
            Parameter("intrinsic", tuple(each.name for each in intrinsics)),
            Parameter("subgroup_m_count", powers_of_two(1, 8)),
            gpu_rules.tile_parameter("tile_m", m, 16, 256),
            gpu_rules.tile_parameter("tile_n", n, 16, 256),
            gpu_rules.tile_parameter("tile_k", keys, 16, 128),
            *knobs.parameters,
        )
        hidden = hidden_values(
            accumulators=lambda tile_m, tile_n, tile_k, workgroup_size: (
                tile_m * (tile_n + tile_k) // workgroup_size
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
            *knobs.derived,
            *hidden,
        )
        return Space(parameters, self._rules(), derived, implied=knobs.implied)

    def _rules(self) -> tuple[Rule, ...]:
        root = self.root
        m, n, keys, depth = map(root.innermost_extent, (root.m, root.n, root.k2, root.k1))

        def divides(tile: Array, extent: int) -> Array:
            is_masked = bool(extent % _MIN_TILE) & (tile <= max(extent, _MIN_TILE))
            return np.asarray((extent % tile == 0) | is_masked)

        return (
            target_rules.max_threads(self.target),
            Rule(
                "needs_aligned_tiles",
                "Masks are slow, so a tile divides its loop if any can, and is never longer.",
                lambda tile_m, tile_n, tile_k: (
                    divides(tile_m, m) & divides(tile_n, n) & divides(tile_k, keys)
                ),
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
                    divides(intrinsic_k, depth) & (tile_k % intrinsic_k + tile_k % intrinsic_n == 0)
                ),
            ),
            Rule(
                "deeper_qk_intrinsic",
                "qk_intrinsic is as large as intrinsic but deeper, and divides the head dimension.",
                self._is_deeper,
            ),
            Rule(
                "distinct_masks",
                "The compiler merges two loops' masks of one length, and then fails.",
                self._masks_differ,
                reads=(
                    *("tile_m", "tile_n", "tile_k"),
                    *("intrinsic_m", "intrinsic_n", "intrinsic_k", "qk_intrinsic"),
                ),
            ),
            gpu_rules.max_accumulators(),
            target_rules.max_shared_memory(self.target),
            gpu_rules.max_unrolling(_MAX_UNROLLED_INTRINSICS),
        )

    def compilation_info(self, config: Config) -> CompilationInfo:
        root, config = self.root, {**self.space.implied, **config}
        sizes = sizes_in(config)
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
        by_name = {each.name: each for each in self.intrinsics}
        pv = by_name[str(config["intrinsic"])]
        qk = by_name.get(str(config["qk_intrinsic"]), pv)
        decomposition = dictionary(
            qk_attrs=self._matmul_attributes(sizes, qk, root.n, _positions(query, key)),
            pv_attrs=self._matmul_attributes(sizes, pv, root.k1, _positions(False, value)),
        )
        stages = sizes["stages"] > 1 and sizes["stages"]
        translation = gpu_translation_info(config, self.target, prefetch_num_stages=stages)
        return CompilationInfo(lowering, translation, decomposition)

    def _matmul_attributes(
        self, sizes: dict[str, int], intrinsic: Intrinsic, without: Loops, promoted: list[int]
    ) -> str:
        """One of the two matmuls, each of which lacks some of the attention's loops."""
        root = self.root
        counts = root.per_loop(1, (root.m[-1:], sizes["subgroup_m_count"]))
        is_transposed = intrinsic.name.startswith(("MFMA", "VMFMA", "WMMAR4"))
        return dictionary(
            lowering_config=gpu_lowering_config(
                mma_kind=mma_kind(intrinsic, col_major=is_transposed),
                promote_operands=promoted,
                subgroup_basis=[counts, list(root.other_loops(without))],
            )
        )
