"""The `triton` backend."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from tiletune.backends.interface import (
    Backend,
    CacheMode,
    Device,
    LoadedProblem,
    ProblemLoader,
    Program,
)
from tiletune.backends.triton.building import TritonRecipe
from tiletune.backends.triton.contents import Contents
from tiletune.backends.triton.devices import list_devices
from tiletune.backends.triton.packing import PackedCall
from tiletune.backends.triton.workload import TritonWorkload
from tiletune.common.errors import InputError, UnavailableError
from tiletune.spaces.config import Config
from tiletune.spaces.space import Space
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import Workload


def _load(
    packed: PackedCall,
    contents: Sequence[Contents],
    baselines: Sequence[Config],
    dispute: str,
    device: Device,
) -> LoadedProblem:
    from tiletune.backends.triton.loaded import TritonProblem

    return TritonProblem(packed, contents, baselines, dispute, device)


@dataclass(frozen=True)
class TritonProgram(Program):
    """It has no default. A list's first config is only the first, and may not even fit the GPU."""

    workload: TritonWorkload
    target: Target
    device: Device | None
    default: Config | None = None

    @cached_property
    def space(self) -> Space:
        return (self.workload.alone or self.workload.choices).space

    @cached_property
    def source_hash(self) -> str:
        return self.workload.source_hash

    @cached_property
    def starts(self) -> Sequence[Config]:
        return self.workload.alone.listed if self.workload.alone else self.workload.starts

    @cached_property
    def offered(self) -> Sequence[str]:
        return self.workload.offered

    @cached_property
    def compiler(self) -> str:
        try:
            import triton
        except ModuleNotFoundError:
            raise UnavailableError(
                "Triton's kernels need the extra `triton`. "
                "From a clone of tiletune, run: pip install '.[triton]'"
            ) from None
        settings = triton._C.libtriton.get_cache_invalidating_env_vars()
        # The interpreter is a device of its own.
        settings.pop("TRITON_INTERPRET", None)
        named = (f"{name}={value}" for name, value in sorted(settings.items()))
        return " ".join([f"Triton {triton.__version__}", *named])

    def plan_hash(self, config: Config) -> str:
        return ""

    def recipe(self, config: Config) -> TritonRecipe:
        is_interpreted = self.device is not None and self.device.is_interpreter
        is_built = not (is_interpreted or self.workload.packed.borrowed)
        return TritonRecipe(self.workload.packed if is_built else None, config, self.target)

    def problem_loader(self, cache: CacheMode) -> ProblemLoader:
        workload = self.workload
        baselines = workload.baselines or workload.choices.listed
        return partial(_load, workload.packed, workload.contents(), baselines, workload.dispute)


class TritonBackend(Backend):
    cache_modes = ("cold",)
    compiler_packages = ("triton",)
    runner_modules = ("tiletune.backends.triton.loaded",)

    def accepts(self, workload: Workload) -> bool:
        return isinstance(workload, TritonWorkload)

    def devices(self) -> list[Device]:
        return list_devices()

    def builds_for(self, target: Target) -> bool:
        return target.family in ("nvidia", "amd")

    def program(self, workload: Workload, target: Target, device: Device | None) -> TritonProgram:
        if not isinstance(workload, TritonWorkload):
            raise InputError(f"{workload.problem} is not a call of a Triton kernel.")
        return TritonProgram(workload, target, device)


BACKEND = TritonBackend()
