"""Which shapes a config earns, where a condition on the shape says whether it is right."""

import math

import numpy as np
import pytest

from tiletune.selectors.probe_shapes import next_probes
from tiletune.selectors.reach import Reach

LINE, SQUARES = [(16384,), (65536,)], [(256, 256), (512, 512)]
CUBES = [(64, 64, 64), (128, 128, 128)]


def probe(tuned, is_right):
    outcomes = dict.fromkeys(tuned, True)
    while shapes := next_probes(tuned, outcomes):
        outcomes |= {shape: is_right(*shape) for shape in shapes}
    passed, failed = ([s for s, e in outcomes.items() if e is kind] for kind in (True, False))
    return Reach.earned(tuned, passed, failed), outcomes


def serves(reach, shape):
    return bool(reach and reach.within(shape) & reach.fits(shape))


def samples(rank):
    """Small, round and ragged extents in equal parts."""
    random = np.random.default_rng(rank)
    sizes = np.exp2(random.uniform(0, (19, 12, 9)[rank - 1], (3000, rank))).astype(int)
    units = random.choice([1, 1, 2, 4, 16, 64, 256], (3000, 1))
    shapes = [tuple(each) for each in (-(-sizes // units) * units).tolist()]
    return shapes + [(each[0],) * rank for each in shapes]


@pytest.mark.parametrize("tuned", [LINE, SQUARES, CUBES, [(64, 4096), (4096, 64)], [(1000, 3)]])
def test_a_right_config_earns_every_shape_up_to_the_largest_and_none_far_beyond(tuned):
    rank, most = len(tuned[0]), max(map(math.prod, tuned))
    reach, outcomes = probe(tuned, lambda *_: True)
    assert len(outcomes) - len(tuned) <= 19 + 2 * rank
    longest = np.max(tuned, axis=0)
    inside = [e for e in samples(rank) if (e <= longest).all() and math.prod(e) <= most]
    assert len(inside) > 100
    assert all(serves(reach, each) for each in inside)
    for axis in range(rank):
        assert any(each[axis] > 2**16 for each in outcomes)
    assert not serves(reach, tuple((64 * longest).tolist()))


@pytest.mark.parametrize(
    ("tuned", "is_right", "guard", "served"),
    [
        (LINE, lambda n: n % 4 == 0, ["n % 4 == 0"], (20004,)),
        (LINE, lambda n: n % 4096 == 0, ["n % 4096 == 0"], (3 * 4096,)),
        (LINE, lambda n: n % 2 == 0 or n == 1, ["n % 2 == 0"], (300,)),
        (LINE, lambda n: n % 8 == 0 or n < 8, ["n % 8 == 0"], (304,)),
        (LINE, lambda n: n <= 65536, [], (20001,)),
        (LINE, lambda n: n >= 64, [], (20001,)),
        ([(960,), (1920,)], lambda n: n % 48 == 0, ["n % 48 == 0"], (48 * 7,)),
        ([(258,), (514,)], lambda n: n % 16 == 2, ["n % 16 == 2"], (98,)),
        (LINE, lambda n: n & (n - 1) == 0, ["n & (n - 1) == 0"], (32768,)),
        (SQUARES, lambda n, m: n == m, ["n == m"], (301, 301)),
        (SQUARES, lambda n, m: n <= m, ["n <= m"], (301, 400)),
        (SQUARES, lambda n, m: m % 32 == 0, ["m % 32 == 0"], (301, 96)),
        (
            SQUARES,
            lambda n, m: n == m and n % 64 == 0,
            ["n % 64 == 0", "m % 64 == 0", "n == m"],
            (320, 320),
        ),
        (SQUARES, lambda n, m: n * m <= 2**18, [], (301, 400)),
        (SQUARES, lambda n, m: n < 2**16, [], (301, 40000 // 301)),
        ([(256, 64), (512, 64)], lambda n, m: m == 64, [], (301, 64)),
        (CUBES, lambda n, m, k: k % 8 == 0, ["k % 8 == 0"], (31, 77, 40)),
    ],
)
def test_a_simple_condition_becomes_the_guard(tuned, is_right, guard, served):
    reach, outcomes = probe(tuned, is_right)
    assert [text for _, text in reach.pattern.conditions(served, "nmk"[: len(served)])] == guard
    assert serves(reach, served)
    assert all(is_right(*each) for each in samples(len(served)) if serves(reach, each))
    assert len(outcomes) < 25 * len(served) + 45


@pytest.mark.parametrize(
    ("tuned", "is_right"),
    [
        (LINE, lambda n: n % 4 or n % 64 == 0),
        (LINE, lambda n: n % 4 != 2),
        *((LINE, lambda n, rest=rest: n % 8 != rest) for rest in range(1, 8)),
        (LINE, lambda n: n % 512 or n % 1024 == 0),
        ([(128, 16), (256, 32)], lambda n, m: n % 32 or n % 64 == 0),
        (LINE, lambda n: -(-n // 1024) % 2 == 0),
        ([*CUBES, (128, 64, 96)], lambda n, m, k: -(-k // 16) % 2 == 0),
        ([*CUBES, (128, 64, 96)], lambda n, m, k: -(-m // 8) % 2 == 0),
        (SQUARES, lambda n, m: n % 16 or m % 16 == 0),
        (SQUARES, lambda n, m: n % 32 == 0 or m % 32 == 0),
    ],
)
def test_what_no_simple_condition_explains_is_not_served(tuned, is_right):
    reach, _ = probe(tuned, lambda *shape: bool(is_right(*shape)))
    assert all(is_right(*each) for each in samples(len(tuned[0])) if serves(reach, each))


def test_shapes_that_rules_refuse_lead_to_others_that_they_allow():
    reach, _ = probe(SQUARES, lambda n, m: (m % 16 == 0 and n <= 5000) or None)
    assert serves(reach, (1, 16))
    assert serves(reach, (4001, 16))
    assert not serves(reach, (5001, 16))
