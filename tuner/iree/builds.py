"""Builds a whole model under different flags and specs, and runs the builds on a device."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from tiletune.backends.interface import Candidate, CandidateError, ProblemLoader
from tiletune.backends.iree.compiler import TIMEOUT_SECONDS
from tiletune.backends.iree.deviations import DeviationProblem, deviations_in
from tiletune.backends.iree.loaded import IreeProblem
from tiletune.backends.iree.recipe import IreeRecipe
from tiletune.backends.iree.spec import SpecEntry
from tiletune.backends.memory import require_fit
from tiletune.execution.artifact_cache import ArtifactCache
from tiletune.execution.builder import Builder
from tiletune.execution.executor import DeviceGroup, Executor
from tiletune.iree.runs import ModelRun
from tiletune.spaces.deviations import Deviation

# Beside so short a best time, a runner stops after its warm-up and a launch or three.
SO_SHORT_MS = 1e-9


@dataclass(frozen=True, kw_only=True)
class ModelBuilder:
    """`recipe` is that of the default build, which has the user's flags and spec."""

    recipe: IreeRecipe
    parameters: Sequence[tuple[str, str]]
    devices: DeviceGroup
    timeout: float | None

    @cached_property
    def default(self) -> Candidate | CandidateError:
        return self.build(self.recipe.flags)

    def build(
        self, flags: tuple[str, ...], entries: Iterable[SpecEntry] = ()
    ) -> Candidate | CandidateError:
        recipe = replace(self.recipe, flags=flags, entries=tuple(entries))
        with contextlib.closing(Builder(ArtifactCache(), TIMEOUT_SECONDS)) as builder:
            built = builder.build(recipe).outcome
        if isinstance(built, CandidateError):
            return built
        # A candidate is sent to the device's process, which has no use for the source.
        return Candidate(replace(recipe, module=b""), built)

    def loader(self, runs: Sequence[ModelRun]) -> ProblemLoader:
        """Its launches make all of these runs. Raises InputError if they do not fit the device."""
        calls = [call for run in runs for call in run.calls]
        require_fit([each for e in calls for each in e.signature.buffers], self.devices.device)
        baseline = self.default.artifact.binary if isinstance(self.default, Candidate) else b""
        return partial(IreeProblem, calls, baseline=baseline, parameters=self.parameters)

    def executor(self, runs: Sequence[ModelRun]) -> contextlib.closing[Executor]:
        return contextlib.closing(self.devices.open_executor(self.loader(runs), self.timeout))

    def failure(
        self, runs: Sequence[ModelRun], build: Candidate | CandidateError
    ) -> CandidateError | None:
        if isinstance(build, CandidateError) or not runs:
            return build if isinstance(build, CandidateError) else None
        with self.executor(runs) as executor:
            outcome = executor.measure(build, None).result().outcome
        return outcome if isinstance(outcome, CandidateError) else None

    def errors(self, run: ModelRun, build: Candidate | CandidateError) -> dict[str, Deviation]:
        """How far its floats are from the run's expected outputs, if it has any and runs."""
        if isinstance(build, CandidateError) or not run.has_expected_outputs:
            return {}
        load = partial(DeviationProblem, run.calls[:1], parameters=self.parameters)
        with contextlib.closing(self.devices.open_executor(load, self.timeout)) as executor:
            measured = executor.measure(build, SO_SHORT_MS).result()
        return deviations_in(measured.metrics, run.calls[0])
