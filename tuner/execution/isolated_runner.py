"""A runner whose device session lives in a child process, which is replaced after a fault."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NoReturn, cast

from tiletune.backends import find_backend
from tiletune.backends.interface import (
    CandidateError,
    Device,
    MisfitError,
    ProblemLoader,
    Recipe,
    Rehearsal,
)
from tiletune.common.errors import BaselineError, InputError, MachineError
from tiletune.execution.builder import Build, compile_in
from tiletune.execution.child import Child, ChildDiedError, ChildKilledError
from tiletune.execution.conditions import Monitor, Reading
from tiletune.execution.health import require_no_shortage
from tiletune.execution.locks import DeviceLock
from tiletune.execution.power import MAX_WINDOW_SECONDS, STUCK_SECONDS
from tiletune.execution.runner import Result, Runner
from tiletune.execution.session import (
    DeviceSession,
    Method,
    RemoteSession,
    call_session,
    close_session,
    open_session,
)
from tiletune.execution.supervisor import Supervisor
from tiletune.execution.time_limits import DEFAULT_BUILD_SECONDS, PATIENT, LaunchLimit, Patience
from tiletune.execution.timing import MIN_LAUNCHES_WHEN_SLOW
from tiletune.execution.warm_up import MAX_WARM_UP_SECONDS
from tiletune.spaces.outcomes import Status

_OPEN_SECONDS = 600.0
_CONTROL_SECONDS = 60.0
# What a call may take beyond its launches: to build the baseline, make arrays or warm up.
_EXTRA_SECONDS: dict[Method, float] = {
    DeviceSession.prepare: 30.0,
    DeviceSession.use_inputs: 15.0,
    DeviceSession.witness: 15.0,
    DeviceSession.draw: DEFAULT_BUILD_SECONDS,
    DeviceSession.judge_again: 30.0,
    DeviceSession.sample: MAX_WARM_UP_SECONDS,
    DeviceSession.warm_up: MAX_WARM_UP_SECONDS,
    DeviceSession.power: MAX_WINDOW_SECONDS + 3 * STUCK_SECONDS,
    DeviceSession.copy_bandwidth: 30.0,
}
_LAUNCHES: dict[Method, int] = {
    DeviceSession.sample: MIN_LAUNCHES_WHEN_SLOW + 1,
    DeviceSession.power: 3,
    DeviceSession.draw: 4,
    DeviceSession.witness: 4,
}
# In these a user's function meets a config or arguments for the first time, and so may compile.
_FIRST_CALLS: dict[Method, int] = {
    DeviceSession.prepare: 2,
    DeviceSession.rehearse: 1,
    DeviceSession.load: 2,
    DeviceSession.use_inputs: 4,
}
_TIMED_CALLS: tuple[Method, ...] = (
    DeviceSession.sample,
    DeviceSession.race_launch,
    DeviceSession.power,
)


def _no_problem(device: Device) -> NoReturn:
    raise AssertionError("The runner was given work between two problems.")


class IsolatedRunner(Runner):
    runs_kernels = True

    def __init__(
        self,
        device: Device,
        load_problem: ProblemLoader,
        timeout: float | None,
        patience: Patience = PATIENT,
    ) -> None:
        super().__init__(device, load_problem)
        self._limit = LaunchLimit(timeout)
        self._lock = DeviceLock(device, patience.lock_seconds)
        self._monitor = Monitor(device)
        backend = find_backend(device.backend)
        imports = (type(backend).__module__, *backend.runner_modules) if backend else ()
        self._calls_users_code = bool(backend and backend.calls_users_code)
        self._supervisor = Supervisor(
            Status.RUNTIME_FAILED,
            self._open,
            # On a CPU, a process that is starting would disturb the timings.
            keeps_spare=not device.shares_host_cpu,
            imports=(DeviceSession.__module__, *imports),
            waits_out_faults=patience.waits_out_faults,
            environment=backend.runner_environment(device) if backend else None,
            may_kill_itself=self._calls_users_code,
        )
        # Python starts there while the sampler is set up here, and the first configs build.
        self._supervisor.start_spare()
        self._baseline_call: str | None = None
        self._is_new_child = True
        self._is_child_empty = False
        self._was_opened = False
        self._has_run = False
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

    def drop_problem(self) -> None:
        """Frees the problem's memory, and keeps the child for `take_problem`."""
        self._supervisor.tell(lambda child: child.call(close_session, timeout=_CONTROL_SECONDS))
        self._load_problem, self._is_child_empty = _no_problem, True

    def take_problem(self, load_problem: ProblemLoader, timeout: float | None) -> None:
        self._load_problem, self._limit = load_problem, LaunchLimit(timeout)
        self._fatal_to_baseline.clear()
        self._unproven.clear()

    def build(self, recipe: Recipe, timeout: float) -> Build:
        """Compiles in the runner's process."""
        with self._lock.timing():
            build = compile_in(self._supervisor, recipe, timeout)
        error = build.outcome
        if isinstance(error, CandidateError) and error.status is Status.RUNTIME_FAILED:
            return Build(CandidateError(Status.COMPILE_FAILED, error.log), build.milliseconds)
        return build

    def _open(self, child: Child) -> None:
        self._is_new_child, self._is_child_empty = True, False
        try:
            child.call(
                open_session, self._load_problem, self.device, self._has_run, timeout=_OPEN_SECONDS
            )
        except (ChildDiedError, CandidateError) as error:
            # No candidate has run yet, so none is to blame.
            raise MachineError(f"Cannot set up {self.device.name}. {error}") from None
        try:
            self._other_inputs = self._session_in(child, self._limit.extension()).prepare()
        except ChildKilledError as error:
            if self._calls_users_code and error.as_crash:
                raise BaselineError(error.as_crash) from None
            raise
        except MisfitError as error:
            raise InputError(error.log) from None
        except (ChildDiedError, CandidateError) as error:
            require_no_shortage(str(error))
            raise BaselineError(str(error)) from None

    def _try_baseline(self, purpose: str, call: Callable[[], bool]) -> bool:
        if purpose in self._fatal_to_baseline:
            return False
        outer, self._baseline_call = self._baseline_call, purpose
        answer = call()
        self._baseline_call = outer
        return answer

    def _rehearse(self, session: DeviceSession) -> None:
        step = session.first_rehearsal(self._fatal_to_baseline)
        while step:
            self._baseline_call = step.name
            step = session.rehearse(step)
        self._baseline_call = None

    def _take_readings(self) -> Sequence[Reading]:
        return self._monitor.take_readings()

    def _on_device(self, work: Callable[[DeviceSession], Result], *, is_race: bool) -> Result:
        with self._lock.timing():
            try:
                return self._supervised(work, None, is_race=is_race)
            except CandidateError as error:
                longer = self._limit.extension()
                if error.status is not Status.TIMEOUT or longer is None:
                    raise
            try:
                return self._supervised(work, longer, is_race=is_race)
            except CandidateError as error:
                if error.status is Status.TIMEOUT:
                    self._limit.note_hang()
                raise

    def _supervised(
        self, work: Callable[[DeviceSession], Result], seconds: float | None, *, is_race: bool
    ) -> Result:
        def in_child(child: Child) -> Result:
            session = self._session_in(child, seconds)
            self._baseline_call = None
            if self._is_child_empty:
                self._open(child)
            if self._is_new_child:
                self._rehearse(session)
                self._is_new_child = False
            return work(session)

        while True:
            try:
                return self._supervisor.run(
                    in_child,
                    lambda child: self._session_in(child, _CONTROL_SECONDS).check_device(),
                    # A kernel on the CPU can damage its process's memory, and crash the next one.
                    doubt_used_child=self.device.shares_host_cpu and not is_race,
                )
            except CandidateError:
                if self._baseline_call is None:
                    raise
                # The baseline crashed or hung, so the work is done again without that call.
                self._fatal_to_baseline.add(self._baseline_call)

    def _session_in(self, child: Child, seconds: float | None) -> DeviceSession:
        """`seconds` replaces the usual limit for a launch."""
        return cast(DeviceSession, RemoteSession(partial(self._send, child, seconds)))

    def _send(
        self, child: Child, seconds: float | None, method: Method, *arguments: object
    ) -> object:
        start = time.monotonic()
        launches, extra = _LAUNCHES.get(method, 1), _EXTRA_SECONDS.get(method, 0.0)
        if arguments and isinstance(step := arguments[0], Rehearsal):
            launches, extra = step.launches, step.seconds
        if self._calls_users_code and method in _FIRST_CALLS:
            launches = max(launches, _FIRST_CALLS[method])
            extra += 0.0 if self._limit.is_given else DEFAULT_BUILD_SECONDS
        timeout = launches * (seconds or self._limit.seconds) + extra
        answer = child.call(call_session, method, *arguments, timeout=timeout)
        if method is DeviceSession.load:
            self._limit.learn(time.monotonic() - start)
        if method in _TIMED_CALLS:
            self._has_run = True
            self._monitor.read()
        return answer

    def close(self) -> None:
        self._lock.cancel()
        self._supervisor.close()
