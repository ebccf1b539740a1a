"""Has the shared search choose a whole model's flags."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tiletune.backends.interface import CandidateError
from tiletune.backends.iree.compiler import TIMEOUT_SECONDS
from tiletune.backends.iree.flags import DATA_TILING
from tiletune.backends.iree.model.flag_choices import FlagChoices
from tiletune.backends.iree.model.reading import Model
from tiletune.common.errors import BaselineError, InputError, NoResultError
from tiletune.common.hashing import fingerprint
from tiletune.execution.executor import DeviceGroup, default_jobs
from tiletune.execution.groups import local_group
from tiletune.execution.time_limits import Patience
from tiletune.iree.builds import ModelBuilder
from tiletune.iree.runs import ModelRun
from tiletune.search.result import TuneResult
from tiletune.search.settings import Settings
from tiletune.search.task import TuningTask

# A build of a large model takes gigabytes of memory, and uses all cores for part of its time.
_BUILDS_AT_A_TIME = 2
_DEFAULT_FAILS = "No flags can be searched, as the default build fails."


@dataclass(frozen=True, kw_only=True)
class FlagTrial:
    """`flags` are those on top of the user's. `time_ms` is rough, and None after a `failure`."""

    name: str
    flags: tuple[str, ...]
    time_ms: float | None = None
    failure: str | None = None


@dataclass(frozen=True, kw_only=True)
class FlagSearch:
    """Dispatches are tuned under the flags of `winner`, whose speed-up was raced.

    A spec cannot configure a data-tiled build, so such a build is no winner. If it is faster still,
    it is the `rival`, which the tuned build has to beat.
    """

    trials: tuple[FlagTrial, ...]
    winner: str
    speedup: float
    interval: tuple[float, float] | None
    rival: str | None

    def flags_of(self, name: str) -> tuple[str, ...]:
        return next(each.flags for each in self.trials if each.name == name)


def search_flags(
    model: Model, builder: ModelBuilder, runs: Sequence[ModelRun], settings: Settings
) -> FlagSearch:
    digests = [call.digest for run in runs for call in run.calls]
    if not digests or isinstance(builder.default, CandidateError):
        reason = runs[0].not_run or f"the default build fails. {builder.default}"
        raise InputError(f"Searching flags needs a model that runs, and {reason}.")
    workload = FlagChoices(
        model=model,
        with_data_tiling=True,
        kept=builder.recipe.kept,
        load=builder.loader(runs),
        data_hash=fingerprint(digests, builder.parameters),
        checked_against="reference" if all(e.has_expected_outputs for e in runs) else "default",
    )
    devices, jobs = builder.devices, min(settings.jobs or default_jobs(), _BUILDS_AT_A_TIME)
    if settings.cluster is None:
        devices = local_group([devices.device], jobs, Patience.within(settings.time_seconds))
    winner, result = _tune(workload, devices, settings)
    by_name, rival = {each.config["choice"]: each for each in result.trials}, None
    if DATA_TILING in workload.choices[winner]:
        rival = winner
        winner, result = _tune(replace(workload, with_data_tiling=False), devices, settings)
    trials = tuple(
        FlagTrial(
            name=name,
            flags=flags,
            time_ms=trial.time_ms,
            failure=None if trial.time_ms else f"{trial.status}: {trial.log}",
        )
        for name, flags in workload.choices.items()
        if (trial := by_name.get(name))
    )
    speedup, interval = result.speedup or 1.0, result.interval
    return FlagSearch(trials=trials, winner=winner, speedup=speedup, interval=interval, rival=rival)


def _tune(
    workload: FlagChoices, devices: DeviceGroup, settings: Settings
) -> tuple[str, TuneResult]:
    """Every choice is tried, since the user's budget and starts are for the dispatches."""
    settings = replace(
        settings,
        sampler="exhaustive",
        budget=None,
        time=None,
        until_converged=False,
        start=(),
        # The usual limit on a build is meant for one kernel.
        timeout=settings.timeout or TIMEOUT_SECONDS,
    )
    try:
        result = TuningTask(workload, devices, settings).tune(settings.start_budget())
    except BaselineError as error:
        raise NoResultError(f"{_DEFAULT_FAILS} {error.cause}") from None
    if not (result.best and result.speedup):
        raise NoResultError(f"{_DEFAULT_FAILS} {result.trials[0].log}")
    return str(result.best.config["choice"]), result
