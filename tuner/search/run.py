"""The steps of one run on one setup: complete what is stored, search, and hold the finals."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tiletune.backends.interface import Program
from tiletune.common.errors import InputError
from tiletune.db.database import Database
from tiletune.db.records import Setup, Trial, Verdict
from tiletune.db.run_writer import RunWriter
from tiletune.execution.executor import Executor
from tiletune.execution.runner import Extras
from tiletune.search.budget import Budget, Progress
from tiletune.search.finals import basis_of, decide, with_todays_metrics
from tiletune.search.history import TrialHistory
from tiletune.search.loop import SearchLoop
from tiletune.search.retries import due_for_retry, failed_alike
from tiletune.search.settings import Settings
from tiletune.search.stored_power import add_power, lacking_power
from tiletune.search.warm_start import find_related
from tiletune.spaces.config import Config
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.workload import Workload

if TYPE_CHECKING:
    from tiletune.sampling.proposer import Proposer

log = logging.getLogger("tiletune")

# If this many configs pass without a value of the objective, and none with one, the search ends.
_MAX_WITHOUT_VALUE = 3


@dataclass(kw_only=True)
class TuningRun:
    """`executor` starts it on the first call, so a run with nothing to measure needs no device.

    `starts` are the configs that the user or the workload wants tried whatever the budget.
    """

    workload: Workload
    program: Program
    setup: Setup
    settings: Settings
    budget: Budget
    starts: Sequence[Config]
    extras: Extras
    database: Database
    writer: RunWriter
    history: TrialHistory
    executor: Callable[[], Executor]
    # Describes each earlier result that guided the search.
    warm_start: tuple[str, ...] = ()

    def reconsidered(self) -> Workload | None:
        return self.workload.reconsidered(self.history.trials)

    def search(self) -> None:
        """Measures the default and the starts, then due retries, then proposals."""
        history, default = self.history, self.program.default
        required = [*([] if default is None else [default]), *self.starts]
        if lacking_power(history):
            add_power(self.program, self.executor(), history, self.budget, required)
        # With no default, one config is measured however short the time is.
        needs_first = not (required or len(history) or self.budget.seconds is None)
        has_budget = needs_first or self.budget.allows(len(history) + 1)
        retried = due_for_retry(history.trials, default, self.settings)
        history.reopen(retried)
        if has_budget:
            # Its processes start while the sampler is set up.
            self.executor()
        proposer = self._proposer() if has_budget else None
        if needs_first and proposer and (first := proposer.ask()):
            required.append(first)
        if has_budget or retried or not all(map(history.find, required)):
            self._loop(proposer).run(required, [each.config for each in retried])
        for failure in retried:
            if failure.config == default:
                self._retry_if_recovered(failure)
        history.restore_reopened()

    def measure(self, configs: Sequence[Config]) -> None:
        """Gives each of these a trial, unless it has one."""
        executor = self.executor()
        add_power(self.program, executor, self.history, self.budget, [*configs], only_required=True)
        self._loop().run(configs)

    def settle(self) -> Verdict | None:
        """Holds the finals, unless the stored verdict stands or the trials are in doubt."""
        if self.reconsidered():
            return None
        history, stored = self.history, self.writer.latest_verdict()
        if stored and stored.basis == basis_of(history, self.program.default):
            upheld = with_todays_metrics(stored, history)
            self.writer.uphold(upheld)
            return upheld
        self._require_values(1)
        verdict = decide(self.program, self.executor(), history, stored, self.starts)
        # The finals' own checks may have raised the doubt.
        if self.reconsidered() or verdict is None:
            return None
        if self.setup.is_unchecked:
            verdict = replace(verdict, checks=None)
        self.writer.add_verdict(verdict)
        return verdict

    def _proposer(self) -> "Proposer":
        """The sampler, with all that is known beforehand."""
        from tiletune.sampling.proposer import Leads, Proposer

        setup, settings, objective = self.setup, self.settings, self.settings.ranked_by
        legal = enumerate_legal(self.program.space)
        if self.program.default is None:
            legal.require_any()
        self.writer.describe_space(legal, self.program.offered)
        learns = settings.learns and legal.count > 1
        priors, other_shapes = find_related(self.database, setup, objective) if learns else ({}, [])
        self.warm_start = tuple(priors)
        if priors:
            others = f", and {len(priors) - 1} more" if len(priors) > 1 else ""
            log.info("Warm start from %s%s.", self.warm_start[0], others)
        shared_bytes = setup.target.max_shared_bytes
        leads = Leads(
            priors=[*priors.values()],
            shape=setup.problem.shape,
            other_shapes=other_shapes,
            starts=len(self.starts),
            limits={"shared_bytes": shared_bytes} if shared_bytes else {},
        )
        proposer = Proposer(
            legal,
            sampler=settings.sampler,
            seed=int(settings.seed),
            leads=leads,
            objective=objective,
        )
        for trial in self.history.trials:
            proposer.tell(trial)
        return proposer

    def _retry_if_recovered(self, failure: Trial) -> None:
        now = self.history.find(failure.config)
        if now and now.time_ms and not self.settings.retry:
            alike = failed_alike(self.history.trials, failure)
            self.history.reopen(alike)
            self._loop().run((), [each.config for each in alike])

    def _loop(self, proposer: "Proposer | None" = None) -> SearchLoop:
        executor, history, budget = self.executor(), self.history, self.budget
        # The first trials also wait for processes to start, which says nothing of the pace.
        settling, settled_at = executor.lookahead, 0.0

        def on_trial() -> None:
            nonlocal settled_at
            # A recording costs nothing to search, and may lack the metric in many rows.
            if self.setup.device_kind != "replayed":
                self._require_values(_MAX_WITHOUT_VALUE)
            since = history.measured - settling
            settled_at = budget.elapsed if since == 0 else settled_at
            self._report((budget.elapsed - settled_at) / since if since >= settling else None)

        return SearchLoop(self.program, executor, proposer, history, budget, on_trial, self.extras)

    def _report(self, seconds_per_trial: float | None) -> None:
        if not self.settings.progress:
            return
        history, leader = self.history, self.history.leader
        self.settings.progress(
            Progress(
                problem=self.setup.problem,
                trials=len(history),
                budget=self.budget.trials,
                best_ms=leader.time_ms if leader else None,
                objective=str(history.ranking.objective),
                best_value=history.ranking.value(leader) if leader else None,
                seconds_left=self.budget.seconds_left(len(history), seconds_per_trial),
            )
        )

    def _require_values(self, least_passes: int) -> None:
        history = self.history
        if history.leader or history.best_ms is None:
            return
        if sum(bool(each.time_ms) for each in history.trials) >= least_passes:
            raise InputError(
                f"No config of {self.setup.title} that passed has a value of "
                f"{history.ranking.objective.metric!r}, so none is the best by it. "
                "Choose another objective."
            )
