"""The loop's bookkeeping, on replayed tables."""

import itertools

import optuna
import pytest

import tiletune
from tests.command import call, call_json
from tests.samples import write_table
from tests.tuner.sampling.landscapes import trial_of
from tiletune.backends.replay.reading import load
from tiletune.sampling.proposer import Proposer
from tiletune.spaces.enumeration import enumerate_legal


@pytest.fixture
def table(folder):
    return write_table(folder / "bowl.csv")


def configs(result):
    return [tuple(trial.config.values()) for trial in result.trials]


@pytest.mark.parametrize(
    "sampler", ["gp", "tpe", "random", "exhaustive", optuna.samplers.QMCSampler]
)
@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_a_budget_of_n_gives_n_distinct_configs_and_a_small_space_ends_early(table, sampler):
    sampler = sampler if isinstance(sampler, str) else sampler(seed=0)
    assert len(set(configs(tiletune.tune(table, budget=20, sampler=sampler)))) == 20
    result = tiletune.tune(table, budget=1000, sampler=sampler)
    assert (result.measured, len(set(configs(result)))) == (28, 48)
    assert (result.best.config, result.best.time_ms) == ({"x": 8, "y": 3}, 1)


def test_resuming_measures_nothing_twice(table):
    first, again, more = (call_json("tune", table, "--budget", n) for n in (30, 30, 40))
    assert [each["measured"] for each in (first, again, more)] == [30, 0, 10]
    assert again["best"] == first["best"]
    assert more["trials"][:30] == first["trials"]
    assert (first["default"], first["speedup"], first["device_kind"]) == (None, None, "replayed")


def test_a_seed_decides_a_replay(table):
    runs = [tiletune.tune(table, budget=20, seed=s, db=f"{n}.db") for n, s in enumerate((1, 1, 2))]
    assert configs(runs[0]) == configs(runs[1]) != configs(runs[2])


def test_the_loop_asks_exactly_what_its_sampler_alone_would(table):
    """The benchmark of scores drives the sampler directly, and relies on this."""
    (recording,) = load(table)
    proposer, alone = Proposer(enumerate_legal(recording.space), seed=3), []
    for config in itertools.islice(iter(proposer.ask, None), 25):
        alone.append(recording.key(config))
        proposer.tell(trial_of(config, recording.by_key[alone[-1]].time_ms))
    assert configs(tiletune.tune(table, budget=25, seed=3)) == alone


def test_in_a_sparse_space_no_budget_goes_to_illegal_configs(folder):
    rows = "".join(f"{n},{n * 7 % 100},{n * 13 % 100},{1 + n / 100}\n" for n in range(100))
    (folder / "sparse.csv").write_text("a,b,c,time_ms\n" + rows)
    summary = tiletune.space("sparse.csv")
    assert (summary.total, summary.legal) == (10**6, 100)
    assert [t.status for t in tiletune.tune("sparse.csv", budget=60).trials] == ["ok"] * 60


def test_budgets_by_time_and_by_convergence(folder):
    table = write_table(folder / "wide.csv", xs=range(1, 60), ys=range(30))
    assert tiletune.tune(table, time="1ms", db="time.db").measured < 100
    converged = tiletune.tune(table, until_converged=True)
    assert converged.measured < 400
    assert converged.best.config == {"x": 8, "y": 3}


def test_progress_follows_each_trial(table):
    seen = []
    result = tiletune.tune(table, budget=12, progress=seen.append)
    assert [each.trials for each in seen] == list(range(1, 13))
    assert (seen[-1].best_ms, seen[-1].seconds_left) == (result.best.time_ms, 0)


def test_a_search_with_no_winner_exits_1(folder):
    finished = call("tune", write_table(folder / "failures.csv", ys=[7]))
    assert finished.returncode == 1
    assert "6 of 6 ended in runtime_failed" in finished.stderr


def test_a_run_is_an_optuna_study(table, folder):
    result = tiletune.tune(table, budget=20)
    tiletune.tune(table, budget=30)
    study = tiletune.optuna_study(result.run_id)
    assert (len(study.trials), study.best_params) == (20, result.best.config)
    assert call("optuna", 2, "-o", "study.log").returncode == 0
    journal = optuna.storages.journal.JournalFileBackend("study.log")
    loaded = optuna.load_study(study_name=None, storage=optuna.storages.JournalStorage(journal))
    assert len(loaded.trials) == 30
    assert call("optuna", 2, "-o", "tiletune.db").returncode == 2
