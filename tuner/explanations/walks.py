"""Turns evidence into the steps from a start to the winner, and says what they show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import cast

from tiletune.common.speedups import NO_GAIN
from tiletune.db.records import Trial
from tiletune.explanations import advice
from tiletune.explanations.evidence import Evidence, Gain, are_twins
from tiletune.explanations.records import Advice, Walk, WalkStep
from tiletune.explanations.route import Route
from tiletune.spaces.config import Config, is_compilers_choice
from tiletune.spaces.occupancy import occupancy

# A step's parameters, its gain, and the loss if it is undone.
Move = tuple[Sequence[str], Gain, Gain | None]


@dataclass(frozen=True, kw_only=True)
class Subject:
    """What is to be explained. `start` is the user's, in place of the default.

    `searched` are the trials that a sampler chose, in order, and `legal` counts its configs.
    `is_editable` says that the lists of values are the user's own.
    """

    winner: Config
    default: Config | None
    start: Config | None = None
    searched: Sequence[Trial] = ()
    legal: int = 0
    is_editable: bool = True


@dataclass(frozen=True)
class Origin:
    """A walk begins with one config, or with a compiler's choice and then one of the space."""

    configs: Sequence[Config]
    note: str


def find_origin(subject: Subject, stored: Evidence) -> Origin:
    if subject.start:
        return Origin([subject.start], "as given")
    default = None if subject.default is None else stored.passed(stored.point(subject.default))
    if is_compilers_choice(subject.winner):
        return Origin([subject.winner], "the default")
    if default and not is_compilers_choice(default.config):
        return Origin([default.config], "the default")
    ours = [each for each in stored.valued if not is_compilers_choice(each.config)]
    rivals = [each for each in ours if each.config != subject.winner] or ours
    if default:
        level = stored.log_loss(default)
        nearest = min(rivals, key=lambda each: abs(stored.log_loss(each) - level))
        return Origin([default.config, nearest.config], "the default")
    lack = "no default is known" if subject.default is None else "the default has no result"
    # A search dwells near its winner, so the median of its trials is no typical config.
    if len(subject.searched) < subject.legal:
        for first in (each.config for each in subject.searched):
            if first != subject.winner and stored.passed(stored.point(first)):
                return Origin([first], f"the search's first, since {lack}")
    median = sorted(ours, key=stored.log_loss)[len(ours) // 2]
    return Origin([median.config], f"the median of {len(ours):,} that passed, since {lack}")


def route_of(subject: Subject, origin: Origin, evidence: Evidence) -> Route:
    return Route(evidence, evidence.point(origin.configs[-1]), evidence.point(subject.winner))


def make_walk(subject: Subject, origin: Origin, timed: Evidence, stored: Evidence) -> Walk:
    """`timed` has passing trials of the origin and the winner. It may be `stored` itself."""
    route = route_of(subject, origin, timed)
    begin = [cast(Trial, timed.passed(timed.point(each))) for each in origin.configs]
    steps = [replace(_step(timed, begin[0], note=origin.note), is_start=True)]
    if len(begin) > 1:
        note = (
            "The default has no parameters, so the walk goes on from the trial nearest its result."
        )
        steps.append(_step(timed, begin[1], timed.gain(*begin), note=note))
    last, moves = begin[-1], list[Move]()
    winner = cast(Trial, timed.passed(route.winner))
    for before, after in pairwise(route.measured()):
        trial = cast(Trial, timed.passed(route.point(after)))
        names = [name for name in route.winner if name in after - before]
        gain, lesser = timed.gain(last, trial), timed.passed(route.without(names))
        undone = timed.gain(lesser, winner) if lesser else None
        note = "It builds and launches the same code." * are_twins(last, trial)
        step = replace(
            _step(timed, trial, gain, route.why_together(before, after) if names[1:] else note),
            changes={name: (route.start[name], route.winner[name]) for name in names},
            undone=undone.ratio if undone else None,
            undone_interval=undone.ratio_interval if undone else None,
        )
        steps.append(step)
        moves.append((names, gain, undone))
        last = trial
    whole = timed.gain(begin[0], winner)
    causes, why = _causes(subject, whole, moves)
    return Walk(
        objective=str(timed.objective),
        steps=tuple(steps),
        gain=whole.ratio if steps[1:] else None,
        interval=whole.ratio_interval,
        causes=causes,
        why=why,
        advice=_advice(subject, winner, timed, stored),
        tried=min(len(stored.trials), subject.legal or len(stored.trials)),
        legal=subject.legal,
    )


def _step(evidence: Evidence, trial: Trial, gain: Gain | None = None, note: str = "") -> WalkStep:
    return WalkStep(
        config=trial.config,
        time_ms=cast(float, trial.time_ms),
        value=cast(float, evidence.value(trial)),
        gain=gain.ratio if gain else None,
        interval=gain.ratio_interval if gain else None,
        resources=trial.resources,
        occupancy=occupancy(evidence.setup.target, trial.resources),
        note=note,
    )


def _causes(subject: Subject, whole: Gain, moves: Sequence[Move]) -> tuple[tuple[str, ...], str]:
    """A step counts if it gains over half of the whole, or if undoing it would lose that much.

    Where two parameters pay only together, the first one's step shows nothing.
    """
    if not moves and subject.winner == subject.default:
        return (), f"The default stays: {NO_GAIN}."
    if not moves:
        return (), "No other trial lies on the way, so no parameter can be named."
    if not whole.is_proven:
        return (), "These measurements prove no gain of the winner over the start."
    if len(moves) == 1 and len(names := moves[0][0]) > 1:
        return (), f"The gain comes from {_listed(names)}, which could not be told apart."
    main, others = list[Sequence[str]](), list[str]()
    for names, *gains in moves:
        proven = [each.factor for each in gains if each and each.is_proven]
        if max(proven, default=0) > math.sqrt(whole.factor):
            main.append(names)
        elif proven:
            others += names
    if causes := tuple(name for names in main for name in names):
        shown = math.prod(gain.factor for names, gain, _ in moves if names in main)
        verb = "comes from" if shown > math.sqrt(whole.factor) else "depends on"
        return causes, f"Most of the gain {verb} {_listed(causes)}{_relation(main, moves)}."
    if others:
        return (), f"No one step brings most of the gain. Some comes from {_listed(others)}."
    return (), "No one step has a proven gain."


def _relation(main: Sequence[Sequence[str]], moves: Sequence[Move]) -> str:
    if len(main) == 1:
        return ", which could not be told apart" * (len(main[0]) > 1)
    earlier = ((gain, undone) for names, gain, undone in moves if names in main[:-1])
    return " together" * any(_needs_later_steps(*each) for each in earlier)


def _needs_later_steps(gain: Gain, undone: Gain | None) -> bool:
    """Whether a step brings under half of what it is worth to the winner, beyond the noise.

    Independent effects keep their ratio if they multiply, and their amount if they add.
    """
    if not (undone and undone.is_proven):
        return False
    if gain.interval and undone.interval and gain.interval[1] >= undone.interval[0]:
        return False
    return gain.factor < math.sqrt(undone.factor) and gain.amount < undone.amount / 2


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _advice(
    subject: Subject, winner: Trial, timed: Evidence, stored: Evidence
) -> tuple[Advice, ...]:
    if stop := advice.bandwidth_advice(winner, stored):
        return (stop,)
    # If the finals kept the default, what the search took for a gain was none.
    searched = () if subject.winner == subject.default else subject.searched
    found = (
        *(() if timed is stored else advice.rival_advice(winner, timed)),
        *advice.edge_advice(winner, timed, stored, is_editable=subject.is_editable),
        *advice.search_advice(stored, searched, subject.legal),
    )
    return tuple(sorted(found, key=lambda each: not each.is_proven))
