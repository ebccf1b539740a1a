"""Finds the widest boxes in which a config keeps every rule, and is written the same.

A rule asks that a tile divide an extent, or that some size stay within a limit. So each axis is
widened by itself, first in its multiple and then in its bounds, and then the whole is checked.
"""

import bisect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from tiletune.iree.ranges.boxes import Box, Span
from tiletune.iree.ranges.forms import Forms, Setting
from tiletune.spaces.config import Config
from tiletune.spaces.shapes import Shape

_CHECKED_SHAPES = 120


@dataclass(frozen=True)
class Offer:
    """A setting, and a box in which it is legal. Whether it is fast there is still open."""

    setting: Setting
    box: Box


def offers_of(forms: Forms, configs: Sequence[Config], swept: Sequence[Shape]) -> list[Offer]:
    hull = Box.around(swept)
    # Large shapes come first, since a rule is likelier to refuse a small one.
    seeds = sorted(swept, key=math.prod, reverse=True)
    offers: list[Offer] = []
    for setting in _settings(configs):
        for seed in seeds:
            written = forms.written(setting, seed)
            known = (each for each in offers if seed in each.box)
            if written and all(forms.written(each.setting, seed) != written for each in known):
                offers.append(Offer(setting, _widest(forms, setting, seed, hull)))
    return offers


def _settings(configs: Sequence[Config]) -> Iterator[Setting]:
    for config in configs:
        yield Setting(config, ragged=True)
        # A config that won where nothing remained has not chosen what to do with a remainder.
        if config.get("remainder") == "mask":
            yield Setting(config | {"remainder": "peel"}, ragged=True)
        yield Setting(config, ragged=False)


def _widest(forms: Forms, setting: Setting, seed: Shape, hull: Box) -> Box:
    def holds(shape: Shape) -> bool:
        return forms.written(setting, shape) == forms.written(setting, seed)

    def holds_along(axis: int, extent: int) -> bool:
        shape = (*seed[:axis], extent, *seed[axis + 1 :])
        return holds(shape) and forms.moves_one_loop(seed, shape)

    spans = (_span(partial(holds_along, n), seed[n], each) for n, each in enumerate(hull.spans))
    box = Box(tuple(spans))
    while True:
        shapes = (*box.corners(), *box.extremes(), *box.draws(_CHECKED_SHAPES, "rules"))
        if (broken := next((each for each in shapes if not holds(each)), None)) is None:
            return box
        box = _towards(seed, box, broken)


def _span(holds: Callable[[int], bool], seed: int, limits: Span) -> Span:
    for step in (
        each for each in range(1, min(seed, limits.high - limits.low) + 1) if seed % each == 0
    ):
        below = range(seed - step, limits.low - 1, -step)
        above = range(seed + step, limits.high + 1, step)
        low, high = (_furthest(holds, each) or seed for each in (below, above))
        if low < high:
            return Span(low, high, step)
    return Span(seed, seed)


def _furthest(holds: Callable[[int], bool], extents: range) -> int | None:
    if not (extents and all(map(holds, extents[:2]))):
        return None
    if holds(extents[-1]):
        return extents[-1]
    return extents[bisect.bisect_left(extents, True, key=lambda each: not holds(each)) - 1]


def _towards(seed: Shape, box: Box, broken: Shape) -> Box:
    """Halves the distance along the axis on which the broken shape lies furthest from the seed."""
    axis = max(range(len(seed)), key=lambda each: abs(math.log(broken[each] / seed[each])))
    span, middle = box.spans[axis], math.sqrt(broken[axis] * seed[axis])
    narrower = span.within(high=middle) if broken[axis] > seed[axis] else span.within(low=middle)
    assert narrower
    return box.with_span(axis, narrower)
