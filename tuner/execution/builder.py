"""Builds recipes in a child process, through the artifact cache."""

import time
from contextlib import closing, nullcontext
from dataclasses import dataclass
from operator import methodcaller

from tiletune.backends import load_backend
from tiletune.backends.interface import Artifact, CandidateError, Device, Recipe
from tiletune.execution.artifact_cache import ArtifactCache
from tiletune.execution.child import Child
from tiletune.execution.locks import DeviceLock
from tiletune.execution.supervisor import ProcessLostError, Supervisor
from tiletune.execution.time_limits import DEFAULT_BUILD_SECONDS
from tiletune.spaces.outcomes import Status

# A new child's imports are not the compiler's time.
START_SECONDS = 60.0


@dataclass(frozen=True)
class Build:
    outcome: Artifact | CandidateError
    milliseconds: float


class Builder:
    """`lock` is that of the device whose timings a build could disturb."""

    def __init__(
        self, cache: ArtifactCache, timeout: float | None, lock: DeviceLock | None = None
    ) -> None:
        self._cache = cache
        self._timeout = timeout or DEFAULT_BUILD_SECONDS
        self._lock = lock
        self._supervisor = Supervisor(Status.COMPILE_FAILED, self._prepare)

    def _prepare(self, child: Child) -> None:
        child.call(int, timeout=START_SECONDS)

    def build(self, recipe: Recipe) -> Build:
        start = time.perf_counter()
        cached = self._cache.load(recipe.key) if recipe.key else None
        outcome = cached or self._compile_and_store(recipe)
        return Build(outcome, (time.perf_counter() - start) * 1e3)

    def _compile_and_store(self, recipe: Recipe) -> Artifact | CandidateError:
        try:
            artifact = self._compile(recipe)
        except CandidateError as error:
            return error
        if recipe.key:
            self._cache.store(recipe.key, artifact)
        return artifact

    def _compile(self, recipe: Recipe) -> Artifact:
        with self._lock.building() if self._lock else nullcontext():
            return compile_in(self._supervisor, recipe, self._timeout)

    def close(self) -> None:
        self._supervisor.close()


class AheadBuilder(Builder):
    """Calls a user's function only to compile ahead. If that crashes, the real call may not."""

    def __init__(
        self, cache: ArtifactCache, timeout: float | None, lock: DeviceLock | None = None
    ) -> None:
        # Its first build also imports the function's libraries.
        super().__init__(cache, (timeout or DEFAULT_BUILD_SECONDS) + START_SECONDS, lock)

    def _compile(self, recipe: Recipe) -> Artifact:
        try:
            return super()._compile(recipe)
        except ProcessLostError as error:
            return Artifact(files={}, binary_name=None, log=f"Nothing was built ahead. {error.log}")


def builder_for(device: Device) -> type[Builder]:
    return AheadBuilder if load_backend(device.backend).calls_users_code else Builder


def compile_in(supervisor: Supervisor, recipe: Recipe, timeout: float) -> Artifact:
    artifact: Artifact = supervisor.run(
        lambda child: child.call(methodcaller("build"), recipe, timeout=timeout),
        lambda child: child.call(
            methodcaller("check_compiler"), recipe, timeout=DEFAULT_BUILD_SECONDS
        ),
    )
    return artifact


def build_alone(recipe: Recipe, timeout: float | None = None) -> Artifact | CandidateError:
    """In a child process that ends afterwards."""
    with closing(Builder(ArtifactCache(), timeout)) as builder:
        return builder.build(recipe).outcome


def build_in_process(recipe: Recipe) -> Build:
    """For a backend that runs no compiler."""
    try:
        return Build(recipe.build(), 0.0)
    except CandidateError as error:
        return Build(error, 0.0)
