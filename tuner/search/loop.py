"""The search loop. It never asks which backend or operation it is running."""

import logging
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tiletune.backends.interface import Candidate, CandidateError, MisfitError, Program, Recipe
from tiletune.common.errors import InputError
from tiletune.db.records import Trial, config_key
from tiletune.execution.builder import Build
from tiletune.execution.estimates import typical_time
from tiletune.execution.executor import Executor
from tiletune.execution.runner import Extras, Measurement
from tiletune.execution.supervisor import UnmeasuredError
from tiletune.search.budget import Budget
from tiletune.search.history import TrialHistory, as_failed
from tiletune.spaces.config import Config, format_config
from tiletune.spaces.outcomes import Status

if TYPE_CHECKING:
    from tiletune.sampling.proposer import Proposer

log = logging.getLogger("tiletune")

# One config may want more memory than is free. Several in a row mean that the machine is short.
_MAX_SKIPPED_IN_A_ROW = 3


@dataclass(frozen=True)
class _Built:
    config: Config
    candidate: Candidate
    digest: str
    build_ms: float


@dataclass
class SearchLoop:
    """Each config goes from `_building` through `_waiting` and `_timing` into the history.

    Without a `proposer`, it measures only the configs that it is given.
    """

    program: Program
    executor: Executor
    proposer: "Proposer | None"
    history: TrialHistory
    budget: Budget
    on_trial: Callable[[], None]
    extras: Extras

    def __post_init__(self) -> None:
        self._building: dict[Future[Build], tuple[Config, Recipe]] = {}
        self._waiting: deque[_Built] = deque()
        self._timing: dict[Future[Measurement], _Built] = {}
        self._is_hopeless = False
        self._skipped_in_a_row: list[UnmeasuredError] = []

    def run(self, required: Iterable[Config], retried: Iterable[Config] = ()) -> None:
        """Measures the required configs whatever the budget, and proposals while it lasts.

        The retried configs come before any proposal, and only a limit on time stops them.
        """
        distinct = {config_key(config): config for config in required}.values()
        self._required = [config for config in distinct if not self.history.find(config)]
        self._retried = deque(config for config in retried if config not in self._required)
        if self.proposer:
            for config in (*self._required, *self._retried):
                self.proposer.reserve(config)
        for config in self._required:
            self._start_build(config)
        self._propose()
        while self._building or self._timing:
            self._collect()
            if self.budget.out_of_time or self._is_hopeless:
                self._abandon_unmeasured()
            self._start_timings()
            if not (self.executor.alternates and self._in_flight):
                self._propose()
        # Every config was skipped, in a search too short to reach the limit on skips.
        if self._skipped_in_a_row and not len(self.history):
            raise self._skipped_in_a_row[-1]

    @property
    def _in_flight(self) -> int:
        return len(self._building) + len(self._waiting) + len(self._timing)

    def _propose(self) -> None:
        while self._in_flight < self.executor.lookahead and (config := self._next()) is not None:
            self._start_build(config)

    def _next(self) -> Config | None:
        if self._is_hopeless or self.budget.out_of_time:
            return None
        if self._retried:
            return self._retried.popleft()
        if not (self.proposer and self.budget.allows(len(self.history) + self._in_flight + 1)):
            return None
        if self.budget.until_converged and self.proposer.converged():
            return None
        return self.proposer.ask()

    def _start_build(self, config: Config) -> None:
        recipe = self.program.recipe(config)
        self._building[self.executor.build(recipe)] = config, recipe

    def _abandon_unmeasured(self) -> None:
        for future, (config, _) in list(self._building.items()):
            if config not in self._required:
                future.cancel()
                del self._building[future]
        self._waiting = deque(each for each in self._waiting if each.config in self._required)

    def _collect(self) -> None:
        futures: list[Future[Any]] = [*self._building, *self._timing]
        wait(futures, return_when=FIRST_COMPLETED)
        for future in filter(Future.done, futures):
            if isinstance(error := future.exception(), UnmeasuredError):
                timing = self._timing.pop(future, None)
                self._skip(timing.config if timing else self._building.pop(future)[0], error)
            elif future in self._timing:
                self._refuse_misfit(self._timing[future].config, future.result().outcome)
                self.history.readings += future.result().readings
                self._record(_measured_trial(self._timing.pop(future), future.result()))
            else:
                self._refuse_misfit(self._building[future][0], future.result().outcome)
                self._accept_build(*self._building.pop(future), future.result())

    def _skip(self, config: Config, error: UnmeasuredError) -> None:
        """Stores nothing, so that a later run may try the config again."""
        self._skipped_in_a_row.append(error)
        if config in self._required or len(self._skipped_in_a_row) >= _MAX_SKIPPED_IN_A_ROW:
            raise error
        log.warning("Skipped %s, with nothing stored. %s", format_config(config), error)
        if self.proposer:
            self.proposer.skip(config)

    def _accept_build(self, config: Config, recipe: Recipe, build: Build) -> None:
        if isinstance(build.outcome, CandidateError):
            trial = Trial(config=config, status=Status.OK, build_ms=build.milliseconds)
            self._record(as_failed(trial, build.outcome))
            return
        candidate = Candidate(recipe, build.outcome)
        built = _Built(config, candidate, candidate.digest, build.milliseconds)
        # The default goes first: it sets the pace at which others are dropped or timed out.
        is_first = config == self.program.default
        (self._waiting.appendleft if is_first else self._waiting.append)(built)

    def _start_timings(self) -> None:
        if self.executor.alternates and self._building:
            return
        while self._waiting and len(self._timing) < self.executor.device_count:
            built = self._waiting.popleft()
            if twin := self.history.twin(built.digest):
                self._record(
                    replace(twin, config=built.config, build_ms=built.build_ms, measure_ms=0.0)
                )
            else:
                self._timing[self._measure(built.candidate)] = built

    def _measure(self, candidate: Candidate) -> Future[Measurement]:
        # By another objective a slow config may win, so its timing is not cut short.
        best_ms = self.history.best_ms if self.history.ranking.is_by_time else None
        wants_copy = self.extras.copy_bandwidth and not self.history.copy_bandwidth
        extras = replace(self.extras, copy_bandwidth=wants_copy)
        return self.executor.measure(candidate, best_ms, extras)

    def _refuse_misfit(self, config: Config, outcome: object) -> None:
        if isinstance(outcome, MisfitError) and config == self.program.default:
            raise InputError(outcome.log)

    def _record(self, trial: Trial) -> None:
        self._skipped_in_a_row.clear()
        if costs := self.program.recorded_costs(trial.config):
            trial = replace(trial, build_ms=costs[0], measure_ms=costs[1])
        stored = self.history.add(trial)
        if self.proposer:
            self.proposer.tell(stored)
        self._is_hopeless |= self.history.starts_hopelessly()
        self.on_trial()


def _measured_trial(built: _Built, measurement: Measurement) -> Trial:
    artifact, outcome = built.candidate.artifact, measurement.outcome
    trial = Trial(
        config=built.config,
        status=Status.OK,
        resources={**artifact.resources, **measurement.resources},
        metrics=measurement.metrics,
        digest=built.digest,
        build_ms=built.build_ms,
        measure_ms=measurement.milliseconds,
        log=artifact.log,
    )
    if isinstance(outcome, CandidateError):
        return as_failed(trial, outcome)
    return replace(trial, time_ms=typical_time(outcome), samples_ms=outcome)
