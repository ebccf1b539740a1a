"""Matmul-like ops on a GPU, including convolutions as implicit GEMMs.

A workgroup computes `tile_m` x `tile_n` of the innermost m and n loops, in steps of `tile_k`.
Where m has several loops, as a convolution's has, it also takes `tile_outer_m` of the next one.
Without a matrix instruction, a subgroup's lanes form a grid that stands in for one.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from tiletune.spaces import target_rules
from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import Array
from tiletune.spaces.iree import gpu_direct_load, gpu_rules
from tiletune.spaces.iree.attributes import (
    CompilationInfo,
    Tuning,
    gpu_lowering_config,
    gpu_translation_info,
    mma_kind,
)
from tiletune.spaces.iree.root_ops import ContractionRoot, ConvolutionRoot, element_bytes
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
_PIPELINES = ("tile_and_fuse", "vector_distribute")
_MIN_TILE = 16


def threads_contraction(op: ContractionRoot | ConvolutionRoot, target: Target) -> Tuning:
    root = _as_gemm(op)
    lanes = target.subgroup_size // _LANES_ALONG_N, _LANES_ALONG_N
    grid = Intrinsic(NO_INTRINSIC, *lanes, 1, root.input_dtype, root.result_dtype)
    return GpuContraction(op, target, (grid,), _PIPELINES[:1])


def matrix_contraction(op: ContractionRoot | ConvolutionRoot, target: Target) -> Tuning | None:
    """Only tile_and_fuse takes a convolution, and only vector_distribute several results."""
    root = _as_gemm(op)
    intrinsics = _intrinsics(root, target)
    pipelines = tuple(compress(_PIPELINES, (root.count == 1, op is root)))
    is_usable = intrinsics and root.m and root.n
    return GpuContraction(op, target, intrinsics, pipelines) if is_usable else None


def _as_gemm(op: ContractionRoot | ConvolutionRoot) -> ContractionRoot:
    return op.as_implicit_gemm() if isinstance(op, ConvolutionRoot) else op


def _intrinsics(root: ContractionRoot, target: Target) -> tuple[Intrinsic, ...]:
    """Those of several blocks, and the virtual ones of eight rows, pay only for a thin op."""
    rows, columns = root.extent(root.m), root.extent(root.n)

    def suits(each: Intrinsic) -> bool:
        if each.blocks > 1:
            return bool(root.batch) and min(rows, columns) < _MIN_TILE
        return not each.is_virtual or (
            each.m < _MIN_TILE and root.innermost_extent(root.m) <= each.m
        )

    found = intrinsics_for(target, root.input_dtype, root.result_dtype, root.second_dtype)
    return tuple(filter(suits, found))


@dataclass(frozen=True)
class GpuContraction(Tuning):
    op: ContractionRoot | ConvolutionRoot
    target: Target
    intrinsics: tuple[Intrinsic, ...]
    pipelines: tuple[str, ...]

    @cached_property
    def root(self) -> ContractionRoot:
        return _as_gemm(self.op)

    @cached_property
    def _direct(self) -> ContractionRoot | None:
        if isinstance(self.op, ConvolutionRoot) and self._has_intrinsics:
            return self.op.as_direct_gemm()
        return None

    @property
    def _has_intrinsics(self) -> bool:
        return self.intrinsics[0].name != NO_INTRINSIC

    @cached_property
    def _extents(self) -> tuple[int, ...]:
        """The extents of the outer m loop, and of the innermost m, n and k loops."""
        root = self.root
        return tuple(map(root.innermost_extent, (root.m[:-1], root.m, root.n, root.k)))

    @cached_property
    def _knobs(self) -> Space:
        can_load = self._has_intrinsics and "tile_and_fuse" in self.pipelines
        loads = gpu_direct_load.choices(self.op, self.target)
        return gpu_rules.knobs(
            self.target,
            pad_shared_memory=(True, False),
            convolution=("igemm", "direct") if self._direct else ("igemm",),
            direct_load=loads if can_load else loads[:1],
        )

    @cached_property
    def space(self) -> Space:
        outer, m, n, k = self._extents
        low_m, low_n, low_k = (min(getattr(e, axis) for e in self.intrinsics) for axis in "mnk")
        low_m, low_n = (
            min(low, _MIN_TILE) if self._has_intrinsics and extent < _MIN_TILE else _MIN_TILE
            for low, extent in ((low_m, m), (low_n, n))
        )
        deepest = max(each.k for each in self.intrinsics)
        high_k = 256 // self.root.input_bytes
        parameters = (
            Parameter("pipeline", self.pipelines),
            Parameter("intrinsic", tuple(each.name for each in self.intrinsics)),
            Parameter("subgroup_m_count", powers_of_two(1, 8)),
            Parameter("subgroup_n_count", powers_of_two(1, 8)),
            *([Parameter("tile_outer_m", powers_of_two(1, min(outer, 8)))] if outer > 1 else []),
            gpu_rules.tile_parameter("tile_m", m, low_m, 256, _MIN_TILE),
            gpu_rules.tile_parameter("tile_n", n, low_n, 256, _MIN_TILE),
            gpu_rules.tile_parameter(
                "tile_k", k, low_k if self._has_intrinsics else 4, high_k, deepest
            ),
            Parameter("stages", (1, 2, 3)),
            *self._knobs.parameters,
        )
        return Space(parameters, self._rules(), self._derived(), implied=self._knobs.implied)

    def _derived(self) -> tuple[Derived, ...]:
        outer, m, n, k = self._extents
        root, size, count = self.root, self.root.input_bytes, self.root.count
        untiled = root.iterations // root.extent(root.k) // (outer * m * n)
        batch, channels = root.innermost_extent(root.batch), self.op.sizes[-1]

        def operand_bytes(
            rows: Array, columns: Array, tile_k: Array, intrinsic_blocks: Array, padding: Array
        ) -> Array:
            # The operands may be transposed, so the padding is counted along a tile's longer side.
            padded_rows = np.maximum(rows, tile_k) + np.maximum(columns, count * tile_k)
            one_block = (rows + columns) * tile_k * size + padded_rows * padding
            return np.asarray(intrinsic_blocks * one_block)

        hidden = hidden_values(
            rows=lambda tile_outer_m, tile_m: tile_outer_m * tile_m,
            columns=lambda tile_n: count * tile_n,
            padding=lambda pad_shared_memory: pad_shared_memory * gpu_rules.ROW_PADDING_BYTES,
            depth=lambda convolution: np.where(convolution == "direct", channels, k),
            outer_count=lambda subgroup_m_count, tile_outer_m: np.minimum(
                subgroup_m_count, tile_outer_m
            ),
            inner_count=lambda subgroup_m_count, outer_count: subgroup_m_count // outer_count,
            is_aligned=lambda intrinsic_blocks, tile_outer_m, tile_m, tile_n, tile_k, depth: (
                (batch % intrinsic_blocks + outer % tile_outer_m == 0)
                & (m % tile_m + n % tile_n + depth % tile_k == 0)
            ),
            is_power_of_two=lambda tile_m, tile_n, tile_k: gpu_rules.is_power_of_two(
                tile_m * tile_n * tile_k
            ),
            accumulators=lambda intrinsic_blocks, rows, columns, workgroup_size: (
                intrinsic_blocks * rows * columns // workgroup_size
            ),
            unrolled=lambda accumulators, tile_k, intrinsic_volume: (
                accumulators * self.target.subgroup_size * tile_k // intrinsic_volume
            ),
            operand_bytes=operand_bytes,
            # Without an intrinsic, a padded tile of results passes through shared memory too.
            result_bytes=lambda tile_outer_m, tile_m, tile_n: (
                (outer % tile_outer_m + m % tile_m + n % tile_n > 0)
                * (tile_outer_m * tile_m * tile_n)
                * (0 if self._has_intrinsics else element_bytes(root.result_dtype))
            ),
            # Other loads wait in registers, and a direct one in a buffer for each stage.
            buffers=lambda direct_load, stages: np.where(direct_load, stages, 1),
            shared_bytes=lambda buffers, operand_bytes, result_bytes: (
                buffers * operand_bytes + result_bytes
            ),
            workgroup_count=lambda tile_outer_m, tile_m, tile_n: (
                untiled * ceil_div(outer, tile_outer_m) * ceil_div(m, tile_m) * ceil_div(n, tile_n)
            ),
        )
        return (
            target_rules.flat_workgroup_size(self.target, "subgroup_m_count", "subgroup_n_count"),
            *gpu_rules.intrinsic_shape(self.intrinsics),
            *([] if outer > 1 else [Derived("tile_outer_m", lambda: 1, hidden=True)]),
            *self._knobs.derived,
            *hidden,
        )

    def _rules(self) -> tuple[Rule, ...]:
        root, size = self.root, self.root.input_bytes
        widths = {element_bytes(each or root.input_dtype) for each in (None, root.second_dtype)}
        copies_any_tile = self.target.family != "amd" or len(widths) == 1
        special = [each.name for each in self.intrinsics if each.is_virtual or each.blocks > 1]
        plain_intrinsics = Rule(
            "plain_intrinsics",
            "vector_distribute takes no intrinsic that is virtual or has several blocks.",
            lambda pipeline, intrinsic: (
                (pipeline == "tile_and_fuse") | ~np.isin(intrinsic, special)
            ),
        )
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
            *([plain_intrinsics] if special else []),
            Rule(
                "power_of_two_tiles",
                "vector_distribute copies only tiles whose sides are powers of two. AMD's compiler "
                "needs the same for operands of two widths.",
                lambda pipeline, is_power_of_two: (
                    ((pipeline == "tile_and_fuse") & copies_any_tile) | is_power_of_two
                ),
            ),
            Rule(
                "three_stages_copy_evenly",
                "With three stages the compiler may crash unless all threads copy equal shares.",
                lambda stages, is_power_of_two, rows, tile_n, tile_k, workgroup_size: (
                    (stages < 3)
                    | (is_power_of_two & (np.minimum(rows, tile_n) * tile_k >= workgroup_size))
                ),
            ),
            *([gpu_direct_load.RULE] if "direct_load" in self._knobs.names else []),
            gpu_rules.max_accumulators(),
            target_rules.max_shared_memory(self.target),
            Rule(
                "max_staged_bytes",
                f"A thread copies at most {_MAX_STAGED_BYTES} bytes a step, or they spill.",
                lambda intrinsic_blocks, rows, columns, tile_k, workgroup_size: (
                    intrinsic_blocks * (rows + columns) * tile_k * size
                    <= _MAX_STAGED_BYTES * workgroup_size
                ),
            ),
            gpu_rules.max_unrolling(
                _MAX_UNROLLED_INTRINSICS if self._has_intrinsics else _MAX_UNROLLED_PRODUCTS
            ),
            target_rules.max_workgroup_count(self.target),
        )

    def compilation_info(self, config: Config) -> CompilationInfo:
        config = {**self.space.implied, **config}
        is_direct = config["convolution"] == "direct"
        root = self._direct if self._direct and is_direct else self.root
        sizes = sizes_in(config)
        fuses = config["pipeline"] == "tile_and_fuse"
        step = sizes["tile_k"] // sizes["intrinsic_k"] if fuses else sizes["tile_k"]
        tiles = [sizes[e] for e in ("intrinsic_blocks", "tile_outer_m", "tile_m", "tile_n")]
        entries = self._fused_entries(root, sizes) if fuses else _distributed_entries(root, sizes)
        if not sizes["is_aligned"]:
            # A direct convolution is padded before it is tiled, and its window not at all.
            padded = _per_loop(root, *tiles, k=(0 if is_direct else 1, sizes["tile_k"]))
            entries["padding_conv" if is_direct else "padding"] = padded
        (intrinsic,) = (each for each in self.intrinsics if each.name == config["intrinsic"])
        lowering = gpu_lowering_config(
            workgroup=_per_loop(root, *tiles),
            reduction=root.per_loop(0, (root.k, 1), (root.k[-1:], step)),
            promote_operands=list(range(root.count + 1)),
            promotion_types=config["direct_load"] and gpu_direct_load.promotion_types(root),
            mma_kind=self._has_intrinsics and mma_kind(intrinsic),
            **entries,
        )
        translation = gpu_translation_info(
            config,
            self.target,
            prefetch_num_stages=sizes["stages"],
            no_reduce_shared_memory_bank_conflicts=not config["pad_shared_memory"],
            use_igemm_convolution=self.op is not self.root and not is_direct,
        )
        return CompilationInfo(lowering, translation)

    def _fused_entries(self, root: ContractionRoot, sizes: dict[str, int]) -> dict[str, object]:
        """tile_and_fuse counts a subgroup's tile, and the step along K, in intrinsics."""
        share = _per_loop(
            root,
            1,
            sizes["tile_outer_m"] // sizes["outer_count"],
            sizes["tile_m"] // (sizes["inner_count"] * sizes["intrinsic_m"]),
            sizes["tile_n"] // (sizes["subgroup_n_count"] * sizes["intrinsic_n"]),
        )
        return {
            "subgroup" if self._has_intrinsics else "thread": share,
            "convert_acc_gemm": self._has_intrinsics and self.target.family == "nvidia",
        }


def _distributed_entries(root: ContractionRoot, sizes: dict[str, int]) -> dict[str, object]:
    counts = sizes["outer_count"], sizes["inner_count"], sizes["subgroup_n_count"]
    loops = list(range(len(root.sizes)))
    return {"subgroup_basis": [_per_loop(root, 1, *counts, k=(1, 1)), loops]}


def _per_loop(root: ContractionRoot, *tiles: int, k: tuple[int, int] = (0, 0)) -> list[int]:
    """`tiles` are along the batch, the outer m, m and n. `k` is the outer k and the last."""
    loops = root.batch[-1:], root.m[-2:-1], root.m[-1:], root.n[-1:]
    return root.per_loop(1, *zip(loops, tiles, strict=True), (root.k, k[0]), (root.k[-1:], k[1]))
