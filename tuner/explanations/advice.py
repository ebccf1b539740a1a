"""What to try next. Each piece of advice rests on measurements, and gives them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from tiletune.common.errors import InputError
from tiletune.db.records import Trial
from tiletune.explanations.evidence import Evidence, Gain, Point
from tiletune.explanations.records import Advice, is_informative
from tiletune.explanations.route import broken_rules
from tiletune.sampling.stopping import StoppingRule
from tiletune.spaces.config import Value
from tiletune.spaces.objective import BANDWIDTH, COPY_BANDWIDTH, TIME_METRIC, format_number
from tiletune.spaces.space import Rule, Space

Number = int | float

# Where the winner has no measured neighbour, this many leading trials must share its value.
_LEADERS = 3
_MIN_SEARCH = 8
_WORTH_A_TRY = 1.05
_NEAR_COPY = 0.9
# Arrays this many times the size of the cache come from memory, even if the cache is warm.
_BEYOND_CACHE = 4


@dataclass(frozen=True)
class Edge:
    """A parameter that the winner cannot take further.

    Its list ends, or `rule` refuses `further`, or the trial `failed` has that value. `inners` are
    the winner with each value on the other side that may pass, the nearest first.
    """

    name: str
    further: Number
    is_listed: bool
    rule: Rule | None
    failed: Trial | None
    inners: Sequence[Point]

    @property
    def inner(self) -> Point:
        return self.inners[0]


def find_edges(evidence: Evidence, winner: Point) -> Iterator[Edge]:
    for name, value in winner.items():
        values = _sizes(evidence, name)
        for ordered in (values, values[::-1]) if value in values else ():
            place = ordered.index(cast(Number, value))
            is_listed = place + 1 < len(ordered)
            further = ordered[place + 1] if is_listed else _beyond(ordered)
            if further is None:
                continue
            outer = {**winner, name: further}
            broken, failed = _refusals(evidence.space, outer), _failed(evidence, outer)
            if broken is None or (is_listed and not (broken or failed)):
                continue
            inners = [{**winner, name: each} for each in reversed(ordered[:place])]
            inners = [
                each
                for each in inners
                if not (broken_rules(evidence.space, each) or _failed(evidence, each))
            ]
            if inners:
                yield Edge(name, further, is_listed, next(iter(broken), None), failed, inners)


def _refusals(space: Space | None, point: Point) -> list[Rule] | None:
    """None where a rule or a derived value is not written for its values, so it cannot exist."""
    try:
        return broken_rules(space, point)
    except (InputError, ArithmeticError, LookupError, ValueError):
        return None


def _failed(evidence: Evidence, point: Point) -> Trial | None:
    return None if evidence.passed(point) else evidence.find(point)


def _sizes(evidence: Evidence, name: str) -> list[Number]:
    """A parameter's values in order, if they are amounts. Flags and 0, 1, 2 name alternatives."""
    values: set[Value | None]
    if evidence.space:
        values = {v for each in evidence.space.parameters if each.name == name for v in each.values}
    else:
        values = {evidence.point(each.config).get(name) for each in evidence.trials} - {None}
    if not all(type(each) in (int, float) for each in values):
        return []
    ordered = sorted(cast(set[Number], values))
    return [] if ordered == list(range(len(ordered))) or len(ordered) < 2 else ordered


def _beyond(ordered: Sequence[Number]) -> Number | None:
    """The value that would continue a list, which may fall or rise. None where sizes end, at 1."""
    *_, before, last = ordered
    # Negative amounts go on as their magnitudes do. A lone -1 is usually a code, such as "all".
    if last < 0 and (last != -1 or before < 0):
        mirrored = _beyond([-each for each in ordered])
        return mirrored and -mirrored
    is_whole = all(isinstance(each, int) for each in ordered)
    doubles = is_whole and all(e <= 0 or cast(int, e).bit_count() == 1 for e in ordered)
    if last > before:
        return 2 * last if doubles and last > 0 else round(2 * last - before, 12)
    if last <= (1 if is_whole else 0):
        return None
    if not doubles and 2 * last > before:
        return round(2 * last - before, 12)
    return last // 2 if is_whole else last / 2


def _gain_towards(
    edge: Edge, winner: Point, timed: Evidence, stored: Evidence
) -> tuple[str, bool] | None:
    """How the winner gains over the inner value, if it seems to, and whether that is proven.

    Where the two took turns, their trials count for nothing.
    """
    inner = edge.inner[edge.name]

    def gain_over(point: Point) -> Gain | None:
        for evidence in (timed, stored):
            if (theirs := evidence.passed(point)) and (ours := evidence.passed(winner)):
                return evidence.gain(theirs, ours)
        return None

    if not (gain := gain_over(edge.inner)):
        gain = _gain_among_leaders(edge, winner, stored)
        return (f"{gain} over the best trial with {inner}", True) if gain else None
    if gain.is_proven:
        return f"{gain} over {inner}", True
    # On a noisy machine, silence would read as proof that going further has nothing to gain.
    # But noise alone often shows a gain, so the parameter must be proven to gain in this direction.
    if gain.factor > _WORTH_A_TRY and gain.interval and is_informative(gain.interval):
        for point in edge.inners[1:]:
            if (trend := gain_over(point)) and trend.is_proven:
                proven = f"a proven {trend} over {point[edge.name]}"
                return f"{proven}, and an unproven {gain} over {inner}", False
    return None


