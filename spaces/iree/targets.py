"""Targets as IREE knows them."""

import re
from dataclasses import replace

from tiletune.common.errors import InputError
from tiletune.spaces.targets import TARGETS, Intrinsic, Target

_KNOWN_NVIDIA = ("sm_80", "sm_86", "sm_87", "sm_89", "sm_120", "sm_121")
# The hardware has these instructions, and IREE has no layout for them.
_UNUSABLE_INTRINSICS = ("NV_MMA_SYNC_I32", "NV_WMMA")


def is_supported(target: Target) -> bool:
    if target.family == "nvidia":
        # The compiler crashes on an f16 matmul for anything before Ampere.
        return int(re.sub(r"\D", "", target.name)) >= 80
    return target.family in ("amd", "cpu")


def compiled_target(target: Target) -> Target:
    """The target to pass to IREE. It lacks sm_90 and sm_100, which run sm_80's PTX instead."""
    if not is_supported(target):
        raise InputError(
            f"IREE cannot compile for {target.name}. It takes the CPU, AMD GPUs, "
            "and NVIDIA GPUs from sm_80 on."
        )
    if target.family != "nvidia":
        return target
    name = target.name if target.name in _KNOWN_NVIDIA else "sm_80"
    shared_bytes = min(target.max_shared_bytes, TARGETS.get(name, target).max_shared_bytes)
    return replace(target, name=name, max_shared_bytes=shared_bytes)


def intrinsics_for(
    target: Target, input_dtype: str, result_dtype: str, second_dtype: str | None = None
) -> tuple[Intrinsic, ...]:
    wanted = input_dtype, second_dtype or input_dtype, result_dtype
    return tuple(
        each
        for each in target.intrinsics
        if (each.input_dtype, each.second_dtype, each.accumulator_dtype) == wanted
        and not each.name.startswith(_UNUSABLE_INTRINSICS)
    )
