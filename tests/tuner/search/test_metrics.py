"""Metrics and objectives, from `tune` to the exports. The times are replayed unless said."""

import json
import random
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import tiletune
from tests.command import call, call_json
from tiletune.backends import load_backend
from tiletune.db.records import Trial
from tiletune.execution.race import run_race
from tiletune.execution.scoring import ScoredLaunches
from tiletune.search.metrics import Metrics
from tiletune.search.ranking import Ranking
from tiletune.spaces.objective import parse_objective
from tiletune.spaces.operations import make_operation
from tiletune.spaces.outcomes import Status
from tiletune.spaces.targets import TARGETS

pytestmark = pytest.mark.usefixtures("folder")

# Width to time, energy and error. Each has another winner.
ROWS = {1: (1.0, 9.0, 0.5), 2: (1.5, 3.0, 0.25), 4: (3.0, 5.0, 0.0), 8: (2.5, 8.0, 0.0)}
REPLAY = ["--backend", "replay", "--sampler", "exhaustive"]


def recording(size=8, rows=ROWS):
    entries = {
        str(width): {"width": width, "time": time, "energy": energy, "error": error}
        for width, (time, energy, error) in rows.items()
    }
    cache = {"device_name": "dev", "kernel_name": "k", "problem_size": size, "cache": entries}
    path = Path(f"k{size}.json")
    path.write_text(json.dumps(cache | {"tune_params_keys": ["width"]}))
    return path


def tune(size=8, **settings):
    return tiletune.tune(recording(size), backend="replay", sampler="exhaustive", **settings)


def winners(**filters):
    return [(e.verdict.objective, e.verdict.best_config["width"]) for e in tiletune.best(**filters)]


def test_metrics_read_times_parameters_sizes_measurements_and_each_other():
    metrics = {
        "rate": lambda time_ms, width: width / time_ms,
        "GB/s": "problem_size[0] * rate",
        "theirs": lambda p: p["GB/s"] / p["energy"] + p["time"],
    }
    result = tune(metrics=metrics)
    expected = {"rate": 1, "GB/s": 8, "theirs": 8 / 9 + 1, "energy": 9, "error": 0.5}
    assert result.best.metrics == tiletune.best()[0].verdict.best_metrics == expected
    assert "rate=1, GB/s=8, theirs=1.889, energy=9" in result.summary
    rows = tiletune.sql("SELECT metrics ->> 'rate' FROM v_trials ORDER BY trial").rows
    assert [row[0] for row in rows] == pytest.approx([1, 2 / 1.5, 4 / 3, 8 / 2.5])


def test_a_resumed_run_adds_and_changes_metrics_without_measuring():
    tune()
    for factor in (2, 3):
        result = tune(metrics={"x": f"{factor} * time_ms"})
        assert (result.measured, result.best.metrics["x"]) == (0, factor)
        assert [e.metrics["x"] / e.time_ms for e in tiletune.trials()] == [factor] * 4
    tune()
    assert tiletune.best()[0].verdict.best_metrics["x"] == 3


def test_each_objective_keeps_its_own_winner():
    assert tune().best.config == {"width": 1}
    assert tune(objective="energy").best.config == {"width": 2}
    assert winners() == winners(objective="min energy") == [("min energy", 2)]
    assert winners(objective="time") == [("min time_ms", 1)]
    assert winners(config="width=4") == [("min energy", 4)]
    (untuned,) = tiletune.best(objective="max energy")
    assert (untuned.confirmed, untuned.verdict.best_config) == (False, {"width": 1})
    assert tiletune.best(objective="max absent") == []
    tune()
    assert winners() == [("min time_ms", 1)]
    assert [*tiletune.sql("SELECT objective, time_ms FROM v_best").rows[0]] == ["min time_ms", 1]
    assert [each.objective for each in tiletune.runs(objective="energy")] == ["min energy"]
    assert tiletune.optuna_study(2).best_value == 3


def test_a_run_that_found_no_value_leaves_the_trials_ranked_by_time():
    with pytest.raises(tiletune.InputError, match="has a value of 'x'"):
        tune(metrics={"x": "1 / 0"}, objective="max x")
    assert winners() == [("min time_ms", 1)]
    assert "max x" not in tiletune.export(format="csv").text
    with pytest.raises(tiletune.NoResultError, match="has a value of 'x'"):
        tiletune.export(format="t4", objective="max x")


