"""The device's side of a runner: a loaded problem, and the candidates that are loaded beside it.

Candidates are named by their digests.
"""

import gc
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from tiletune.backends.interface import (
    Candidate,
    Device,
    LoadedKernel,
    LoadedProblem,
    ProblemLoader,
    Rehearsal,
)
from tiletune.execution.power import measure_power, open_counter
from tiletune.execution.timing import collect_samples
from tiletune.execution.warm_up import WarmUp
from tiletune.spaces.objective import finite_metrics
from tiletune.spaces.outcomes import Checks

# A method of DeviceSession.
Method = Callable[..., object]

# Below a device clock's resolution. A time of zero would make ratios meaningless.
_SHORTEST_MS = 1e-6
# Where outputs are large and compared on the host, checks could make a race last minutes.
_CHECK_SECONDS_PER_RACE = 10.0


@dataclass
class _Loaded:
    kernel: LoadedKernel
    checked_launches: int = 0
    checksums: set[tuple[int, ...]] = field(default_factory=set)
    passed_inputs: list[str] = field(default_factory=list)


class DeviceSession:
    """A session that replays recorded times, or that interprets, has no `warm_up`."""

    def __init__(
        self, problem: LoadedProblem, warm_up: WarmUp | None = None, *, times_once: bool = False
    ) -> None:
        self._problem = problem
        self._warm_up = warm_up
        self._times_once = times_once
        self._loaded: dict[str, _Loaded] = {}
        self._check_seconds = 0.0
        self._rehearsals: Iterator[Rehearsal] = iter(())

    def prepare(self) -> Mapping[str, bool]:
        """Returns the problem's other sets of inputs."""
        self._problem.prepare()
        return self._problem.other_inputs()

    def first_rehearsal(self, fatal: Collection[str]) -> Rehearsal | None:
        self._rehearsals = self._problem.rehearse(fatal)
        return next(self._rehearsals, None)

    def rehearse(self, step: Rehearsal) -> Rehearsal | None:
        """Takes the step that was announced last, and announces the next."""
        return next(self._rehearsals, None)

    def close(self) -> None:
        self._loaded.clear()
        self._problem.close()

    def draw(self) -> bool:
        return self._problem.draw()

    def judge_again(self) -> None:
        self._problem.judge_again()

    def timed_parts(self) -> Sequence[str]:
        return self._problem.timed_parts()

    def use_inputs(self, name: str | None) -> bool:
        return self._problem.use_inputs(name)

    def needs_witness(self, name: str) -> bool:
        return self._problem.needs_witness(name)

    def witness(self, name: str, digest: str | None) -> None:
        """With no digest, the default config is tried."""
        self._problem.witness(name, self._loaded[digest].kernel if digest else None)

    def check_device(self) -> None:
        self._problem.check_device()

    def load(self, candidate: Candidate, together_with: Collection[str]) -> Mapping[str, int]:
        """Verifies a candidate and returns its resources. Unloads all that are not named."""
        self._problem.use_inputs(None)
        self._check_seconds = 0.0
        self._loaded = {name: each for name, each in self._loaded.items() if name in together_with}
        digest = candidate.digest
        if digest not in self._loaded:
            kernel = self._problem.load(candidate)
            kernel.verify()
            self._loaded[digest] = _Loaded(kernel)
        return dict(self._loaded[digest].kernel.resources())

    def verify(self, digest: str, inputs: str | None = None) -> None:
        """`inputs` names the set that is in use, if it is not the timing inputs."""
        loaded = self._loaded[digest]
        if inputs not in loaded.passed_inputs:
            loaded.kernel.verify()
            loaded.passed_inputs += [inputs] if inputs else []

    def warm_up(self, digest: str) -> None:
        with self._unchecked(digest) as launch:
            if self._warm_up:
                self._warm_up.run(launch)

    def sample(self, digest: str, best_ms: float | None) -> tuple[list[float], Mapping[str, float]]:
        """Returns the times and the other metrics. One call does all of a trial's launches."""
        with self._unchecked(digest) as launch:
            if self._warm_up:
                self._warm_up.run(launch)
            if self._times_once:
                samples = [self._timed(launch())]
            else:
                samples = collect_samples(lambda: self._timed(launch()), best_ms)
        return samples, finite_metrics(self._loaded[digest].kernel.metrics())

    def power(self, digest: str, device: Device, seconds: float) -> float:
        """The device's mean watts while it runs this candidate back to back."""
        kernel, counter = self._loaded[digest].kernel, open_counter(device)
        with self._unchecked(digest):
            watts = measure_power(counter, kernel.launch_repeatedly, seconds)
        if self._warm_up:
            self._warm_up.note_work()
        return watts

    def copy_bandwidth(self, device: Device) -> float | None:
        return self._problem.copy_bandwidth(device)

    @contextmanager
    def _unchecked(self, digest: str) -> Iterator[Callable[[], float]]:
        """A stray write must be found before another candidate runs, or that one is blamed."""
        kernel = self._loaded[digest].kernel
        yield kernel.launch
        kernel.check_guards()

    def _timed(self, milliseconds: float) -> float:
        if self._warm_up:
            self._warm_up.note_work()
        return max(milliseconds, _SHORTEST_MS)

    def launch(self, digest: str) -> float:
        with self._unchecked(digest) as launch:
            return self._timed(launch())

    def race_launch(self, digest: str) -> float:
        """Checks end for all contestants at once, if they do, so that none has an advantage."""
        if self._check_seconds > _CHECK_SECONDS_PER_RACE:
            return self.launch(digest)
        start = time.perf_counter()
        milliseconds = self.checked_launch(digest)
        self._check_seconds += time.perf_counter() - start - milliseconds / 1e3
        return milliseconds

    def checked_launch(self, digest: str) -> float:
        loaded = self._loaded[digest]
        milliseconds, checksums = loaded.kernel.checked_launch()
        loaded.checked_launches += 1
        loaded.checksums.add(checksums)
        return self._timed(milliseconds)

    def checks(self, digest: str) -> Checks:
        loaded = self._loaded[digest]
        return Checks(
            launches=loaded.checked_launches,
            bitwise_identical=len(loaded.checksums) == 1,
            other_inputs=tuple(loaded.passed_inputs),
            skipped_inputs=self._problem.skipped_inputs(),
            unchecked=self._problem.unchecked(),
        )


def new_session(load_problem: ProblemLoader, device: Device, has_run: bool) -> DeviceSession:
    if device.is_interpreter:
        return DeviceSession(load_problem(device), times_once=True)
    return DeviceSession(load_problem(device), WarmUp(is_gpu=device.kind == "gpu", has_run=has_run))


# A runner's child process holds one session at a time.
_of_this_process: list[DeviceSession] = []


def open_session(load_problem: ProblemLoader, device: Device, has_run: bool) -> None:
    _of_this_process[:] = [new_session(load_problem, device, has_run)]


def close_session() -> None:
    while _of_this_process:
        _of_this_process.pop().close()
    # A device's memory is freed with the objects that hold it, and those refer to one another.
    gc.collect()


def call_session(method: Method, *arguments: object) -> object:
    return method(_of_this_process[0], *arguments)


class RemoteSession:
    """Stands in for the session in a child: each call becomes `send(method, *arguments)`."""

    def __init__(self, send: Callable[..., object]) -> None:
        self._send = send

    def __getattr__(self, name: str) -> Callable[..., object]:
        return partial(self._send, getattr(DeviceSession, name))
