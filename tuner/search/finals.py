"""Chooses the finalists of a search, and turns their race into a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tiletune.backends.interface import Candidate, CandidateError, Program
from tiletune.common.hashing import fingerprint
from tiletune.db.records import Trial, Verdict, config_key
from tiletune.execution.estimates import typical_time
from tiletune.execution.executor import Executor
from tiletune.execution.runner import Disqualified, Finals
from tiletune.search.history import TrialHistory
from tiletune.search.ranking import Contest, Ranking
from tiletune.spaces.config import Config
from tiletune.spaces.objective import POWER
from tiletune.spaces.outcomes import Checks

# Times from the search were taken minutes apart, so the true best may be some way down the list.
_MIN_FINALISTS, _MAX_FINALISTS = 3, 8
_WITHIN_REACH = 1.15
# A kernel that is only meant for positive numbers fails some sets of inputs in every config.
_MAX_WITNESSES_TRIED = 64


def basis_of(history: TrialHistory, default: Config | None) -> str:
    """A hash of the trials that a verdict rests on. The finals are held again if it changes."""
    ranking, passed = history.ranking, [trial for trial in history.trials if trial.time_ms]
    if ranking.is_by_time:
        return fingerprint(sorted(config_key(trial.config) for trial in passed), default)
    return fingerprint({config_key(trial.config): ranking.cost(trial) for trial in passed}, default)


def decide(
    program: Program,
    executor: Executor,
    history: TrialHistory,
    earlier: Verdict | None,
    starts: Sequence[Config] = (),
) -> Verdict | None:
    """None if no config passes. The best of the user's `starts` is always a finalist."""
    earlier_winner = earlier.best_config if earlier else None
    witnesses: list[Config] = []
    while finalists := _finalists(history, program.default, earlier_winner, starts, witnesses):
        baseline = 0 if finalists[0].config == program.default else None
        contest = history.ranking.contest(finalists, breaks_ties=True)
        built = build_candidates(program, executor, finalists)
        outcome = (
            executor.race(built, baseline, contest.scoring).result()
            if isinstance(built, list)
            else built
        )
        if isinstance(outcome, Disqualified):
            history.disqualify(finalists[outcome.number], outcome.error)
            continue
        history.readings += outcome.readings
        tried = [*witnesses, *(each.config for each in finalists)]
        witness = _find_witness(program, executor, history, outcome.unproven, tried)
        if witness is None:
            return _verdict(program, history, finalists, contest, outcome)
        witnesses.append(witness)
    return None


