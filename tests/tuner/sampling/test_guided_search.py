"""The default sampler finds optima, with and without related runs."""

import numpy as np
import pytest
from scipy.stats import norm

from tests.tuner.sampling.landscapes import KERNEL, distinct, drive, kernel_time, trial_of
from tiletune.sampling import posterior
from tiletune.sampling.covariance import Covariance
from tiletune.sampling.features import Features
from tiletune.sampling.prior import encode_prior
from tiletune.sampling.proposer import Leads, Prior, Proposer
from tiletune.spaces.enumeration import enumerate_legal, sample_legal
from tiletune.spaces.space import Parameter, Rule, Space

RELATED = KERNEL.sample(150, seed=9)


def mean_best(budget, measure=kernel_time, *, in_flight=1, **options):
    """The true time of the best config proposed, over three seeds."""
    runs = [
        drive(Proposer(KERNEL, seed=seed, **options), measure, budget, in_flight=in_flight)
        for seed in range(3)
    ]
    return np.mean([min(map(kernel_time, configs)) for configs in runs])


def test_finds_the_optimum_where_random_search_does_not():
    assert mean_best(40) == 1.0
    assert mean_best(40, sampler="random") > 1.1


def test_copes_with_noise_and_outliers():
    rng = np.random.default_rng(0)

    def noisy(config):
        return kernel_time(config) * rng.lognormal(0, 0.1) * (50 if rng.random() < 0.05 else 1)

    assert mean_best(70, noisy) < 1.05


def test_finds_an_optimum_at_the_edge_of_a_region_that_fails():
    def fragile(config):
        return kernel_time(config) if config["threads"] <= 120 else None

    runs = [drive(Proposer(KERNEL, seed=seed), fragile, 50) for seed in range(10)]
    assert sum(min(map(kernel_time, configs)) == 1.0 for configs in runs) >= 8


def test_finds_the_optimum_with_sixteen_in_flight():
    assert mean_best(90, in_flight=16) == 1.0


def test_a_batch_spreads_out():
    legal = enumerate_legal(Space((Parameter("x", tuple(i / 1000 for i in range(1000))),)))
    proposer = Proposer(legal)
    for x in (0.1, 0.2, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55):
        proposer.tell(trial_of({"x": x}, 2 + np.sin(25 * x)))
    assert np.ptp([proposer.ask()["x"] for _ in range(6)]) > 0.1


def test_a_resumed_search_uses_what_it_is_told_beyond_the_models_capacity():
    proposer = Proposer(KERNEL)
    for config in KERNEL.sample(500):
        if kernel_time(config) > 1.2:
            proposer.tell(trial_of(config, kernel_time(config)))
    assert min(map(kernel_time, drive(proposer, kernel_time, 15))) == 1.0


@pytest.mark.parametrize("in_flight", [1, 400])
def test_a_long_search_repeats_nothing(in_flight):
    assert distinct(drive(Proposer(KERNEL), kernel_time, 450, in_flight=in_flight)) == 450


def test_equal_times_do_not_stall_the_search():
    assert distinct(drive(Proposer(KERNEL), lambda config: 1.0, 30)) == 30


@pytest.mark.parametrize(
    ("count", "build", "budget"),
    [(5, enumerate_legal, 90), pytest.param(20, sample_legal, 500, marks=pytest.mark.slow)],
)
def test_climbs_in_a_space_too_large_to_score(count, build, budget):
    parameters = tuple(Parameter(f"p{i}", tuple(range(10))) for i in range(count))
    legal = build(Space(parameters, (Rule("even", "", lambda p0, p1: (p0 + p1) % 2 == 0),)))

    def distance(config):
        return 1.0 + sum((config[f"p{i}"] - 3) ** 2 for i in range(count))

    configs = drive(Proposer(legal), distance, budget)
    assert distinct(configs) == budget
    assert all((config["p0"] + config["p1"]) % 2 == 0 for config in configs)
    assert min(map(distance, configs)) < min(map(distance, legal.sample(2000))) / 2 + 1


def test_a_related_run_leads_to_the_optimum_at_once():
    prior = Prior(RELATED, [7 * kernel_time(config) for config in RELATED])
    assert mean_best(4, leads=Leads(priors=[prior])) < 1.1 < mean_best(4)


def test_a_run_with_other_values_and_parameters_still_helps():
    configs = [
        {"x": config["x"] + 1, "y": config["y"], "layout": config["layout"], "gone": 3}
        for config in RELATED
    ]
    times = [kernel_time(config | {"prefetch": True}) for config in configs]
    assert mean_best(4, leads=Leads(priors=[Prior(configs, times)])) < 1.4 < mean_best(4)


@pytest.mark.parametrize("mislead", [np.random.default_rng(0).permutation, np.reciprocal])
def test_a_misleading_run_costs_few_trials(mislead):
    times = mislead([kernel_time(config) for config in RELATED]).tolist()
    assert mean_best(50, leads=Leads(priors=[Prior(RELATED, times)])) == 1.0


@pytest.mark.parametrize(
    "prior", [Prior([], []), Prior(RELATED, [None] * 150), Prior([{"other": 1}], [1.0])]
)
def test_a_run_that_says_nothing_changes_nothing(prior):
    warm, cold = Proposer(KERNEL, leads=Leads(priors=[prior])), Proposer(KERNEL)
    assert drive(warm, kernel_time, 12) == drive(cold, kernel_time, 12)


def test_a_single_related_config_is_tried_first():
    assert Proposer(KERNEL, leads=Leads(priors=[Prior(RELATED[:1], [3.0])])).ask() == RELATED[0]


def test_a_listed_value_outranks_one_that_was_moved_onto_it():
    space = Space((Parameter("x", (8, 16)),))
    prior = Prior([{"x": 9}, {"x": 8}, {"x": 100}, {"x": 16}], [1.0, 4.0, 2.0, None])
    codes, speeds = encode_prior(prior, space, np.random.default_rng(0))
    assert dict(zip(codes[:, 0], speeds, strict=True)) == {0: 0.5, 1: 1.0}


@pytest.mark.slow
def test_takes_a_hundred_thousand_imported_rows():
    configs = KERNEL.sample(len(KERNEL)) * 55
    prior = Prior(configs, [kernel_time(config) for config in configs])
    assert len(configs) > 100_000
    assert mean_best(1, leads=Leads(priors=[prior])) == 1.0


def test_updates_agree_with_the_textbook_posterior():
    features = Features(KERNEL.space, KERNEL.codes)
    points = features.of(KERNEL.codes[::20])
    covariance = Covariance(features.prior_weights.astype(np.float32), np.empty(0), noise=0.05)
    rows, scores = [3, 40, 77, 12, 60, 90], np.array([0.3, -1.0, 1.2, 0.1, np.nan, -0.6])
    model = posterior.Posterior(covariance, points, rows[:2])
    for row in rows[2:]:
        model.add(row)

    full = covariance.between(points, points).astype(float)

    def regression(on):
        return np.linalg.solve(full[np.ix_(on, on)] + 0.05 * np.eye(len(on)), full[on])

    mean = np.delete(scores, 4) @ regression(np.delete(rows, 4))
    deviation = np.sqrt(full.diagonal() - (regression(rows) * full[rows]).sum(axis=0))
    z = (mean - 1.2) / deviation
    expected = deviation * (z * norm.cdf(z) + norm.pdf(z))
    predicted = model.predict(scores, np.zeros(6, dtype=bool), np.zeros(len(points)))
    gains = posterior.expected_improvement(*predicted)
    assert gains == pytest.approx(expected, rel=0.06, abs=1e-5)
