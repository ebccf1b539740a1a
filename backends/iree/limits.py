"""Asks the installed compiler what a GPU target has."""

import re
from dataclasses import replace
from functools import cache
from typing import Any

from tiletune.backends.interface import CandidateError
from tiletune.backends.iree.compiler import describe_compiler, device_text
from tiletune.common.errors import InputError, UnavailableError
from tiletune.spaces.iree.targets import compiled_target
from tiletune.spaces.targets import TARGETS, Intrinsic, Target


@cache
def ask_compiler(target: Target) -> Target:
    """The target to compile for, with the compiler's intrinsics and the lower of both's limits.

    Without the compiler, spaces go by the target's own.
    """
    target = compiled_target(target)
    if target.family == "cpu":
        return target
    try:
        known = _described(target)
    except UnavailableError:
        return target
    return replace(
        target,
        max_workgroup_size=min(target.max_workgroup_size, known.max_workgroup_size),
        max_shared_bytes=min(target.max_shared_bytes, known.max_shared_bytes),
        intrinsics=tuple(dict.fromkeys(target.intrinsics + known.intrinsics)),
    )


def amd_target(name: str) -> Target:
    """Also an architecture that only the compiler knows, with an MI300X's units and cache."""
    return TARGETS.get(name) or _described(replace(TARGETS["gfx942"], name=name))


def _described(target: Target) -> Target:
    try:
        text = device_text(target)
    except CandidateError:
        text = ""
    found = re.search(r"#hal\.executable\.target<.*?\}>(?=\]>)", text)
    if not found or "#iree_gpu.target<" not in found[0]:
        raise InputError(f"{describe_compiler()} cannot compile for {target.name}.")
    from iree.compiler import ir
    from iree.compiler.dialects import iree_gpu

    with ir.Context():
        info: Any = iree_gpu.TargetInfo.get_gpu_target_info(ir.Attribute.parse(found[0]))
        return replace(
            target,
            subgroup_size=info.subgroup_size_choices[0],
            max_workgroup_size=info.max_thread_count_per_workgroup,
            max_shared_bytes=info.max_workgroup_memory_bytes,
            intrinsics=tuple(Intrinsic.named(each.name) for each in info.mma_intrinsics),
        )
