"""Takes one workload on one kind of device from its space to a stored verdict."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from tiletune.backends import load_backend
from tiletune.backends.interface import CacheMode
from tiletune.common.errors import InputError, MachineError, StorageError
from tiletune.db.database import Database
from tiletune.db.journal import Journal
from tiletune.db.records import Setup, Trial, Verdict
from tiletune.execution import conditions
from tiletune.execution.site import Site
from tiletune.execution.workers import Workers
from tiletune.sampling.prior import Prior
from tiletune.search.budget import Budget, Progress
from tiletune.search.finals import basis_of, check_again, decide, retime
from tiletune.search.identity import Identity
from tiletune.search.ledger import Ledger
from tiletune.search.loop import Proposals, SearchLoop
from tiletune.search.result import TimedConfig, TuneResult
from tiletune.search.retries import due_for_retry, failed_alike
from tiletune.search.settings import Settings
from tiletune.search.warm_start import find_priors
from tiletune.spaces.config import Config
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.workload import Workload

log = logging.getLogger("tiletune")

_NOTHING_BLAMED = "No config was blamed for this, and the same command resumes the search."


def _absolute(origin: str) -> str:
    """A later command may run in another folder."""
    return str(Path(origin).resolve()) if origin and Path(origin).is_file() else origin


def _report_conditions(journal: Journal, readings: Sequence[conditions.Reading]) -> None:
    if summaries := conditions.summarize(readings):
        journal.describe_conditions(summaries)
    for summary in summaries:
        for doubt in conditions.doubts(summary):
            log.warning(doubt)


class _NoProposals:
    def ask(self) -> None:
        return None

    def reserve(self, config: Config) -> None:
        pass

    def tell(self, config: Config, time_ms: float | None) -> None:
        pass

    def converged(self) -> bool:
        return True


class Study:
    """Creating one checks the request, and touches neither device nor database."""

    def __init__(self, workload: Workload, site: Site, settings: Settings) -> None:
        device = site.device
        self._site = site
        self._settings = settings
        self._backend = load_backend(device.backend)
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
            origin=_absolute(getattr(workload, "origin", "")),
            checked_against=self.program.checked_against,
            variant=self.program.variant,
        )
        self.identity = Identity(self.program, self.setup)

    @cached_property
    def _cache_mode(self) -> CacheMode:
        modes, wanted = self._backend.cache_modes, self._settings.cache
        if wanted is None:
            is_gpu = self._site.device.kind != "cpu"
            return "cold" if is_gpu and "cold" in modes else modes[-1]
        if wanted not in modes:
            raise InputError(f"The {self._site.device.backend} backend has no {wanted}-cache mode.")
        return wanted

    def tune(self, budget: Budget) -> TuneResult:
        """Searches while the budget lasts, then confirms the winner."""
        default = self.program.default
        required = [] if default is None else [default]
        with (
            self._open(budget, self._settings.sampler_name) as (database, journal, ledger),
            contextlib.ExitStack() as stack,
        ):
            verdict = journal.latest_verdict()
            failed_default = ledger.find(default)
            retried = due_for_retry(ledger.trials, default, self._settings)
            is_spent = not budget.allows(len(ledger) + 1)
            ledger.reopen(retried)
            proposals, priors = (
                (_NoProposals(), {}) if is_spent else self._proposals(database, journal, ledger)
            )
            is_searching = not is_spent or bool(retried) or not all(map(ledger.find, required))
            if is_searching or not self._stands(verdict, ledger):
                workers = stack.enter_context(contextlib.closing(self._workers()))
                loop = self._loop(workers, proposals, ledger, budget)
                loop.run(required, [trial.config for trial in retried])
                if failed_default and failed_default in retried:
                    self._retry_if_recovered(failed_default, workers, ledger, budget)
                ledger.restore_reopened()
                verdict = self._settle(workers, journal, ledger)
            return self._result(journal, ledger, verdict, tuple(priors))

    def _retry_if_recovered(
        self, failure: Trial, workers: Workers, ledger: Ledger, budget: Budget
    ) -> None:
        now = ledger.find(failure.config)
        if now and now.time_ms and not self._settings.retry:
            alike = failed_alike(ledger.trials, failure)
            ledger.reopen(alike)
            configs = [trial.config for trial in alike]
            self._loop(workers, _NoProposals(), ledger, budget).run((), configs)

    def measure(self, configs: Sequence[Config]) -> list[float | None]:
        """Verifies legal configs, and gives each one's time over the winner's. None if it fails.

        One of them may become the winner first. All are then timed afresh, side by side with it.
        """
        budget = Budget(trials=None, seconds=None, until_converged=False)
        with (
            self._open(budget, "defaults") as (_, journal, ledger),
            contextlib.closing(self._workers()) as workers,
        ):
            self._loop(workers, _NoProposals(), ledger, budget).run(configs)
            verdict = self._settle(workers, journal, ledger)
            winner = [verdict.best_config] if verdict else []
            times = retime(self.program, workers, ledger, [*configs, *winner])
            best_ms = (times[-1] if winner else None) or min(filter(None, times), default=1.0)
            return [each and each / best_ms for each in times[: len(configs)]]

    def _stands(self, verdict: Verdict | None, ledger: Ledger) -> bool:
        """Whether a stored verdict is of these very trials, and its winner has been checked."""
        return (
            verdict is not None
            and verdict.basis == basis_of(ledger, self.program.default)
            and (verdict.checks is not None or not self._backend.isolated)
        )

    def _settle(self, workers: Workers, journal: Journal, ledger: Ledger) -> Verdict | None:
        """Holds the finals, unless the stored verdict stands."""
        verdict = journal.latest_verdict()
        if self._stands(verdict, ledger):
            return verdict
        if verdict and verdict.basis == basis_of(ledger, self.program.default):
            verdict = check_again(self.program, workers, ledger, verdict)
        else:
            verdict = decide(self.program, workers, ledger, verdict)
        if verdict:
            journal.add_verdict(verdict)
        return verdict

    @contextlib.contextmanager
    def _open(self, budget: Budget, sampler: str) -> Iterator[tuple[Database, Journal, Ledger]]:
        settings, identity = self._settings, self.identity
        # A reference that fails should leave no database behind.
        _ = identity.shared_hash
        with Database(settings.db, create=True) as database:
            self.setup = identity.claim(database)
            journal = Journal(
                database,
                self.setup,
                sampler=sampler,
                seed=int(settings.seed),
                budget=budget.trials and int(budget.trials),
                trial_key=identity.trial_key,
            )
            earlier = (each for each in journal.earlier_trials() if identity.admits(each.config))
            ledger = Ledger(journal, earlier)
            try:
                yield database, journal, ledger
            except BaseException as error:
                with contextlib.suppress(StorageError):
                    journal.end("interrupted" if isinstance(error, KeyboardInterrupt) else "failed")
                if isinstance(error, MachineError):
                    error.args = (f"{error}\n{_NOTHING_BLAMED}",)
                raise
            _report_conditions(journal, ledger.readings)
            journal.end("finished")

    def _proposals(
        self, database: Database, journal: Journal, ledger: Ledger
    ) -> tuple[Proposals, dict[str, Prior]]:
        from tiletune.sampling.proposer import Proposer

        settings = self._settings
        legal = enumerate_legal(self.program.space)
        if self.program.default is None:
            legal.require_any()
        journal.describe_space(legal)
        learns = settings.warm_start and settings.sampler == "gp"
        priors = find_priors(database, self.setup) if learns else {}
        for description in priors:
            log.info("Warm start from %s.", description)
        proposer = Proposer(
            legal, sampler=settings.sampler, seed=int(settings.seed), priors=[*priors.values()]
        )
        for trial in ledger.trials:
            proposer.tell(trial.config, trial.time_ms)
        return proposer, priors

    def _workers(self) -> Workers:
        load_problem = self.program.problem_loader(self._cache_mode)
        return self._site.workers(load_problem, self._settings.timeout_seconds)

    def _loop(
        self, workers: Workers, proposals: Proposals, ledger: Ledger, budget: Budget
    ) -> SearchLoop:
        # The first trials also wait for processes to start, which says nothing of the pace.
        settling, settled_at = workers.lookahead, 0.0

        def report() -> None:
            nonlocal settled_at
            since = ledger.measured - settling
            settled_at = budget.elapsed if since == 0 else settled_at
            pace = (budget.elapsed - settled_at) / since if since >= settling else None
            if self._settings.progress:
                self._settings.progress(
                    Progress(
                        problem=self.setup.problem,
                        trials=len(ledger),
                        budget=budget.trials,
                        best_ms=ledger.best_ms,
                        seconds_left=budget.seconds_left(len(ledger), pace),
                    )
                )

        return SearchLoop(self.program, workers, proposals, ledger, budget, report)

    def _result(
        self, journal: Journal, ledger: Ledger, verdict: Verdict | None, sources: tuple[str, ...]
    ) -> TuneResult:
        default = self.program.default
        default_ms = verdict.default_ms if verdict else None
        return TuneResult(
            setup=self.setup,
            best=TimedConfig(verdict.best_config, verdict.best_ms) if verdict else None,
            default=None if default is None else TimedConfig(default, default_ms),
            speedup=verdict.speedup if verdict else None,
            interval=verdict.interval if verdict else None,
            measured=ledger.measured,
            trials=tuple(ledger.trials),
            warm_start=sources,
            run_id=journal.run_id,
            checks=verdict.checks if verdict else None,
        )
