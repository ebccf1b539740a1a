"""Times, intervals and verdicts under a clock that ticks, as a GPU's event timer does."""

import random

import numpy as np
import pytest

from tests.stand_ins.clock import Clock, Machine, score
from tiletune.common.speedups import describe_interval
from tiletune.execution import race
from tiletune.execution.estimates import estimate_time, typical_time
from tiletune.execution.race import run_race, time_together
from tiletune.execution.timing import collect_samples

TICKING = Machine(tick_us=1.024)


def require_good_verdicts(found):
    assert found.covered >= 0.92
    assert found.found >= 0.95
    assert found.false_gains <= 0.02


@pytest.mark.slow
def test_races_of_short_kernels_on_a_disturbed_device():
    machine = Machine(tick_us=1.024, drift=True, outliers=0.02)
    require_good_verdicts(score(machine, races=100, seed=500))


@pytest.mark.slow
@pytest.mark.parametrize("tick_us", [0, 0.5, 1.024])
@pytest.mark.parametrize(("noise", "outliers"), [(0.002, 0), (0.03, 0.05)])
def test_races_at_each_tick_and_noise(tick_us, noise, outliers):
    machine = Machine(tick_us=tick_us, noise=noise, drift=bool(outliers), outliers=outliers)
    require_good_verdicts(score(machine, races=200, seed=501))


@pytest.mark.parametrize("true_us", [3.0, 3.072, 3.3, 3.6, 4.0, 12.5, 25.0])
def test_the_typical_time_lies_between_the_ticks_and_ignores_interruptions(true_us):
    clock = Clock(Machine(tick_us=1.024, outliers=0.02), [true_us], random.Random(0))
    assert typical_time([clock() for _ in range(5000)]) * 1e3 == pytest.approx(true_us, rel=0.015)


@pytest.mark.parametrize(
    ("samples", "typical"),
    [([0.1], 0.1), ([0.1] * 7, 0.1), ([1, 2], 1.5), ([1, 50, 1], 1), ([9, 2, 2, 70, 2], 2)],
)
def test_the_typical_time_of_few_launches(samples, typical):
    assert typical_time(samples) == typical


def test_launches_that_all_read_one_tick_leave_a_doubt():
    assert estimate_time([0.005] * 12).interval[1] > 0.0051


def test_the_search_tells_apart_kernels_that_share_a_tick():
    rng = random.Random(0)
    errors = [
        typical_time(collect_samples(Clock(TICKING, [true_us], rng), None)) * 1e3 / true_us - 1
        for true_us in np.linspace(3, 25, 100)
    ]
    assert np.sqrt(np.mean(np.square(errors))) < 0.015


def test_a_fine_clock_needs_no_more_launches_for_a_short_kernel():
    assert len(collect_samples(Clock(Machine(), [3], random.Random(0)), None)) < 10


def test_an_interrupted_first_launch_does_not_drop_a_short_kernel():
    launches = iter([0.050] + [0.010] * 100)
    assert typical_time(collect_samples(lambda: next(launches), 0.011)) == 0.010


def test_short_kernels_timed_together_keep_their_ratios():
    true_us = [3.2, 3.35, 3.5, 5.0]
    times = time_together(Clock(TICKING, true_us, random.Random(0)), 4)
    assert np.array(times) * 1e3 == pytest.approx(true_us, rel=0.03)


def test_a_recorded_ratio_is_exact():
    assert run_race([0.008, 0.004, 0.005].__getitem__, 3, 0).interval == pytest.approx((2, 2))


def test_on_a_cpu_a_gain_within_the_drivers_own_work_leaves_the_default():
    def winner(true_us):
        return run_race(Clock(Machine(), true_us, random.Random(0)), 2, 0, on_cpu=True).winner

    assert (winner([3.15, 3.0]), winner([4.0, 3.0]), winner([26.0, 25.0])) == (0, 1, 1)


def test_a_slow_host_gets_no_overtime(monkeypatch):
    monkeypatch.setattr(race, "_OVERTIME_SECONDS", -1)
    result = run_race(Clock(TICKING, [3.5, 3.5], random.Random(0)), 2, 0)
    assert len(result.winner_samples) < 300


def test_an_interval_that_missed_the_threshold_is_not_rounded_up_to_it():
    assert describe_interval((1.008, 1.125)).endswith("1.00x to 1.13x")
    assert describe_interval((1.13, 1.13)).endswith("1.13x to 1.13x")
