"""Verifies and times candidates on one device."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

from tiletune.backends.interface import Candidate, CandidateError, Device, LoadedProblem
from tiletune.execution.conditions import Reading
from tiletune.execution.estimates import typical_time
from tiletune.execution.race import RaceResult, run_race, time_together
from tiletune.execution.session import DeviceSession
from tiletune.spaces.outcomes import Checks

Result = TypeVar("Result")
# Calls a method of the session by name.
Ask = Callable[..., Any]
ProblemLoader = Callable[[Device], LoadedProblem]

# A kernel that is wrong in one launch of ten passes this many with a chance of 0.64%.
CONFIRMING_LAUNCHES = 48
# A config that is this many times slower than the fastest is not chosen as a default.
_WITHIN_REACH = 2.0


@dataclass(frozen=True)
class Measurement:
    outcome: list[float] | CandidateError
    milliseconds: float
    resources: Mapping[str, int] = field(default_factory=dict)
    readings: Sequence[Reading] = ()


@dataclass(frozen=True, kw_only=True)
class Finals(RaceResult):
    """A race whose winner has been confirmed. Recorded times come with no `checks`."""

    checks: Checks | None
    readings: Sequence[Reading] = ()


@dataclass(frozen=True)
class Disqualified:
    """A finalist that had passed, and failed when it ran again."""

    number: int
    error: CandidateError


class Runner:
    """Runs in this process, for a backend that runs no kernel. IsolatedRunner is for the others."""

    runs_kernels = False

    def __init__(self, device: Device, load_problem: ProblemLoader) -> None:
        self.device = device
        self._load_problem = load_problem
        # The runner's other sets of inputs, and whether each is conditional.
        self._other_inputs: Mapping[str, bool] = {}
        # The number of the candidate that the device is working on, which a failure is laid to.
        self._running = 0

    @cached_property
    def _session(self) -> DeviceSession:
        return DeviceSession(self._load_problem(self.device))

    def _on_device(self, work: Callable[[Ask], Result], *, is_race: bool) -> Result:
        return work(lambda method, *arguments: getattr(self._session, method)(*arguments))

    def _try_baseline(self, ask: Ask, method: str, *arguments: Any) -> bool:
        """A call that runs the baseline on contents which it may not be meant for."""
        return bool(ask(method, *arguments))

    def _take_readings(self) -> Sequence[Reading]:
        return ()

    def measure(self, candidate: Candidate, best_ms: float | None) -> Measurement:
        start, digest = time.perf_counter(), candidate.digest

        def verify_and_time(ask: Ask) -> Measurement:
            began = time.perf_counter()
            resources = ask("load", candidate, ())
            samples = ask("sample", digest, best_ms)
            # A wrong config that is fast would draw the search after it, and use up its budget.
            names = [name for name, conditional in self._other_inputs.items() if conditional]
            if names and (best_ms is None or typical_time(samples) < best_ms):
                self._meet_other_inputs(ask, [digest], names)
            return Measurement(samples, (time.perf_counter() - began) * 1e3, resources)

        try:
            measurement = self._on_device(verify_and_time, is_race=False)
        except CandidateError as error:
            measurement = Measurement(error, (time.perf_counter() - start) * 1e3)
        return replace(measurement, readings=self._take_readings())

    def race(self, candidates: Sequence[Candidate], baseline: int | None) -> Finals | Disqualified:
        def race_and_confirm(ask: Ask, digests: Sequence[str]) -> Finals:
            launch = partial(self._ask_about, ask, digests, "race_launch")
            result = run_race(launch, len(digests), baseline, on_cpu=self.device.shares_host_cpu)
            checks = self._confirm(ask, digests, result.winner, CONFIRMING_LAUNCHES)
            return Finals(**vars(result), checks=checks, readings=self._take_readings())

        return self._together(candidates, race_and_confirm)

    def retime(self, candidates: Sequence[Candidate]) -> list[float] | Disqualified:
        def time_and_confirm(ask: Ask, digests: Sequence[str]) -> list[float]:
            launch = partial(self._ask_about, ask, digests, "race_launch")
            times = time_together(launch, len(digests))
            for number, digest in enumerate(digests):
                if times[number] <= _WITHIN_REACH * min(times):
                    missing = CONFIRMING_LAUNCHES - ask("checks", digest).launches
                    self._confirm(ask, digests, number, missing)
            return times

        return self._together(candidates, time_and_confirm)

    def _together(
        self, candidates: Sequence[Candidate], timing: Callable[[Ask, Sequence[str]], Result]
    ) -> Result | Disqualified:
        digests = [each.digest for each in candidates]

        def verify_and_time(ask: Ask) -> Result:
            for self._running, candidate in enumerate(candidates):
                ask("load", candidate, digests)
            self._meet_other_inputs(ask, digests, [*self._other_inputs])
            self._ask_about(ask, digests, "warm_up", 0)
            return timing(ask, digests)

        try:
            return self._on_device(verify_and_time, is_race=True)
        except CandidateError as error:
            return Disqualified(self._running, error)

    def _ask_about(
        self, ask: Ask, digests: Sequence[str], method: str, number: int, *arguments: Any
    ) -> Any:
        self._running = number
        return ask(method, digests[number], *arguments)

    def _meet_other_inputs(self, ask: Ask, digests: Sequence[str], names: Sequence[str]) -> None:
        for name in names:
            if not self._try_baseline(ask, "use_inputs", name):
                continue
            try:
                for number in range(len(digests)):
                    self._ask_about(ask, digests, "verify", number, name)
            except CandidateError as error:
                log = f"On the {name} inputs, not those that it was timed on:\n{error.log}"
                raise CandidateError(error.status, log, error.corrupts) from None
        ask("use_inputs", None)

    def _confirm(
        self, ask: Ask, digests: Sequence[str], number: int, launches: int
    ) -> Checks | None:
        """It runs alone between two comparisons of the inputs, so that a change is its own."""
        if not self.runs_kernels:
            return None
        for method in ("verify", *["checked_launch"] * launches, "verify"):
            self._ask_about(ask, digests, method, number)
        checks: Checks = ask("checks", digests[number])
        return checks

    def close(self) -> None:
        pass
