"""The `replay` backend: a recording answers for the compiler and the device, a row at a time."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import cast

from tiletune.backends.interface import (
    Artifact,
    CacheMode,
    Candidate,
    CandidateError,
    Device,
    LoadedProblem,
    TimingInputsOnly,
)
from tiletune.backends.replay.recording import Recording, Row
from tiletune.common.hashing import canonical_json
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Status
from tiletune.spaces.space import Space
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import Workload

_FAILURES_TO_BUILD = (Status.COMPILE_FAILED, Status.NOT_APPLIED)


@dataclass(frozen=True)
class ReplayedRow:
    """A recipe, and the executable that it builds."""

    row: Row
    paced: bool
    resources: Mapping[str, int] = field(default_factory=dict)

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

    def check_guards(self) -> None:
        pass


class ReplayProblem(TimingInputsOnly):
    def __init__(self, device: Device) -> None:
        pass

    def prepare(self) -> None:
        pass

    def check_device(self) -> None:
        pass

    def load(self, candidate: Candidate) -> ReplayedRow:
        return cast(ReplayedRow, candidate.recipe)


@dataclass(frozen=True)
class ReplayProgram:
    recording: Recording
    default: Config | None = None
    compiler: str = "recorded"
    checked_against: str = "recording"

    @property
    def space(self) -> Space:
        return self.recording.space

    @property
    def variant(self) -> str:
        return self.recording.variant

    @property
    def source_hash(self) -> str:
        return self.recording.content_hash

    def plan_hash(self, config: Config) -> str:
        return ""

    def recipe(self, config: Config) -> ReplayedRow:
        return ReplayedRow(self.recording.by_key[self.recording.key(config)], self.recording.paced)

    def require_fit(self, device: Device) -> None:
        pass

    def problem_loader(self, cache: CacheMode) -> Callable[[Device], LoadedProblem]:
        return ReplayProblem


class ReplayBackend:
    isolated = False
    cache_modes: tuple[CacheMode, ...] = ("recorded",)

    def accepts(self, workload: Workload) -> bool:
        return isinstance(workload, Recording)

    def builds_for(self, target: Target) -> bool:
        return True

    def devices(self) -> list[Device]:
        """A recording brings its own."""
        return []

    def passed_over(self) -> list[str]:
        return []

    def program(self, workload: Workload, target: Target, device: Device | None) -> ReplayProgram:
        return ReplayProgram(cast(Recording, workload))


BACKEND = ReplayBackend()
