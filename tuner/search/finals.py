"""Chooses the finalists of a search, and turns their race into a verdict."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tiletune.backends.interface import Candidate, CandidateError, Program
from tiletune.common.hashing import fingerprint
from tiletune.db.records import Trial, Verdict, config_key
from tiletune.execution.estimates import typical_time
from tiletune.execution.executor import Executor
from tiletune.execution.runner import Disqualified
from tiletune.search.history import TrialHistory
from tiletune.spaces.config import Config

# Times from the search were taken minutes apart, so the true best may be some way down the list.
_MIN_FINALISTS, _MAX_FINALISTS = 3, 8
_WITHIN_REACH = 1.15


def basis_of(history: TrialHistory, default: Config | None) -> str:
    """A hash of the trials that a verdict rests on. The finals are held again if it changes."""
    passed = sorted(config_key(trial.config) for trial in history.trials if trial.time_ms)
    return fingerprint(passed, default)


def decide(
    program: Program,
    executor: Executor,
    history: TrialHistory,
    earlier: Verdict | None,
    starts: Sequence[Config] = (),
) -> Verdict | None:
    """None if no config passes. The fastest of the user's `starts` is always a finalist."""
    earlier_winner = earlier.best_config if earlier else None
    while finalists := _finalists(history, program.default, earlier_winner, starts):
        baseline = 0 if finalists[0].config == program.default else None
        built = _candidates(program, executor, finalists)
        outcome = executor.race(built, baseline).result() if isinstance(built, list) else built
        if isinstance(outcome, Disqualified):
            history.disqualify(finalists[outcome.number], outcome.error)
            continue
        history.readings += outcome.readings
        default_samples = outcome.baseline_samples
        return Verdict(
            best_config=finalists[outcome.winner].config,
            best_ms=typical_time(outcome.winner_samples),
            best_samples_ms=outcome.winner_samples,
            default_config=program.default,
            default_ms=typical_time(default_samples) if default_samples else None,
            interval=outcome.interval,
            basis=basis_of(history, program.default),
            checks=outcome.checks,
        )
    return None


def check_again(
    program: Program, executor: Executor, history: TrialHistory, stored: Verdict
) -> Verdict | None:
    """Checks a winner that was stored without checks. It keeps its place if it passes."""
    winner = history.find(stored.best_config)
    if winner:
        built = _candidates(program, executor, [winner])
        outcome = executor.race(built, None).result() if isinstance(built, list) else built
        if not isinstance(outcome, Disqualified):
            return replace(stored, checks=outcome.checks)
        history.disqualify(winner, outcome.error)
    return decide(program, executor, history, None)


def _finalists(
    history: TrialHistory,
    default: Config | None,
    earlier_winner: Config | None,
    starts: Sequence[Config],
) -> list[Trial]:
    """The default first, if it passed. No two of them are the same binary."""
    passed = [(trial.time_ms, trial) for trial in history.trials if trial.time_ms]
    passed.sort(key=lambda pair: pair[0])
    best_start = next((trial for _, trial in passed if trial.config in starts), None)
    seeded = (history.find(default), history.find(earlier_winner), best_start)
    chosen: dict[str, Trial] = {}
    for trial in seeded:
        if trial and trial.time_ms:
            chosen.setdefault(trial.digest, trial)
    seeded_count = len(chosen)
    for time_ms, trial in passed:
        count = len(chosen) - seeded_count
        out_of_reach = time_ms > _WITHIN_REACH * passed[0][0]
        if count >= (_MIN_FINALISTS if out_of_reach else _MAX_FINALISTS):
            break
        chosen.setdefault(trial.digest, trial)
    return list(chosen.values())


def retime(
    program: Program, executor: Executor, history: TrialHistory, configs: Sequence[Config]
) -> list[float | None]:
    """Fresh, interleaved times of configs that the history has. None where one fails."""
    while True:
        trials = [history.find(config) for config in configs]
        passed = list({each.digest: each for each in trials if each and each.time_ms}.values())
        built = _candidates(program, executor, passed)
        times = executor.retime(built).result() if isinstance(built, list) and built else built
        if not isinstance(times, Disqualified):
            by_digest = {each.digest: time for each, time in zip(passed, times, strict=True)}
            return [by_digest[each.digest] if each and each.time_ms else None for each in trials]
        history.disqualify(passed[times.number], times.error)


def _candidates(
    program: Program, executor: Executor, finalists: Sequence[Trial]
) -> list[Any] | Disqualified:
    recipes = [program.recipe(trial.config) for trial in finalists]
    builds = [future.result() for future in [executor.build(recipe) for recipe in recipes]]
    candidates = []
    for number, (recipe, build) in enumerate(zip(recipes, builds, strict=True)):
        if isinstance(build.outcome, CandidateError):
            return Disqualified(number, build.outcome)
        candidates.append(Candidate(recipe, build.outcome))
    return candidates
