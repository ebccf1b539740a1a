"""What holds for every sampler."""

import subprocess
import sys
import warnings

import optuna
import pytest
from optuna import samplers
from threadpoolctl import threadpool_info, threadpool_limits

from tests.tuner.sampling.landscapes import KERNEL, OPTIMUM, distinct, drive, kernel_time, trial_of
from tiletune.common.errors import InputError
from tiletune.db.records import Trial
from tiletune.sampling import SAMPLER_NAMES
from tiletune.sampling.gp_sampler import LegalSetSampler
from tiletune.sampling.proposer import Proposer
from tiletune.spaces import enumeration
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.objective import Objective
from tiletune.spaces.outcomes import Status
from tiletune.spaces.space import Parameter, Rule, Space

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

SMALL = enumerate_legal(
    Space(
        (Parameter("a", (1, 2, 3, 4)), Parameter("b", ("x", "y", 7)), Parameter("c", (0.5,))),
        (Rule("not_three", "", lambda a: a != 3),),
    )
)
SAMPLERS = {name: lambda name=name: name for name in SAMPLER_NAMES} | {
    "optuna_random": lambda: samplers.RandomSampler(0),
    "optuna_qmc": lambda: samplers.QMCSampler(seed=0),
    "optuna_nsga": lambda: samplers.NSGAIISampler(seed=0, population_size=4),
    "optuna_brute_force": lambda: samplers.BruteForceSampler(seed=0),
    "own_instance": lambda: LegalSetSampler(seed=0),
}


@pytest.fixture(params=SAMPLERS)
def sampler(request):
    return SAMPLERS[request.param]()


def test_a_budget_of_n_gives_n_distinct_configs(sampler):
    """optuna#5440"""
    configs = drive(Proposer(KERNEL, sampler=sampler), kernel_time, 40, in_flight=3)
    assert distinct(configs) == 40
    assert all(config["threads"] == config["x"] * config["y"] <= 1024 for config in configs)


@pytest.mark.parametrize("measure", [lambda config: config["a"], lambda config: None])
def test_a_small_space_ends_early(sampler, measure):
    """optuna#5440"""
    proposer = Proposer(SMALL, sampler=sampler)
    configs = drive(proposer, measure, 100)
    assert len(configs) == distinct(configs) == 9
    assert proposer.ask() is None


def test_no_budget_goes_to_illegal_configs_where_one_in_a_hundred_is_legal(sampler):
    """optuna#4578"""
    parameters = (Parameter("a", tuple(range(100))), Parameter("b", tuple(range(100))))
    legal = enumerate_legal(Space(parameters, (Rule("rare", "", lambda a, b: b == 37 * a % 100),)))
    configs = drive(Proposer(legal, sampler=sampler), lambda config: 1.0 + config["a"], 25)
    assert distinct(configs) == 25
    assert all(config["b"] == 37 * config["a"] % 100 for config in configs)


def test_reserved_and_resumed_configs_are_not_proposed(sampler):
    proposer = Proposer(SMALL, sampler=sampler)
    known = SMALL.sample(4)
    proposer.tell(trial_of(known[0], 1.0))
    proposer.tell(trial_of(known[0], 2.0))
    proposer.tell(trial_of(known[1], None))
    proposer.reserve(known[2])
    proposer.reserve(known[3])
    proposer.tell(trial_of(known[3], 3.0))
    for outside in ({"a": 3, "b": "x", "c": 0.5}, {"a": 9, "b": "x", "c": 0.5}, {"z": 1}):
        proposer.reserve(outside)
        proposer.tell(trial_of(outside, 0.1))
    rest = drive(proposer, lambda config: 1.0, 100, in_flight=100)
    assert (len(rest), distinct(rest + known)) == (5, 9)


def test_a_grid_sampler_sees_the_real_values_and_may_run_out():
    grid = samplers.GridSampler({"a": [4], "b": ["y", 7], "c": [0.5]}, seed=0)
    configs = drive(Proposer(SMALL, sampler=grid), lambda config: 1.0, 100)
    assert {(config["a"], config["b"]) for config in configs[:2]} == {(4, "y"), (4, 7)}
    assert distinct(configs) == 9


