"""The parameters of matmul, the values derived from them, and its rules."""

from dataclasses import dataclass

import numpy as np

from tiletune.spaces import target_rules
from tiletune.spaces.dtypes import Array
from tiletune.spaces.operations.matmul.schemes import WORD_BYTES, Scheme
from tiletune.spaces.shapes import ceil_div, powers_of_two
from tiletune.spaces.space import Derived, Parameter, Rule, Space, hidden_values
from tiletune.spaces.targets import Target

SUBGROUP_COUNTS = powers_of_two(1, 8)
TILES = powers_of_two(16, 256)
SPLITS = (1, 2, 3, 4, 6, 8, 16, 32, 64, 128)
# The rows of tiles in a band. Column-major order is one band of them all.
BAND_HEIGHTS = {"row_major": 1, "grouped_4": 4, "grouped_8": 8, "grouped_16": 16}
TILE_ORDERS = (*BAND_HEIGHTS, "column_major")
# Tiles up to this size are legal however small the problem, so that one config fits every shape.
ALWAYS_FITTING_TILE = 64
MAX_PARTIAL_BYTES = 64 * 2**20

_REGISTERS_PER_THREAD = 255
_REGISTERS_PER_WORKGROUP = 65536
_ADDRESSING_REGISTERS = 32
# Half of the 32 AVX-512 registers.
_MAX_CPU_ACCUMULATORS = 256
_MAX_COPY_BYTES = 512


@dataclass(frozen=True)
class Extents:
    batch: int
    m: int
    n: int
    k: int

    @property
    def results(self) -> int:
        return self.batch * self.m * self.n


def matmul_space(extents: Extents, scheme: Scheme, target: Target) -> Space:
    parameters = (
        Parameter("subgroup_m_count", SUBGROUP_COUNTS),
        Parameter("subgroup_n_count", SUBGROUP_COUNTS),
        Parameter("tile_m", TILES),
        Parameter("tile_n", TILES),
        Parameter("tile_k", scheme.depths),
        Parameter("stages", scheme.stages),
        Parameter("split_k", SPLITS),
        Parameter("tile_order", TILE_ORDERS),
    )
    rules = (
        target_rules.max_threads(target),
        _divisibility(scheme),
        *_thread_rules(scheme, target),
        target_rules.max_shared_memory(target),
        *_problem_rules(extents),
        target_rules.max_workgroup_count(target),
    )
    return Space(parameters, rules, _derived(extents, scheme, target))


def _derived(extents: Extents, scheme: Scheme, target: Target) -> tuple[Derived, ...]:
    def band_height(tile_order: Array, tiles_m: Array) -> Array:
        orders = [tile_order == order for order in BAND_HEIGHTS]
        return np.select(orders, list(BAND_HEIGHTS.values()), tiles_m)

    hidden = hidden_values(
        subgroup_tile_m=lambda tile_m, subgroup_m_count: tile_m // subgroup_m_count,
        subgroup_tile_n=lambda tile_n, subgroup_n_count: tile_n // subgroup_n_count,
        accumulators=lambda tile_m, tile_n, workgroup_size: tile_m * tile_n // workgroup_size,
        stage_bytes=scheme.stage_bytes,
        shared_bytes=lambda stages, stage_bytes: stages * stage_bytes,
        tiles_m=lambda tile_m: ceil_div(extents.m, tile_m),
        tiles_n=lambda tile_n: ceil_div(extents.n, tile_n),
        steps=lambda tile_k: ceil_div(extents.k, tile_k),
        band_height=band_height,
        workgroup_count=lambda tiles_m, tiles_n, split_k: (
            extents.batch * tiles_m * tiles_n * split_k
        ),
    )
    return (
        Derived("pipeline", lambda: scheme.pipeline),
        target_rules.flat_workgroup_size(target, "subgroup_m_count", "subgroup_n_count"),
        *hidden,
    )


def _divisibility(scheme: Scheme) -> Rule:
    m, n, k = scheme.granule
    name, unit = "tile_divisibility", "whole vectors for each of its lanes"
    if scheme.pipeline == "vector_distribute":
        name, unit = "intrinsic_divisibility", "two matrix intrinsics wide and two deep"
    return Rule(
        name,
        f"A subgroup's share of the tile is a multiple of {m}x{n}x{k}: {unit}.",
        lambda tile_m, tile_n, tile_k, subgroup_m_count, subgroup_n_count: (
            (tile_m % (subgroup_m_count * m) == 0)
            & (tile_n % (subgroup_n_count * n) == 0)
            & (tile_k % k == 0)
        ),
    )


def _thread_rules(scheme: Scheme, target: Target) -> tuple[Rule, ...]:
    if target.family == "cpu":
        return (
            Rule(
                "max_registers",
                f"A thread holds at most {_MAX_CPU_ACCUMULATORS} results, or they spill.",
                lambda accumulators: accumulators <= _MAX_CPU_ACCUMULATORS,
            ),
        )

    def registers_suffice(
        accumulators: Array,
        subgroup_tile_m: Array,
        subgroup_tile_n: Array,
        stages: Array,
        stage_bytes: Array,
        workgroup_size: Array,
    ) -> Array:
        prefetchable_bytes = (stages > 1) * stage_bytes // workgroup_size
        operands = scheme.operand_registers(subgroup_tile_m, subgroup_tile_n, prefetchable_bytes)
        limit = np.minimum(_REGISTERS_PER_THREAD, _REGISTERS_PER_WORKGROUP // workgroup_size)
        return np.asarray(accumulators + operands + _ADDRESSING_REGISTERS <= limit)

    return (
        Rule(
            "max_registers",
            f"Results and operands fit in {_REGISTERS_PER_THREAD} registers a thread and "
            f"{_REGISTERS_PER_WORKGROUP:,} a workgroup, or they spill.",
            registers_suffice,
        ),
        Rule(
            "max_copy_bytes",
            f"A thread copies at most {_MAX_COPY_BYTES} bytes a step, since copies are unrolled.",
            lambda stage_bytes, workgroup_size: stage_bytes <= _MAX_COPY_BYTES * workgroup_size,
        ),
    )


def _problem_rules(extents: Extents) -> tuple[Rule, ...]:
    def fits(tile: Array, extent: int) -> Array:
        return (tile <= ALWAYS_FITTING_TILE) | (tile < 2 * extent)

    return (
        Rule(
            "tile_fits_problem",
            f"No tile above {ALWAYS_FITTING_TILE} is twice the problem's size.",
            lambda tile_m, tile_n, tile_k: (
                fits(tile_m, extents.m) & fits(tile_n, extents.n) & fits(tile_k, extents.k)
            ),
        ),
        Rule(
            "split_has_work",
            "Each part of a split K has at least one step to do.",
            lambda split_k, steps: split_k <= steps,
        ),
        Rule(
            "max_partial_bytes",
            f"The partial results of a split K take at most {MAX_PARTIAL_BYTES >> 20} MiB.",
            lambda split_k: (
                (split_k == 1) | (MAX_PARTIAL_BYTES // WORD_BYTES // split_k >= extents.results)
            ),
        ),
        Rule(
            "stages_have_work",
            "A workgroup copies no more steps ahead than it has to do.",
            lambda stages, steps, split_k: stages - 1 <= ceil_div(steps, split_k),
        ),
        Rule(
            "order_differs",
            "An order other than row_major needs several columns of tiles, and more rows of them "
            "than one group.",
            lambda tile_order, band_height, tiles_m, tiles_n: (
                (tile_order == "row_major")
                | (tiles_n > 1) & (tiles_m > np.where(tile_order == "column_major", 1, band_height))
            ),
        ),
    )
