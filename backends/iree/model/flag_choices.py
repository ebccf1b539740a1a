"""A whole model as a workload, whose configs are the compiler's own choices of flags."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tiletune.backends.interface import CacheMode, Device, ProblemLoader, Program
from tiletune.backends.iree.flags import DATA_TILING, flag_choices
from tiletune.backends.iree.model.dispatches import ModelWorkload, flags_of, model_options
from tiletune.backends.iree.model.reading import Model, read_model
from tiletune.backends.iree.recipe import IreeRecipe
from tiletune.common.hashing import fingerprint
from tiletune.spaces.config import Config
from tiletune.spaces.iree.root_ops import ConvolutionRoot, WindowRoot
from tiletune.spaces.space import Parameter, Space
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import Problem

DEFAULT = "default"


@dataclass(frozen=True, kw_only=True)
class FlagChoices(ModelWorkload):
    """`kept` is as in `IreeRecipe`, and `data_hash` is a hash of the data that `load` has.

    One that an export reads again has no data, since only its space is needed.
    """

    model: Model
    with_data_tiling: bool
    kept: str = ""
    load: ProblemLoader | None = None
    data_hash: str = ""
    checked_against: str = "default"

    def __post_init__(self) -> None:
        object.__setattr__(self, "origin", str(self.model.lowered.path))

    @cached_property
    def problem(self) -> Problem:
        lowered, searched = (
            self.model.lowered,
            "flags" if self.with_data_tiling else "untiled_flags",
        )
        options = {"search": searched} | model_options(self.model.function, lowered.flags)
        return Problem(lowered.path.name, options=options)

    @cached_property
    def choices(self) -> Mapping[str, tuple[str, ...]]:
        """By name, the flags that each adds to the user's."""
        lowered, roots = self.model.lowered, (each.root for each in self.model.groups)
        convolves = any(isinstance(each, ConvolutionRoot | WindowRoot) for each in roots)
        found = flag_choices(lowered.target, lowered.flags, has_convolutions=convolves)
        wanted = {n: e for n, e in found.items() if self.with_data_tiling or DATA_TILING not in e}
        return {DEFAULT: (), **wanted}

    def iree_program(self, target: Target, device: Device | None) -> Program:
        return _FlagProgram(self)


class _FlagProgram(Program):
    def __init__(self, workload: FlagChoices) -> None:
        self._workload = workload
        self._recipe = workload.model.lowered.recipe(workload.kept)
        self.space = Space((Parameter("choice", tuple(workload.choices)),))
        self.default = {"choice": DEFAULT}
        self.compiler = self._recipe.compiler
        self.source_hash = fingerprint(self._recipe.module, workload.kept, workload.data_hash)

    def recipe(self, config: Config) -> IreeRecipe:
        added = self._workload.choices[str(config["choice"])]
        return replace(self._recipe, flags=self._recipe.flags + added)

    def plan_hash(self, config: Config) -> str:
        return fingerprint(self.recipe(config).flags)

    def problem_loader(self, cache: CacheMode) -> ProblemLoader:
        assert self._workload.load
        return self._workload.load


def workloads_like(problem: Problem, path: Path, target: Target) -> list[ModelWorkload]:
    """All that can be tuned in a model, when it is read as it was for a stored problem."""
    function = str(problem.options.get("function", ""))
    model = read_model(path, target, flags_of(problem), function=function)
    return [*model.groups, *(FlagChoices(model=model, with_data_tiling=e) for e in (True, False))]
