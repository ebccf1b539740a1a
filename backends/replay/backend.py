"""The `replay` backend: a recording answers for the compiler and the device, a row at a time."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

from tiletune.backends.interface import (
    Artifact,
    Backend,
    CacheMode,
    Candidate,
    CandidateError,
    Device,
    LoadedKernel,
    LoadedProblem,
    ProblemLoader,
    Program,
)
from tiletune.backends.replay.recording import Recording, Row
from tiletune.common.hashing import canonical_json, fingerprint
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Status
from tiletune.spaces.shapes import Shape
from tiletune.spaces.space import Space
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import Workload

_FAILURES_TO_BUILD = (Status.COMPILE_FAILED, Status.NOT_APPLIED)


@dataclass(frozen=True)
class ReplayedRow(LoadedKernel):
    """It is both the recipe and the kernel that the recipe builds."""

    row: Row
    paced: bool

    @property
    def key(self) -> str:
        return canonical_json(self.row.config)

    @property
    def launch_key(self) -> str:
        return self.key

    def _wait(self, milliseconds: float | None) -> None:
        if self.paced and milliseconds:
            time.sleep(milliseconds / 1e3)

    def build(self) -> Artifact:
        self._wait(self.row.build_ms)
        if self.row.status in _FAILURES_TO_BUILD:
            raise CandidateError(self.row.status, self.row.log)
        return Artifact(files={}, binary_name=None, log="A recording has no source or binary.")

    def check_compiler(self) -> None:
        pass

    def verify(self) -> None:
        self._wait(self.row.measure_ms)
        if self.row.status is not Status.OK:
            raise CandidateError(self.row.status, self.row.log)

    def checked_launch(self) -> tuple[float, tuple[int, ...]]:
        return self.launch(), ()

    def launch(self) -> float:
        return cast(float, self.row.time_ms)

    def metrics(self) -> Mapping[str, float]:
        return self.row.metrics

    def resources(self) -> Mapping[str, int]:
        return self.row.resources


class ReplayProblem(LoadedProblem):
    def __init__(self, device: Device) -> None:
        pass

    def load(self, candidate: Candidate) -> ReplayedRow:
        return cast(ReplayedRow, candidate.recipe)


@dataclass(frozen=True)
class ReplayProgram(Program):
    recording: Recording
    default: Config | None = None
    compiler: str = "recorded"

    @cached_property
    def space(self) -> Space:
        return self.recording.space

    @cached_property
    def source_hash(self) -> str:
        """The trials of an earlier replay are reused only if their metrics are the same too."""
        rows = self.recording.by_key.values()
        metrics = sorted(canonical_json([e.config, dict(e.metrics)]) for e in rows if e.metrics)
        content = self.recording.content_hash
        return fingerprint(content, metrics) if metrics else content

    @cached_property
    def metric_names(self) -> list[str]:
        return list({name: None for row in self.recording.rows for name in row.metrics})

    def plan_hash(self, config: Config) -> str:
        return ""

    def recipe(self, config: Config) -> ReplayedRow:
        return ReplayedRow(self.recording.by_key[self.recording.key(config)], self.recording.paced)

    def recorded_costs(self, config: Config) -> tuple[float | None, float | None]:
        row = self.recipe(config).row
        return row.build_ms, row.measure_ms

    def problem_loader(self, cache: CacheMode) -> ProblemLoader:
        return ReplayProblem


class ReplayBackend(Backend):
    cache_modes = ("recorded",)
    suffixes = (".csv", ".tsv", ".gz")

    def accepts(self, workload: Workload) -> bool:
        return isinstance(workload, Recording)

    def devices(self) -> list[Device]:
        return []

    def recorded_device(self, workload: Workload) -> Device:
        return cast(Recording, workload).device

    def read(self, path: Path, shape: Shape | None) -> list[Recording]:
        from tiletune.backends.replay.reading import load

        return load(path, shape)

    def program(self, workload: Workload, target: Target, device: Device | None) -> ReplayProgram:
        return ReplayProgram(cast(Recording, workload))


BACKEND = ReplayBackend()
