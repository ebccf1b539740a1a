"""Times a whole model against its default build, and compares the outputs."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tiletune.backends.interface import Candidate, CandidateError
from tiletune.backends.iree.spec import SpecEntry
from tiletune.common.display import Shown
from tiletune.common.errors import BaselineError, InputError
from tiletune.execution.estimates import typical_time
from tiletune.execution.runner import Disqualified
from tiletune.iree.builds import ModelBuilder
from tiletune.iree.runs import ModelRun
from tiletune.spaces.deviations import Deviation

log = logging.getLogger("tiletune")

# Each step of the search for a harmful entry builds the whole model.
_MAX_BISECTION_BUILDS = 12


@dataclass(frozen=True, kw_only=True)
class WholeModel(Shown):
    """One function on one set of inputs. `interval` is the 95% interval of the speed-up.

    Without a gain, the times are equal. `not_run` says why the function could not be timed, and
    `failure` how the tuned build broke it. `checked_against` is `expected` or `default`, and
    `other_sizes` names the further sizes at which it was compared with the default build.
    `unchecked` says why that comparison could not tell a wrong build from a right one.
    `default_errors` and `tuned_errors` say how far each float output is from the expected one.
    """

    entries: int
    function: str = ""
    inputs: str = ""
    default_ms: float | None = None
    tuned_ms: float | None = None
    interval: tuple[float, float] | None = None
    checked_against: str | None = None
    other_sizes: tuple[str, ...] = ()
    not_run: str | None = None
    failure: str | None = None
    unchecked: str = ""
    default_errors: Mapping[str, Deviation] = field(default_factory=dict)
    tuned_errors: Mapping[str, Deviation] = field(default_factory=dict)

    @property
    def speedup(self) -> float | None:
        return self.default_ms / self.tuned_ms if self.default_ms and self.tuned_ms else None


def is_faster(
    builder: ModelBuilder,
    runs: Sequence[ModelRun],
    rival: Candidate | CandidateError,
    tuned: Candidate | CandidateError,
) -> bool:
    if isinstance(rival, CandidateError) or isinstance(tuned, CandidateError):
        return False
    with builder.executor(runs) as executor:
        race = executor.race([tuned, rival], 0).result()
    return not isinstance(race, Disqualified) and race.winner == 1


def check_whole(
    builder: ModelBuilder,
    runs: Sequence[ModelRun],
    flags: tuple[str, ...],
    entries: Mapping[str, SpecEntry],
) -> tuple[list[WholeModel], dict[str, str]]:
    """A winner that is right by itself may still break the model. Also returns those, with why."""

    def time_with(chosen: Collection[SpecEntry]) -> list[WholeModel]:
        is_tuned = chosen or flags != builder.recipe.flags
        tuned = builder.build(flags, chosen) if is_tuned else None
        return [_time_run(builder, run, tuned, len(chosen)) for run in runs]

    results = time_with(entries.values())
    if not (entries and any(each.failure for each in results)):
        return results, {}
    ran = [run for run, each in zip(runs, results, strict=True) if run.calls and not each.not_run]
    harmful = _harmful_entries(builder, ran, flags, entries)
    return time_with([entry for name, entry in entries.items() if name not in harmful]), harmful


def _time_run(
    builder: ModelBuilder, run: ModelRun, tuned: Candidate | CandidateError | None, entries: int
) -> WholeModel:
    """With no tuned build, only the default is timed."""
    result = WholeModel(
        entries=entries,
        function=run.function,
        inputs=run.inputs,
        default_errors=run.default_errors,
        tuned_errors=builder.errors(run, tuned) if tuned else {},
    )
    if isinstance(default := builder.default, CandidateError):
        return replace(result, not_run=run.not_run or f"the default build fails. {default}")
    if isinstance(tuned, CandidateError):
        return replace(result, failure=str(tuned))
    if run.not_run:
        return replace(result, not_run=run.not_run)
    try:
        with builder.executor([run]) as executor:
            race = executor.race([default, tuned] if tuned else [default], 0).result()
    except BaselineError as error:
        # Its advice, to give another default config, makes no sense for a model.
        return replace(result, not_run=f"the default build fails. {error.cause}")
    except InputError as error:
        return replace(result, not_run=str(error))
    if isinstance(race, Disqualified):
        if race.number:
            return replace(result, failure=str(race.error))
        return replace(result, not_run=f"the default build fails. {race.error}")
    skipped = race.checks.skipped_inputs if race.checks else {}
    return replace(
        result,
        default_ms=typical_time(race.baseline_samples or race.winner_samples),
        tuned_ms=typical_time(race.winner_samples),
        interval=race.interval,
        checked_against="expected" if run.has_expected_outputs else "default",
        unchecked=race.checks.unchecked if race.checks else "",
        other_sizes=tuple(call.sizes for call in run.calls[1:] if call.name not in skipped),
    )


def _harmful_entries(
    builder: ModelBuilder,
    runs: Sequence[ModelRun],
    flags: tuple[str, ...],
    entries: Mapping[str, SpecEntry],
) -> dict[str, str]:
    """Given that all of them together fail, those without which the rest pass, with the failure.

    The search may be cut short, so it clears the first entries first.
    """
    log.warning("The spec breaks the whole model. Looking for the entries that are to blame.")
    names = list(entries)
    half = len(names) // 2
    waiting = [each for each in (names[half:], names[:half]) if each]
    passed: list[str] = []
    harmful = {}
    for _ in range(_MAX_BISECTION_BUILDS):
        if not waiting:
            break
        batch = waiting.pop()
        build = builder.build(flags, [entries[name] for name in (*passed, *batch)])
        if (failure := builder.failure(runs, build)) is None:
            passed += batch
        elif len(batch) == 1:
            harmful[batch[0]] = f"it breaks the whole model. {failure}"
        else:
            waiting += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
    doubtful = "it may break the whole model, and the search for those that do was cut short."
    return harmful | {name: doubtful for batch in waiting for name in batch}
