"""Verifies and times candidates on one device."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeVar

from tiletune.backends.interface import (
    Candidate,
    CandidateError,
    Device,
    PlainCheckError,
    ProblemLoader,
)
from tiletune.execution.conditions import Reading
from tiletune.execution.estimates import Estimate, typical_time
from tiletune.execution.race import (
    RaceResult,
    compare_with_first,
    run_once,
    run_race,
    time_together,
)
from tiletune.execution.scoring import ScoredLaunches, Scoring, Turns
from tiletune.execution.session import DeviceSession, new_session
from tiletune.spaces.objective import COPY_BANDWIDTH, POWER
from tiletune.spaces.outcomes import Checks, Status

Result = TypeVar("Result")

# A kernel that is wrong in one launch of ten passes this many with a chance of 0.64%.
CONFIRMING_LAUNCHES = 48
# A config that is this many times slower than the fastest is not chosen as a default.
_WITHIN_REACH = 2.0
# Times that are taken together agree to about this factor.
_LEVEL_WITH_BASELINE = 1.01
# A hang costs a whole time limit, so a set of inputs is given up once it has ended this many tries.
_MAX_FATAL_WITNESSES = 3
# By device, so that all the shapes of a sweep are held against one figure.
_copy_bandwidths: dict[tuple[str, str, str], float | None] = {}


@dataclass(frozen=True, kw_only=True)
class Extras:
    """What to measure besides time. `power_seconds` is the length of the window for power."""

    power_seconds: float | None = None
    copy_bandwidth: bool = False


NO_EXTRAS = Extras()


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """`outcome` is the time of each launch, or else the failure. `milliseconds` is the cost."""

    outcome: list[float] | CandidateError
    milliseconds: float
    metrics: Mapping[str, float] = field(default_factory=dict)
    resources: Mapping[str, int] = field(default_factory=dict)
    readings: Sequence[Reading] = ()


@dataclass(frozen=True, kw_only=True)
class Finals(RaceResult):
    """A race whose winner has been confirmed. Recorded times come with no `checks`.

    The samples are times. In a race with a `Scoring`, the interval is of the scores, and `watts`
    has the power of each contestant, by its number, if that was measured. `unproven` names the
    sets of inputs that were skipped because no contestant passes them.
    """

    checks: Checks | None
    unproven: tuple[str, ...] = ()
    watts: Mapping[int, float] = field(default_factory=dict)
    readings: Sequence[Reading] = ()


@dataclass(frozen=True)
class Disqualified:
    """A finalist that had passed, and failed when it ran again."""

    number: int
    error: CandidateError


class _Contestants:
    """Candidates that are loaded together. It remembers which ran last, to blame for a failure."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self.digests = [each.digest for each in candidates]
        self.running = 0

    def __len__(self) -> int:
        return len(self.digests)

    def start(self, number: int) -> str:
        """Notes that this one is about to run, and returns its digest."""
        self.running = number
        return self.digests[number]


def _slower_on_no_part(
    session: DeviceSession, contestants: _Contestants, baseline: int | None
) -> list[int]:
    """The contestants that keep up with the baseline on each of the problem's timed parts."""
    eligible = list(range(len(contestants)))
    if baseline is None:
        return eligible

    def launch(place: int) -> float:
        return session.launch(contestants.start(eligible[place]))

    for part in session.timed_parts():
        session.use_inputs(part)
        times = time_together(launch, len(eligible))
        limit = _LEVEL_WITH_BASELINE * times[eligible.index(baseline)]
        eligible = [number for number, ms in zip(eligible, times, strict=True) if ms <= limit]
        session.use_inputs(None)
    return eligible


