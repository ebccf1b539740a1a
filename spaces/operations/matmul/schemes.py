"""The ways to multiply a subgroup's tile, and what each asks of the target."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tiletune.spaces.config import Value
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.shapes import powers_of_two
from tiletune.spaces.targets import Intrinsic, Target
from tiletune.spaces.workload import Language

# Accumulators are f32 or i32.
WORD_BYTES = 4


@dataclass(frozen=True, kw_only=True)
class Scheme:
    """Its functions of sizes take numbers and columns of configs alike."""

    pipeline: str
    # The M, N and K that a subgroup's tile is a multiple of.
    granule: tuple[int, int, int]
    # The values of `tile_k`.
    depths: tuple[int, ...]
    stages: tuple[int, ...]
    # How many results a thread holds when the problem is large.
    usual_accumulators: int
    # The shared memory that one tile of A and one of B take, from the tile's M, N and K.
    stage_bytes: Callable[[Any, Any, Any], Any]
    # The registers in which a thread holds A and B, from its subgroup's M and N and the bytes that
    # it may prefetch.
    operand_registers: Callable[[Any, Any, Any], Any]
    defines: Callable[[Mapping[str, int]], dict[str, Value]]


def _unpadded_stage(dtype: str) -> Callable[[Any, Any, Any], Any]:
    return lambda tile_m, tile_n, tile_k: (tile_m + tile_n) * tile_k * DTYPES[dtype].itemsize


def _tensor_cores(dtype: str, mma: Intrinsic) -> Scheme:
    operand = "s8" if dtype == "i8" else dtype
    return Scheme(
        pipeline="vector_distribute",
        # One ldmatrix loads B for two intrinsics, and fragments alternate between two buffers.
        granule=(mma.m, 2 * mma.n, 2 * mma.k),
        depths=powers_of_two(16, 256),
        stages=(2, 3, 4, 5, 6, 8),
        usual_accumulators=128,
        stage_bytes=_unpadded_stage(dtype),
        # Two buffers, with four registers for each 16 rows or columns.
        operand_registers=lambda rows, columns, _: (rows + columns) // 2,
        defines=lambda _: {"MMA": f"mma_m{mma.m}n{mma.n}k{mma.k}_{operand}", "ASYNC_COPY": 1},
    )


def _cuda_registers(dtype: str, *, async_copy: bool) -> Scheme:
    return Scheme(
        pipeline="tile_and_fuse",
        # Lanes stand 4x8, four columns to each. A row of a tile is whole 16-byte copies.
        granule=(4, 32, max(8, 16 // DTYPES[dtype].itemsize)),
        depths=powers_of_two(8, 64),
        stages=(2, 3, 4) if async_copy else (2,),
        usual_accumulators=64,
        stage_bytes=_unpadded_stage(dtype),
        # Four terms of each of a lane's rows, and a 4x4 block of B.
        operand_registers=lambda rows, *_: rows + 16,
        defines=lambda _: {"ASYNC_COPY": int(async_copy)},
    )


def _opencl_registers(dtype: str, target: Target) -> Scheme:
    """A GPU's lanes share each row of B. A CPU's run in turn, so each takes whole SIMD vectors."""
    on_cpu = target.family == "cpu"
    widest = min(target.max_vector_bytes // WORD_BYTES, 16)
    across = 1 if on_cpu else min(8, target.subgroup_size)
    down = target.subgroup_size // across
    return Scheme(
        pipeline="tile_and_fuse",
        granule=(down, across * (8 if on_cpu else 4), 8),
        depths=powers_of_two(8, 256 if on_cpu else 64),
        stages=(1, 2),
        usual_accumulators=128 if on_cpu else 64,
        stage_bytes=lambda tile_m, tile_n, tile_k: (
            (tile_m * (tile_k + widest) + tile_k * (tile_n + widest)) * WORD_BYTES
        ),
        # Four terms of each of a lane's rows, a vector of B, and the next step's copies.
        operand_registers=lambda rows, _, copied: 4 * rows // down + 4 + copied // WORD_BYTES,
        defines=lambda sizes: {
            "SCALAR": "int" if dtype == "i8" else "float",
            "LANES_M": down,
            "LANES_N": across,
            "VECTOR_WIDTH": min(widest, sizes["subgroup_tile_n"] // across),
            "DEPTH_WIDTH": 1 if on_cpu else 4,
            "COPY_WIDTH": min(widest, sizes["tile_k"]),
            "PADDING": widest,
            "UNROLL_COPIES": int(not on_cpu),
        },
    )


def choose_scheme(dtype: str, target: Target, language: Language) -> Scheme:
    if language == "opencl":
        return _opencl_registers(dtype, target)
    mma_sync = [each for each in target.intrinsics if each.name.startswith("NV_MMA_SYNC")]
    for intrinsic in mma_sync:
        if intrinsic.input_dtype == dtype:
            return _tensor_cores(dtype, intrinsic)
    # cp.async came with the same generation as these intrinsics.
    return _cuda_registers(dtype, async_copy=bool(mma_sync))
