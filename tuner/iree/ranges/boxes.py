"""Ranges of shapes, as a spec can state them: bounds and a multiple along each axis."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tiletune.spaces.shapes import Shape

# Models have extents that are multiples of these, and kernels are at their best there.
ALIGNMENTS = (16, 64)
_MAX_CORNERS = 8
_MAX_BOXES_SEARCHED = 2000
_ROUND_EXTENTS = sorted(each << power for each in (1, 3) for power in range(62))


@dataclass(frozen=True)
class Span:
    """The multiples of `step` from `low` to `high`, which are multiples too."""

    low: int
    high: int
    step: int = 1

    def __contains__(self, extent: int) -> bool:
        return self.low <= extent <= self.high and extent % self.step == 0

    def __str__(self) -> str:
        if self.low == self.high:
            return str(self.low)
        return f"{self.low}..{self.high}" + (f"+{self.step}" if self.step > 1 else "")

    def within(self, low: float = 1, high: float = math.inf, step: int = 1) -> "Span | None":
        step = math.lcm(step, self.step)
        first = math.ceil(max(low, self.low) / step) * step
        last = math.floor(min(high, self.high) / step) * step
        return Span(first, last, step) if first <= last else None

    def awkward(self, near: int) -> int:
        """An extent close by that leaves tiles their longest remainder, where there is one."""
        period = max(ALIGNMENTS[0], 2 * self.step) // self.step * self.step
        above = near // period * period + period - self.step
        return next((each for each in (above, above - period) if each in self), near)

    def draw(self, rng: random.Random, *, is_aligned: bool) -> int:
        """Small and large extents are equally likely, by their logarithms."""
        span = (is_aligned and self.within(step=rng.choice(ALIGNMENTS))) or self
        extent = math.exp(rng.uniform(math.log(span.low), math.log(span.high)))
        return round(extent / span.step) * span.step

    def without(self, extent: int, margin: float = 1.0) -> Iterator["Span"]:
        """The widest spans that lack it, with round bounds that are over `margin` times away."""
        above = next(each for each in _ROUND_EXTENTS if each > extent * margin)
        below = max((each for each in _ROUND_EXTENTS if each < extent / margin), default=0)
        return filter(None, (self.within(low=above), self.within(high=below)))


@dataclass(frozen=True)
class Box:
    spans: tuple[Span, ...]

    @classmethod
    def around(cls, shapes: Sequence[Shape]) -> "Box":
        return cls(tuple(Span(min(each), max(each)) for each in zip(*shapes, strict=True)))

    def __contains__(self, shape: Shape) -> bool:
        return all(extent in span for extent, span in zip(shape, self.spans, strict=True))

    def __str__(self) -> str:
        """As `--shape` would take it."""
        return " x ".join(map(str, self.spans))

    @property
    def low(self) -> Shape:
        return tuple(each.low for each in self.spans)

    @property
    def high(self) -> Shape:
        return tuple(each.high for each in self.spans)

    @property
    def breadth(self) -> float:
        """Ranks boxes by how many of the shapes that models have they may hold."""
        return math.prod((1 + math.log(e.high / e.low)) / e.step**0.25 for e in self.spans)

    def lies_in(self, other: "Box") -> bool:
        pairs = zip(self.spans, other.spans, strict=True)
        return all(theirs.within(mine.low, mine.high, mine.step) == mine for mine, theirs in pairs)

    def with_span(self, axis: int, span: Span) -> "Box":
        return replace(self, spans=(*self.spans[:axis], span, *self.spans[axis + 1 :]))

    def aligned(self, axes: int) -> "Box":
        """With only aligned extents along that many of the last axes, where it has any."""
        first = len(self.spans) - axes
        spans = (
            e.within(step=ALIGNMENTS[0]) if n >= first else e for n, e in enumerate(self.spans)
        )
        return Box(tuple(new or old for new, old in zip(spans, self.spans, strict=True)))

    def without(self, shape: Shape, margin: float = 1.0) -> Iterator["Box"]:
        for axis, (span, extent) in enumerate(zip(self.spans, shape, strict=True)):
            yield from (self.with_span(axis, each) for each in span.without(extent, margin))

    def corners(self) -> list[Shape]:
        return list(dict.fromkeys(itertools.product(*((e.low, e.high) for e in self.spans))))

    def awkward(self, shape: Shape) -> Shape:
        return tuple(span.awkward(e) for span, e in zip(self.spans, shape, strict=True))

    def extremes(self) -> list[Shape]:
        """Where a config is likeliest to lose: at both ends, and ragged in the corners."""
        first, *corners = self.corners()
        if len(corners) >= _MAX_CORNERS:
            corners = [*random.Random(0).sample(corners[:-1], _MAX_CORNERS - 2), corners[-1]]
        return list(dict.fromkeys([self.low, *map(self.awkward, [first, *corners]), self.high]))

    def draws(self, count: int, seed: str) -> list[Shape]:
        """In turn aligned, ragged along one axis and ragged along all. Repeats are left out."""
        rng, rank = random.Random(seed), len(self.spans)
        ragged = [((), (number // 3 % rank,), range(rank))[number % 3] for number in range(count)]
        shapes = (
            tuple(e.draw(rng, is_aligned=axis not in axes) for axis, e in enumerate(self.spans))
            for axes in ragged
        )
        return list(dict.fromkeys(shapes))


def best_box(
    widest: Box,
    leads: Mapping[Shape, float | None],
    *,
    margin: float,
    least: float,
    allows: Callable[[Shape], bool],
) -> tuple[tuple[float, float], Box] | None:
    """The box with the largest sum of leads over `least`, and of two such the broader.

    It keeps `margin` away from each shape whose lead is None, and `allows` its largest shape.
    Its merit comes with it.
    """
    losses = [shape for shape, lead in leads.items() if lead is None]
    wins = {shape: lead for shape, lead in leads.items() if lead and lead > least}
    best: tuple[tuple[float, float], Box] | None = None
    waiting, seen = [widest], set[Box]()
    while waiting and len(seen) < _MAX_BOXES_SEARCHED:
        if (box := waiting.pop()) in seen:
            continue
        seen.add(box)
        merit = sum(lead for shape, lead in wins.items() if shape in box), box.breadth
        if not merit[0] or (best and merit <= best[0]):
            continue
        too_large = None if allows(box.high) else box.high
        if loss := next((each for each in losses if each in box), None):
            waiting += box.without(loss, margin)
        elif too_large:
            waiting += box.without(too_large)
        # Among many shapes, one leads by chance.
        elif merit[0] > least * math.sqrt(sum(each in box for each in leads)):
            best = merit, box
    return best