@pytest.mark.parametrize("name", SAMPLER_NAMES)
def test_a_space_without_parameters_has_one_trial(name):
    proposer = Proposer(enumerate_legal(Space(())), sampler=name)
    assert drive(proposer, lambda config: 1.0, 5) == [{}]


@pytest.mark.parametrize("name", ["gp", "tpe", "random"])
def test_the_seed_decides_the_search(name):
    first, again, other = (
        drive(Proposer(KERNEL, sampler=name, seed=seed), kernel_time, 20) for seed in (1, 1, -1)
    )
    assert first == again != other


def test_exhaustive_goes_in_order():
    configs = drive(Proposer(SMALL, sampler="Exhaustive"), lambda config: 1.0, 100)
    assert configs == [SMALL.config(row) for row in range(9)]


@pytest.mark.parametrize("name", SAMPLER_NAMES)
def test_a_sampled_space_is_searched_beyond_its_sample(name, monkeypatch):
    monkeypatch.setattr(enumeration, "SAMPLE_SIZE", 16)
    legal = enumeration.sample_legal(KERNEL.space)
    assert len(legal) <= 16
    configs = drive(Proposer(legal, sampler=name), kernel_time, 40)
    assert distinct(configs) == 40
    assert all(config in KERNEL.space for config in configs)


def test_an_unknown_sampler_is_refused():
    with pytest.raises(InputError, match="Did you mean 'random'"):
        Proposer(SMALL, sampler="randon")


def test_convergence_waits_for_a_success_and_restarts_at_each_gain():
    proposer = Proposer(KERNEL, sampler="random")
    drive(proposer, lambda config: None, 70)
    assert not proposer.converged()
    drive(proposer, lambda config: 2.0, 70)
    assert proposer.converged()
    drive(proposer, lambda config: 1.999, 1)
    assert proposer.converged()
    drive(proposer, lambda config: 1.9, 30)
    assert not proposer.converged()


def test_the_default_converges_only_after_it_has_found_the_optimum():
    proposer, configs = Proposer(KERNEL), []
    while not proposer.converged():
        configs += drive(proposer, kernel_time, 1)
    assert OPTIMUM | {"threads": 120} in configs
    assert len(configs) < 120


def test_optuna_is_silent_and_keeps_the_users_settings(caplog, monkeypatch):
    monkeypatch.setattr(optuna.logging.get_logger("optuna"), "propagate", True)
    verbosity = optuna.logging.get_verbosity()
    with warnings.catch_warnings(action="error"):
        drive(Proposer(SMALL, sampler="tpe"), lambda config: None, 5)
    assert not caplog.records
    assert optuna.logging.get_verbosity() == verbosity


def test_blas_has_one_thread_while_a_sampler_runs():
    def threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    seen = set()

    class Spy(samplers.RandomSampler):
        def before_trial(self, study, trial):
            seen.update(threads())

    with threadpool_limits(2):
        Proposer(SMALL, sampler=Spy()).ask()
        assert (seen, threads()) == ({1}, {2})


def test_the_names_are_known_without_optuna():
    code = "import sys, tiletune.sampling; sys.exit('optuna' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


class Listener(samplers.RandomSampler):
    def before_trial(self, study, trial):
        self.study = study


def test_a_sampler_is_told_the_whole_trial():
    listener = Listener(0)
    proposer = Proposer(SMALL, sampler=listener)
    measured = {"time_ms": 2.0, "metrics": {"watts": 300.0}, "resources": {"registers": 64}}
    proposer.tell(Trial(config=proposer.ask(), status=Status.OK, build_ms=40.0, **measured))
    proposer.tell(Trial(config=proposer.ask(), status=Status.COMPILE_FAILED))
    passed, failed = listener.study.trials
    assert passed.value == 2.0
    assert passed.user_attrs == {"status": "ok", "build_ms": 40.0, "measure_ms": None, **measured}
    assert (failed.value, failed.user_attrs["status"]) == (None, "compile_failed")


def test_the_search_follows_its_objective_and_not_the_time():
    proposer = Proposer(KERNEL, objective=Objective("score", maximize=True))
    configs = []
    for _ in range(60):
        configs.append(proposer.ask())
        score = 1 / kernel_time(configs[-1])
        proposer.tell(
            Trial(config=configs[-1], status=Status.OK, time_ms=score, metrics={"score": score})
        )
    assert min(map(kernel_time, configs)) == 1.0
