"""Keeps an executor's processes from one problem to the next, for as long as problems keep coming.

They end soon after the last one, since each holds memory that the user's own job may need.
"""

import os
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from tiletune.backends.interface import Candidate, Device, ProblemLoader, Recipe
from tiletune.execution.builder import Build
from tiletune.execution.executor import LocalExecutor, Result
from tiletune.execution.runner import NO_EXTRAS, Disqualified, Extras, Finals, Measurement
from tiletune.execution.scoring import Scoring
from tiletune.execution.time_limits import Patience

IDLE_SECONDS = 15.0


@dataclass(frozen=True)
class _Idle:
    """`purpose` is all that the processes were started with."""

    purpose: object
    executor: LocalExecutor
    timer: threading.Timer


# At most one. Whoever pops it owns it, so it needs no lock.
_idle: list[_Idle] = []
# A forked process has neither the threads nor the children.
os.register_at_fork(after_in_child=_idle.clear)


def _take_idle() -> _Idle | None:
    try:
        idle = _idle.pop()
    except IndexError:
        return None
    idle.timer.cancel()
    return idle


def end_kept_processes() -> None:
    if idle := _take_idle():
        idle.executor.close()


def borrow_executor(
    devices: Sequence[Device],
    load_problem: ProblemLoader,
    *,
    jobs: int,
    timeout: float | None,
    patience: Patience,
) -> "BorrowedExecutor":
    purpose = (tuple(devices), jobs, timeout, patience, dict(os.environ), list(sys.path))
    if idle := _take_idle():
        if idle.purpose == purpose:
            idle.executor.take_problem(load_problem, timeout)
            return BorrowedExecutor(idle.executor, purpose)
        idle.executor.close()
    executor = LocalExecutor(devices, load_problem, jobs=jobs, timeout=timeout, patience=patience)
    return BorrowedExecutor(executor, purpose)


class BorrowedExecutor:
    """Closing it keeps the processes, unless work has failed or is still in flight."""

    def __init__(self, executor: LocalExecutor, purpose: object) -> None:
        self._executor, self._purpose = executor, purpose
        self._futures: list[Future[Any]] = []
        self.lookahead = executor.lookahead
        self.device_count = executor.device_count
        self.alternates = executor.alternates

    def _watched(self, future: Future[Result]) -> Future[Result]:
        self._futures = [*(each for each in self._futures if not _succeeded(each)), future]
        return future

    def build(self, recipe: Recipe) -> Future[Build]:
        return self._watched(self._executor.build(recipe))

    def measure(
        self, candidate: Candidate, best_ms: float | None, extras: Extras = NO_EXTRAS
    ) -> Future[Measurement]:
        return self._watched(self._executor.measure(candidate, best_ms, extras))

    def race(
        self, candidates: Sequence[Candidate], baseline: int | None, scoring: Scoring | None = None
    ) -> Future[Finals | Disqualified]:
        return self._watched(self._executor.race(candidates, baseline, scoring))

    def retime(
        self, candidates: Sequence[Candidate], scoring: Scoring | None = None
    ) -> Future[list[float] | Disqualified]:
        return self._watched(self._executor.retime(candidates, scoring))

    def close(self) -> None:
        if not all(map(_succeeded, self._futures)):
            self._executor.close()
            return
        self._executor.drop_problem()
        end_kept_processes()
        timer = threading.Timer(IDLE_SECONDS, end_kept_processes)
        timer.daemon = True
        _idle.append(_Idle(self._purpose, self._executor, timer))
        timer.start()


def _succeeded(future: Future[Any]) -> bool:
    return future.done() and not future.cancelled() and future.exception() is None
