"""Targets: the limits of an architecture that rules are written against."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from tiletune.common.errors import InputError, choose

KIB = 1024
# rocminfo adds a prefix and features. A binary that is built with no features runs in every mode.
_GFX_NAME = re.compile(r"(?:amdgcn-amd-amdhsa--)?(gfx\d{2,3}[0-9a-f])(:(xnack|sramecc)[+-])*")


# As in MFMA_F32_16x16x32_F8E5M2_F8E4M3FN, or MFMA_F32_4x4x4x16B_F16 for sixteen blocks.
_INTRINSIC_NAME = re.compile(
    r"\w+_(?P<accumulator>\w+)_(?P<m>\d+)x(?P<n>\d+)x(?P<k>\d+)(x(?P<blocks>\d+)B|x\d+)?"
    r"_(?P<first>[^_]+)(_(?P<second>\w+))?"
)


@dataclass(frozen=True)
class Intrinsic:
    """A matrix instruction that multiplies m x k by k x n. The name is IREE's."""

    name: str
    m: int
    n: int
    k: int
    input_dtype: str
    accumulator_dtype: str

    @classmethod
    def named(cls, name: str) -> "Intrinsic":
        parts = _parts(name)
        m, n, k = (int(parts[axis]) for axis in "mnk")
        return cls(name, m, n, k, _mlir_type(parts["first"]), _mlir_type(parts["accumulator"]))

    @property
    def second_dtype(self) -> str:
        return _mlir_type(_parts(self.name).get("second", self.input_dtype))

    @property
    def blocks(self) -> int:
        """How many products of a batch it computes at once."""
        return int(_parts(self.name).get("blocks", 1))

    @property
    def is_virtual(self) -> bool:
        """IREE composes it from the hardware's instructions."""
        return self.name.startswith("V")


def _parts(name: str) -> dict[str, str]:
    found = _INTRINSIC_NAME.fullmatch(name)
    return {part: text for part, text in found.groupdict().items() if text} if found else {}


def _mlir_type(name: str) -> str:
    return name[:2].lower() + name[2:]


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


# The common ones, for when IREE's compiler is not there to be asked for all.
_MMA_SYNC = "NV_MMA_SYNC_F32_16x8x16_F16 NV_MMA_SYNC_F32_16x8x16_BF16 NV_MMA_SYNC_I32_16x8x32_I8"
_MFMA = "MFMA_F32_16x16x16_F16 MFMA_F32_32x32x8_F16 MFMA_F32_16x16x4_F32"
_MFMA_BF16 = "MFMA_F32_16x16x16_BF16 MFMA_F32_32x32x8_BF16"
_CDNA1 = f"{_MFMA} MFMA_I32_16x16x16_I8 MFMA_I32_32x32x8_I8"
_CDNA2 = f"{_CDNA1} {_MFMA_BF16}"
_CDNA3 = f"{_MFMA} {_MFMA_BF16} MFMA_I32_16x16x32_I8 MFMA_I32_32x32x16_I8"
_RDNA3 = "WMMAR3_F32_16x16x16_F16 WMMAR3_F32_16x16x16_BF16 WMMAR3_I32_16x16x16_I8"
_RDNA4 = _RDNA3.replace("R3", "R4")


def _intrinsics(names: str) -> tuple[Intrinsic, ...]:
    return tuple(map(Intrinsic.named, names.split()))


def _nvidia(capability: int, *, shared_kib: int, units: int, cache_mib: int) -> Target:
    return Target(
        name=f"sm_{capability}",
        family="nvidia",
        subgroup_size=32,
        max_shared_bytes=shared_kib * KIB,
        compute_units=units,
        cache_bytes=cache_mib * KIB * KIB,
        # mma.m16n8k16 and cp.async begin with Ampere.
        intrinsics=_intrinsics(_MMA_SYNC if capability >= 80 else ""),
    )


