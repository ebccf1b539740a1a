"""The ways to multiply a subgroup's tile, and what each asks of the target.

Methods that take sizes take numbers and columns of configs alike.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from tiletune.spaces.config import Value
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.shapes import powers_of_two
from tiletune.spaces.targets import Intrinsic, Target
from tiletune.spaces.workload import Language

# Accumulators are f32 or i32.
WORD_BYTES = 4


class Scheme(Protocol):
    """`granule` is the M, N and K that a subgroup's tile is a multiple of."""

    @property
    def pipeline(self) -> str: ...

    @property
    def granule(self) -> tuple[int, int, int]: ...

    @property
    def depths(self) -> tuple[int, ...]:
        """The values of `tile_k`."""

    @property
    def stages(self) -> tuple[int, ...]: ...

    @property
    def usual_accumulators(self) -> int:
        """How many results a thread holds when the problem is large."""

    def stage_bytes(self, tile_m: Any, tile_n: Any, tile_k: Any) -> Any:
        """The shared memory that one tile of A and one of B take."""

    def operand_registers(self, subgroup_m: Any, subgroup_n: Any, prefetchable_bytes: Any) -> Any:
        """The registers in which a thread holds A and B."""

    def defines(self, sizes: Mapping[str, int]) -> dict[str, Value]: ...


@dataclass(frozen=True)
class _CudaScheme:
    dtype: str

    def stage_bytes(self, tile_m: Any, tile_n: Any, tile_k: Any) -> Any:
        return (tile_m + tile_n) * tile_k * DTYPES[self.dtype].itemsize


@dataclass(frozen=True)
class TensorCores(_CudaScheme):
    intrinsic: Intrinsic

    pipeline = "vector_distribute"
    depths = powers_of_two(16, 256)
    stages = (2, 3, 4, 5, 6, 8)
    usual_accumulators = 128

    @property
    def granule(self) -> tuple[int, int, int]:
        # One ldmatrix loads B for two intrinsics, and fragments alternate between two buffers.
        return self.intrinsic.m, 2 * self.intrinsic.n, 2 * self.intrinsic.k

    def operand_registers(self, subgroup_m: Any, subgroup_n: Any, prefetchable_bytes: Any) -> Any:
        # Two buffers, with four registers for each 16 rows or columns.
        return (subgroup_m + subgroup_n) // 2

    def defines(self, sizes: Mapping[str, int]) -> dict[str, Value]:
        mma = self.intrinsic
        operand = "s8" if self.dtype == "i8" else self.dtype
        return {"MMA": f"mma_m{mma.m}n{mma.n}k{mma.k}_{operand}", "ASYNC_COPY": 1}


@dataclass(frozen=True)
class CudaRegisters(_CudaScheme):
    async_copy: bool

    pipeline = "tile_and_fuse"
    depths = powers_of_two(8, 64)
    usual_accumulators = 64

    @property
    def stages(self) -> tuple[int, ...]:
        return (2, 3, 4) if self.async_copy else (2,)

    @property
    def granule(self) -> tuple[int, int, int]:
        # Lanes stand 4x8, four columns to each. A row of a tile is whole 16-byte copies.
        return 4, 32, max(8, 16 // DTYPES[self.dtype].itemsize)

    def operand_registers(self, subgroup_m: Any, subgroup_n: Any, prefetchable_bytes: Any) -> Any:
        # Four terms of each of a lane's rows, and a 4x4 block of B.
        return subgroup_m + 16

    def defines(self, sizes: Mapping[str, int]) -> dict[str, Value]:
        return {"ASYNC_COPY": int(self.async_copy)}


@dataclass(frozen=True)
class OpenclRegisters:
    """A GPU's lanes share each row of B. A CPU's run in turn, so each takes whole SIMD vectors."""

    dtype: str
    target: Target

    pipeline = "tile_and_fuse"
    stages = (1, 2)

    @property
    def _on_cpu(self) -> bool:
        return self.target.family == "cpu"

    @property
    def _widest(self) -> int:
        return min(self.target.max_vector_bytes // WORD_BYTES, 16)

    @property
    def _lanes(self) -> tuple[int, int]:
        across = 1 if self._on_cpu else min(8, self.target.subgroup_size)
        return self.target.subgroup_size // across, across

    @property
    def granule(self) -> tuple[int, int, int]:
        down, across = self._lanes
        return down, across * (8 if self._on_cpu else 4), 8

    @property
    def depths(self) -> tuple[int, ...]:
        return powers_of_two(8, 256 if self._on_cpu else 64)

    @property
    def usual_accumulators(self) -> int:
        return 128 if self._on_cpu else 64

    def stage_bytes(self, tile_m: Any, tile_n: Any, tile_k: Any) -> Any:
        return (tile_m * (tile_k + self._widest) + tile_k * (tile_n + self._widest)) * WORD_BYTES

    def operand_registers(self, subgroup_m: Any, subgroup_n: Any, prefetchable_bytes: Any) -> Any:
        # Four terms of each of a lane's rows, a vector of B, and the next step's copies.
        return 4 * subgroup_m // self._lanes[0] + 4 + prefetchable_bytes // WORD_BYTES

    def defines(self, sizes: Mapping[str, int]) -> dict[str, Value]:
        down, across = self._lanes
        return {
            "SCALAR": "int" if self.dtype == "i8" else "float",
            "LANES_M": down,
            "LANES_N": across,
            "VECTOR_WIDTH": min(self._widest, sizes["subgroup_tile_n"] // across),
            "DEPTH_WIDTH": 1 if self._on_cpu else 4,
            "COPY_WIDTH": min(self._widest, sizes["tile_k"]),
            "PADDING": self._widest,
            "UNROLL_COPIES": int(not self._on_cpu),
        }


def choose_scheme(dtype: str, target: Target, language: Language) -> Scheme:
    if language == "opencl":
        return OpenclRegisters(dtype, target)
    mma_sync = [each for each in target.intrinsics if each.name.startswith("NV_MMA_SYNC")]
    for intrinsic in mma_sync:
        if intrinsic.input_dtype == dtype:
            return TensorCores(dtype, intrinsic)
    # cp.async came with the same generation as these intrinsics.
    return CudaRegisters(dtype, async_copy=bool(mma_sync))
