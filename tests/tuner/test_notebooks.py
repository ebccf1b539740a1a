"""What the public functions return is short in a notebook, and gives plain rows of data."""

import json
import pickle
from dataclasses import asdict, replace

import numpy as np
import pytest

import tiletune
from tests.samples import trap_kernel, write_table
from tests.tuner.test_report import HOSTILE, Page
from tiletune.common.spreadsheet import csv_text


def assert_short(value):
    text = repr(value)
    assert len(text.splitlines()) <= 10, text
    assert len(text) < 1200, text


@pytest.mark.slow
def test_every_result_is_a_few_lines_and_keeps_text_as_text(folder):
    rows = [(f"{n}x8", x, HOSTILE, x + n, HOSTILE) for n in range(1, 8) for x in range(1, 31)]
    table = folder / "table.csv"
    table.write_text(csv_text(["shape", "x", "mode", "time_ms", "device"], rows))
    results = tiletune.sweep(table, sampler="exhaustive")
    explanations = tiletune.explain()
    lists = [
        *(results, results[0].trials, explanations, tiletune.trials(), tiletune.runs()),
        *(tiletune.best(), tiletune.compare("backend=replay", "backend=replay")),
        tiletune.import_results(table, db="imported.db"),
    ]
    others = [tiletune.sql("SELECT * FROM v_trials"), tiletune.export(format="csv")]
    others += [tiletune.space(table, shape="1x8", sample=30), tiletune.explain(shape="1x8")]
    for each in (*lists, *(each[0] for each in lists), *others):
        assert_short(each)
        page = Page(each._repr_html_())
        assert "script" not in page.tags
        assert 1 < len(page.rows) <= 21
    for each in lists:
        assert f"and {len(each) - 5} more" in repr(each)
        assert len(json.loads(json.dumps(each.to_records(), allow_nan=False))) >= len(each)
    assert HOSTILE in Page(results[0]._repr_html_()).text
    assert "replayed" in repr(results[0])
    assert "replayed" in repr(results)
    assert str(results).count("best:") == 7
    assert_short(tiletune.fit_defaults(db="imported.db")[0])
    assert_short(tiletune.report(shape="1x8"))
    assert pickle.loads(pickle.dumps(results)) == results
    assert len(asdict(results[0])["trials"]) == 30


def test_a_kernel_and_a_function_do_not_show_their_data():
    arrays = {f"x{n}": np.arange(900.0).reshape(30, 30) for n in range(3)}
    many = {"n": list(range(1000))}
    function = tiletune.Function(lambda n, **_: n, name="f", parameters=many, arguments=arrays)
    for each in (trap_kernel(range(10)), function):
        assert_short(each)
    assert "'x0': <float64 array 30x30>" in " ".join(repr(function).split())


def test_a_long_failure_stays_out_of_the_repr(folder):
    result = tiletune.tune(write_table(folder / "failing.csv", ys=[7]), sampler="exhaustive")
    result = replace(result, trials=[replace(e, log="error\n" * 999) for e in result.trials])
    assert_short(result)
    assert "6 of 6 ended in runtime_failed" in repr(result)


def test_rows_are_flat_and_plain_whatever_the_names(folder):
    result = tiletune.tune(write_table(folder / "bowl.csv", xs=[8], ys=[3, 7]), sampler="random")
    passed, failed = sorted(result.trials, key=lambda each: each.config["y"])
    passed = replace(
        passed,
        config={"status": np.int64(4), "time": "late", "config.status": True},
        metrics={"time": np.float32(0.5), "time_ms": float("nan"), "GB/s": np.float64(2)},
        resources={"registers": 32},
    )
    result = replace(
        result, best=replace(result.best, config=passed.config), trials=[passed, failed]
    )
    first, second = records = result.to_records()
    assert json.loads(json.dumps(records, allow_nan=False)) == records
    assert {type(value) for value in first.values()} <= {str, int, float, bool, type(None)}
    assert first.keys() == second.keys()
    wanted = {"status": "ok", "time_ms": 1, "is_best": True, "device_kind": "replayed"}
    wanted |= {"config.status": 4, "time": "late", "config.config.status": True, "x": None}
    wanted |= {"metrics.time": 0.5, "metrics.time_ms": None, "GB/s": 2, "registers": 32}
    assert {name: first[name] for name in wanted} == wanted
    assert (second["status"], second["time_ms"], second["y"]) == ("runtime_failed", None, 7)
