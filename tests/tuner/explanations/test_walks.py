import gzip
import json
import math
from dataclasses import replace

import pytest

import tiletune
from tests.command import call, call_json
from tests.conftest import ROOT
from tests.samples import bowl_time, trap_kernel, write_table
from tests.tuner.explanations.bench import kernel
from tests.tuner.test_report import report_of, setup_of, trial
from tiletune.db.database import Database
from tiletune.db.queries import Selection, find_best
from tiletune.db.records import Verdict
from tiletune.spaces.config import COMPILERS_CHOICE
from tiletune.spaces.objective import LEAST_TIME
from tiletune.spaces.outcomes import Status

THREE = {"a": [1, 2], "tile": [1, 4], "c": [1, 2]}
LAST = {"a": 2, "tile": 4, "c": 2}


def mostly_tile(a, tile, c):
    return 8 / tile / 1.1 ** (a - 1) / 1.3 ** (c - 1)


def tuned(parameters=THREE, winner=LAST, settings=(), **fields):
    """Only the default and the winner have trials."""
    given = kernel(parameters, **fields)
    result = tiletune.tune(given, start=winner, budget=1, **dict(settings))
    assert result.best.config == winner
    return given


def moved(explanation):
    return [list(step.changes) for step in explanation.steps[1:]]


def test_the_parameter_that_brings_the_gain_is_named(bench):
    bench.time_of = mostly_tile
    bench.resources_of = lambda a, tile, c: {"registers": 32 * tile, "threads": 256, "spills": 0}
    (found,) = tiletune.explain(tuned())
    assert (found.source, found.causes) == ("measured", ("tile",))
    assert moved(found) == [["tile"], ["c"], ["a"]]
    for step, gain in zip(found.steps[1:], (4, 1.3, 1.1), strict=True):
        assert step.interval[0] < gain < step.interval[1] < 1.05 * gain
        assert step.undone == pytest.approx(gain, rel=0.02)
    assert math.prod(step.gain for step in found.steps[1:]) == pytest.approx(found.gain)
    assert [step.occupancy for step in found.steps] == [1, 0.25, 0.25, 0.25]
    assert found.table[0][-2:] == ["registers", "occupancy"]
    assert "Most of the gain comes from tile." in str(found)
    # The steps took turns: each ran once in the last round.
    last_round = bench.launched[-6:]
    assert all(last_round.count(step.config) == 1 for step in found.steps)


def test_parameters_that_pay_only_together_are_both_named(bench):
    bench.time_of = lambda a, tile, c: (1 if (a, tile) == (2, 4) else 3) / 1.1 ** (c - 1)
    (found,) = tiletune.explain(tuned())
    assert set(found.causes) == {"a", "tile"}
    assert found.why.endswith(" together.")
    assert [step.gain for step in found.steps[1:3]] == pytest.approx([1, 3], rel=0.02)
    assert [step.undone for step in found.steps[1:3]] == pytest.approx([3, 3], rel=0.02)


def test_effects_that_add_are_not_said_to_work_together(folder):
    (folder / "t.csv").write_text("a,b,time_ms\n0,0,10\n0,1,6\n1,0,6\n1,1,2\n")
    result = tiletune.tune("t.csv", sampler="exhaustive", db="other.db")
    (found,) = tiletune.explain(result, start="a=0,b=0")
    assert (found.why, found.source) == ("Most of the gain comes from a and b.", "recorded")


def test_a_parameter_has_one_name_in_all_records(folder):
    def kinds_of_rows(names, db):
        header = ",".join(f"config.{name}" for name in names)
        rows = (f"{','.join([value] * len(names))},{ms}" for value, ms in (("on", 1), ("off", 2)))
        (folder / "t.csv").write_text("\n".join([f"{header},time_ms", *rows]))
        result = tiletune.tune("t.csv", sampler="exhaustive", db=db)
        found = result, tiletune.trials(db=db), tiletune.best(db=db), tiletune.explain(result)
        return [each.to_records()[0] for each in found]

    names = sorted({name for row in kinds_of_rows(["x"], "a.db") for name in row} - {"x"})
    for row in kinds_of_rows(names, "b.db"):
        assert {row[f"config.{name}"] for name in names} <= {"on", "off"}


