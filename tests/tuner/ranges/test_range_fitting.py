"""The choice of ranges, against invented speed-ups whose truth is known at every shape."""

import math
import random

import pytest

from tiletune.iree.ranges.boxes import Box, Span
from tiletune.iree.ranges.fitting import UNSOUND, RangeFitter
from tiletune.iree.ranges.forms import Setting
from tiletune.iree.ranges.legal_boxes import Offer

SWEPT = [(32, 64, 64), (512, 2048, 2048)]
HULL = Box.around(SWEPT)
SHAPES = HULL.draws(600, "the tests")


def fitted(*truths, swept=SWEPT, kinds=1):
    """Each truth gives one config's speed-up from a shape and a kind of example."""
    raced = []

    def judge(shape, kind, offers):
        raced.append((shape, kind))
        found = {number: truths[number](*shape, kind) for number in offers}
        return {number: math.log(each) if each else UNSOUND for number, each in found.items()}

    offers = [Offer(Setting({"number": n}, True), Box.around(swept)) for n in range(len(truths))]
    fitter = RangeFitter(offers=offers, swept=swept, judge=judge, kinds=kinds)
    fitter.fit()
    fitter.score()
    fitter.prune()
    return fitter, raced


def speedups(fitter, *truths):
    chosen = ((fitter.chosen_at(each), each) for each in SHAPES)
    return [truths[c.offer](*shape, 0) if c else 1.0 for c, shape in chosen]


def test_a_config_that_always_wins_takes_the_whole_sweep_and_was_raced_in_its_corners():
    fitter, raced = fitted(lambda *_: 1.5)
    assert [each.box for each in fitter.ranges] == [HULL]
    shapes = {shape for shape, _ in raced}
    assert {(32, 64, 64), (47, 79, 79), (511, 79, 2047), (511, 2047, 2047)} <= shapes
    assert all(each in HULL for each in shapes)


@pytest.mark.parametrize(
    "wins",
    [
        lambda m, n, k: m >= 100,
        lambda m, n, k: n % 16 == 0,
        lambda m, n, k: n % 16 == 0 or n > 700,
        lambda m, n, k: m * n > 30_000,
        lambda m, n, k: k < 1100 and m % 16 == 0,
    ],
)
def test_a_range_narrows_to_where_it_wins_and_keeps_over_half_of_that(wins):
    def truth(m, n, k, kind):
        return 1.6 if wins(m, n, k) else 0.7

    found = speedups(fitted(truth)[0], truth)
    assert min(found) == 1
    assert found.count(1.6) > 0.5 * sum(wins(*each) for each in SHAPES)


def test_a_range_that_loses_a_later_race_is_narrowed_and_not_forgotten():
    def truth(m, n, k, kind):
        """Only the search for ragged ranges meets the aligned shapes that lose."""
        is_ragged = m % 16 or n % 16
        return 0.7 if (is_ragged and n < 768) or (m == 32 and 64 < n <= 192) else 1.6

    fitter, _ = fitted(truth)
    assert all(map(fitter.chosen_at, [(128, 384, 384), (288, 512, 512), (512, 2048, 64)]))


def test_each_config_gets_the_shapes_at_which_it_is_best():
    truths = (lambda m, *_: 2.0 if m < 100 else 1.2), (lambda m, *_: 1.2 if m < 100 else 2.0)
    found = speedups(fitted(*truths)[0], *truths)
    assert found.count(2.0) > 0.85 * len(found)


def test_a_config_that_fails_anywhere_gets_no_range_at_all():
    fitter, _ = fitted(lambda m, n, k, _: 0 if m * n * k > 2**30 else 3.0, lambda *_: 1.2)
    assert {each.offer for each in fitter.ranges} == {1}


def test_a_loss_in_one_form_counts_against_all():
    fitter, raced = fitted(lambda m, n, k, kind: 0.5 if kind == 3 else 1.5, kinds=4)
    assert fitter.ranges == []
    assert 3 in {kind for _, kind in raced}


def test_a_config_that_never_wins_is_given_up_soon():
    fitter, raced = fitted(lambda *_: 0.8)
    assert fitter.ranges == []
    assert len(raced) < 10


def test_a_range_stays_near_the_work_that_was_swept():
    swept = [(16, 4096, 512), (4096, 16, 512), (64, 64, 512)]
    fitter, raced = fitted(lambda *_: 1.5, swept=swept)
    shapes = [*(each.box.high for each in fitter.ranges), *(shape for shape, _ in raced)]
    assert max(map(math.prod, shapes)) <= 8 * 16 * 4096 * 512
    assert all(map(fitter.chosen_at, [(16, 2048, 512), (2048, 16, 512)]))


def test_a_box_proposes_only_its_own_shapes_and_can_leave_out_any():
    rng = random.Random(0)
    for _ in range(200):
        bounds = (sorted(rng.sample(range(1, 300), 2)) for _ in range(rng.randint(1, 5)))
        steps = (rng.choice([1, 1, 4, 16, 48]) for _ in range(5))
        spans = (Span(a * s, b * s, s) for (a, b), s in zip(bounds, steps, strict=False))
        box = Box(tuple(spans))
        shapes = [*box.extremes(), *box.draws(6, "seed")]
        assert all(each in box for each in shapes)
        for narrower in box.without(shapes[-1]):
            assert shapes[-1] not in narrower
            assert narrower.low in box
            assert narrower.high in box
