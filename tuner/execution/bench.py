"""Verifies and times candidates on one device."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeVar

from tiletune.backends.interface import (
    Artifact,
    Candidate,
    CandidateError,
    Device,
    MisfitError,
    Recipe,
    Runner,
)
from tiletune.execution import station
from tiletune.execution.builder import compile_in
from tiletune.execution.child import Child, ChildDiedError, ChildKilledError
from tiletune.execution.health import require_no_shortage
from tiletune.execution.locks import DeviceLock
from tiletune.execution.race import Launcher, RaceResult, run_race, time_together
from tiletune.execution.supervisor import Supervisor
from tiletune.execution.time_limits import LaunchLimit
from tiletune.execution.timing import MIN_LAUNCHES_WHEN_SLOW
from tiletune.spaces.errors import InputError, MachineError
from tiletune.spaces.outcomes import Status

Result = TypeVar("Result")
# Calls a method of the station by name.
Ask = Callable[..., Any]
OpenRunner = Callable[[Device], Runner]

_OPEN_SECONDS = 600.0
_BASELINE_BUILD_SECONDS = 30.0
_CONTROL_SECONDS = 60.0


@dataclass(frozen=True)
class Measurement:
    outcome: list[float] | CandidateError
    milliseconds: float
    resources: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Disqualified:
    """A finalist that had passed, and failed when it ran again."""

    number: int
    error: CandidateError


class Bench:
    """Runs in this process, for a backend that runs no kernel. IsolatedBench is for the others."""

    def __init__(self, device: Device, open_runner: OpenRunner) -> None:
        self.device = device
        self._open_runner = open_runner

    @cached_property
    def _station(self) -> station.Station:
        return station.Station(self._open_runner(self.device))

    def _on_device(self, work: Callable[[Ask], Result], *, is_race: bool) -> Result:
        return work(lambda method, *arguments: getattr(self._station, method)(*arguments))

    def measure(self, candidate: Candidate, best_ms: float | None) -> Measurement:
        start = time.perf_counter()

        def verify_and_time(ask: Ask) -> Measurement:
            began = time.perf_counter()
            resources = ask("load", 0, candidate, False)
            samples = ask("sample", best_ms)
            return Measurement(samples, (time.perf_counter() - began) * 1e3, resources)

        try:
            return self._on_device(verify_and_time, is_race=False)
        except CandidateError as error:
            return Measurement(error, (time.perf_counter() - start) * 1e3)

    def race(
        self, candidates: Sequence[Candidate], baseline: int | None
    ) -> RaceResult | Disqualified:
        return self._together(
            candidates, lambda launch: run_race(launch, len(candidates), baseline)
        )

    def retime(self, candidates: Sequence[Candidate]) -> list[float] | Disqualified:
        return self._together(candidates, lambda launch: time_together(launch, len(candidates)))

    def _together(
        self, candidates: Sequence[Candidate], timing: Callable[[Launcher], Result]
    ) -> Result | Disqualified:
        running = 0

        def verify_and_time(ask: Ask) -> Result:
            def ask_about(method: str, number: int, *arguments: Any) -> Any:
                nonlocal running
                running = number
                return ask(method, number, *arguments)

            for number, candidate in enumerate(candidates):
                ask_about("load", number, candidate, True)
            return timing(lambda number: ask_about("launch", number))

        try:
            return self._on_device(verify_and_time, is_race=True)
        except CandidateError as error:
            return Disqualified(running, error)

    def close(self) -> None:
        pass


class IsolatedBench(Bench):
    """Keeps the runner in a child process, which is replaced after a fault."""

    def __init__(self, device: Device, open_runner: OpenRunner, timeout: float | None) -> None:
        super().__init__(device, open_runner)
        self._limit = LaunchLimit(timeout)
        self._lock = DeviceLock(device)
        self._supervisor = Supervisor(Status.RUNTIME_FAILED, self._open)
        self._was_opened = False
        self._opening = threading.Lock()
        # Whether the device has refused a builder a context beside the runner's.
        self.is_exclusive = False

    @contextmanager
    def idle(self) -> Iterator[None]:
        """Meanwhile the runner holds its context, and no process times anything on the device."""
        with self._lock.timing():
            self._supervisor.run(lambda _: None, lambda _: None)
            yield

    def open_once(self) -> None:
        with self._opening:
            if not self._was_opened:
                with self.idle():
                    self._was_opened = True

    def build(self, recipe: Recipe, timeout: float) -> Artifact:
        """Compiles in the runner's process."""
        try:
            with self._lock.timing():
                return compile_in(self._supervisor, recipe, timeout)
        except CandidateError as error:
            if error.status is Status.RUNTIME_FAILED:
                raise CandidateError(Status.COMPILE_FAILED, error.log) from None
            raise

    def _open(self, child: Child) -> None:
        try:
            child.call(station.open_resident, self._open_runner, self.device, timeout=_OPEN_SECONDS)
        except (ChildDiedError, CandidateError) as error:
            # No candidate has run yet, so none is to blame.
            raise MachineError(f"Cannot set up {self.device.name}. {error}") from None
        try:
            seconds = _BASELINE_BUILD_SECONDS + self._limit.seconds
            child.call(station.call_resident, "prepare", timeout=seconds)
        except ChildKilledError:
            raise
        except MisfitError as error:
            raise InputError(error.log) from None
        except (ChildDiedError, CandidateError) as error:
            require_no_shortage(str(error))
            raise InputError(
                "With no reference, the default config's output is the right answer, but the "
                f"default fails. Give a reference, or another default.\n{error}"
            ) from None

    def _on_device(self, work: Callable[[Ask], Result], *, is_race: bool) -> Result:
        def run(seconds: float | None) -> Result:
            return self._supervisor.run(
                lambda child: work(partial(self._ask, child, seconds)),
                lambda child: self._ask(child, _CONTROL_SECONDS, "check_device"),
                # A kernel on the CPU can damage its process's memory, and crash the next one.
                doubt_used_child=self.device.shares_host_cpu and not is_race,
            )

        with self._lock.timing():
            try:
                return run(None)
            except CandidateError as error:
                longer = self._limit.extension()
                if error.status is not Status.TIMEOUT or longer is None:
                    raise
            try:
                return run(longer)
            except CandidateError as error:
                if error.status is Status.TIMEOUT:
                    self._limit.note_hang()
                raise

    def _ask(self, child: Child, seconds: float | None, *call: Any) -> Any:
        start = time.monotonic()
        launches = MIN_LAUNCHES_WHEN_SLOW if call[0] == "sample" else 1
        timeout = launches * (seconds or self._limit.seconds)
        answer = child.call(station.call_resident, *call, timeout=timeout)
        if call[0] == "load":
            self._limit.learn(time.monotonic() - start)
        return answer

    def close(self) -> None:
        self._lock.cancel()
        self._supervisor.close()
