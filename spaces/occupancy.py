"""The share of a GPU's wave slots that a kernel can fill, given what its build uses."""

from collections.abc import Mapping
from dataclasses import dataclass

from tiletune.spaces.targets import KIB, Target


@dataclass(frozen=True, kw_only=True)
class _Multiprocessor:
    """What the waves of a workgroup share: an SM, a CDNA compute unit or an RDNA WGP.

    `waves` and `registers` are for each of its four SIMDs, and the registers for one lane.
    A step is the unit in which a resource is allocated.
    """

    waves: int
    registers: int
    register_step: int
    workgroups: int
    shared_bytes: int
    shared_step: int
    reserved_shared_bytes: int = 0
    # AMD's limit on workgroups is one on barriers, and a single wave needs none.
    limits_single_waves: bool = True
    # Only AMD's CDNA can run short of them.
    scalar_registers: int | None = None


_SIMDS = 4


def _sm(capability: int, *, warps: int, blocks: int, shared_kib: int) -> _Multiprocessor:
    return _Multiprocessor(
        waves=warps // _SIMDS,
        registers=512,
        register_step=8,
        workgroups=blocks,
        shared_bytes=shared_kib * KIB,
        shared_step=128 if capability >= 80 else 256,
        reserved_shared_bytes=KIB if capability >= 80 else 0,
    )


def _cdna(waves: int, registers: int, shared_kib: int = 64, step: int = 512) -> _Multiprocessor:
    return _Multiprocessor(
        waves=waves,
        registers=registers,
        register_step=registers // 64,
        workgroups=16,
        shared_bytes=shared_kib * KIB,
        shared_step=step,
        limits_single_waves=False,
        scalar_registers=800,
    )


def _rdna(registers: int) -> _Multiprocessor:
    """For waves of 32 lanes."""
    return _Multiprocessor(
        waves=16,
        registers=registers,
        register_step=registers // 64,
        workgroups=32,
        shared_bytes=128 * KIB,
        shared_step=512,
        limits_single_waves=False,
    )


# The figures are those of CUDA's cuda_occupancy.h and arch_traits.h, and of LLVM's AMDGPU backend.
_MULTIPROCESSORS = {
    **{
        f"sm_{capability}": _sm(capability, warps=warps, blocks=blocks, shared_kib=shared_kib)
        for capabilities, warps, blocks, shared_kib in (
            ((70,), 64, 32, 96),
            ((75,), 32, 16, 64),
            ((80,), 64, 32, 164),
            ((86, 88), 48, 16, 100),
            ((87,), 48, 16, 164),
            ((89, 120, 121), 48, 24, 100),
            ((90, 100, 103), 64, 32, 228),
            ((110,), 48, 24, 228),
        )
        for capability in capabilities
    },
    "gfx908": _cdna(10, 256),
    **dict.fromkeys(("gfx90a", "gfx942"), _cdna(8, 512)),
    "gfx950": _cdna(8, 512, shared_kib=160, step=1280),
    **dict.fromkeys(("gfx1100", "gfx1101", "gfx1151", "gfx1200", "gfx1201"), _rdna(1536)),
    **dict.fromkeys(("gfx1030", "gfx1102", "gfx1103", "gfx1150"), _rdna(1024)),
}


def _rounded_up(amount: int, step: int) -> int:
    return -(-amount // step) * step


def occupancy(target: Target, resources: Mapping[str, int]) -> float | None:
    """From 0 to 1, if the grid is large enough. None for an unknown architecture, or a CPU.

    It is also None unless the build has reported its registers and its workgroup's threads.
    """
    unit = _MULTIPROCESSORS.get(target.name)
    if unit is None or "registers" not in resources or not resources.get("threads"):
        return None
    waves = -(-int(resources["threads"]) // target.subgroup_size)
    registers = _rounded_up(max(int(resources["registers"]), 1), unit.register_step)
    on_a_simd = min(unit.waves, unit.registers // registers)
    if unit.scalar_registers and (scalars := int(resources.get("scalar_registers", 0))):
        # They come in sixteens, and the trap handler takes sixteen more of each wave.
        on_a_simd = min(on_a_simd, unit.scalar_registers // (_rounded_up(scalars, 16) + 16))
    workgroups = [on_a_simd * _SIMDS // waves]
    if waves > 1 or unit.limits_single_waves:
        workgroups.append(unit.workgroups)
    if shared := int(resources.get("shared_bytes", 0)) + unit.reserved_shared_bytes:
        workgroups.append(unit.shared_bytes // _rounded_up(shared, unit.shared_step))
    return min(workgroups) * waves / (unit.waves * _SIMDS)