def _amd(
    name: str, intrinsics: str, *, lanes: int, units: int, cache_mib: int, shared_kib: int = 64
) -> Target:
    return Target(
        name=name,
        family="amd",
        subgroup_size=lanes,
        max_shared_bytes=shared_kib * KIB,
        compute_units=units,
        cache_bytes=cache_mib * KIB * KIB,
        intrinsics=_intrinsics(intrinsics),
    )


TARGETS = {
    target.name: target
    for target in (
        _nvidia(70, shared_kib=96, units=80, cache_mib=6),  # V100
        _nvidia(75, shared_kib=64, units=40, cache_mib=4),  # T4
        _nvidia(80, shared_kib=163, units=108, cache_mib=40),  # A100
        _nvidia(86, shared_kib=99, units=84, cache_mib=6),  # A40
        _nvidia(87, shared_kib=163, units=16, cache_mib=4),  # Jetson AGX Orin
        _nvidia(89, shared_kib=99, units=142, cache_mib=96),  # L40
        _nvidia(90, shared_kib=227, units=132, cache_mib=50),  # H100
        _nvidia(100, shared_kib=227, units=148, cache_mib=126),  # B200
        _nvidia(120, shared_kib=99, units=170, cache_mib=96),  # RTX 5090
        _nvidia(121, shared_kib=99, units=48, cache_mib=24),  # GB10
        _amd("gfx908", _CDNA1, lanes=64, units=120, cache_mib=8),  # MI100
        _amd("gfx90a", _CDNA2, lanes=64, units=110, cache_mib=8),  # half an MI250X
        _amd("gfx942", _CDNA3, lanes=64, units=304, cache_mib=256),  # MI300X
        _amd("gfx950", _CDNA3, lanes=64, units=256, cache_mib=256, shared_kib=160),  # MI355X
        _amd("gfx1100", _RDNA3, lanes=32, units=96, cache_mib=96),  # RX 7900 XTX
        _amd("gfx1101", _RDNA3, lanes=32, units=60, cache_mib=64),  # RX 7800 XT
        _amd("gfx1103", _RDNA3, lanes=32, units=12, cache_mib=2),  # Radeon 780M
        _amd("gfx1150", _RDNA3, lanes=32, units=16, cache_mib=2),  # Radeon 890M
        _amd("gfx1151", _RDNA3, lanes=32, units=40, cache_mib=32),  # Radeon 8060S
        _amd("gfx1200", _RDNA4, lanes=32, units=32, cache_mib=32),  # RX 9060 XT
        _amd("gfx1201", _RDNA4, lanes=32, units=64, cache_mib=64),  # RX 9070 XT
        # With an MI355X's units and cache, for want of a card's own.
        _amd("gfx1250", "", lanes=32, units=256, cache_mib=256, shared_kib=320),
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
    if found := _GFX_NAME.fullmatch(name.strip().lower()):
        return gfx_target(found[1])
    try:
        return TARGETS[choose("target", name, TARGETS)]
    except InputError as error:
        raise InputError(f"{error} Any other AMD name, such as gfx1030, works too.") from None


def gfx_target(architecture: str) -> Target:
    """The target of any AMD GPU, whose name may have features, as gfx942:sramecc+:xnack- does.

    An unlisted one has an MI300X's units and cache. Whether it exists is for a compiler to say.
    """
    name = architecture.partition(":")[0]
    # RDNA began with gfx1010, and runs waves of 32.
    lanes = 32 if len(name) > len("gfx942") else 64
    return TARGETS.get(name) or replace(
        TARGETS["gfx942"], name=name, subgroup_size=lanes, intrinsics=()
    )


def nvidia_target(major: int, minor: int) -> Target:
    """The target of any compute capability. The caller fills in the device's own limits.

    An unlisted one starts from the listed one before it.
    """
    listed = sorted(int(name[3:]) for name in TARGETS if name.startswith("sm_"))
    nearest = max((each for each in listed if each <= 10 * major + minor), default=listed[0])
    return replace(TARGETS[f"sm_{nearest}"], name=f"sm_{major}{minor}")
