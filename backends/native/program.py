"""Turns a kernel workload's configs into source text and launches."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from importlib.resources import files
from typing import Any

from tiletune.backends import memory
from tiletune.backends.interface import (
    Artifact,
    CacheMode,
    Device,
    ProblemLoader,
    Program,
    Recipe,
)
from tiletune.backends.native.argument_names import argument_names
from tiletune.backends.native.loaded_kernel import require_within_limits
from tiletune.backends.native.loaded_problem import NativeProblem
from tiletune.backends.native.recipe import KernelRecipe
from tiletune.backends.native.redefinitions import defined_macros
from tiletune.backends.native.toolchain import Toolchain, spaced_defines_as_lines
from tiletune.common.errors import InputError, located, unknown
from tiletune.common.hashing import fingerprint
from tiletune.common.source_text import without_comments
from tiletune.spaces.buffers import Buffer
from tiletune.spaces.case_checks import require_case_fits
from tiletune.spaces.config import Config, Value
from tiletune.spaces.config_data import ConfigData
from tiletune.spaces.space import Space
from tiletune.spaces.targets import Target
from tiletune.spaces.tensor_maps import TiledMap
from tiletune.spaces.workload import (
    KernelPlan,
    KernelSource,
    KernelWorkload,
    Launch,
    LaunchArgument,
    LocalMemory,
    SourceFile,
)

_INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)
# Nobody asked for these, so a source may use their names for its own.
_IMPLIED_MACRO = re.compile(r"kernel_tuner|(grid|block)_size_[xyz]")


@dataclass(frozen=True)
class KernelProgram(Program):
    workload: KernelWorkload
    target: Target
    toolchain: Toolchain

    @cached_property
    def space(self) -> Space:
        return self.workload.space(self.target, self.toolchain.language)

    @cached_property
    def default(self) -> Config:
        config = self.workload.default(self.target, self.toolchain.language)
        if missing := [name for name in self.space.names if name not in config]:
            raise InputError(f"The default of {self.workload.problem} lacks {', '.join(missing)}.")
        return self.space.complete(config)

    @cached_property
    def universal_config(self) -> Config | None:
        config = self.workload.universal_config(self.target, self.toolchain.language)
        return config and self.space.complete(config)

    @cached_property
    def fallback_config(self) -> Config:
        return self.universal_config or self.default

    def with_symbols(self, extents: tuple[Any, ...]) -> "KernelProgram":
        return replace(self, workload=self.workload.with_symbols(extents))

    @cached_property
    def _source(self) -> KernelSource:
        source = self.workload.source(self.toolchain.language)
        return _shipped_source(source, self.toolchain) if isinstance(source, str) else source

    @cached_property
    def flags(self) -> tuple[str, ...]:
        return self._source.flags

    @cached_property
    def source_hash(self) -> str:
        source, names = self._source, sorted(self._source.headers)
        texts = without_comments([source.text, *(source.headers[name] for name in names)])
        return fingerprint(texts, names, source.flags, self.workload.case_hash)

    def plan_hash(self, config: Config) -> str:
        plan, data = self._plan(config)
        places = {e.name: n for n, e in enumerate((*self._buffers(data), *plan.scratch))}
        source = plan.source
        return fingerprint(
            sorted(_define_lines(plan.defines).splitlines()),
            plan.prelude,
            None if plan.text in (None, self._source.text) else without_comments([plan.text]),
            [_launch_values(each, places) for each in plan.launches],
            [(str(each.dtype), each.nbytes, each.role) for each in plan.scratch],
            *([data.key] if data else ()),
            *([source.flags, without_comments([*source.headers.values()])] if source else ()),
        )

    def _buffers(self, data: ConfigData | None) -> tuple[Buffer, ...]:
        return (*self.workload.shared_buffers(), *(data.own.buffers if data and data.own else ()))

    def _plan(self, config: Config) -> tuple[KernelPlan, ConfigData | None]:
        values = self.space.complete(config, hidden=True)
        plan = self.workload.plan(values, self.target, self.toolchain.language)
        data = self.workload.config_data(values)
        names = [each.name for each in (*self._buffers(data), *plan.scratch)]
        for launch in plan.launches:
            _require_valid_arguments(launch, names)
        return plan, data

    def launch_plan(self, values: Config) -> KernelPlan:
        """With all that a caller needs to build the source as it is, and to name the arguments."""
        plan = self.workload.plan(values, self.target, self.toolchain.language)
        source, lines = plan.source or self._source, ""
        if self.toolchain.language == "opencl":
            lines, flags = spaced_defines_as_lines(source.flags)
            source = replace(source, flags=flags)
        return replace(
            plan,
            defines=_without_unused_grid(plan.defines, plan.source or self._source),
            prelude=plan.prelude + lines + source.pre_includes,
            source=replace(source, files=source.files or _as_files(source)),
            argument_names=argument_names(plan, source),
        )

    @cached_property
    def compiler(self) -> str:
        return " ".join([self.toolchain.description, *self.flags])

    def recipe(self, config: Config) -> KernelRecipe:
        plan, data = self._plan(config)
        source = plan.source or self._source
        contested = {} if self._is_shipped else self._contested(plan, source)
        # After #line, the compiler's messages count the lines of the file that the author knows.
        restart = f"#line 1 {json.dumps(source.filename)}\n"
        above = _define_lines(_without_unused_grid(plan.defines, source)) + plan.prelude + restart
        source = replace(source, text=above + (plan.text or source.text), files=())
        dtypes = {} if self._is_shipped else {each.name: each.dtype for each in self._buffers(data)}
        plan = replace(plan, text=None, source=None, argument_names=())
        return KernelRecipe(self.toolchain, source, plan, dtypes, data, contested)

    def _contested(self, plan: KernelPlan, source: KernelSource) -> dict[str, str | None]:
        counts = {each.name: len(each.values) for each in self.space.parameters}
        contested: dict[str, str | None] = {}
        for name in sorted(defined_macros(source)):
            if name in plan.defines and (name in counts or not _IMPLIED_MACRO.fullmatch(name)):
                # A source that is generated for each config may repeat that config's value.
                may_repeat = counts.get(name, 1) == 1 or plan.source is not None
                contested[name] = _macro_text(plan.defines[name]) if may_repeat else None
            elif name in counts and f"#define {name} " in plan.prelude:
                contested[name] = None
        return contested

    @property
    def _is_shipped(self) -> bool:
        return isinstance(self.workload.source(self.toolchain.language), str)

    def require_fit(self, device: Device) -> None:
        memory.require_fit(self.workload.buffers(), device)

    def require_within_limits(self, recipe: Recipe, artifact: Artifact) -> None:
        assert isinstance(recipe, KernelRecipe)
        require_within_limits(artifact.resources, recipe.plan, self.target)

    def problem_loader(self, cache: CacheMode) -> ProblemLoader:
        buffers, case = self.workload.shared_buffers(), self.workload.case()
        # A user's kernel was checked as it was described, in the words of its own fields.
        if not self.workload.is_users_kernel:
            with located(str(self.workload.problem)):
                require_case_fits(case, buffers)
        others, baseline = self.workload.other_inputs(case), self.recipe(self.default)
        arguments = (self.toolchain, buffers, case, others, baseline, cache)
        # The built-in kernels are tested with race checkers, so their runs skip the extra build.
        poisons, judge = not self._is_shipped, self.workload.judge(self.default)
        return partial(NativeProblem, *arguments, poisons_shared_memory=poisons, judge=judge)


def _require_valid_arguments(launch: Launch, buffer_names: Sequence[str]) -> None:
    for argument in launch.arguments:
        if isinstance(argument, str) and argument not in buffer_names:
            raise unknown(f"buffer in the launch of {launch.kernel}:", argument, buffer_names)
        if not isinstance(argument, LaunchArgument):
            raise InputError(
                f"The argument {argument!r} of {launch.kernel} needs a type, as in "
                "tiletune.plugins.scalar(value, np.int32)."
            )


def _launch_values(launch: Launch, places: Mapping[str, int]) -> list[object]:
    """A launch as the device sees it: buffers by their places, and scalars by their bytes."""

    def value(argument: LaunchArgument) -> object:
        if argument is None:
            return None
        if isinstance(argument, str):
            return places[argument]
        if isinstance(argument, LocalMemory):
            return ["local", int(argument.nbytes)]
        if isinstance(argument, TiledMap):
            return asdict(argument) | {"buffer": places[argument.buffer]}
        return [str(argument.dtype), argument.tobytes().hex()]

    return [
        launch.kernel.replace(", ", ","),
        [[*map(int, extents), 1, 1][:3] for extents in (launch.grid, launch.workgroup)],
        int(launch.shared_bytes),
        list(map(value, launch.arguments)),
        {symbol: places[name] for symbol, name in launch.symbols.items()},
    ]


def _without_unused_grid(defines: Mapping[str, Value], source: KernelSource) -> dict[str, Value]:
    """The source is then the same at every size, so a compiler finds it in its cache."""
    values = (each for each in defines.values() if isinstance(each, str))
    texts = (source.text, *source.headers.values(), *source.flags, *values)
    is_used = any("grid_size" in each for each in texts)
    return {n: value for n, value in defines.items() if is_used or not n.startswith("grid_size_")}


def _define_lines(defines: Mapping[str, Value]) -> str:
    return "".join(f"#define {name} {_macro_text(value)}\n" for name, value in defines.items())


def _macro_text(value: Value) -> str:
    return f"{int(value) if isinstance(value, bool) else value}"


def _as_files(source: KernelSource) -> tuple[SourceFile, ...]:
    """An operation's source is not rewritten, so its texts are its files."""
    texts = {source.filename: source.text, **source.headers}
    return tuple(SourceFile(n, hashlib.sha256(e.encode()).hexdigest()) for n, e in texts.items())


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