def test_an_interval_that_says_nothing_is_not_printed(bench):
    bench.time_of = mostly_tile
    (found,) = tiletune.explain(tuned())
    wide = (0.001, 97552.69)
    steps = (found.steps[0], replace(found.steps[1], interval=wide))
    assert str(replace(found, steps=steps, interval=wide)).count("too noisy to tell") == 2


def test_the_order_gives_way_to_the_rules(bench):
    bench.time_of = mostly_tile
    (found,) = tiletune.explain(tuned(rules={"room": "tile == 1 or a == 2"}))
    assert moved(found) == [["c"], ["a"], ["tile"]]
    assert not any(each["tile"] > 1 and each["a"] == 1 for each in bench.launched)


def test_the_fewest_move_together_and_the_rule_is_named(bench):
    bench.time_of = mostly_tile
    (found,) = tiletune.explain(tuned(rules={"square": "a * a == tile"}))
    assert moved(found) == [["c"], ["a", "tile"]]
    assert "a or tile alone breaks the rule square" in found.steps[2].note
    assert found.steps[2].undone == pytest.approx(4.4, rel=0.02)


def test_a_wrong_config_is_never_timed_and_is_stored(bench):
    bench.time_of = lambda a, tile, c: 0.01 if a * a != tile else mostly_tile(a, tile, c)
    bench.status_of = lambda a, tile, c: Status.OK if a * a == tile else Status.WRONG_RESULT
    (found,) = tiletune.explain(tuned())
    assert sorted(moved(found)) == [["a", "tile"], ["c"]]
    assert "a or tile alone ends in wrong_result" in str(found)
    assert all(each["a"] ** 2 == each["tile"] for each in bench.launched)
    assert tiletune.trials(status="wrong_result")


def test_a_step_that_fails_only_in_the_interleaving_is_left_out(bench):
    bench.time_of = mostly_tile
    given = tuned()
    tiletune.explain(given)
    flaky = {"a": 1, "tile": 4, "c": 1}
    bench.status_of = lambda **config: Status.WRONG_RESULT if config == flaky else Status.OK
    (found,) = tiletune.explain(given)
    assert len(found.steps) == 4
    assert flaky not in [step.config for step in found.steps]


def test_a_winner_that_fails_now_is_withdrawn(bench):
    bench.time_of = mostly_tile
    given = tuned()
    bench.status_of = lambda **config: Status.WRONG_RESULT if config == LAST else Status.OK
    with pytest.raises(tiletune.NoResultError, match=r"withdrawn.*wrong_result"):
        tiletune.explain(given)
    assert not any(each.confirmed for each in tiletune.best())


def test_a_default_that_fails_gives_way_to_the_median(bench):
    bench.time_of = mostly_tile
    bench.status_of = lambda a, tile, c: Status.OK if a + tile + c > 3 else Status.TIMEOUT
    given = kernel(THREE)
    tiletune.tune(given, sampler="exhaustive")
    (found,) = tiletune.explain(given)
    assert found.steps[0].config == {"a": 1, "tile": 4, "c": 1}
    assert "median of 7 that passed, since the default has no result" in found.steps[0].note


def test_a_default_that_stays_has_no_steps(bench):
    bench.time_of = lambda a, tile, c: a * tile * c
    given = kernel(THREE)
    tiletune.tune(given, sampler="exhaustive")
    (found,) = tiletune.explain(given)
    assert (len(found.steps), found.gain, found.causes, found.advice) == (1, None, (), ())
    assert "The default stays" in str(found)


def test_a_parameter_that_changes_no_code_gains_nothing(bench):
    bench.time_of, bench.ignored = lambda a, tile, c: mostly_tile(1, tile, c), ("a",)
    (found,) = tiletune.explain(tuned())
    step = found.steps[-1]
    assert (list(step.changes), step.gain, step.interval) == (["a"], 1, None)
    assert "the same code" in step.note


