"""Targets: the limits of an architecture that rules are written against."""

from dataclasses import dataclass, replace
from typing import Literal

from tiletune.common.errors import choose

KIB = 1024


@dataclass(frozen=True)
class Intrinsic:
    """A matrix instruction that multiplies m x k by k x n. The name is IREE's."""

    name: str
    m: int
    n: int
    k: int
    input_dtype: str
    accumulator_dtype: str


@dataclass(frozen=True, kw_only=True)
class Target:
    """`compute_units` and `cache_bytes` are one well-known card's until a device gives its own."""

    name: str
    family: Literal["nvidia", "amd", "cpu", "other"]
    subgroup_size: int
    max_workgroup_size: int = 1024
    max_shared_bytes: int
    max_vector_bytes: int = 16
    max_workgroup_count: int = 2**31 - 1
    compute_units: int
    cache_bytes: int
    intrinsics: tuple[Intrinsic, ...] = ()


_MMA_SYNC = (
    Intrinsic("NV_MMA_SYNC_F32_16x8x16_F16", 16, 8, 16, "f16", "f32"),
    Intrinsic("NV_MMA_SYNC_F32_16x8x16_BF16", 16, 8, 16, "bf16", "f32"),
    Intrinsic("NV_MMA_SYNC_I32_16x8x32_I8", 16, 8, 32, "i8", "i32"),
)
_MFMA_SHARED = (
    Intrinsic("MFMA_F32_16x16x16_F16", 16, 16, 16, "f16", "f32"),
    Intrinsic("MFMA_F32_32x32x8_F16", 32, 32, 8, "f16", "f32"),
    Intrinsic("MFMA_F32_16x16x16_BF16", 16, 16, 16, "bf16", "f32"),
    Intrinsic("MFMA_F32_32x32x8_BF16", 32, 32, 8, "bf16", "f32"),
    Intrinsic("MFMA_F32_16x16x4_F32", 16, 16, 4, "f32", "f32"),
)
_MFMA_CDNA2 = (
    *_MFMA_SHARED,
    Intrinsic("MFMA_I32_16x16x16_I8", 16, 16, 16, "i8", "i32"),
    Intrinsic("MFMA_I32_32x32x8_I8", 32, 32, 8, "i8", "i32"),
)
_MFMA_CDNA3 = (
    *_MFMA_SHARED,
    Intrinsic("MFMA_I32_16x16x32_I8", 16, 16, 32, "i8", "i32"),
    Intrinsic("MFMA_I32_32x32x16_I8", 32, 32, 16, "i8", "i32"),
)
_WMMA_RDNA3 = (
    Intrinsic("WMMAR3_F32_16x16x16_F16", 16, 16, 16, "f16", "f32"),
    Intrinsic("WMMAR3_F32_16x16x16_BF16", 16, 16, 16, "bf16", "f32"),
    Intrinsic("WMMAR3_I32_16x16x16_I8", 16, 16, 16, "i8", "i32"),
)


def _nvidia(capability: int, *, shared_kib: int, units: int, cache_mib: int) -> Target:
    return Target(
        name=f"sm_{capability}",
        family="nvidia",
        subgroup_size=32,
        max_shared_bytes=shared_kib * KIB,
        compute_units=units,
        cache_bytes=cache_mib * KIB * KIB,
        # mma.m16n8k16 and cp.async begin with Ampere.
        intrinsics=_MMA_SYNC if capability >= 80 else (),
    )


def _amd(
    name: str, *, lanes: int, units: int, cache_mib: int, intrinsics: tuple[Intrinsic, ...]
) -> Target:
    return Target(
        name=name,
        family="amd",
        subgroup_size=lanes,
        max_shared_bytes=64 * KIB,
        compute_units=units,
        cache_bytes=cache_mib * KIB * KIB,
        intrinsics=intrinsics,
    )


TARGETS = {
    target.name: target
    for target in (
        _nvidia(70, shared_kib=96, units=80, cache_mib=6),  # V100
        _nvidia(75, shared_kib=64, units=40, cache_mib=4),  # T4
        _nvidia(80, shared_kib=163, units=108, cache_mib=40),  # A100
        _nvidia(86, shared_kib=99, units=84, cache_mib=6),  # A40
        _nvidia(89, shared_kib=99, units=142, cache_mib=96),  # L40
        _nvidia(90, shared_kib=227, units=132, cache_mib=50),  # H100
        _nvidia(100, shared_kib=227, units=148, cache_mib=126),  # B200
        _nvidia(120, shared_kib=99, units=170, cache_mib=96),  # RTX 5090
        _amd("gfx90a", lanes=64, units=110, cache_mib=8, intrinsics=_MFMA_CDNA2),  # half an MI250X
        _amd("gfx942", lanes=64, units=304, cache_mib=256, intrinsics=_MFMA_CDNA3),  # MI300X
        _amd("gfx1100", lanes=32, units=96, cache_mib=96, intrinsics=_WMMA_RDNA3),  # RX 7900 XTX
        Target(
            name="cpu",
            family="cpu",
            subgroup_size=8,
            max_shared_bytes=256 * KIB,
            max_vector_bytes=64,
            compute_units=8,
            cache_bytes=32 * KIB * KIB,
        ),
    )
}


def find_target(name: str) -> Target:
    return TARGETS[choose("target", name, TARGETS)]


def nvidia_target(major: int, minor: int) -> Target:
    """The target of any compute capability. The caller fills in the device's own limits.

    An unlisted one starts from the listed one before it.
    """
    listed = sorted(int(name[3:]) for name in TARGETS if name.startswith("sm_"))
    nearest = max((each for each in listed if each <= 10 * major + minor), default=listed[0])
    return replace(TARGETS[f"sm_{nearest}"], name=f"sm_{major}{minor}")