def _gain_among_leaders(edge: Edge, winner: Point, stored: Evidence) -> Gain | None:
    inner, ranked = edge.inner[edge.name], sorted(stored.valued, key=stored.log_loss)
    values = [stored.point(each.config).get(edge.name) for each in ranked]
    if inner not in values or values[:_LEADERS] != [winner[edge.name]] * _LEADERS:
        return None
    gain = stored.gain(ranked[values.index(inner)], ranked[0])
    return gain if gain.is_proven else None


def edge_advice(
    winner: Trial, timed: Evidence, stored: Evidence, *, is_editable: bool
) -> Iterator[Advice]:
    """`is_editable` says that the lists of values are the user's own."""
    point = stored.point(winner.config)
    for edge in find_edges(stored, point):
        if not (found := _gain_towards(edge, point, timed, stored)):
            continue
        gain, is_proven = found
        verb = "is still" if is_proven else "may still be"
        name, value, rule = edge.name, cast(Number, point[edge.name]), edge.rule
        among = "in its list" if stored.space else "that was tried"
        end = f"is the {'largest' if edge.further > value else 'smallest'} value {among}, and "
        text = f"{name}={value} {'' if edge.is_listed else end}{verb} gaining: {gain}."
        space = stored.space
        # A rule that reads other parameters too may allow the value in another config.
        is_barred = rule and space and space.parameters_behind(rule.reads) == {name}
        if is_editable and not (edge.is_listed or is_barred or edge.failed):
            text += f" Extend the list, as with {edge.further}, and tune again."
        if rule:
            text += "" if is_barred else _way_round(edge, rule, point, stored)
            where = "" if is_barred else " beside the winner's other values"
            text += f" The rule {rule.name} refuses {edge.further}{where}: {rule.reason}"
        elif edge.failed:
            text += f" But with {edge.further} it {stored.fault(edge.failed)}."
        elif not is_editable:
            text += " The list is built in."
        yield Advice(
            "failure" if edge.failed and not rule else "rule" if edge.is_listed else "list_end",
            text,
            name,
            rule.name if rule else None,
            is_proven,
        )


def _way_round(edge: Edge, rule: Rule, winner: Point, stored: Evidence) -> str:
    """The nearest value of one other parameter that makes the refused value legal."""
    space = cast(Space, stored.space)
    others = space.parameters_behind(rule.reads) - {edge.name}
    for other in (name for name in space.names if name in others):
        now = cast(Number, winner[other])
        for value in sorted(_sizes(stored, other), key=lambda each: abs(each - now)):
            point = {**winner, edge.name: edge.further, other: value}
            if _refusals(space, point) == [] and not _failed(stored, point):
                values = _sizes(stored, edge.name)
                end = ", the end of the list," * (edge.further in (values[0], values[-1]))
                side = "smaller" if value < now else "larger"
                return f" {edge.further}{end} would fit with a {side} {other}, such as {value}."
    return ""


def search_advice(stored: Evidence, searched: Sequence[Trial], legal: int) -> Iterator[Advice]:
    """`searched` are the trials that a sampler chose, in order, of `legal` configs."""
    tried = len(stored.trials)
    if tried >= legal:
        return
    if late := _late_gain(stored, searched):
        yield Advice(
            "still_gaining",
            f"The search was still gaining: {late}. "
            f"Continue it with --budget {min(2 * tried, legal)}.",
        )
        return
    rule = StoppingRule(legal)
    for trial in stored.trials:
        rule.record(stored.cost(trial))
    if not rule.converged():
        yield Advice(
            "not_converged",
            f"Only {tried:,} of {legal:,} configs were tried, and the search has not converged, "
            "so a better one may remain. Continue it with --until-converged.",
        )


def _late_gain(stored: Evidence, searched: Sequence[Trial]) -> str | None:
    if len(searched) < _MIN_SEARCH:
        return None
    recent = len(searched) // 4
    earlier, later = (
        min((e for e in part if stored.value(e) is not None), key=stored.log_loss, default=None)
        for part in (searched[:-recent], searched[-recent:])
    )
    if earlier and later and (gain := stored.gain(earlier, later)).is_proven:
        return f"{gain} in the last {recent} of its {len(searched)} trials"
    return None


def rival_advice(winner: Trial, timed: Evidence) -> Iterator[Advice]:
    """`timed` took turns with the winner."""
    rival = min(timed.valued, key=timed.log_loss)
    gain = timed.gain(winner, rival)
    if gain.is_proven:
        ours, theirs = (timed.point(each.config) for each in (winner, rival))
        changes = ", ".join(f"{n}={e}" for n, e in theirs.items() if ours.get(n) != e)
        other = f"With {changes}, the winner" if changes else "The default"
        yield Advice(
            "better_config",
            f"{other} did better here: {gain}. Tune again, and the finals will decide.",
        )


def bandwidth_advice(winner: Trial, stored: Evidence) -> Advice | None:
    """A CPU's driver may copy on one core, and a warm cache is faster than any copy."""
    setup, rate = stored.setup, winner.metrics.get(BANDWIDTH)
    copy = next(filter(None, (each.metrics.get(COPY_BANDWIDTH) for each in stored.trials)), None)
    is_about_speed = stored.objective.metric in (TIME_METRIC, BANDWIDTH)
    if not (rate and copy and is_about_speed) or setup.device_kind in ("cpu", "emulated"):
        return None
    moved_bytes = rate * cast(float, winner.time_ms) * 1e6
    is_cached = setup.timing == "warm" and moved_bytes < _BEYOND_CACHE * setup.target.cache_bytes
    if is_cached or rate < _NEAR_COPY * copy:
        return None
    return Advice(
        "bandwidth",
        f"Stop here: the winner moves {format_number(rate)} GB/s, which is {rate / copy:.0%} of "
        "what a copy does on this device. Only moving fewer bytes would gain much.",
    )
