"""A config in IREE's attribute syntax.

The text is spelled just as the compiler prints it, keys in alphabetical order, so that reading a
config back from the IR is a comparison of strings.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from tiletune.spaces.config import Config
from tiletune.spaces.iree.root_ops import FusedOp
from tiletune.spaces.space import Space
from tiletune.spaces.targets import Intrinsic, Target

_FLUSH_DENORMALS = '#iree_codegen.denormal_fp_math<"preserve-sign">'


@dataclass(frozen=True)
class CompilationInfo:
    lowering_config: str
    translation_info: str
    decomposition_config: str | None = None


class Tuning(ABC):
    """The search space of one root op on one target, and each config as IREE's attributes."""

    @cached_property
    @abstractmethod
    def space(self) -> Space: ...

    @abstractmethod
    def compilation_info(self, config: Config) -> CompilationInfo:
        """`config` is legal, and holds the hidden derived values too."""

    def fused_config(self, config: Config, op: FusedOp) -> str | None:
        """The lowering config of another op in the dispatch, if the pipeline needs one."""
        return None


def _entries(entries: Mapping[str, object]) -> str:
    """True stands for a key with no value, and None or False for one that is left out."""
    return ", ".join(
        key if value is True else f"{key} = {value}"
        for key, value in sorted(entries.items())
        if value
    )


def dictionary(**entries: object) -> str:
    return f"{{{_entries(entries)}}}"


def _translation_info(
    dialect: str, config: Config, geometry: str, extras: Mapping[str, object]
) -> str:
    name = str(config["pipeline"]).title().replace("_", "")
    rest = f", {dictionary(**extras)}" if any(extras.values()) else ""
    return f"#iree_codegen.translation_info<pipeline = #{dialect}.pipeline<{name}>{geometry}{rest}>"


def gpu_lowering_config(**entries: object) -> str:
    return f"#iree_gpu.lowering_config<{dictionary(**entries)}>"


def mma_kind(intrinsic: Intrinsic, *, col_major: bool = False) -> str:
    layout = "virtual_mma_layout" if intrinsic.is_virtual else "mma_layout"
    return f"#iree_gpu.{layout}<{intrinsic.name}{', col_major = true' * col_major}>"


def gpu_translation_info(config: Config, target: Target, **options: object) -> str:
    """`options` are the pipeline's, in the order in which the compiler prints them."""
    threads, lanes = config["workgroup_size"], target.subgroup_size
    geometry = f" workgroup_size = [{threads}, 1, 1] subgroup_size = {lanes}"
    listed = ", ".join(f"{key} = {str(value).lower()}" for key, value in options.items() if value)
    waves = config.get("waves_per_eu")
    extras = {
        "gpu_pipeline_options": listed and f"#iree_gpu.pipeline_options<{listed}>",
        "iree_codegen.denormal_fp_math_f32": config.get("flush_denormals") and _FLUSH_DENORMALS,
        "llvm_func_attrs": waves and f'{{"amdgpu-waves-per-eu" = "{waves}"}}',
    }
    return _translation_info("iree_gpu", config, geometry, extras)


def cpu_lowering_config(**entries: object) -> str:
    return f"#iree_cpu.lowering_config<{_entries(entries)}>"


def cpu_translation_info(config: Config, **extras: object) -> str:
    return _translation_info("iree_cpu", config, "", extras)
