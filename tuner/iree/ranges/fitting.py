"""Chooses ranges by racing configs against the compiler's choice, and narrows them where they lose.

Each step proposes the box that gains most and holds no known loss. It is then raced at its own
extremes. A loss there changes the next proposal, and a box with none becomes a range.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tiletune.iree.ranges.boxes import Box, best_box
from tiletune.iree.ranges.legal_boxes import Offer
from tiletune.spaces.shapes import Shape

# The logarithm of a speed-up, by the number of an offer.
Gains = dict[int, float]
# A config that broke a build or gave a wrong result may do so at any other shape.
UNSOUND = -math.inf
# Takes a shape, the number of a kind of example, and offers. It leaves out what it cannot time.
Judge = Callable[[Shape, int, Mapping[int, Offer]], Gains]

_SURVEYED_SHAPES, _GAP_SHAPES, _INNER_SHAPES, _SCORED_SHAPES = 9, 5, 3, 12
_MAX_ALIGNED_AXES = _MAX_MENDS = 3
# One pass ends with this many new ranges, or proposals that lost.
_RANGES_PER_PASS, _LOSSES_PER_PASS = 3, 20
# A smaller gain is not worth an entry, and a smaller lead may be noise.
_WORTHWHILE = math.log(1.05)
_RACES_TO_GIVE_UP = 5
# The corner of the sweep's bounds may be far larger than any shape that was swept.
_MAX_WORK_RATIO = 8
# Each proposal that loses makes the next keep this much further from all losses. In small steps,
# the proposals would run out before any box had passed.
_CAUTION = 1.15


@dataclass(frozen=True)
class Chosen:
    """`offer` is a number among the offers, and `aligned` is as in `Box.aligned`."""

    offer: int
    box: Box
    aligned: int
    overrides: bool

    @property
    def priority(self) -> tuple[bool, int]:
        """A config that suits ragged shapes is seldom the best at aligned ones."""
        return self.overrides, self.aligned


@dataclass(kw_only=True)
class RangeFitter:
    """`table` has what is known of each shape, and `ranges` the first to match first.

    Each of the `kinds` of example is raced in every range. A judge that only builds `is_blind`, and
    the gains are then those that the table began with.
    """

    offers: Sequence[Offer]
    swept: Sequence[Shape]
    judge: Judge
    kinds: int
    is_blind: bool = False
    table: dict[Shape, Gains] = field(default_factory=dict)
    ranges: list[Chosen] = field(default_factory=list)
    _races: int = 0
    _raced: dict[tuple[int, Shape], set[int]] = field(default_factory=dict)
    _unsound: set[int] = field(default_factory=set)
    _outdone: set[int] = field(default_factory=set)
    _to_mend: set[int] = field(default_factory=set)

    def fit(self) -> None:
        hull = Box.around(self.swept)
        self._survey(hull, _SURVEYED_SHAPES)
        for number, offer in enumerate(self.offers):
            if number in self._surveyed() and len(self._gains_of(number)) < _INNER_SHAPES:
                self._survey(offer.box, _INNER_SHAPES)
        # Aligned shapes come first: models have most of those, and configs seldom lose there.
        for aligned in self._alignments():
            self._survey(hull.aligned(aligned), _GAP_SHAPES)
            self._add_ranges(aligned, overrides=False)
            self._mend()
        self._add_ranges(0, overrides=True)
        self._mend()

    def _mend(self) -> None:
        """A range that has lost a later race is gone, and narrower ones take its place."""
        for _ in range(_MAX_MENDS):
            wanted, self._to_mend = sorted(self._to_mend, reverse=True), set()
            for aligned in wanted:
                self._add_ranges(aligned, overrides=False)

    def score(self) -> tuple[list[Shape], int]:
        """Races fresh shapes, and returns them with the number that lost and narrowed a range."""
        shapes = [e for e in self._drawn(Box.around(self.swept), "score") if e not in self.table]
        losses = 0
        for shape in shapes[:_SCORED_SHAPES]:
            while (chosen := self.chosen_at(shape)) and (chosen.offer, shape) not in self._raced:
                self._race(shape, {chosen.offer})
                losses += bool(self._to_mend)
                self._mend()
        return shapes[:_SCORED_SHAPES], losses

    def prune(self) -> None:
        """Drops each range whose shapes would get the same config from a later one."""
        for place, each in reversed(list(enumerate(self.ranges))):
            for later in self.ranges[place + 1 :]:
                if later.offer != each.offer:
                    break
                if each.box.lies_in(later.box):
                    del self.ranges[place]
                    break

    def chosen_at(self, shape: Shape) -> Chosen | None:
        return next((each for each in self.ranges if shape in each.box), None)

    def gain_at(self, shape: Shape) -> float | None:
        """That of the ranges so far. None where the one that takes the shape was not timed."""
        chosen = self.chosen_at(shape)
        return self.table.get(shape, {}).get(chosen.offer) if chosen else 0.0

    def _alignments(self) -> list[int]:
        most = min(len(self.swept[0]), _MAX_ALIGNED_AXES)
        return list(dict.fromkeys([most, most - 1, 0]))

    def _is_near_sweep(self, shape: Shape) -> bool:
        return math.prod(shape) <= _MAX_WORK_RATIO * max(map(math.prod, self.swept))

    def _drawn(self, box: Box, seed: str) -> list[Shape]:
        return list(filter(self._is_near_sweep, box.draws(8 * _SCORED_SHAPES, seed)))

    def _sound(self) -> list[int]:
        return [each for each in range(len(self.offers)) if each not in self._unsound]

    def _surveyed(self) -> list[int]:
        return [each for each in self._sound() if each not in self._outdone]

    def _gains_of(self, offer: int) -> dict[Shape, float]:
        return {shape: gains[offer] for shape, gains in self.table.items() if offer in gains}

    def _race(self, shape: Shape, offers: set[int], kind: int | None = None) -> None:
        kind = self._races % self.kinds if kind is None else kind
        self._races += 1
        gains = self.judge(shape, kind, {each: self.offers[each] for each in sorted(offers)})
        known = self.table.setdefault(shape, {})
        known |= {each: min(gain, known.get(each, gain)) for each, gain in gains.items()}
        self._unsound |= {each for each, gain in gains.items() if gain == UNSOUND}
        for each in offers:
            self._raced.setdefault((each, shape), set()).add(kind)
        lost = [
            each
            for each in self.ranges
            if each.offer in self._unsound or (shape in each.box and known.get(each.offer, 0) < 0)
        ]
        self.ranges = [each for each in self.ranges if each not in lost]
        # One that overrides has replaced those that lay within it.
        self._to_mend |= {
            a for e in lost for a in self._alignments() if e.overrides or a == e.aligned
        }

    def _survey(self, box: Box, count: int) -> None:
        """A box is proposed only around a known gain, so this looks where no range is yet."""
        gaps = [
            e for e in self._drawn(box, "survey") if e not in self.table and not self.chosen_at(e)
        ]
        for shape in () if self.is_blind else gaps[:count]:
            if legal := {each for each in self._surveyed() if shape in self.offers[each].box}:
                self._race(shape, legal)
            for number in sorted(self._surveyed(), key=lambda e: sum(self._gains_of(e).values())):
                gains = self._gains_of(number)
                leads = (gain - self._best_other(number, each) for each, gain in gains.items())
                if len(gains) >= _RACES_TO_GIVE_UP and max(leads) < _WORTHWHILE:
                    self._outdone.add(number)

    def _best_other(self, offer: int, shape: Shape) -> float:
        others = self.table[shape].items()
        return max([0.0, *(g for e, g in others if e != offer and e in self._surveyed())])

    def _add_ranges(self, aligned: int, *, overrides: bool) -> None:
        """One that `overrides` goes first, and so must beat the ranges that it hides too."""
        added = losses = streak = 0
        while added < _RANGES_PER_PASS and losses < _LOSSES_PER_PASS:
            if not (chosen := self._proposal(aligned, streak, overrides)):
                return
            if not self._passes(chosen):
                losses, streak = losses + 1, streak + 1
                continue
            kept = [e for e in self.ranges if not (overrides and e.box.lies_in(chosen.box))]
            ranges = [chosen, *kept] if overrides else [*kept, chosen]
            self.ranges = sorted(ranges, key=lambda each: each.priority, reverse=True)
            added, streak = added + 1, 0

    def _proposal(self, aligned: int, streak: int, overrides: bool) -> Chosen | None:
        leads = {
            offer: {e: self._lead(offer, e, (overrides, aligned)) for e in self._gains_of(offer)}
            for offer in self._sound()
        }
        for margin in (_CAUTION**each for each in range(streak, -1, -1)):
            found = [
                (best[0], Chosen(offer, best[1], aligned, overrides))
                for offer, known in leads.items()
                if (
                    best := best_box(
                        self.offers[offer].box.aligned(aligned),
                        known,
                        margin=margin,
                        least=_WORTHWHILE * (1 + overrides),
                        allows=self._is_near_sweep,
                    )
                )
            ]
            if found:
                return max(found, key=lambda each: each[0])[1]
        return None

    def _lead(self, offer: int, shape: Shape, priority: tuple[bool, int]) -> float | None:
        """What a new range would gain at this shape. None if it must leave the shape out."""
        gain, rival = self.table[shape].get(offer), self.chosen_at(shape)
        if gain is None or gain < 0:
            return 0.0 if gain is None else None
        overrides, _ = priority
        if not overrides:
            return 0.0 if rival and rival.priority >= priority else gain
        if not rival or (present := self.gain_at(shape)) is None:
            return 0.0
        return None if gain < present - _WORTHWHILE else gain - present

    def _passes(self, chosen: Chosen) -> bool:
        for shape, kind in self._still_to_race(chosen):
            rival = self.chosen_at(shape) if chosen.overrides and not self.is_blind else None
            self._race(shape, {chosen.offer, rival.offer} if rival else {chosen.offer}, kind)
            if self._lead(chosen.offer, shape, chosen.priority) is None:
                return False
        return True

    def _still_to_race(self, chosen: Chosen) -> Iterator[tuple[Shape, int | None]]:
        """Small shapes come first: they cost least, and lose most often."""
        offer, box = chosen.offer, chosen.box
        inner = [each for each in self._gains_of(offer) if each in box]
        missing = _INNER_SHAPES - len(set(inner).difference(box.extremes(), self.swept))
        shapes = dict.fromkeys(
            [*box.extremes(), *box.draws(_INNER_SHAPES, "inner") * (missing > 0)]
        )
        waiting = (each for each in shapes if (offer, each) not in self._raced)
        yield from ((each, None) for each in sorted(waiting, key=math.prod))
        done = (kinds for (e, shape), kinds in self._raced.items() if e == offer and shape in box)
        for kind in sorted(set(range(self.kinds)).difference(*done)):
            yield box.awkward(box.low), kind
