"""Keeps one child process alive, and decides whether a failure is the candidate's fault."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import TypeVar

from tiletune.backends.interface import CandidateError, MisfitError
from tiletune.common.errors import MachineError, TiletuneError
from tiletune.execution import health
from tiletune.execution.child import Child, ChildDiedError, ChildKilledError, ChildTimeoutError
from tiletune.spaces.outcomes import Status

Result = TypeVar("Result")
Work = Callable[[Child], Result]

log = logging.getLogger("tiletune")

# The waits, in seconds, before work is tried again after a fault of the machine.
PAUSES = (0.0, 1.0, 3.0, 6.0)
# Compilers and drivers keep a little of every program, which adds up over a long search.
_MAX_TASKS_PER_CHILD = 250
# The other failures come from work that ran to its end, which a broken machine would not allow.
_DOUBTFUL = (Status.COMPILE_FAILED, Status.RUNTIME_FAILED, Status.TIMEOUT)


class UnmeasuredError(MachineError):
    """The machine works, and keeps failing under this one candidate, as for lack of memory."""


class ProcessLostError(CandidateError):
    """The work gave no answer: its process crashed, or hung."""


class Supervisor:
    """`prepare` sets each new child up. A crash is reported with the status `crash`.

    With `keeps_spare`, once a child has had to be replaced, its successors are started in advance.
    A spare only imports Python modules, `imports` among them, and does not touch the device.
    Work that `may_kill_itself` has crashed if it is killed twice in a row, with memory to spare.
    """

    def __init__(
        self,
        crash: Status,
        prepare: Work[object] = lambda _: None,
        *,
        keeps_spare: bool = False,
        imports: Sequence[str] = (),
        waits_out_faults: bool = True,
        environment: Mapping[str, str] | None = None,
        may_kill_itself: bool = False,
    ) -> None:
        self._environment, self._may_kill_itself = environment, may_kill_itself
        self._crash = crash
        self._role = "builder" if crash is Status.COMPILE_FAILED else "runner"
        self._imports = imports
        self._waits_out_faults = waits_out_faults
        self._prepare = prepare
        self._keeps_spare = keeps_spare
        self._child: Child | None = None
        self._spare: Child | None = None
        self._has_started = False
        self._work_done = 0
        self._closed = threading.Event()
        self._starting = threading.Lock()

    def run(
        self, work: Work[Result], control: Work[object], *, doubt_used_child: bool = False
    ) -> Result:
        """Raises CandidateError if the work fails, crashes or hangs, and the machine is sound.

        `control` is work of the same kind that cannot fail on a sound machine. Faults of the
        machine are waited out for a while, and then raised as MachineError. With
        `doubt_used_child`, a crash counts only in a child that no earlier candidate has run in.
        """
        self._work_done += 1
        if self._work_done % _MAX_TASKS_PER_CHILD == 0:
            self._discard()
        for pause in PAUSES if self._waits_out_faults else ():
            try:
                return self._run_controlled(work, control, doubt_used_child)
            except MachineError as error:
                if pause:
                    log.warning("%s Trying again in %g s.", str(error).splitlines()[0], pause)
                if self._closed.wait(pause):
                    raise CancelledError from None
        try:
            return self._run_controlled(work, control, doubt_used_child)
        except MachineError as error:
            self._run_control(control)
            raise UnmeasuredError(str(error)) from None

    def start_spare(self) -> None:
        """Returns at once. If no process can start, the work that needs one will say why."""
        with suppress(MachineError):
            self._spare = self._spare or Child(self._environment, self._role, imports=self._imports)

    def tell(self, work: Work[object]) -> None:
        """For work that matters only to a child that is running. If it fails, the child goes."""
        try:
            if self._child:
                work(self._child)
        except (CandidateError, TiletuneError):
            self._discard()

    def _run_controlled(self, work: Work[Result], control: Work[object], doubt: bool) -> Result:
        try:
            return self._attempt_past_a_kill(work, doubt)
        except CandidateError as error:
            if error.status in _DOUBTFUL and not isinstance(error, MisfitError):
                health.require_no_shortage(error.log)
                self._run_control(control)
            raise

    def _attempt_past_a_kill(self, work: Work[Result], doubt: bool) -> Result:
        try:
            return self._attempt(work, doubt=doubt)
        except ChildKilledError as error:
            if not (self._may_kill_itself and error.as_crash):
                raise
        try:
            return self._attempt(work)
        except ChildKilledError as error:
            if not error.as_crash:
                raise
            raise ProcessLostError(self._crash, error.as_crash) from None

    def _run_control(self, control: Work[object]) -> None:
        try:
            self._attempt(control)
        except CandidateError as error:
            self._discard()
            raise MachineError(
                f"Even a trivial kernel fails on this machine, so no config is to blame.\n{error}"
            ) from None

    def _attempt(self, work: Work[Result], *, doubt: bool = False) -> Result:
        doubt = doubt and self._child is not None
        child = self._child or self._start()
        try:
            try:
                return work(child)
            except CandidateError as error:
                if error.status in _DOUBTFUL:
                    health.require_writable(child.folder)
                raise
        except CandidateError as error:
            if error.corrupts or error.status is Status.RUNTIME_FAILED:
                self._discard()
            raise
        except MachineError:
            self._discard()
            raise
        except ChildDiedError as error:
            self._discard()
            if self._closed.is_set():
                raise CancelledError from None
            if isinstance(error, ChildTimeoutError):
                raise ProcessLostError(
                    Status.TIMEOUT, str(error), timeout_s=error.seconds
                ) from None
            if doubt:
                return self._attempt(work)
            raise ProcessLostError(self._crash, str(error)) from None

    def _start(self) -> Child:
        with self._starting:
            if self._closed.is_set():
                raise CancelledError
            child = self._child = self._spare or Child(self._environment, self._role)
            self._spare = None
            if self._keeps_spare and self._has_started:
                self.start_spare()
            self._has_started = True
        try:
            self._prepare(child)
        except BaseException as error:
            self._discard()
            if isinstance(error, ChildDiedError) and not isinstance(error, ChildKilledError):
                raise MachineError(f"A new {self._role} process does not work. {error}") from None
            raise
        return child

    def _discard(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close()

    def close(self) -> None:
        """Kills the child, also while another thread is inside `run`."""
        with self._starting:
            self._closed.set()
            if child := self._child:
                child.stop()
            if spare := self._spare:
                spare.close()