def _find_witness(
    program: Program,
    executor: Executor,
    history: TrialHistory,
    unproven: Sequence[str],
    tried: Sequence[Config],
) -> Config | None:
    """A slower config that passes one of the sets of inputs which all the finalists fail."""
    if not unproven:
        return None
    others = [each for each in history.ranking.ranked(history.trials) if each.config not in tried]
    for trial in others[:: len(others) // _MAX_WITNESSES_TRIED + 1]:
        built = build_candidates(program, executor, [trial])
        checks = executor.check(built[0]).result() if isinstance(built, list) else None
        if isinstance(checks, Checks) and {*unproven} & {*checks.other_inputs}:
            return trial.config
    return None


def _verdict(
    program: Program,
    history: TrialHistory,
    finalists: Sequence[Trial],
    contest: Contest,
    outcome: Finals,
) -> Verdict:
    ranking, interval = history.ranking, outcome.interval

    def in_finals(number: int, samples: Sequence[float]) -> Trial:
        watts = outcome.watts.get(number)
        return ranking.remeasured(finalists[number], typical_time(samples), watts)

    best = in_finals(outcome.winner, outcome.winner_samples)
    default = in_finals(0, outcome.baseline_samples) if outcome.baseline_samples else None
    is_tie = contest.is_exact and default and ranking.cost(default) == ranking.cost(best)
    gain_interval = None
    if interval and contest.scoring and not contest.is_exact:
        gain_interval = interval[0] ** (1 / contest.exponent), interval[1] ** (1 / contest.exponent)
    # The default may lead alone, and its rival then raced with a handicap.
    has_tied_rival = sum(ranking.cost(each) == ranking.cost(best) for each in finalists) > 1
    return Verdict(
        best_config=best.config,
        best_ms=typical_time(outcome.winner_samples),
        best_samples_ms=outcome.winner_samples,
        default_config=program.default,
        default_ms=default.time_ms if default else None,
        interval=interval if ranking.is_by_time or (is_tie and has_tied_rival) else None,
        basis=basis_of(history, program.default),
        checks=outcome.checks,
        objective=str(ranking.objective),
        best_metrics=best.metrics,
        default_metrics=default.metrics if default else {},
        gain_interval=gain_interval,
    )


def with_todays_metrics(verdict: Verdict, history: TrialHistory) -> Verdict:
    """A stored verdict with its metrics worked out again, from what its finals measured."""

    def metrics(
        config: Config | None, time_ms: float | None, stored: Mapping[str, float]
    ) -> Mapping[str, float]:
        trial = history.find(config)
        if trial is None or trial.time_ms is None or time_ms is None:
            return stored
        return history.ranking.remeasured(trial, time_ms, stored.get(POWER)).metrics

    return replace(
        verdict,
        best_metrics=metrics(verdict.best_config, verdict.best_ms, verdict.best_metrics),
        default_metrics=metrics(
            verdict.default_config, verdict.default_ms, verdict.default_metrics
        ),
    )


def _finalists(
    history: TrialHistory,
    default: Config | None,
    earlier_winner: Config | None,
    starts: Sequence[Config],
    witnesses: Sequence[Config] = (),
) -> list[Trial]:
    """The default first, if it passed. No two of them are the same binary with the same value."""
    ranking = history.ranking
    if not (ranked := ranking.ranked(history.trials)):
        return []
    best_start = next((trial for trial in ranked if trial.config in starts), None)
    seeded = (history.find(default), history.find(earlier_winner), best_start)
    chosen: dict[object, Trial] = {}
    for trial in (*seeded, *map(history.find, witnesses)):
        if trial and ranking.cost(trial) is not None:
            chosen.setdefault(ranking.identity(trial), trial)
    seeded_count = len(chosen)
    if ranking.is_exact(ranked[:_MAX_FINALISTS]):
        # No other can win, so the race is among those that tie for the lead, and by time.
        ranked = [each for each in ranked if ranking.cost(each) == ranking.cost(ranked[0])]
        loss = Ranking().loss_among(ranked)
    else:
        loss = ranking.loss_among(ranked)
    for trial in ranked:
        count = len(chosen) - seeded_count
        if count >= (_MIN_FINALISTS if loss(trial) > _WITHIN_REACH else _MAX_FINALISTS):
            break
        chosen.setdefault(ranking.identity(trial), trial)
    return list(chosen.values())


def retime(
    program: Program, executor: Executor, history: TrialHistory, configs: Sequence[Config]
) -> list[float | None]:
    """Fresh, interleaved times of configs that the history has. None where one fails.

    For another objective, they are numbers whose ratios say how much worse one is than another.
    """
    ranking = history.ranking
    while True:
        found = (history.find(config) for config in configs)
        trials = [each if each and ranking.cost(each) is not None else None for each in found]
        passed = {ranking.identity(each): each for each in trials if each}
        if not (rivals := list(passed.values())):
            return [None] * len(configs)
        contest = ranking.contest(rivals, breaks_ties=False)
        built = build_candidates(program, executor, rivals)
        times = (
            executor.retime(built, contest.scoring).result() if isinstance(built, list) else built
        )
        if not isinstance(times, Disqualified):
            losses = dict(zip(passed, (e ** (1 / contest.exponent) for e in times), strict=True))
            return [losses[ranking.identity(each)] if each else None for each in trials]
        history.disqualify(rivals[times.number], times.error)


def build_candidates(
    program: Program, executor: Executor, trials: Sequence[Trial]
) -> list[Any] | Disqualified:
    recipes = [program.recipe(trial.config) for trial in trials]
    builds = [future.result() for future in [executor.build(recipe) for recipe in recipes]]
    candidates = []
    for number, (recipe, build) in enumerate(zip(recipes, builds, strict=True)):
        if isinstance(build.outcome, CandidateError):
            return Disqualified(number, build.outcome)
        candidates.append(Candidate(recipe, build.outcome))
    return candidates
