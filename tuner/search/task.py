"""Takes one workload on one kind of device from its space to a stored verdict."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from tiletune.backends import load_backend
from tiletune.backends.interface import CacheMode
from tiletune.common.errors import InputError, MachineError, StorageError
from tiletune.db.database import Database
from tiletune.db.records import Setup, Trial, Verdict
from tiletune.db.run_writer import RunWriter
from tiletune.execution import conditions, power
from tiletune.execution.executor import DeviceGroup, Executor
from tiletune.execution.runner import Extras
from tiletune.search.budget import Budget, Progress
from tiletune.search.finals import basis_of, decide, retime, with_todays_metrics
from tiletune.search.history import TrialHistory
from tiletune.search.identity import Identity
from tiletune.search.loop import Proposals, SearchLoop
from tiletune.search.metrics import Metrics
from tiletune.search.ranking import Ranking
from tiletune.search.result import TimedConfig, TuneResult
from tiletune.search.retries import due_for_retry, failed_alike
from tiletune.search.settings import Settings
from tiletune.search.starts import fit_starts
from tiletune.search.stored_power import add_power, lacking_power
from tiletune.search.warm_start import find_related
from tiletune.spaces.config import Config
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.objective import COPY_BANDWIDTH, ENERGY, POWER
from tiletune.spaces.workload import Workload

log = logging.getLogger("tiletune")

_NOTHING_BLAMED = "No config was blamed for this, and the same command resumes the search."
# If this many configs pass without a value of the objective, and none with one, the search ends.
_MAX_WITHOUT_VALUE = 3


def _absolute(origin: str) -> str:
    """A later command may run in another folder."""
    return str(Path(origin).resolve()) if origin and Path(origin).is_file() else origin


def _report_conditions(writer: RunWriter, readings: Sequence[conditions.Reading]) -> None:
    if summaries := conditions.summarize(readings):
        writer.describe_conditions(summaries)
    for summary in summaries:
        for doubt in conditions.doubts(summary):
            log.warning(doubt)


class _NoProposals:
    def ask(self) -> None:
        return None

    def reserve(self, config: Config) -> None:
        pass

    def tell(self, trial: Trial) -> None:
        pass

    def skip(self, config: Config) -> None:
        pass

    def converged(self) -> bool:
        return True


class TuningTask:
    """Creating one checks the request, and touches neither device nor database."""

    def __init__(self, workload: Workload, devices: DeviceGroup, settings: Settings) -> None:
        self._devices = devices
        self._settings = settings
        self.objective = settings.ranked_by
        self._backend = load_backend(devices.device.backend)
        self._adopt(workload)

    def _adopt(self, workload: Workload) -> None:
        device, settings = self._devices.device, self._settings
        self.workload = workload
        self.program = self._backend.program(workload, device.target, device)
        self.program.require_fit(device)
        self.setup = Setup(
            problem=workload.problem,
            backend=device.backend,
            device=device.name,
            device_kind=device.kind,
            target=device.target,
            driver=device.driver,
            compiler=self.program.compiler,
            # Only the database can tell which of its sources today's is, so `_open` fills this in.
            source_hash="",
            timing=self._cache_mode,
            parameters=self.program.space.searched_names,
            origin=_absolute(workload.origin),
            checked_against=workload.checked_against,
            variant=workload.variant,
        )
        self.identity = Identity(workload, self.program, self.setup)
        self.starts = fit_starts(settings.start, self.program)
        self._ranking, self._extras = self._plan_metrics(workload)

    def _plan_metrics(self, workload: Workload) -> tuple[Ranking, Extras]:
        given, is_recorded = self._settings.metrics, self._backend.replays
        metrics = Metrics(workload, self.program, given, is_recorded=is_recorded)
        metrics.require(self.objective.metric)
        requested, seconds = metrics.requested(self.objective.metric), None
        if requested & {ENERGY, POWER}:
            power.require_gpu(self._devices.device)
            seconds = power.window_seconds()
        extras = Extras(power_seconds=seconds, copy_bandwidth=COPY_BANDWIDTH in requested)
        return Ranking(self.objective, metrics, seconds), extras

    @cached_property
    def _cache_mode(self) -> CacheMode:
        modes, wanted = self._backend.cache_modes, self._settings.cache
        if wanted is None:
            is_gpu = self._devices.device.kind != "cpu"
            return "cold" if is_gpu and "cold" in modes else modes[-1]
        if wanted not in modes:
            raise InputError(
                f"The {self._devices.device.backend} backend has no {wanted}-cache mode."
            )
        return wanted

    def tune(self, budget: Budget) -> TuneResult:
        """Searches while the budget lasts, then confirms the winner."""
        while isinstance(outcome := self._search(budget), Workload):
            self._adopt(outcome)
        return outcome

    def _search(self, budget: Budget) -> TuneResult | Workload:
        """Gives another workload in place of a result, if the trials cast doubt on their answer."""
        default = self.program.default
        starts = [*self.starts.configs, *self.program.starts]
        required = [*([] if default is None else [default]), *starts]
        with (
            self._open(budget, self._settings.sampler_name) as (database, writer, history),
            contextlib.ExitStack() as stack,
        ):
            if other := self.workload.reconsidered(history.trials):
                return other
            executor = None
            if lacking_power(history):
                executor = stack.enter_context(contextlib.closing(self._executor()))
                add_power(self.program, executor, history, budget, required)
            verdict = writer.latest_verdict()
            failed_default = history.find(default)
            retried = due_for_retry(history.trials, default, self._settings)
            # With no default, one config is measured however short the time is.
            needs_first = not (required or len(history) or budget.seconds is None)
            is_spent = not (needs_first or budget.allows(len(history) + 1))
            history.reopen(retried)
            proposals, sources = (
                (_NoProposals(), ()) if is_spent else self._proposals(database, writer, history)
            )
            required += filter(None, [proposals.ask()] if needs_first else [])
            is_searching = not is_spent or bool(retried) or not all(map(history.find, required))
            if is_searching or not self._stands(verdict, history):
                executor = executor or stack.enter_context(contextlib.closing(self._executor()))
                loop = self._loop(executor, proposals, history, budget)
                loop.run(required, [trial.config for trial in retried])
                if failed_default and failed_default in retried:
                    self._retry_if_recovered(failed_default, executor, history, budget)
                history.restore_reopened()
                verdict = self._settle(executor, writer, history)
            elif verdict:
                verdict = self._uphold(verdict, writer, history)
            other = self.workload.reconsidered(history.trials)
            return other or self._result(writer, history, verdict, sources)

    def _retry_if_recovered(
        self, failure: Trial, executor: Executor, history: TrialHistory, budget: Budget
    ) -> None:
        now = history.find(failure.config)
        if now and now.time_ms and not self._settings.retry:
            alike = failed_alike(history.trials, failure)
            history.reopen(alike)
            configs = [trial.config for trial in alike]
            self._loop(executor, _NoProposals(), history, budget).run((), configs)

    def measure(self, configs: Sequence[Config]) -> list[float | None]:
        """Verifies legal configs, and gives each one's time over the winner's. None if it fails.

        One of them may become the winner first. All are then timed afresh, side by side with it.
        For another objective, the ratios are of that metric, and above 1 for a worse config.
        """
        budget = Budget(trials=None, seconds=None, until_converged=False)
        with (
            self._open(budget, "defaults") as (_, writer, history),
            contextlib.closing(self._executor()) as executor,
        ):
            add_power(self.program, executor, history, budget, [*configs], only_required=True)
            self._loop(executor, _NoProposals(), history, budget).run(configs)
            verdict = self._settle(executor, writer, history)
            winner = [verdict.best_config] if verdict else []
            times = retime(self.program, executor, history, [*configs, *winner])
            best_ms = (times[-1] if winner else None) or min(filter(None, times), default=1.0)
            return [each and each / best_ms for each in times[: len(configs)]]

    def _stands(self, verdict: Verdict | None, history: TrialHistory) -> bool:
        """Whether a stored verdict is of these very trials."""
        basis = basis_of(history, self.program.default, self._ranking)
        return verdict is not None and verdict.basis == basis

    def _settle(
        self, executor: Executor, writer: RunWriter, history: TrialHistory
    ) -> Verdict | None:
        """Holds the finals, unless the stored verdict stands or the trials are in doubt."""
        if self.workload.reconsidered(history.trials):
            return None
        verdict = writer.latest_verdict()
        if verdict and self._stands(verdict, history):
            return self._uphold(verdict, writer, history)
        self._require_values(history, 1)
        starts = [*self.starts.configs, *self.program.starts]
        verdict = decide(self.program, executor, history, verdict, starts)
        # The finals' own checks may have raised the doubt.
        if self.workload.reconsidered(history.trials):
            return None
        if verdict and self.setup.is_unchecked:
            verdict = replace(verdict, checks=None)
        if verdict:
            writer.add_verdict(verdict)
        return verdict

    def _uphold(self, verdict: Verdict, writer: RunWriter, history: TrialHistory) -> Verdict:
        verdict = with_todays_metrics(verdict, history)
        writer.uphold(verdict)
        return verdict

    def _require_values(self, history: TrialHistory, least_passes: int) -> None:
        if history.leader or history.best_ms is None:
            return
        if sum(bool(each.time_ms) for each in history.trials) >= least_passes:
            raise InputError(
                f"No config of {self.setup.title} that passed has a value of "
                f"{self.objective.metric!r}, so none is the best by it. Choose another objective."
            )

    @contextlib.contextmanager
    def _open(
        self, budget: Budget, sampler: str
    ) -> Iterator[tuple[Database, RunWriter, TrialHistory]]:
        settings, identity = self._settings, self.identity
        # A reference that fails should leave no database behind.
        _ = identity.shared_hash
        with Database(settings.db, create=True) as database:
            self.setup = identity.claim(database)
            writer = RunWriter(
                database,
                self.setup,
                sampler=sampler,
                seed=int(settings.seed),
                budget=budget.trials and int(budget.trials),
                objective=self.objective,
                trial_key=identity.trial_key,
            )
            if self.workload.has_new_answer:
                writer.discard_comparisons()
            earlier = (each for each in writer.earlier_trials() if identity.admits(each.config))
            history = TrialHistory(writer, earlier, self._ranking)
            try:
                yield database, writer, history
            except BaseException as error:
                with contextlib.suppress(StorageError):
                    writer.end("interrupted" if isinstance(error, KeyboardInterrupt) else "failed")
                if isinstance(error, MachineError):
                    error.args = (f"{error}\n{_NOTHING_BLAMED}",)
                raise
            _report_conditions(writer, history.readings)
            writer.end("finished")

    def _proposals(
        self, database: Database, writer: RunWriter, history: TrialHistory
    ) -> tuple[Proposals, tuple[str, ...]]:
        """Also returns a description of each earlier result that guides them."""
        from tiletune.sampling.proposer import Leads, Proposer

        settings = self._settings
        legal = enumerate_legal(self.program.space)
        if self.program.default is None:
            legal.require_any()
        writer.describe_space(legal, self.program.offered)
        priors, other_shapes = (
            find_related(database, self.setup, self.objective) if settings.learns else ({}, [])
        )
        if priors:
            others = f", and {len(priors) - 1} more" if len(priors) > 1 else ""
            log.info("Warm start from %s%s.", next(iter(priors)), others)
        shared_bytes = self.setup.target.max_shared_bytes
        leads = Leads(
            priors=[*priors.values()],
            shape=self.setup.problem.shape,
            other_shapes=other_shapes,
            starts=len(self.starts.configs) + len(self.program.starts),
            limits={"shared_bytes": shared_bytes} if shared_bytes else {},
        )
        proposer = Proposer(
            legal,
            sampler=settings.sampler,
            seed=int(settings.seed),
            leads=leads,
            objective=self.objective,
        )
        for trial in history.trials:
            proposer.tell(trial)
        return proposer, tuple(priors)

    def _executor(self) -> Executor:
        load_problem = self.program.problem_loader(self._cache_mode)
        return self._devices.open_executor(load_problem, self._settings.timeout_seconds)

    def _loop(
        self, executor: Executor, proposals: Proposals, history: TrialHistory, budget: Budget
    ) -> SearchLoop:
        # The first trials also wait for processes to start, which says nothing of the pace.
        settling, settled_at = executor.lookahead, 0.0

        def report() -> None:
            nonlocal settled_at
            # A recording costs nothing to search, and may lack the metric in many rows.
            if not self._backend.replays:
                self._require_values(history, _MAX_WITHOUT_VALUE)
            since = history.measured - settling
            settled_at = budget.elapsed if since == 0 else settled_at
            pace = (budget.elapsed - settled_at) / since if since >= settling else None
            if self._settings.progress:
                self._settings.progress(
                    Progress(
                        problem=self.setup.problem,
                        trials=len(history),
                        budget=budget.trials,
                        best_ms=history.leader.time_ms if history.leader else None,
                        objective=str(self.objective),
                        best_value=self._ranking.value(history.leader) if history.leader else None,
                        seconds_left=budget.seconds_left(len(history), pace),
                    )
                )

        return SearchLoop(self.program, executor, proposals, history, budget, report, self._extras)

    def _result(
        self,
        writer: RunWriter,
        history: TrialHistory,
        verdict: Verdict | None,
        sources: tuple[str, ...],
    ) -> TuneResult:
        default = self.program.default
        default_ms = verdict.default_ms if verdict else None
        default_metrics = verdict.default_metrics if verdict else {}
        if default_ms is None and (unraced := history.find(default)):
            # A default that passed is left out of the finals if it has no value of the objective.
            default_ms, default_metrics = unraced.time_ms, unraced.metrics
        return TuneResult(
            setup=self.setup,
            best=TimedConfig(verdict.best_config, verdict.best_ms, verdict.best_metrics)
            if verdict
            else None,
            default=None if default is None else TimedConfig(default, default_ms, default_metrics),
            speedup=verdict.speedup if verdict else None,
            interval=verdict.interval if verdict else None,
            measured=history.measured,
            trials=tuple(history.trials),
            warm_start=sources,
            run_id=writer.run_id,
            checks=verdict.checks if verdict else None,
            objective=str(self.objective),
            gain=verdict.gain if verdict else None,
            gain_interval=verdict.objective_interval if verdict else None,
        )
