"""An executor takes the search loop's builds and timings, and returns futures for them."""

import os
import queue
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from operator import methodcaller
from typing import Generic, TypeVar

from tiletune.backends.interface import Candidate, CandidateError, Device, ProblemLoader, Recipe
from tiletune.execution.artifact_cache import ArtifactCache
from tiletune.execution.builder import Build, Builder, build_in_process
from tiletune.execution.device_builder import new_builder
from tiletune.execution.estimates import Estimate
from tiletune.execution.isolated_runner import IsolatedRunner
from tiletune.execution.locks import DeviceLock
from tiletune.execution.runner import NO_EXTRAS, Disqualified, Extras, Finals, Measurement, Runner
from tiletune.execution.scoring import Scoring, Turns
from tiletune.execution.time_limits import PATIENT, Patience
from tiletune.spaces.outcomes import Checks

Member = TypeVar("Member", Builder, Runner)
Result = TypeVar("Result")

# More builds in flight would mean more proposals made without knowing the results.
MAX_DEFAULT_JOBS = 8
_MIN_BATCH = 4


class Executor(ABC):
    @property
    def lookahead(self) -> int:
        """How many configs may be in flight."""
        return 1

    @property
    def device_count(self) -> int:
        return 1

    # Whether builds and timings compete for the CPU, and so take turns in batches.
    alternates = False

    @abstractmethod
    def build(self, recipe: Recipe) -> Future[Build]: ...

    @abstractmethod
    def on_runner(self, work: Callable[[Runner], Result]) -> Future[Result]:
        """On a single device. The work may be pickled."""

    @abstractmethod
    def close(self) -> None:
        """Abandons whatever is in flight."""

    def measure(
        self, candidate: Candidate, best_ms: float | None, extras: Extras = NO_EXTRAS
    ) -> Future[Measurement]:
        return self.on_runner(methodcaller("measure", candidate, best_ms, extras))

    def check(self, candidate: Candidate) -> Future[Checks | CandidateError]:
        return self.on_runner(methodcaller("check", candidate))

    def race(
        self, candidates: Sequence[Candidate], baseline: int | None, scoring: Scoring | None = None
    ) -> Future[Finals | Disqualified]:
        return self.on_runner(methodcaller("race", candidates, baseline, scoring))

    def retime(
        self, candidates: Sequence[Candidate], scoring: Scoring | None = None
    ) -> Future[list[float] | Disqualified]:
        return self.on_runner(methodcaller("retime", candidates, scoring))

    def compare(self, candidates: Sequence[Candidate]) -> Future[list[Estimate] | Disqualified]:
        return self.on_runner(methodcaller("compare", candidates))

    def alternate(
        self, candidates: Sequence[Candidate], scoring: Scoring | None = None
    ) -> Future[Turns | Disqualified]:
        return self.on_runner(methodcaller("alternate", candidates, scoring))


@dataclass(frozen=True)
class DeviceGroup:
    """Identical devices, here or on a cluster. `device` is any one of them.

    `open_executor` takes one problem's loader, and the user's limit in seconds on a launch.
    `borrow_executor` does the same with processes that stay for the next problem, where they can.
    """

    device: Device
    open_executor: Callable[[ProblemLoader, float | None], Executor]
    borrow_executor: Callable[[ProblemLoader, float | None], Executor] | None = None


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(cores or 1, MAX_DEFAULT_JOBS)


class ChildPool(Generic[Member]):
    """A thread for each member, since a member spends its time waiting for its child."""

    def __init__(self, members: Sequence[Member]) -> None:
        self._members: Sequence[Member] = members
        self._threads = ThreadPoolExecutor(len(members))
        # Last in, first out: a member whose child is running already comes first.
        self._idle: queue.LifoQueue[Member] = queue.LifoQueue()
        for member in reversed(members):
            self._idle.put(member)

    def submit(self, work: Callable[[Member], Result]) -> Future[Result]:
        def on_idle_member() -> Result:
            member = self._idle.get()
            try:
                return work(member)
            finally:
                self._idle.put(member)

        return self._threads.submit(on_idle_member)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for member in self._members:
            member.close()
        self._threads.shutdown()


class LocalExecutor(Executor):
    """Child processes on this machine: `jobs` that build, and one for each device."""

    def __init__(
        self,
        devices: Sequence[Device],
        load_problem: ProblemLoader,
        *,
        jobs: int,
        timeout: float | None,
        patience: Patience = PATIENT,
    ) -> None:
        cache = ArtifactCache()
        self._lock = DeviceLock(devices[0], patience.lock_seconds)
        self._interprets = devices[0].is_interpreter
        runners = [IsolatedRunner(device, load_problem, timeout, patience) for device in devices]
        self.runners = runners
        self._timers: ChildPool[Runner] = ChildPool(runners)
        self._builders: ChildPool[Builder] = ChildPool(
            [new_builder(cache, timeout, self._lock, runners[0]) for _ in range(jobs)]
        )
        self.alternates, self._jobs = devices[0].shares_host_cpu, jobs

    @property
    def device_count(self) -> int:
        return len(self.runners)

    @property
    def lookahead(self) -> int:
        return max(self._jobs, _MIN_BATCH) if self.alternates else self._jobs + self.device_count

    def build(self, recipe: Recipe) -> Future[Build]:
        if self._interprets:
            return _finished(build_in_process(recipe))
        return self._builders.submit(lambda builder: builder.build(recipe))

    def on_runner(self, work: Callable[[Runner], Result]) -> Future[Result]:
        return self._timers.submit(work)

    def close(self) -> None:
        self._lock.cancel()
        # A builder may be waiting for a runner.
        self._timers.close()
        self._builders.close()


class InlineExecutor(Executor):
    """One config at a time in this process, so that a seed decides the whole search."""

    def __init__(
        self, device: Device, load_problem: ProblemLoader, runner: type[Runner] = Runner
    ) -> None:
        self._runner = runner(device, load_problem)

    def build(self, recipe: Recipe) -> Future[Build]:
        return _finished(build_in_process(recipe))

    def on_runner(self, work: Callable[[Runner], Result]) -> Future[Result]:
        return _finished(work(self._runner))

    def close(self) -> None:
        self._runner.close()


def _finished(result: Result) -> Future[Result]:
    future: Future[Result] = Future()
    future.set_result(result)
    return future
