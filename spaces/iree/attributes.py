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
from tiletune.spaces.targets import Target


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


def gpu_translation_info(config: Config, target: Target, **extras: object) -> str:
    threads, lanes = config["workgroup_size"], target.subgroup_size
    geometry = f" workgroup_size = [{threads}, 1, 1] subgroup_size = {lanes}"
    return _translation_info("iree_gpu", config, geometry, extras)


def cpu_lowering_config(**entries: object) -> str:
    return f"#iree_cpu.lowering_config<{_entries(entries)}>"


def cpu_translation_info(config: Config, **extras: object) -> str:
    return _translation_info("iree_cpu", config, "", extras)
