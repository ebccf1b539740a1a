"""Builds and launches a config from an export's plan, on the workload's own data."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

import numpy as np

from tiletune.backends.interface import CacheMode, Device, ProblemLoader, Program, Recipe
from tiletune.backends.native.program import KernelProgram
from tiletune.backends.native.recipe import KernelRecipe
from tiletune.common.errors import InputError
from tiletune.db.records import config_key
from tiletune.selectors.plans import ExportedArgument, ExportedPlan
from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.tensor_maps import TiledMap
from tiletune.spaces.workload import Buffer, KernelSource, Launch, LaunchArgument, LocalMemory


@dataclass(frozen=True)
class WithRecipes(Program):
    """A program whose configs are built from these `recipes`, by their keys.

    Where the default gives the answer, that is still launched as the workload says.
    """

    program: Program
    recipes: Mapping[str, Recipe]

    def recipe(self, config: Config) -> Recipe:
        return self.recipes[config_key(config)]

    def plan_hash(self, config: Config) -> str:
        return self.recipe(config).key

    def problem_loader(self, cache: CacheMode) -> ProblemLoader:
        return self.program.problem_loader(cache)

    def require_fit(self, device: Device) -> None:
        self.program.require_fit(device)


def exported_recipe(program: KernelProgram, config: Config, plan: ExportedPlan) -> KernelRecipe:
    """Raises InputError where the plan was not made for this source, or for these arguments."""
    recipe = program.recipe(config)
    own = program.launch_plan(program.space.complete(config, hidden=True))
    assert own.source
    _require_same_source(plan.sources, own.source)
    by_name: dict[str, str] = {}
    for launch, names in zip(own.launches, own.argument_names, strict=True):
        held = (each.buffer if isinstance(each, TiledMap) else each for each in launch.arguments)
        by_name |= {each: each for each in held if isinstance(each, str)}
        pairs = zip(names, launch.arguments, strict=True)
        by_name |= {name: each for name, each in pairs if isinstance(each, str)}
    scratch: dict[str, Buffer] = {}
    launches = []
    for number, each in enumerate(plan.launches):
        like = own.launches[min(number, len(own.launches) - 1)]
        given = dict(enumerate(like.arguments))
        arguments = tuple(
            _passed(argument, given.get(place), by_name, scratch)
            for place, argument in enumerate(each.arguments)
        )
        launches.append(
            Launch(
                kernel=each.kernel,
                grid=each.grid,
                workgroup=each.workgroup,
                arguments=arguments,
                shared_bytes=each.shared_bytes,
                symbols=like.symbols,
            )
        )
    # The gathered text begins with these lines already, and names the headers as they are here.
    preamble = plan.preamble.removesuffix(own.source.pre_includes)
    text = f"{preamble}#line 1 {json.dumps(own.source.filename)}\n{own.source.text}"
    return replace(
        recipe,
        source=replace(recipe.source, text=text, flags=plan.flags),
        plan=replace(recipe.plan, launches=tuple(launches), scratch=tuple(scratch.values())),
    )


def _require_same_source(exported: Mapping[str, str], source: KernelSource) -> None:
    """A file may have moved, so only the hashes count."""
    today = {each.name: each.sha256 for each in source.files}
    changed = [name for name, each in today.items() if each not in exported.values()]
    gone = [name for name, each in exported.items() if each not in today.values()]
    if exported and (names := changed or gone):
        raise InputError(
            f"The SHA-256 of {', '.join(names)} differs from the export's. Tune and export again."
        )


def _passed(
    argument: ExportedArgument,
    own: LaunchArgument,
    by_name: Mapping[str, str],
    scratch: dict[str, Buffer],
) -> LaunchArgument:
    """`own` is what the workload passes in this place, and so what a caller would supply."""
    if argument.kind == "local":
        return LocalMemory(argument.bytes)
    if argument.kind == "scalar":
        if argument.type == "pointer":
            return None
        if argument.data is None:
            return own
        dtype = DTYPES.get(argument.type, own.dtype if isinstance(own, np.generic) else None)
        if dtype is None or dtype.itemsize != len(argument.data):
            raise InputError(f"The kernel takes no {argument.type} for {argument.name!r}.")
        value: np.generic = np.frombuffer(argument.data, dtype)[0]
        return value
    mapped = argument.tensor_map if argument.kind == "tensor_map" else None
    wanted = mapped.buffer if mapped else argument.name
    if (name := by_name.get(wanted)) is None:
        raise InputError(f"The kernel has no buffer {wanted!r}.")
    if argument.kind == "scratch" or (mapped and argument.bytes):
        scratch.setdefault(name, Buffer(name, (argument.bytes,), DTYPES["u8"], "scratch"))
    if mapped:
        # A module gives a class of its own, with the same fields.
        given = {each.name: getattr(mapped, each.name) for each in fields(TiledMap)}
        return replace(TiledMap(**given), buffer=name)
    return name
