"""Takes one workload on one kind of device from its space to a stored verdict."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path

from tiletune.backends import load_backend
from tiletune.backends.interface import CacheMode
from tiletune.common.errors import InputError, MachineError, StorageError
from tiletune.db.database import Database
from tiletune.db.records import Setup, Verdict
from tiletune.db.run_writer import RunWriter
from tiletune.execution import conditions, power
from tiletune.execution.executor import DeviceGroup, Executor
from tiletune.execution.runner import Extras
from tiletune.search.budget import Budget
from tiletune.search.finals import retime
from tiletune.search.history import TrialHistory
from tiletune.search.identity import Identity
from tiletune.search.metrics import Metrics
from tiletune.search.ranking import Ranking
from tiletune.search.result import TimedConfig, TuneResult
from tiletune.search.run import TuningRun
from tiletune.search.settings import Settings
from tiletune.search.starts import fit_starts
from tiletune.spaces.config import Config
from tiletune.spaces.objective import COPY_BANDWIDTH, ENERGY, POWER
from tiletune.spaces.workload import Workload

log = logging.getLogger("tiletune")

_NOTHING_BLAMED = "No config was blamed for this, and the same command resumes the search."


def _absolute(origin: str) -> str:
    """A later command may run in another folder."""
    return str(Path(origin).resolve()) if origin and Path(origin).is_file() else origin


class TuningTask:
    """Creating one checks the request, and touches neither device nor database."""

    def __init__(self, workload: Workload, devices: DeviceGroup, settings: Settings) -> None:
        self.devices = devices
        self._settings = settings
        self.objective = settings.ranked_by
        self._backend = load_backend(devices.device.backend)
        self._adopt(workload)

    def _adopt(self, workload: Workload) -> None:
        device, settings = self.devices.device, self._settings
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
            kernel_hash=workload.kernel_hash,
        )
        self.identity = Identity(workload, self.program, self.setup)
        self.starts = fit_starts(settings.start, self.program)
        self._ranking, self._extras = self._plan_metrics(workload)

    def _plan_metrics(self, workload: Workload) -> tuple[Ranking, Extras]:
        given, is_recorded = self._settings.metrics, self.setup.device_kind == "replayed"
        metrics = Metrics(workload, self.program, given, is_recorded=is_recorded)
        metrics.require(self.objective.metric)
        requested, seconds = metrics.requested(self.objective.metric), None
        if requested & {ENERGY, POWER}:
            power.require_gpu(self.devices.device)
            seconds = power.window_seconds()
        extras = Extras(power_seconds=seconds, copy_bandwidth=COPY_BANDWIDTH in requested)
        return Ranking(self.objective, metrics, seconds), extras

    @cached_property
    def _cache_mode(self) -> CacheMode:
        modes, wanted = self._backend.cache_modes, self._settings.cache
        if wanted is None:
            is_gpu = self.devices.device.kind != "cpu"
            return "cold" if is_gpu and "cold" in modes else modes[-1]
        if wanted not in modes:
            raise InputError(
                f"The {self.devices.device.backend} backend has no {wanted}-cache mode."
            )
        return wanted

    def tune(self, budget: Budget) -> TuneResult:
        """Searches while the budget lasts, then confirms the winner."""
        measured = 0
        while True:
            with self._open(budget, self._settings.sampler_name) as run:
                if not (other := run.reconsidered()):
                    run.search()
                    verdict = run.settle()
                    if not (other := run.reconsidered()):
                        return _result(run, verdict, measured + run.history.measured)
            measured += run.history.measured
            # The trials have shown the workload that it must ask for something else.
            self._adopt(other)

    def measure(self, configs: Sequence[Config]) -> list[float | None]:
        """Verifies legal configs, and gives each one's time over the winner's. None if it fails.

        One of them may become the winner first. All are then timed afresh, side by side with it.
        For another objective, the ratios are of that metric, and above 1 for a worse config.
        """
        with self.open_for("defaults") as run:
            run.measure(configs)
            verdict = run.settle()
            winner = [verdict.best_config] if verdict else []
            times = retime(self.program, run.executor(), run.history, [*configs, *winner])
            best_ms = (times[-1] if winner else None) or min(filter(None, times), default=1.0)
            return [each and each / best_ms for each in times[: len(configs)]]

    def open_for(self, purpose: str) -> contextlib.AbstractContextManager[TuningRun]:
        """A run that measures what it is told to. It is stored with `purpose` as its sampler."""
        return self._open(Budget(trials=None, seconds=None, until_converged=False), purpose)

    @contextlib.contextmanager
    def _open(self, budget: Budget, sampler: str) -> Iterator[TuningRun]:
        """Begins a run with the stored trials that still apply."""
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
            with _recording_the_end(writer, history), contextlib.ExitStack() as stack:
                yield TuningRun(
                    workload=self.workload,
                    program=self.program,
                    setup=self.setup,
                    settings=settings,
                    budget=budget,
                    starts=[*self.starts.configs, *self.program.starts],
                    extras=self._extras,
                    database=database,
                    writer=writer,
                    history=history,
                    executor=cache(lambda: stack.enter_context(self._executor())),
                )

    def _executor(self) -> contextlib.closing[Executor]:
        load_problem = self.program.problem_loader(self._cache_mode)
        timeout = self._settings.timeout_seconds
        return contextlib.closing(self.devices.open_executor(load_problem, timeout))


@contextlib.contextmanager
def _recording_the_end(writer: RunWriter, history: TrialHistory) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        with contextlib.suppress(StorageError):
            writer.end("interrupted" if isinstance(error, KeyboardInterrupt) else "failed")
        if isinstance(error, MachineError):
            error.args = (f"{error}\n{_NOTHING_BLAMED}",)
        raise
    if summaries := conditions.summarize(history.readings):
        writer.describe_conditions(summaries)
    for summary in summaries:
        for doubt in conditions.doubts(summary):
            log.warning(doubt)
    writer.end("finished")


def _result(run: TuningRun, verdict: Verdict | None, measured: int) -> TuneResult:
    default, history = run.program.default, run.history
    default_ms = verdict.default_ms if verdict else None
    default_metrics = verdict.default_metrics if verdict else {}
    if default_ms is None and (unraced := history.find(default)):
        # A default that passed is left out of the finals if it has no value of the objective.
        default_ms, default_metrics = unraced.time_ms, unraced.metrics
    best = None
    if verdict:
        best = TimedConfig(verdict.best_config, verdict.best_ms, verdict.best_metrics)
    return TuneResult(
        setup=run.setup,
        best=best,
        default=None if default is None else TimedConfig(default, default_ms, default_metrics),
        speedup=verdict.speedup if verdict else None,
        interval=verdict.interval if verdict else None,
        measured=measured,
        trials=tuple(history.trials),
        warm_start=run.warm_start,
        run_id=run.writer.run_id,
        checks=verdict.checks if verdict else None,
        objective=str(history.ranking.objective),
        gain=verdict.gain if verdict else None,
        gain_interval=verdict.objective_interval if verdict else None,
        tried_nothing=_tried_nothing(run),
        db=run.settings.db,
    )


def _tried_nothing(run: TuningRun) -> bool:
    default, space = run.program.default, run.program.space
    if default is None or len(run.history) != 1 or run.budget.allows(2):
        return False
    return space.total > 1 or default not in space
