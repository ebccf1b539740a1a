"""Measures a walk. Each config on it gets an ordinary trial, and then all of them take turns."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import cast

from tiletune.common.errors import InputError, NoResultError
from tiletune.db.records import Trial, config_key, now
from tiletune.execution.runner import Disqualified
from tiletune.explanations.advice import find_edges
from tiletune.explanations.evidence import Evidence, InterleavedEvidence, Point
from tiletune.explanations.records import Walk
from tiletune.explanations.walks import Origin, Subject, find_origin, make_walk, route_of
from tiletune.search.finals import build_candidates
from tiletune.search.run import TuningRun
from tiletune.spaces.config import Config, format_config
from tiletune.spaces.objective import BANDWIDTH

# Where configs on the way keep failing, the walk makes do with those that have passed.
_MAX_DETOURS = 8


def measure_walk(run: TuningRun, subject: Subject) -> Walk:
    """A config that fails is stored as failed, and the walk goes round it."""
    history = run.history
    if (winner := history.find(subject.winner)) and BANDWIDTH in winner.metrics:
        run.extras = replace(run.extras, copy_bandwidth=not run.setup.is_recorded)
    while True:
        run.measure([each for each in (subject.default, subject.start, subject.winner) if each])
        _require_passes(run, subject)
        origin = find_origin(subject, _evidence(run))
        points = _measure_route(run, subject, origin)
        stored = _evidence(run)
        trials = {config_key(e.config): e for e in map(stored.passed, points) if e}
        if timed := _interleaved(run, stored, list(trials.values())):
            return replace(make_walk(subject, origin, timed, stored), timed_at=now())


def _evidence(run: TuningRun) -> Evidence:
    history = run.history
    return Evidence(run.setup, history.ranking.objective, history.trials, run.program.space)


def _require_passes(run: TuningRun, subject: Subject) -> None:
    history = run.history
    for config in filter(None, (subject.winner, subject.start)):
        trial = cast(Trial, history.find(config))
        if history.ranking.value(trial) is not None:
            continue
        fault = _evidence(run).fault(trial)
        fault += f": {trial.log}" if trial.log and not trial.time_ms else "."
        if config is subject.start:
            raise InputError(f"The walk cannot start at {format_config(config)}, which {fault}")
        raise NoResultError(
            f"The winner of {run.setup.title} is withdrawn, so tune it again. "
            f"{format_config(config)} now {fault}"
        )


def _measure(run: TuningRun, points: Iterable[Point]) -> list[Point]:
    """Returns those that are legal."""
    space = run.program.space
    legal = [each for each in points if cast(Config, each) in space]
    run.measure([space.complete(cast(Config, each)) for each in legal])
    return legal


def _measure_route(run: TuningRun, subject: Subject, origin: Origin) -> list[Point]:
    """The steps, the winner with each of them undone, and its neighbours that advice rests on."""
    stored = _evidence(run)
    route = route_of(subject, origin, stored)
    inners = [each.inner for each in find_edges(stored, route.winner)]
    beside = _measure(run, [*(route.without([name]) for name in route.names), *inners])
    for _ in range(_MAX_DETOURS if route.names else 0):
        route = replace(route, evidence=_evidence(run))
        planned = [route.point(each) for each in route.planned(run.program.space)]
        if all(map(route.evidence.passed, planned)):
            break
        _measure(run, planned)
    way = replace(route, evidence=_evidence(run)).measured()
    beside += _measure(run, (route.without(after - before) for before, after in pairwise(way)))
    return [*map(stored.point, origin.configs), *map(route.point, way), *beside]


def _interleaved(run: TuningRun, stored: Evidence, trials: Sequence[Trial]) -> Evidence | None:
    """None if one of them fails now."""
    ranking, executor = run.history.ranking, run.executor()
    distinct = {ranking.identity(each): each for each in trials}
    rivals = list(distinct.values())
    contest = ranking.contest(rivals, breaks_ties=False)
    built = build_candidates(run.program, executor, rivals)
    turns = (
        executor.alternate(built, contest.scoring).result() if isinstance(built, list) else built
    )
    if isinstance(turns, Disqualified):
        run.history.disqualify(rivals[turns.number], turns.error, "when a winner was explained")
        return None
    columns = {config_key(e.config): list(distinct).index(ranking.identity(e)) for e in trials}
    timed = [
        ranking.remeasured(each, turns.times_ms[column], turns.watts.get(column))
        for each, column in zip(trials, columns.values(), strict=True)
    ]
    # A metric may have no value at the new time. That config then keeps what it had.
    timed = [
        e if ranking.value(e) is not None else old for e, old in zip(timed, trials, strict=True)
    ]
    return InterleavedEvidence(stored, timed, columns, turns, contest)
