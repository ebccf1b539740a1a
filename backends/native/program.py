"""Turns a kernel workload's configs into source text and launches."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from importlib.resources import files
from typing import Any

import numpy as np

from tiletune.backends import memory
from tiletune.backends.interface import Artifact, CacheMode, Device, LoadedProblem
from tiletune.backends.native.control import build_control
from tiletune.backends.native.loaded_problem import NativeProblem
from tiletune.backends.native.toolchain import Toolchain
from tiletune.common.hashing import fingerprint
from tiletune.common.source_text import without_comments
from tiletune.spaces.config import Config, Value
from tiletune.spaces.space import Space
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import KernelPlan, KernelSource, KernelWorkload, Launch, LocalMemory

_INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


@dataclass(frozen=True)
class KernelRecipe:
    toolchain: Toolchain
    source: KernelSource
    plan: KernelPlan
    # The types of a user's arrays. The built-in kernels read theirs as raw words.
    dtypes: Mapping[str, np.dtype[Any]]

    @cached_property
    def launch_key(self) -> str:
        return json.dumps([asdict(each) for each in self.plan.launches], indent=2, default=repr)

    @cached_property
    def key(self) -> str:
        return fingerprint(
            self.toolchain.description,
            asdict(self.source),
            self.launch_key,
            dict(self.plan.notes),
            repr(self.dtypes),
        )

    def build(self) -> Artifact:
        artifact = self.toolchain.compile(self.source, self.plan.launches, self.dtypes)
        texts = {
            f"kernel.{self.toolchain.extension}": self.source.text,
            "launches.json": self.launch_key + "\n",
            **self.source.headers,
            **self.plan.notes,
        }
        encoded = {name: text.encode() for name, text in texts.items()}
        return replace(artifact, files={**encoded, **artifact.files})

    def check_compiler(self) -> None:
        build_control(self.toolchain)


@dataclass(frozen=True)
class KernelProgram:
    workload: KernelWorkload
    target: Target
    toolchain: Toolchain

    @cached_property
    def space(self) -> Space:
        return self.workload.space(self.target, self.toolchain.language)

    @cached_property
    def default(self) -> Config:
        return self.space.complete(self.workload.default(self.target, self.toolchain.language))

    @cached_property
    def universal(self) -> Config | None:
        config = self.workload.universal_config(self.target, self.toolchain.language)
        return config and self.space.complete(config)

    def symbolic_space(self, extents: tuple[Any, ...]) -> Space:
        return self.workload.with_symbols(extents).space(self.target, self.toolchain.language)

    @cached_property
    def _source(self) -> KernelSource:
        source = self.workload.source(self.toolchain.language)
        return _shipped_source(source, self.toolchain) if isinstance(source, str) else source

    @property
    def variant(self) -> str:
        return self.workload.variant

    @cached_property
    def source_hash(self) -> str:
        source, names = self._source, sorted(self._source.headers)
        texts = without_comments([source.text, *(source.headers[name] for name in names)])
        return fingerprint(texts, names, source.flags, self.workload.case_hash)

    def plan_hash(self, config: Config) -> str:
        plan = self._plan(config)
        places = {e.name: n for n, e in enumerate((*self.workload.buffers(), *plan.scratch))}
        return fingerprint(
            sorted(_define_lines(plan.defines).splitlines()),
            plan.prelude,
            None if plan.text in (None, self._source.text) else without_comments([plan.text]),
            [_launch_values(each, places) for each in plan.launches],
            [(str(each.dtype), each.nbytes, each.role) for each in plan.scratch],
        )

    def _plan(self, config: Config) -> KernelPlan:
        values = self.space.complete(config, hidden=True)
        return self.workload.plan(values, self.target, self.toolchain.language)

    @property
    def compiler(self) -> str:
        return " ".join([self.toolchain.description, *self._source.flags])

    def recipe(self, config: Config) -> KernelRecipe:
        plan = self._plan(config)
        # After #line, the compiler's messages count the lines of the file that the author knows.
        restart = f"#line 1 {json.dumps(self._source.filename)}\n"
        above = _define_lines(plan.defines) + plan.prelude + restart
        source = replace(self._source, text=above + (plan.text or self._source.text))
        return KernelRecipe(self.toolchain, source, replace(plan, text=None), self._user_dtypes)

    @property
    def _is_shipped(self) -> bool:
        return isinstance(self.workload.source(self.toolchain.language), str)

    @cached_property
    def _user_dtypes(self) -> dict[str, np.dtype[Any]]:
        buffers = () if self._is_shipped else self.workload.buffers()
        return {each.name: each.dtype for each in buffers}

    @property
    def checked_against(self) -> str:
        return self.workload.checked_against

    def require_fit(self, device: Device) -> None:
        memory.require_fit(self.workload.buffers(), device)

    def problem_loader(self, cache: CacheMode) -> Callable[[Device], LoadedProblem]:
        buffers, case = self.workload.buffers(), self.workload.case()
        others, baseline = self.workload.other_inputs(case), self.recipe(self.default)
        arguments = (self.toolchain, buffers, case, others, baseline, cache)
        # Race checkers test the shipped kernels, which spares their runs one more build.
        return partial(NativeProblem, *arguments, poisons_shared_memory=not self._is_shipped)


def _launch_values(launch: Launch, places: Mapping[str, int]) -> list[object]:
    """A launch as the device sees it: buffers by their places, and scalars by their bytes."""

    def value(argument: str | np.generic | LocalMemory) -> object:
        if isinstance(argument, str):
            return places[argument]
        if isinstance(argument, LocalMemory):
            return ["local", int(argument.nbytes)]
        return [str(argument.dtype), argument.tobytes().hex()]

    return [
        launch.kernel.replace(", ", ","),
        [[*map(int, extents), 1, 1][:3] for extents in (launch.grid, launch.workgroup)],
        int(launch.shared_bytes),
        list(map(value, launch.arguments)),
        {symbol: places[name] for symbol, name in launch.symbols.items()},
    ]


def _define_lines(defines: Mapping[str, Value]) -> str:
    return "".join(
        f"#define {name} {int(value) if isinstance(value, bool) else value}\n"
        for name, value in defines.items()
    )


def _shipped_source(name: str, toolchain: Toolchain) -> KernelSource:
    """Takes only the headers that the kernel includes, so that others cannot make it stale."""
    folder = files(f"tiletune.backends.{toolchain.language}") / "kernels"
    filename = f"{name}.{toolchain.extension}"
    text = (folder / filename).read_text(encoding="utf-8")
    headers: dict[str, str] = {}
    wanted = _INCLUDE.findall(text)
    while wanted:
        header = wanted.pop()
        if header not in headers:
            headers[header] = (folder / header).read_text(encoding="utf-8")
            wanted += _INCLUDE.findall(headers[header])
    return KernelSource(text=text, filename=filename, headers=headers)
