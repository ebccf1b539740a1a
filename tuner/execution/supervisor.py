"""Keeps one child process alive, and decides whether its death is the candidate's fault."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import TypeVar

from tiletune.backends.interface import CandidateError
from tiletune.execution.child import Child, ChildDiedError, ChildKilledError, ChildTimeoutError
from tiletune.spaces.outcomes import Status

Result = TypeVar("Result")

_ATTEMPTS = 3
# Compilers and drivers keep a little of every program, which adds up over a long search.
_WORK_A_CHILD = 250


class Supervisor:
    """`prepare` sets each new child up. A crash is reported with the status `crash`."""

    def __init__(self, crash: Status, prepare: Callable[[Child], object] = lambda _: None) -> None:
        self._crash = crash
        self._prepare = prepare
        self._child: Child | None = None
        self._work_done = 0
        self._closed = False
        self._starting = threading.Lock()

    def run(self, work: Callable[[Child], Result], *, doubt_used_child: bool = False) -> Result:
        """Raises CandidateError if the work fails, crashes or hangs.

        Work is tried again if something outside killed the child, and with `doubt_used_child`, if
        it crashed a child whose memory an earlier candidate may have damaged.
        """
        self._work_done += 1
        if self._work_done % _WORK_A_CHILD == 0:
            self._discard()
        for attempts_left in reversed(range(_ATTEMPTS)):
            was_used = self._child is not None
            try:
                return work(self._child or self._start())
            except CandidateError as error:
                if error.corrupts or error.status is Status.RUNTIME_FAILED:
                    self._discard()
                raise
            except ChildDiedError as error:
                self._discard()
                if isinstance(error, ChildTimeoutError):
                    raise CandidateError(Status.TIMEOUT, str(error)) from None
                blameless = isinstance(error, ChildKilledError) or (doubt_used_child and was_used)
                if self._closed or not (blameless and attempts_left):
                    raise CandidateError(self._crash, str(error)) from None
        raise AssertionError("The last attempt returns or raises.")

    def _start(self) -> Child:
        with self._starting:
            if self._closed:
                raise CancelledError
            role = "builder" if self._crash is Status.COMPILE_FAILED else "runner"
            child = self._child = Child(role=role)
        try:
            self._prepare(child)
        except BaseException:
            self._discard()
            raise
        return child

    def _discard(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close()

    def close(self) -> None:
        """Kills the child, also while another thread is inside `run`."""
        with self._starting:
            self._closed = True
            if child := self._child:
                child.stop()
