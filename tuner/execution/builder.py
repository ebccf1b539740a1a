"""Builds recipes in a child process, through the artifact cache."""

import time
from contextlib import closing, nullcontext
from dataclasses import dataclass
from operator import methodcaller
from typing import Protocol, runtime_checkable

from tiletune.backends import load_backend
from tiletune.backends.interface import Artifact, CandidateError, Device, Recipe
from tiletune.common.errors import InputError
from tiletune.execution.artifact_cache import ArtifactCache
from tiletune.execution.child import Child, ChildDiedError, ChildKilledError, ChildTimeoutError
from tiletune.execution.locks import DeviceLock
from tiletune.execution.supervisor import ProcessLostError, Supervisor
from tiletune.execution.time_limits import DEFAULT_BUILD_SECONDS
from tiletune.spaces.outcomes import Status

# A new child's imports are not the compiler's time.
START_SECONDS = 60.0


@dataclass(frozen=True)
class Build:
    """`milliseconds` is the config's own cost, with no wait for a lock or for a new process."""

    outcome: Artifact | CandidateError
    milliseconds: float


@runtime_checkable
class HasFatalFlags(Protocol):
    """A recipe with flags that, if they are wrong, end the compiler's process."""

    @property
    def fatal_flags(self) -> tuple[str, ...]: ...

    def check_flags(self) -> None:
        """Builds a trivial kernel with them."""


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
        if cached := self._cache.load(recipe.key) if recipe.key else None:
            return Build(cached, (time.perf_counter() - start) * 1e3)
        build = self._compile(recipe)
        if recipe.key and isinstance(build.outcome, Artifact):
            self._cache.store(recipe.key, build.outcome)
        return build

    def _compile(self, recipe: Recipe) -> Build:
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

    def _compile(self, recipe: Recipe) -> Build:
        build = super()._compile(recipe)
        if not isinstance(build.outcome, ProcessLostError):
            return build
        log = f"Nothing was built ahead. {build.outcome.log}"
        return Build(Artifact(files={}, binary_name=None, log=log), build.milliseconds)


def builder_for(device: Device) -> type[Builder]:
    return AheadBuilder if load_backend(device.backend).calls_users_code else Builder


def compile_in(supervisor: Supervisor, recipe: Recipe, timeout: float) -> Build:
    seconds = 0.0

    def build(child: Child) -> Artifact:
        nonlocal seconds
        start = time.perf_counter()
        try:
            artifact: Artifact = child.call(methodcaller("build"), recipe, timeout=timeout)
            return artifact
        finally:
            seconds = time.perf_counter() - start

    def control(child: Child) -> None:
        child.call(methodcaller("check_compiler"), recipe, timeout=DEFAULT_BUILD_SECONDS)
        if isinstance(recipe, HasFatalFlags) and recipe.fatal_flags:
            _require_accepted_flags(child, recipe)

    try:
        artifact = supervisor.run(build, control)
    except CandidateError as error:
        return Build(error, seconds * 1e3)
    return Build(artifact, seconds * 1e3)


def _require_accepted_flags(child: Child, recipe: HasFatalFlags) -> None:
    """The child has just built the same kernel without them."""
    try:
        child.call(methodcaller("check_flags"), recipe, timeout=DEFAULT_BUILD_SECONDS)
    except (ChildKilledError, ChildTimeoutError):
        raise
    except (ChildDiedError, CandidateError) as error:
        flags = " ".join(recipe.fatal_flags)
        raise InputError(f"The compiler refuses one of the flags {flags}. {error}") from None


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