def test_a_tie_goes_to_the_faster_config():
    assert tune(objective="error").best.config == {"width": 8}


def test_a_limit_on_one_metric_can_be_part_of_another():
    metrics = {"cost": "time_ms if error < 0.3 else 1e9"}
    assert tune(metrics=metrics, objective="cost").best.config == {"width": 2}


def test_a_winner_is_withdrawn_when_its_metric_is_redefined():
    assert tune(metrics={"x": "width / time_ms"}, objective="max x").best.config == {"width": 8}
    tune(metrics={"x": "-width"})
    (best,) = tiletune.best(objective="max x")
    assert (best.confirmed, best.verdict.best_config) == (False, {"width": 1})
    assert tune(metrics={"x": "-width"}, objective="max x").best.config == {"width": 1}


def test_a_metric_that_fails_for_a_config_costs_no_trial(caplog):
    result = tune(metrics={"x": lambda error: 1 / error}, objective="max x")
    assert (result.best.config, len(result.trials)) == ({"width": 2}, 4)
    assert caplog.text.count("divides by zero") == 1
    with pytest.raises(tiletune.InputError, match="that passed has a value of 'y'"):
        tune(metrics={"y": lambda time_ms: "fast"}, objective="max y")
    assert "'fast', and not a finite number" in caplog.text


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"objective": "enrgy"}, "'min enrgy' or 'max enrgy'"),
        ({"objective": "min enrgy"}, "Did you mean 'energy'"),
        ({"objective": "power"}, "Unknown metric 'power'"),
        ({"objective": 3}, "objective names a metric"),
        ({"metrics": ["x"]}, "metrics maps names"),
        ({"metrics": {"x": None}}, "an expression or a function"),
        ({"metrics": {"": "1"}}, "A metric's name"),
        ({"metrics": {"width": "1"}}, "'width' is a parameter"),
        ({"metrics": {"time": "1"}}, "'time' is measured"),
        ({"metrics": {"x": "y", "y": "1"}}, "Unknown name 'y'"),
        ({"metrics": {"x": lambda p: p["tim"]}}, "Did you mean 'time'"),
        ({"metrics": {"x": lambda time_us: 1 / time_us}}, "Did you mean 'time_ms'"),
    ],
)
def test_bad_settings_are_refused_before_any_work(settings, words):
    with pytest.raises(tiletune.InputError, match=words):
        tune(**settings)
    assert not Path("tiletune.db").exists()


def test_the_commands_take_and_show_metrics():
    rate = ["--metric", "GB/s = width / time_ms"]
    found = call_json("tune", recording(), *REPLAY, *rate, "--objective", "GB/s")
    assert (found["objective"], found["best"]["metrics"]["GB/s"]) == ("max GB/s", 3.2)
    heading, row = call("best").stdout.splitlines()
    assert heading.split()[2:6] == ["objective", "time_ms", "speed-up", "GB/s"]
    assert "max GB/s" in row
    ranked = call("trials", "--objective", "energy", "--limit", 2).stdout.splitlines()
    assert [line.split()[-1] for line in ranked] == ["config", "width=2", "width=4"]
    assert "NAME=EXPRESSION" in call("tune", recording(), "--metric", "x").stderr
    assert "twice" in call("tune", recording(), *rate, *rate).stderr
    assert "tuned for time" in call("tune", "model.mlir", "--objective", "energy").stderr


def selected(objective=None):
    tiletune.export("defaults.json", objective=objective)
    return tiletune.load_defaults("defaults.json").select("k", (8,)).config["width"]


def test_exports_hold_one_objective_and_name_it():
    for size in (8, 16):
        tiletune.import_results(recording(size), objective="energy")
    assert (selected(), selected("time"), selected("energy")) == (2, 1, 2)
    for format in ("json", "c-header", "python", "csv"):
        assert "min energy" in tiletune.export(format=format).text
        assert "min energy" not in tiletune.export(format=format, objective="time").text
    assert "last tuned for min energy" in tiletune.export().notes[0]
    tiletune.import_results(recording(32))
    with pytest.raises(tiletune.InputError, match="Choose --objective from: 'min energy', 'min t"):
        tiletune.export()