def test_with_no_device_nothing_is_made_up(bench):
    bench.time_of = mostly_tile
    given = tuned()
    bench.is_here, bench.launched[:] = False, []
    (found,) = tiletune.explain(given)
    assert (found.source, moved(found)) == ("trials", [["a", "tile", "c"]])
    assert [step.time_ms for step in found.steps] == [each.time_ms for each in tiletune.trials()]
    assert "Nothing was run: there is no bench here" in str(found)
    assert "alone was not measured" in str(found)
    assert not found.causes
    assert not bench.launched


@pytest.mark.slow
def test_a_measured_walk_is_kept_until_there_are_new_trials(bench):
    bench.time_of = lambda a, tile, c: mostly_tile(a, tile, c) * (4 if tile > 4 else 1)
    given = tuned(THREE | {"tile": [1, 4, 8]})
    (live,) = tiletune.explain(given)
    (kept,) = tiletune.explain("copy")
    assert (kept.source, kept.steps, kept.advice) == ("earlier", live.steps, live.advice)
    assert "no file describes it" in kept.reason
    tiletune.merge("tiletune.db", db="merged.db")
    assert tiletune.explain(db="merged.db", measure=False)[0].steps == live.steps
    assert live.table[1][1][2] in tiletune.report()
    tiletune.tune(given, sampler="exhaustive")
    (later,) = tiletune.explain(given, measure=False)
    assert (later.source, moved(later)) == ("trials", moved(live))


def test_an_edited_kernel_is_not_run_in_place_of_the_tuned_one(bench):
    bench.time_of = mostly_tile
    tuned()
    (found,) = tiletune.explain(kernel(THREE, atol=0.5))
    assert found.source == "trials"
    assert "a change of the source" in found.reason
    assert len(tiletune.runs()) == 1


@pytest.mark.parametrize("winner", [LAST, {"a": 1, "tile": 1, "c": 1}])
def test_a_winner_that_the_rules_now_refuse_is_not_run(bench, winner):
    bench.time_of = lambda **config: 1 if config == winner else 2
    tuned(winner=winner)
    bench.launched.clear()
    (found,) = tiletune.explain(kernel(THREE, rules=["a != c"], default={"a": 2}))
    assert "does not fit today's parameters and rules" in found.reason
    assert not bench.launched


@pytest.mark.parametrize(
    ("metric", "objective", "gains", "has_interval"),
    [
        ("8 / time_ms", "max score", [4, 1.3, 1.1], True),
        ("time_ms ** 2", "min score", [16, 1.69, 1.21], True),
        ("a * tile * c ** 1.5", "max score", [4, 2**1.5, 2], False),
        ("-10 * tile - 3 * c - a", "min score", [None] * 3, False),
    ],
)
def test_gains_are_in_the_objective(bench, metric, objective, gains, has_interval):
    bench.time_of = mostly_tile
    given = tuned(settings={"objective": objective}, metrics={"score": metric})
    (found,) = tiletune.explain(given)
    assert moved(found) == [["tile"], ["c"], ["a"]]
    assert [step.gain for step in found.steps[1:]] == [
        e and pytest.approx(e, rel=0.03) for e in gains
    ]
    for step, gain in zip(found.steps[1:], gains, strict=True):
        assert step.interval[0] < gain < step.interval[1] if has_interval else not step.interval
    assert found.table[0][1:3] == ["score", "time (ms)"]
    assert ("score is zero or negative" in str(found)) == (None in gains)
    assert ("still gaining: 30 in score over 1" in str(found)) == (None in gains)


def test_a_metric_that_tune_was_given_is_needed_to_measure(bench):
    bench.time_of = mostly_tile
    metrics = {"rate": "1 / time_ms"}
    given = tuned(settings={"objective": "max rate", "metrics": metrics})
    assert "--metric" in tiletune.explain(given)[0].reason
    assert tiletune.explain(given, metrics=metrics)[0].causes == ("tile",)


@pytest.mark.slow
def test_many_parameters_still_move_one_at_a_time(folder):
    names = [f"p{n}" for n in range(70)]
    rows = [[*["on"] * n, *["off"] * (70 - n), str(100 - n)] for n in range(71)]
    (folder / "wide.csv").write_text("\n".join(map(",".join, [[*names, "time_ms"], *rows])))
    tiletune.import_results("wide.csv")
    (found,) = tiletune.explain(start=dict.fromkeys(names, "off"))
    assert moved(found) == [[name] for name in names]


