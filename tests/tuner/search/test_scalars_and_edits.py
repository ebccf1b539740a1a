"""Calls that differ in a scalar stand side by side, and `best` marks those of an edited kernel."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import tiletune
from tests.command import call, call_json
from tests.stand_ins.studies import count_reused, tune_unmeasured

SOURCE = '#include "one.h"\n__kernel void k(__global float *y, int n, float a) { y[0] = ONE; }'
JOB = """
kernel = "k"
source = "k.cl"
reference = "reference.py:ones"
dimensions = ["n"]
size = 64
arguments = [
  { name = "y", shape = "n", role = "output" },
  { name = "n", dtype = "i32", value = "n" },
  { name = "a", value = 2 },
]
parameters = { block_size_x = [1, 2] }
"""


@pytest.fixture(autouse=True)
def _files(folder):
    Path("k.cl").write_text(SOURCE)
    Path("one.h").write_text("#define ONE 1\n")
    Path("job.toml").write_text(JOB)
    Path("reference.py").write_text("def ones(y):\n    open('ran', 'w').close()\n    return y + 1")


def edit(file, old, new):
    Path(file).write_text(Path(file).read_text().replace(old, new))


def kernel(arguments, **fields):
    usual = {"parameters": {"block_size_x": [1, 2]}, "size": 64, "outputs": ["y"]}
    return tiletune.Kernel("k", "k.cl", arguments=arguments, **usual | fields)


def fixed(n=64, a=2.0, **fields):
    return kernel({"y": np.zeros(64, "f4"), "n": n, "a": a}, **fields)


def sized(a=2.0):
    return kernel(lambda n: {"y": np.zeros(n, "f4"), "n": min(n, 100), "b": 1 / n, "a": a})


def winners(*workload):
    return [(each.setup.variant, each.stale) for each in tiletune.best(*workload)]


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        (lambda: fixed(), lambda: fixed(n=8), ["a=2.0", "a=2.0 n=8"]),
        (lambda: sized(), lambda: sized(0.1), ["a=2.0", "a=0.1"]),
        (
            lambda: fixed(size="block_size_x"),
            lambda: fixed(n=8, size="block_size_x"),
            ["a=2.0 n=64", "a=2.0 n=8"],
        ),
    ],
)
def test_both_winners_stay(first, second, names):
    assert [count_reused(make()) for make in (first, second) * 2] == [0, 0, 2, 2]
    assert winners() == [(f"f32 with {each}", False) for each in names]
    assert winners(second()) == winners()[1:]


def test_jobs_that_differ_in_a_scalar_both_stay():
    tune_unmeasured("job.toml")
    edit("job.toml", "value = 2", "value = 3")
    tune_unmeasured("job.toml")
    Path("ran").unlink()
    assert winners() == [("f32 with a=2.0", False), ("f32 with a=3.0", False)]
    assert not Path("ran").exists()


def test_scalars_that_follow_the_size_make_no_variant():
    shapes = [(8,), (64,), (128,), (4096,)]
    for given in (sized(), "job.toml"):
        found = {tune_unmeasured(given, shape=each).setup.variant for each in shapes}
        assert found == {"f32 with a=2.0"}


def test_an_export_answers_to_the_name_without_the_scalars():
    tune_unmeasured(fixed())
    tiletune.export("d.json", workload=fixed(), variant="f32")
    select = tiletune.load_defaults("d.json").select
    assert all(select(name, (64,)) for name in ("k", "opencl k f32", "k f32 with a=2.0"))


def tune_with_no_scalars_named():
    tune_unmeasured("job.toml")
    with closing(sqlite3.connect("tiletune.db")) as connection, connection:
        connection.execute("UPDATE setups SET variant = 'f32', kernel_hash = ''")


def test_results_whose_variant_names_no_scalars_go_stale():
    tune_with_no_scalars_named()
    edit("one.h", "1", "2")
    tune_unmeasured("job.toml")
    assert winners() == [("f32 with a=2.0", False)]


def test_results_whose_variant_names_no_scalars_are_exported_and_reused():
    tune_with_no_scalars_named()
    tiletune.export("d.json")
    assert tiletune.load_defaults("d.json").plan("opencl k f32", (64,))
    edit("one.h", "1", "2")
    assert winners() == [("f32", True)]
    edit("one.h", "2", "1")
    assert count_reused("job.toml") == 2
    assert winners() == [("f32 with a=2.0", False)]


@pytest.mark.parametrize(
    "change",
    [
        ("k.cl", "y[0]", "y[1]"),
        ("one.h", "1", "2"),
        ("job.toml", "size = 64", "size = 64\ngrid = 3"),
        ("job.toml", "value = 2", "value = 3"),
        ("reference.py", "+ 1", "+ 2"),
    ],
    ids=lambda change: change[0],
)
def test_best_marks_the_winner_of_an_edited_job(change):
    tune_unmeasured("job.toml")
    file, old, new = change
    edit(file, old, new)
    assert [each.stale for each in tiletune.best()] == [True]
    assert [each["stale"] for each in call_json("best")] == [True]
    assert "stale)" in call("best").stdout
    edit(file, new, old)
    assert "stale" not in call("best").stdout


def test_best_runs_no_reference_to_judge_a_source():
    tune_unmeasured("job.toml")
    Path("ran").unlink()
    edit("k.cl", "__kernel", "// A comment.\n__kernel")
    assert not tiletune.best()[0].stale
    edit("k.cl", "y[0]", "y[1]")
    assert tiletune.best()[0].stale
    assert not Path("ran").exists()


def test_best_marks_the_winner_of_a_kernel_that_it_is_given():
    tune_unmeasured(fixed())
    assert [tiletune.best(each)[0].stale for each in (fixed(), fixed(grid=3))] == [False, True]


@pytest.mark.parametrize("name", ["time", "time_ms", "power", "error"])
@pytest.mark.parametrize("takes_all", [False, True])
def test_a_metric_cannot_mistake_a_parameter_for_what_is_measured(name, takes_all):
    given = fixed(parameters={"block_size_x": [1], name: [7]})
    with pytest.raises(tiletune.InputError, match=f"reads '{name}', which is measured"):
        tune_unmeasured(given, metrics={"m": (lambda p: p[name]) if takes_all else name})
    result = tune_unmeasured(given, metrics={"m": lambda p: p["block_size_x"]})
    assert (result.best.config[name], result.best.metrics["m"]) == (7, 1)
