"""What the search learns of failures, of cost, and of the resources that builds report."""

from dataclasses import replace

import numpy as np

from tests.tuner.sampling.landscapes import trial_of
from tiletune.sampling.proposer import Leads, Proposer
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.space import Parameter, Space

SIZES = tuple(2**power for power in range(2, 10))
TILES = enumerate_legal(Space(tuple(Parameter(name, SIZES) for name in "mnk")))
LIMIT = 2**17


def volume(config):
    return config["m"] * config["n"] * config["k"]


def trials(measure, budget=25, **options):
    """Those of five searches."""
    found = []
    for seed in range(5):
        proposer = Proposer(TILES, seed=seed, **options)
        for _ in range(budget):
            found.append(measure(proposer.ask()))
            proposer.tell(found[-1])
    return found


def failures(found):
    return np.mean([each.time_ms is None for each in found])


def limited(config):
    """Larger tiles are faster, up to a limit."""
    return trial_of(config, 1 / volume(config) if volume(config) <= LIMIT else None)


def test_a_limit_that_builds_show_coming_is_hit_less_often():
    def reported(config):
        used = {"shared_bytes": volume(config)} if volume(config) <= LIMIT else {}
        return replace(limited(config), resources=used)

    known = trials(reported, leads=Leads(limits={"shared_bytes": LIMIT}))
    assert failures(known) < 0.7 * failures(trials(reported))
    assert max(volume(each.config) for each in known if each.time_ms) == LIMIT


def test_failures_are_learnt():
    def level(config):
        return trial_of(config, 1.0 if volume(config) <= LIMIT else None)

    assert failures(trials(level)) < 0.4 * failures(trials(level, sampler="random"))


def test_of_equally_fast_configs_those_that_build_quickly_and_do_not_spill_come_first():
    def mean_log_k(**outcome):
        def measure(config):
            extras = {name: of(config["k"]) for name, of in outcome.items()}
            return replace(trial_of(config, 1 + abs(np.log2(config["m"] / 32))), **extras)

        return np.mean([np.log2(each.config["k"]) for each in trials(measure)])

    plain = mean_log_k()
    assert mean_log_k(build_ms=lambda k: 100.0 * k) < plain - 0.5
    assert mean_log_k(resources=lambda k: {"spill_store_bytes": 8 * (k > 16)}) < plain - 0.3