@pytest.mark.slow
def test_the_command_on_a_replayed_table(folder):
    result = tiletune.tune(write_table(folder / "bowl.csv"), start="x=8,y=3", budget=1)
    (found,) = call_json("explain", "bowl.csv", "--start", "x=1,y=2")
    assert (found["device_kind"], found["causes"]) == ("replayed", ["x"])
    assert [(e["changes"], e["time_ms"], e["interval"]) for e in found["steps"]] == [
        ({}, bowl_time(1, 2), None),
        ({"x": [1, 8]}, bowl_time(8, 2), None),
        ({"y": [2, 3]}, 1, None),
    ]
    assert "replayed from a recording" in call("explain").stdout
    json.dumps(tiletune.explain(result).to_records(), allow_nan=False)
    for start, cause in (("x=3", "must be one of"), ("z=1", "Unknown"), ("y=7", "runtime_failed")):
        refused = call("explain", "--start", start)
        assert (refused.returncode, cause in refused.stderr) == (2, True)
    assert call("explain", "other").returncode == 1


def test_a_rule_may_rely_on_an_earlier_one(bench):
    bench.time_of = mostly_tile
    rules = [lambda a, tile: a < 2 or tile > 1, lambda a, tile: 9 % (tile - a + 1) == 0 or a == 1]
    assert len(tiletune.explain(tuned(rules=rules))[0].steps) == 4


@pytest.mark.parametrize(
    ("choice_ms", "steps", "why"),
    [(0.5, 1, "The default stays"), (2.1, 3, "Most of the gain comes from x.")],
)
def test_a_compilers_choice_has_no_parameters_to_move(folder, choice_ms, steps, why):
    ours = [trial(x, time_ms) for x, time_ms in ((1, 8), (3, 2), (5, 1))]
    choice = replace(trial(0, choice_ms), config=COMPILERS_CHOICE)
    best = min([choice, *ours], key=lambda each: each.time_ms)
    verdict = Verdict(best_config=best.config, best_ms=best.time_ms, default_config=choice.config)
    page, _ = report_of((setup_of(), [choice, *ours], LEAST_TIME, verdict))
    (found,) = tiletune.explain()
    assert [step.config for step in found.steps] == [e.config for e in (choice, *ours[1:])][:steps]
    assert why in found.why
    assert why in page.text


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["compatibility/released/results", "tuner/models/released/results"]
)
def test_what_releases_stored_is_explained(folder, name):
    (folder / "tiletune.db").write_bytes(
        gzip.decompress((ROOT / f"tests/{name}.db.gz").read_bytes())
    )
    found = call_json("explain", "--no-measure")
    winners = [each.verdict.best_config for each in find_best(Database(), Selection())]
    assert [each["steps"][-1]["config"] for each in found] == winners


@pytest.mark.slow
def test_a_real_kernel_with_a_wrong_config_on_the_way(folder):
    source = """
    __kernel void twice(__global float *out, __global const float *in_, const int n) {
      volatile int spin = mode == 0 ? 1000 : 0;
      while (spin > 0) spin--;
      out[get_global_id(0)] = (2 + (mode != other)) * in_[get_global_id(0)];
    }"""
    parameters = {"mode": [0, 1], "other": [0, 1], "block_size_x": [32]}
    given = trap_kernel((), source=source, parameters=parameters)
    result = tiletune.tune(given, start="mode=1,other=1", budget=1, backend="opencl")
    start = {name: 1 - result.best.config[name] for name in ("mode", "other")}
    (found,) = tiletune.explain(given, start=start)
    assert (found.source, moved(found)) == ("measured", [["mode", "other"]])
    assert found.steps[1].interval[0] <= found.gain <= found.steps[1].interval[1]
    assert "mode or other alone ends in wrong_result" in str(found)
    assert "CPU time, not a GPU's" in str(found)
    assert found.steps[1].occupancy is None