class Runner:
    """Works in this process, which suits only recorded times. Kernels need an IsolatedRunner."""

    runs_kernels = False

    def __init__(self, device: Device, load_problem: ProblemLoader) -> None:
        self.device = device
        self._load_problem = load_problem
        # As LoadedProblem.other_inputs returns them.
        self._other_inputs: Mapping[str, bool] = {}
        # The purposes, as `_try_baseline` takes them, for which the default crashed or hung.
        self._fatal_to_baseline: set[str] = set()
        # For each set of inputs that no config has passed so far, the tries, with each one's fault.
        self._unproven: dict[str, dict[str, str]] = {}

    @cached_property
    def _session(self) -> DeviceSession:
        return DeviceSession(self._load_problem(self.device))

    def _on_device(self, work: Callable[[DeviceSession], Result], *, is_race: bool) -> Result:
        return work(self._session)

    def _try_baseline(self, purpose: str, call: Callable[[], bool]) -> bool:
        """Makes a call that runs the default config on data that it may not be meant for."""
        return call()

    def _checked(self, session: DeviceSession, call: Callable[[], Result]) -> Result:
        """Makes a call that checks outputs. Only a failure pays for the draws of the tolerance."""
        while True:
            try:
                return call()
            except PlainCheckError:
                self._try_baseline("draws", session.draw)
                session.judge_again()

    def _take_readings(self) -> Sequence[Reading]:
        return ()

    def measure(
        self, candidate: Candidate, best_ms: float | None, extras: Extras = NO_EXTRAS
    ) -> Measurement:
        start, alone = time.perf_counter(), _Contestants([candidate])

        def verify_and_time(session: DeviceSession) -> Measurement:
            began = time.perf_counter()
            resources = self._checked(session, partial(session.load, candidate, ()))
            samples, metrics = session.sample(alone.start(0), best_ms)
            if extras.power_seconds:
                watts = session.power(alone.start(0), self.device, extras.power_seconds)
                metrics = {**metrics, POWER: watts}
            if extras.copy_bandwidth and (bandwidth := self._copy_bandwidth(session)):
                metrics = {**metrics, COPY_BANDWIDTH: bandwidth}
            # A wrong config that is fast would draw the search after it, and use up its budget.
            names = [name for name, conditional in self._other_inputs.items() if conditional]
            if names and (best_ms is None or typical_time(samples) < best_ms):
                self._verify_on_other_inputs(session, alone, names)
            return Measurement(
                outcome=samples,
                milliseconds=(time.perf_counter() - began) * 1e3,
                metrics=metrics,
                resources=resources,
            )

        try:
            measured = self._on_device(verify_and_time, is_race=False)
        except CandidateError as error:
            measured = Measurement(outcome=error, milliseconds=(time.perf_counter() - start) * 1e3)
        return replace(measured, readings=self._take_readings())

    def check(self, candidate: Candidate) -> Checks | CandidateError:
        """Verifies a candidate on each set of inputs, and times nothing."""
        alone = _Contestants([candidate])

        def verify(session: DeviceSession) -> Checks:
            self._checked(session, partial(session.load, candidate, ()))
            self._verify_on_other_inputs(session, alone, [*self._other_inputs])
            return self._checks(session, alone.start(0))

        try:
            return self._on_device(verify, is_race=False)
        except CandidateError as error:
            return error

    def _copy_bandwidth(self, session: DeviceSession) -> float | None:
        key = self.device.id, self.device.name, self.device.uid
        if key not in _copy_bandwidths:
            # If the copy ends the process, the candidate is tried again without it.
            _copy_bandwidths[key] = None

            def probe() -> bool:
                _copy_bandwidths[key] = session.copy_bandwidth(self.device)
                return True

            self._try_baseline("copy", probe)
        return _copy_bandwidths[key]

    def _scored(
        self, session: DeviceSession, contestants: _Contestants, scoring: Scoring | None
    ) -> ScoredLaunches:
        return ScoredLaunches(
            scoring,
            lambda number: self._checked(
                session, partial(session.race_launch, contestants.start(number))
            ),
            lambda number, seconds: session.power(contestants.start(number), self.device, seconds),
        )

    def race(
        self, candidates: Sequence[Candidate], baseline: int | None, scoring: Scoring | None = None
    ) -> Finals | Disqualified:
        def race_and_confirm(session: DeviceSession, contestants: _Contestants) -> Finals:
            eligible = _slower_on_no_part(session, contestants, baseline)
            race: Callable[..., RaceResult] = partial(run_race, on_cpu=self.device.shares_host_cpu)
            race, launches = (
                (run_once, 0) if self.device.is_interpreter else (race, CONFIRMING_LAUNCHES)
            )
            scored = self._scored(session, contestants, scoring)
            result = race(
                lambda place: scored.launch(eligible[place]),
                len(eligible),
                None if baseline is None else eligible.index(baseline),
            )
            result = scored.in_times(replace(result, winner=eligible[result.winner]), baseline)
            checks = self._confirm(session, contestants.start(result.winner), launches)
            readings = self._take_readings()
            return Finals(
                **vars(result),
                checks=checks,
                watts=scored.watts,
                readings=readings,
                unproven=tuple(name for name in self._unproven if not self._is_given_up(name)),
            )

        return self._together(candidates, race_and_confirm)

    def retime(
        self, candidates: Sequence[Candidate], scoring: Scoring | None = None
    ) -> list[float] | Disqualified:
        """The typical time of each, or with `scoring` its typical score."""

        def time_and_confirm(session: DeviceSession, contestants: _Contestants) -> list[float]:
            times = time_together(
                self._scored(session, contestants, scoring).launch, len(contestants)
            )
            for number, time_ms in enumerate(times):
                if time_ms <= _WITHIN_REACH * min(times):
                    digest = contestants.start(number)
                    missing = CONFIRMING_LAUNCHES - session.checks(digest).launches
                    self._confirm(session, digest, missing)
            return times

        return self._together(candidates, time_and_confirm)

    def compare(self, candidates: Sequence[Candidate]) -> list[Estimate] | Disqualified:
        """The speed-up of each later candidate over the first. The timed launches are checked."""

        def time_all(session: DeviceSession, contestants: _Contestants) -> list[Estimate]:
            launch = self._scored(session, contestants, None).launch
            return compare_with_first(launch, len(contestants))

        return self._together(candidates, time_all)

    def alternate(
        self, candidates: Sequence[Candidate], scoring: Scoring | None = None
    ) -> Turns | Disqualified:
        """Runs all of them in turns, to the end. The timed launches are checked."""
        return self._together(
            candidates, lambda session, all_: self._scored(session, all_, scoring).turns(len(all_))
        )

    def _together(
        self,
        candidates: Sequence[Candidate],
        timing: Callable[[DeviceSession, _Contestants], Result],
    ) -> Result | Disqualified:
        contestants = _Contestants(candidates)

        def verify_and_time(session: DeviceSession) -> Result:
            for number, candidate in enumerate(candidates):
                contestants.start(number)
                self._checked(session, partial(session.load, candidate, contestants.digests))
            self._verify_on_other_inputs(session, contestants, [*self._other_inputs])
            session.warm_up(contestants.start(0))
            return timing(session, contestants)

        try:
            return self._on_device(verify_and_time, is_race=True)
        except CandidateError as error:
            return Disqualified(contestants.running, error)

    def _verify_on_other_inputs(
        self, session: DeviceSession, contestants: _Contestants, names: Sequence[str]
    ) -> None:
        for name in names:
            use = partial(self._try_baseline, name, partial(session.use_inputs, name))
            if not use():
                self._unproven.pop(name, None)
                continue
            if session.needs_witness(name) and not (
                self._find_witness(session, contestants, name) and use()
            ):
                continue
            try:
                for number in range(len(contestants)):
                    self._checked(session, partial(session.verify, contestants.start(number), name))
            except CandidateError as error:
                error.mismatch = error.mismatch and replace(error.mismatch, inputs=name)
                remark = f"On the {name} inputs, not those that it was timed on:"
                raise error.after(remark) from None
        session.use_inputs(None)

    def _find_witness(self, session: DeviceSession, contestants: _Contestants, name: str) -> bool:
        """Whether the default or a contestant passes a set, which shows that the kernel should."""
        tries = self._unproven.setdefault(name, {})

        def passes(purpose: str, digest: str | None) -> bool:
            try:
                self._checked(session, partial(session.witness, name, digest))
            except CandidateError as error:
                if error.corrupts or error.status is not Status.WRONG_RESULT:
                    raise
                tries[purpose] = error.log
                return False
            return True

        for digest in (None, *contestants.digests):
            purpose = f"{name} by {digest}"
            if tries.setdefault(purpose, "") or self._is_given_up(name):
                continue
            if self._try_baseline(purpose, partial(passes, purpose, digest)):
                del self._unproven[name]
                return True
        return False

    def _is_given_up(self, name: str) -> bool:
        return len(self._fatal_to_baseline & {*self._unproven[name]}) >= _MAX_FATAL_WITNESSES

    def _confirm(self, session: DeviceSession, digest: str, launches: int) -> Checks | None:
        """The inputs are compared before and after, so that a change to them is this kernel's."""
        if not self.runs_kernels:
            return None
        self._checked(session, partial(session.verify, digest))
        for _ in range(launches):
            self._checked(session, partial(session.checked_launch, digest))
        self._checked(session, partial(session.verify, digest))
        return self._checks(session, digest)

    def _checks(self, session: DeviceSession, digest: str) -> Checks:
        checks = session.checks(digest)
        fatal = [name for name in self._other_inputs if name in self._fatal_to_baseline]
        reasons = dict.fromkeys(
            fatal, "The default config crashes, hangs or writes astray on them."
        )
        for name, tries in self._unproven.items():
            faults = [] if self._is_given_up(name) else [*filter(None, tries.values())]
            fault = faults[-1] if faults else "They crash, hang or write astray."
            reasons[name] = f"All the configs that were tried are wrong on them. {fault}"
        reasons = {**checks.skipped_inputs, **reasons}
        in_order = {name: reasons[name] for name in self._other_inputs if name in reasons}
        return replace(checks, skipped_inputs=in_order | reasons)

    def close(self) -> None:
        pass


class UnprotectedRunner(Runner):
    """Runs kernels in this process, which a fault or a hang takes with it."""

    runs_kernels = True

    @cached_property
    def _session(self) -> DeviceSession:
        session = new_session(self._load_problem, self.device, has_run=False)
        self._other_inputs = session.prepare()
        step = session.first_rehearsal(())
        while step:
            step = session.rehearse(step)
        return session

    def close(self) -> None:
        if "_session" in vars(self):
            self._session.close()
