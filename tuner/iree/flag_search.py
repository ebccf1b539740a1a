"""Races whole-model builds under a short list of the compiler's own choices."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any

from tiletune.backends.interface import Candidate, CandidateError
from tiletune.backends.iree.compiler import describe_build
from tiletune.backends.iree.flags import is_data_tiled
from tiletune.common.errors import InputError, NoResultError
from tiletune.common.hashing import fingerprint
from tiletune.execution.estimates import typical_time
from tiletune.execution.executor import Executor
from tiletune.execution.runner import Disqualified
from tiletune.iree.builds import ModelBuilder
from tiletune.iree.runs import ModelRun
from tiletune.iree.whole import default_failure
from tiletune.spaces.verification import as_bytes

log = logging.getLogger("tiletune")

DEFAULT = "default"
# A first time is rough, so builds up to this much slower than the fastest go on to the race.
_WITHIN_REACH = 1.15
# A build of a large model takes gigabytes of memory, and uses all cores for part of its time.
_BUILDS_AT_A_TIME = 2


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
    speedup: float = 1.0
    interval: tuple[float, float] | None = None
    rival: str | None = None

    def flags_of(self, name: str) -> tuple[str, ...]:
        return next(each.flags for each in self.trials if each.name == name)

    def as_document(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def of_document(cls, document: Mapping[str, Any]) -> "FlagSearch":
        trials = (FlagTrial(**e | {"flags": tuple(e["flags"])}) for e in document["trials"])
        interval = document["interval"] and tuple(document["interval"])
        return cls(**{**document, "trials": tuple(trials), "interval": interval})


def search_basis(
    builder: ModelBuilder, runs: Sequence[ModelRun], choices: Mapping[str, Sequence[str]]
) -> str:
    """A hash of all that a search's outcome depends on."""
    device, calls = builder.devices.device, [call for run in runs for call in run.calls]
    answers = [each for call in calls for each in call.case.expected.values()]
    arrays = [each for call in calls for each in call.case.inputs.values()]
    return fingerprint(
        builder.source_hash,
        builder.kept,
        describe_build(device.target, builder.flags),
        [device.name, device.driver, device.target.compute_units],
        [repr((call.signature, call.case.compared)) for call in calls],
        [repr((each.rtol, each.tolerance)) for each in answers],
        builder.parameters,
        dict(choices),
        *(as_bytes(each).data for each in (*arrays, *(answer.values for answer in answers))),
    )


def search_flags(
    builder: ModelBuilder, runs: Sequence[ModelRun], choices: Mapping[str, tuple[str, ...]]
) -> FlagSearch:
    if not any(run.calls for run in builder.runnable(runs)):
        reason = builder.runnable(runs)[0].not_run
        raise InputError(f"Searching flags needs a model that runs, and {reason}.")
    log.info("Building the model with each of: %s.", "; ".join(choices))
    with ThreadPoolExecutor(_BUILDS_AT_A_TIME) as threads:
        built = threads.map(lambda flags: builder.build(builder.flags + flags), choices.values())
        builds = {DEFAULT: builder.default, **dict(zip(choices, built, strict=True))}
    try:
        with builder.executor(runs) as executor:
            trials = _time_roughly(executor, builds, choices)
            return _race(executor, builds, trials)
    except InputError as error:
        raise NoResultError(f"No flags can be searched, as {default_failure(error)}") from None


def _time_roughly(
    executor: Executor,
    builds: Mapping[str, Candidate | CandidateError],
    choices: Mapping[str, tuple[str, ...]],
) -> dict[str, FlagTrial]:
    trials = {}
    for name, build in builds.items():
        is_built = isinstance(build, Candidate)
        outcome = executor.measure(build, None).result().outcome if is_built else build  # type: ignore[arg-type]
        flags = choices.get(name, ())
        if isinstance(outcome, list):
            trials[name] = FlagTrial(name=name, flags=flags, time_ms=typical_time(outcome))
        elif name == DEFAULT:
            raise InputError(f"\n{outcome}")
        else:
            trials[name] = FlagTrial(name=name, flags=flags, failure=str(outcome))
    return trials


def _race(
    executor: Executor,
    builds: Mapping[str, Candidate | CandidateError],
    trials: dict[str, FlagTrial],
) -> FlagSearch:
    while True:
        times = {name: each.time_ms for name, each in trials.items() if each.time_ms}
        tunable = {name: ms for name, ms in times.items() if not is_data_tiled(trials[name].flags)}
        reach = _WITHIN_REACH * min(tunable.values())
        distinct: dict[str, tuple[str, Candidate]] = {}
        for name, build in builds.items():
            is_close = name == DEFAULT or tunable.get(name, 2 * reach) <= reach
            if is_close and isinstance(build, Candidate):
                distinct.setdefault(build.digest, (name, build))
        names, candidates = zip(*distinct.values(), strict=True)
        race = executor.race(candidates, 0).result() if len(names) > 1 else None
        if not isinstance(race, Disqualified):
            break
        if not race.number:
            raise InputError(f"\n{race.error}")
        loser = trials[names[race.number]]
        trials[loser.name] = FlagTrial(name=loser.name, flags=loser.flags, failure=str(race.error))
    winner, speedup = DEFAULT, 1.0
    if race and race.baseline_samples:
        winner = names[race.winner]
        speedup = typical_time(race.baseline_samples) / typical_time(race.winner_samples)
    tiled = (name for name in times.keys() - tunable.keys() if times[name] < times[winner])
    return FlagSearch(
        trials=tuple(trials.values()),
        winner=winner,
        speedup=speedup,
        interval=race.interval if race else None,
        rival=min(tiled, key=times.__getitem__, default=None),
    )
