"""The default sampler in a user's own study."""

import math
import pickle

import optuna
import pytest

from tests.tuner.sampling.landscapes import OPTIMUM, distinct, kernel_time
from tiletune.common.errors import InputError, NoResultError
from tiletune.sampling.gp_sampler import LegalSetSampler


def kernel(trial):
    trial.suggest_int("x", 4, 128, step=4)
    trial.suggest_int("y", 1, 12)
    trial.suggest_categorical("layout", ["rows", "tiled", "columns"])
    trial.suggest_categorical("prefetch", [False, True])
    return kernel_time(trial.params)


def pair(trial):
    return trial.suggest_int("a", 1, 4) + trial.suggest_float("b", 0.1, 0.3, step=0.1)


def optimize(objective, n_trials, *, sampler=None, direction="minimize", **options):
    study = optuna.create_study(sampler=sampler or LegalSetSampler(seed=0), direction=direction)
    study.optimize(objective, n_trials=n_trials, **options)
    return study


def params(study):
    return [trial.params for trial in study.trials]


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_learns_the_space_and_finds_the_optimum(direction, sign):
    study = optimize(lambda trial: sign * kernel(trial), 50, direction=direction)
    assert study.best_params == OPTIMUM
    assert distinct(params(study)) == 50


def test_a_small_space_ends_the_study_early():
    study = optimize(pair, 100)
    assert len(study.trials) == distinct(params(study)) == 12


def test_constraints_hold_from_the_first_trial():
    sampler = LegalSetSampler(constraints=[lambda x, y: 64 <= x * y <= 160 and y != 2], seed=0)
    for config in params(optimize(kernel, 30, sampler=sampler)):
        assert 64 <= config["x"] * config["y"] <= 160
        assert config["y"] != 2


def test_a_declared_space_serves_any_suggest_method():
    space = {"a": range(1, 4), "b": [0.1, 0.3]}
    sampler = LegalSetSampler(space, constraints=[lambda a: a != 2])
    tried = sorted(tuple(each.values()) for each in params(optimize(pair, 99, sampler=sampler)))
    assert tried == [(1, 0.1), (1, 0.3), (3, 0.1), (3, 0.3)]


@pytest.mark.slow
def test_continuous_parameters_and_wide_ranges_are_searched_on_a_grid():
    def objective(trial):
        rate = trial.suggest_float("rate", 1e-6, 1, log=True)
        size = trial.suggest_int("size", 0, 10**9, step=10)
        return (math.log10(rate) + 4) ** 2 + (size / 1e8 - 3) ** 2

    studies = [optimize(objective, 35, sampler=LegalSetSampler(seed=seed)) for seed in range(10)]
    assert sum(each.best_value for each in studies) / 10 < 0.02


def test_failed_pruned_and_infinite_trials_are_not_repeated():
    def objective(trial):
        value = pair(trial)
        if trial.params["a"] == 1:
            raise KeyError
        if trial.params["a"] == 2:
            raise optuna.TrialPruned
        return math.inf if trial.params["a"] == 3 else value

    study = optimize(objective, 100, catch=KeyError)
    assert len(study.trials) == distinct(params(study)) == 12


def test_conditional_parameters_and_changing_ranges():
    def objective(trial):
        high = trial.suggest_int("high", 2, 9)
        value = abs(trial.suggest_int("low", 0, high) - 2) + abs(high - 5)
        return value + (trial.suggest_categorical("extra", [None, "on"]) is None if high > 4 else 2)

    study = optimize(objective, 60)
    assert all(each["low"] <= each["high"] for each in params(study))
    assert study.best_value == 0


def test_threads_share_one_search():
    study = optimize(kernel, 1)
    study.optimize(kernel, n_trials=30, n_jobs=4)
    assert distinct(params(study)) == 31


def test_resumes_a_stored_study_with_a_new_or_a_pickled_sampler(tmp_path):
    options = {"storage": f"sqlite:///{tmp_path / 'study.db'}", "study_name": "pair"}
    sampler = LegalSetSampler(seed=0)
    optuna.create_study(sampler=sampler, **options).optimize(pair, n_trials=4)
    optuna.load_study(sampler=LegalSetSampler(seed=0), **options).optimize(pair, n_trials=5)
    study = optuna.load_study(sampler=pickle.loads(pickle.dumps(sampler)), **options)
    study.optimize(pair, n_trials=100)
    assert len(study.trials) == distinct(params(study)) == 12


def test_one_sampler_serves_one_study_after_another():
    sampler = LegalSetSampler(seed=0)
    optimize(pair, 100, sampler=sampler)
    assert distinct(params(optimize(kernel, 20, sampler=sampler))) == 20


def test_mistakes_are_named():
    with pytest.raises(InputError, match="'c'"):
        optimize(pair, 2, sampler=LegalSetSampler(constraints=[lambda c: c > 0]))
    with pytest.raises(InputError, match="a=7"):
        optimize(pair, 1, sampler=LegalSetSampler({"a": [7]}))
    with pytest.raises(InputError, match="'a' has no values"):
        LegalSetSampler({"a": []})
    with pytest.raises(NoResultError, match="constraint_1"):
        LegalSetSampler({"a": [1, 2]}, constraints=[lambda a: a > 2])
    study = optuna.create_study(sampler=LegalSetSampler(), directions=["minimize"] * 2)
    with pytest.raises(ValueError, match="multi-objective"):
        pair(study.ask())
