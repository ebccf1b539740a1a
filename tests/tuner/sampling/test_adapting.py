"""The search suits itself to the space: ends or middle, ridges, and regions that fail."""

import math

import numpy as np
import pytest

from tests.tuner.sampling.landscapes import drive, trial_of
from tiletune.sampling.layout import Layout
from tiletune.sampling.posterior import scores_of
from tiletune.sampling.proposer import Leads, Proposer
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.space import Parameter, Space

SIZES = (16, 32, 64, 128, 256, 512)
GRID = enumerate_legal(Space(tuple(Parameter(name, SIZES) for name in "abcde")))


def searches(measure, budget, legal=GRID):
    return [drive(Proposer(legal, seed=seed), measure, budget) for seed in range(5)]


@pytest.mark.parametrize("optimum", [(512,) * 5, (16,) * 5, (512, 16, 512, 16, 512), (64,) * 5])
def test_the_ends_of_ranges_are_found_as_soon_as_their_middles(optimum):
    def measure(config):
        pairs = zip(config.values(), optimum, strict=True)
        return 1 + sum(math.log2(value / best) ** 2 for value, best in pairs) / 8

    assert np.mean([min(map(measure, each)) for each in searches(measure, 20)]) < 1.1


def test_two_parameters_move_together_along_a_ridge():
    def measure(config):
        """Larger tiles are faster, but only with as many more warps."""
        others = sum(abs(math.log2(config[name] / 64)) for name in "cde")
        return (1 + 64 / config["a"]) * (1 + others / 4) * (1 if config["a"] == config["b"] else 5)

    found = [min(each, key=measure) for each in searches(measure, 60)]
    assert [(each["a"], each["b"]) for each in found] == [(512, 512)] * 5


def test_a_long_search_keeps_out_of_corners_that_fail():
    def measure(config):
        volume = math.prod(config.values())
        return None if volume > 2**33 else 1 + abs(math.log2(volume) - 29)

    assert np.mean([measure(each) is None for each in GRID.sample(500)]) > 0.35
    late = [config for each in searches(measure, 80) for config in each[35:]]
    assert np.mean([measure(each) is None for each in late]) < 0.08


def test_the_best_of_a_users_list_is_refined_first():
    starts = GRID.sample(6, seed=1)
    proposer = Proposer(GRID, leads=Leads(starts=len(starts)))
    for place, config in enumerate(starts):
        proposer.tell(trial_of(config, 1.0 + place))
    proposed = np.array([GRID.codec.encode(each) for each in drive(proposer, lambda _: 9.0, 10)])
    assert Layout(GRID.space).is_near(proposed, GRID.codec.encode(starts[0])).all()


def test_a_step_follows_the_order_of_the_values_and_not_of_their_list():
    space = Space((Parameter("x", (8, 64, 16, 32)), Parameter("kind", ("a", "b", "c"))))
    codes = np.array([(1, 0), (2, 2), (3, 2), (1, 1)])
    assert Layout(space).is_near(codes, (0, 0)).tolist() == [True, True, False, False]


def test_a_rate_that_is_maximised_scores_as_its_time_does():
    times = np.array([2.0, 1.0, math.nan, 1.01, 30.0])
    assert scores_of(-1 / times) == pytest.approx(scores_of(times), nan_ok=True)
    assert np.argsort(-scores_of(times - 1.01)).tolist() == [1, 3, 0, 4, 2]


def test_failures_at_random_do_not_keep_the_search_from_a_corner():
    def measure(config):
        if np.random.default_rng(list(config.values())).random() < 0.5:
            return None
        return 1 + sum(math.log2(512 / value) for value in config.values()) / 2

    found = [min(filter(None, map(measure, each))) for each in searches(measure, 50)]
    assert np.median(found) == min(filter(None, map(measure, GRID.sample(len(GRID)))))


@pytest.mark.parametrize("broken", [{"a": (32, 128)}, {"kind": ("q", "r")}])
def test_values_that_always_fail_are_given_up(broken):
    kinds = Parameter("kind", tuple("pqrst"))
    legal = enumerate_legal(Space((*GRID.space.parameters[:3], kinds)))

    def measure(config):
        if any(config[name] in values for name, values in broken.items()):
            return None
        return 1 + sum(abs(math.log2(config[name] / 64)) for name in "abc")

    late = [config for each in searches(measure, 45, legal) for config in each[25:]]
    assert np.mean([measure(each) is None for each in late]) < 0.1
