"""Keeps an executor's processes from one problem to the next, for as long as problems keep coming.

They end soon after the last one, since each holds memory that the user's own job may need.
"""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from tiletune.backends import load_backend
from tiletune.backends.interface import Device, ProblemLoader, Recipe
from tiletune.common.users_code import users_files
from tiletune.execution.builder import Build
from tiletune.execution.executor import LocalExecutor, Result
from tiletune.execution.runner import Runner
from tiletune.execution.time_limits import Patience

IDLE_SECONDS = 15.0

# At most one. Whoever pops it owns it, so it needs no lock.
_idle: list["KeptExecutor"] = []
# A forked process has neither the threads nor the children.
os.register_at_fork(after_in_child=_idle.clear)


class KeptExecutor(LocalExecutor):
    """Closing it keeps the processes, unless work has failed or is still in flight."""

    # All that the processes were started with.
    purpose: object
    files: dict[str, int]
    timer: threading.Timer
    _futures: Sequence[Future[Any]] = ()

    def _watched(self, future: Future[Result]) -> Future[Result]:
        self._futures = [*(each for each in self._futures if not _succeeded(each)), future]
        return future

    def build(self, recipe: Recipe) -> Future[Build]:
        return self._watched(super().build(recipe))

    def on_runner(self, work: Callable[[Runner], Result]) -> Future[Result]:
        return self._watched(super().on_runner(work))

    def close(self) -> None:
        if not all(map(_succeeded, self._futures)):
            self.end()
            return
        for runner in self.runners:
            runner.drop_problem()
        end_kept_processes()
        self.timer = threading.Timer(IDLE_SECONDS, end_kept_processes)
        self.timer.daemon = True
        _idle.append(self)
        self.timer.start()

    def end(self) -> None:
        super().close()


def _take_idle() -> KeptExecutor | None:
    try:
        idle = _idle.pop()
    except IndexError:
        return None
    idle.timer.cancel()
    return idle


def end_kept_processes() -> None:
    if idle := _take_idle():
        idle.end()


def borrow_executor(
    devices: Sequence[Device],
    load_problem: ProblemLoader,
    *,
    jobs: int,
    timeout: float | None,
    patience: Patience,
) -> KeptExecutor:
    # A child that has imported the user's package would not see an edit to it, nor a new folder.
    is_users = load_backend(devices[0].backend).calls_users_code
    files = users_files() | {str(Path.cwd()): 0} if is_users else {}
    # One function may leave anything behind in its process, which another must not inherit.
    code = getattr(load_problem, "code_hash", None)
    purpose = (tuple(devices), code, jobs, timeout, patience, dict(os.environ), list(sys.path))
    if idle := _take_idle():
        if idle.purpose == purpose and all(files.get(e) == at for e, at in idle.files.items()):
            idle.files = files
            for runner in idle.runners:
                runner.take_problem(load_problem, timeout)
            return idle
        idle.end()
    executor = KeptExecutor(devices, load_problem, jobs=jobs, timeout=timeout, patience=patience)
    executor.purpose, executor.files = purpose, files
    return executor


def _succeeded(future: Future[Any]) -> bool:
    return future.done() and not future.cancelled() and future.exception() is None