def test_a_selector_is_fitted_to_a_metric_of_the_users():
    rows = (f"{size},{width},{each[0]}" for size in (8, 16) for width, each in ROWS.items())
    Path("k.csv").write_text("\n".join(["shape,width,time_ms", *rows]))
    metrics = {"x": lambda width, time_ms: width / time_ms}
    tiletune.sweep("k.csv", sampler="exhaustive", metrics=metrics, objective="max x")
    with pytest.raises(tiletune.InputError, match="needs it again"):
        tiletune.fit_defaults()
    (selector,) = tiletune.fit_defaults(metrics=metrics)
    assert (selector.objective, selected()) == ("max x", 8)
    with pytest.raises(tiletune.NoResultError, match="not tuned for min time_ms"):
        selected("time")


def test_a_metric_guides_the_search_and_its_warm_start_as_a_time_does():
    def tried(objective, size, budget):
        pairs = {width: (size + abs(width - 45), width) for width in range(1, 61)}
        rows = {w: (*pair[:: 1 if objective == "time" else -1], 0) for w, pair in pairs.items()}
        settings = {"backend": "replay", "objective": objective, "db": f"{objective}.db"}
        result = tiletune.tune(recording(size, rows), budget=budget, **settings)
        return [each.config["width"] for each in result.trials], len(result.warm_start)

    assert tried("energy", 8, 14) == tried("time", 8, 14)
    assert tried("energy", 16, 2) == (tried("time", 16, 2)[0], 1)


def noisy_winner(metric, times, seed):
    """Races a default against a rival, with 3% of noise in each launch's time."""
    workload = make_operation("matmul", "64x64x64")
    program = load_backend("cuda").program(workload, TARGETS["sm_90"], None)
    metrics = Metrics(workload, program, {"x": metric}, is_recorded=False)
    ranking = Ranking(parse_objective("max x"), metrics)
    trials = [
        ranking.computed(
            Trial(config={**program.default, "stages": n}, status=Status.OK, time_ms=t)
        )
        for n, t in enumerate(times, 1)
    ]
    # A cluster sends the scoring to a worker.
    scoring = cloudpickle.loads(
        cloudpickle.dumps(ranking.contest(trials, breaks_ties=True).scoring)
    )
    noise = random.Random(seed)
    scored = ScoredLaunches(scoring, lambda n: times[n] * noise.gauss(1, 0.03), None)
    result = scored.in_times(run_race(scored.launch, 2, 0), 0)
    assert np.mean(result.winner_samples) == pytest.approx(times[result.winner], rel=0.03)
    return result.winner


@pytest.mark.parametrize(
    ("metric", "times", "winner"),
    [
        ("1 / time_ms", (1.0, 1.0), 0),
        ("1 / time_ms", (1.0, 0.95), 1),
        ("time_ms ** -8", (1.0, 0.995), 0),
        ("-time_ms", (1.0, 0.9), 1),
        ("stages / time_ms", (1.0, 2.0), 0),
        ("stages / time_ms", (1.0, 1.8), 1),
        ("stages", (1.0, 50.0), 1),
    ],
)
def test_a_metric_is_raced_as_a_time_is(metric, times, winner):
    assert [noisy_winner(metric, times, seed) for seed in range(3)] == [winner] * 3


@pytest.mark.slow
def test_an_unchecked_kernel_is_called_so_everywhere():
    """On OpenCL, with a metric that needs the device's copy bandwidth."""
    kernel = tiletune.Kernel(
        "fill",
        "__kernel void fill(__global float* y) { y[get_global_id(0)] = 1; }",
        parameters={"block_size_x": [32, 64]},
        size=256,
        arguments={"y": np.zeros(256, np.float32)},
        outputs=["y"],
        check=False,
    )
    metrics = {"share": "1e-3 / time_ms / copy_bandwidth", "wide": "block_size_x"}
    result = tiletune.tune(kernel, backend="opencl", metrics=metrics, objective="max wide")
    assert (result.best.config, result.gain, result.checks) == ({"block_size_x": 64}, 2, None)
    assert len({each.metrics["copy_bandwidth"] for each in result.trials}) == 1
    assert "2x in wide" in result.summary
    assert "right in" not in result.summary
    assert call_json("best")[0]["checks"] is None
    formats = ("json", "c-header", "python", "t4", "csv")
    exports = [tiletune.export(workload=kernel, format=each) for each in formats]
    for text in (result.summary, call("best").stdout, *(each.text for each in exports)):
        assert "unchecked" in text
        assert "max wide" in text
    assert all("unchecked" in each.notes[0] for each in exports)
