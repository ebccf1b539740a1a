"""The `python` backend."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from tiletune.backends.interface import (
    Backend,
    CacheMode,
    Device,
    LoadedProblem,
    ProblemLoader,
    Program,
)
from tiletune.backends.python.building import FunctionRecipe
from tiletune.backends.python.devices import IN_CHILD, devices_for, environment_for, list_devices
from tiletune.backends.python.sending import Parcel
from tiletune.backends.python.workload import PythonWorkload, Subject
from tiletune.common.errors import InputError
from tiletune.common.hashing import fingerprint
from tiletune.spaces.config import Config, is_compilers_choice
from tiletune.spaces.space import Space
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import Workload

# A recipe travels with each trial. Arrays that were made in the tuner may make it larger than this.
_BUILT_AHEAD_BYTES = 16 << 20


@dataclass(frozen=True)
class FunctionLoader:
    """`code_hash` is the same at each size. A process is kept only for problems that share it."""

    parcel: Parcel[Subject]
    default: Config
    cache: CacheMode
    code_hash: str

    def __call__(self, device: Device) -> LoadedProblem:
        from tiletune.backends.python.loaded import FunctionProblem

        return FunctionProblem(self.parcel, self.default, self.cache, device)


@dataclass(frozen=True)
class FunctionProgram(Program):
    workload: PythonWorkload
    target: Target
    device: Device | None

    @cached_property
    def space(self) -> Space:
        return self.workload.space(self.target)

    @cached_property
    def default(self) -> Config:
        return self.workload.default(self.target)

    @cached_property
    def fallback_config(self) -> Config | None:
        """A baseline is another function, which no config can stand for."""
        return None if is_compilers_choice(self.default) else self.default

    @cached_property
    def starts(self) -> Sequence[Config]:
        return self.workload.starts(self.target, self.device)

    @cached_property
    def source_hash(self) -> str:
        return self.workload.source_hash

    @cached_property
    def compiler(self) -> str:
        return self.workload.compiler

    def plan_hash(self, config: Config) -> str:
        # The default's hash is what ties results to the config that gave their answer.
        return fingerprint(config)

    def recipe(self, config: Config) -> FunctionRecipe:
        parcel = self.workload.parcel
        is_small = len(parcel.code) <= _BUILT_AHEAD_BYTES or self.device is None
        is_built = self.target.family in ("nvidia", "amd") and is_small
        return FunctionRecipe(parcel if is_built else None, config, self.target)

    def problem_loader(self, cache: CacheMode) -> ProblemLoader:
        return FunctionLoader(self.workload.parcel, self.default, cache, self.source_hash)

    def with_symbols(self, extents: tuple[Any, ...]) -> "FunctionProgram":
        return replace(self, workload=self.workload.with_symbols(extents))


class PythonBackend(Backend):
    cache_modes = ("cold", "warm")
    runner_modules = ("tiletune.backends.python.loaded",)
    calls_users_code = True

    def accepts(self, workload: Workload) -> bool:
        return isinstance(workload, PythonWorkload)

    def devices(self) -> list[Device]:
        return list_devices()

    def device_lister(self, workload: Workload) -> Callable[[], list[Device]]:
        if IN_CHILD in os.environ:
            raise InputError(
                "A search began inside a function that is being tuned, or while its package was "
                'imported. Put the search under `if __name__ == "__main__":`.'
            )
        assert isinstance(workload, PythonWorkload)
        return partial(devices_for, workload.parcel)

    def runner_environment(self, device: Device) -> Mapping[str, str]:
        return environment_for(device)

    def program(self, workload: Workload, target: Target, device: Device | None) -> FunctionProgram:
        if not isinstance(workload, PythonWorkload):
            raise InputError(f"{workload.problem} is not a Python function.")
        return FunctionProgram(workload, target, device)


BACKEND = PythonBackend()
