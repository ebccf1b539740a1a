"""NumPy functions through the public API, in real child processes."""

import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

import tiletune
from tests.conftest import ROOT
from tests.servers import Cluster
from tiletune.common.errors import BaselineError

slow = pytest.mark.slow


def statuses(result):
    return {next(iter(each.config.values())): each.status for each in result.trials}


def in_pieces(dropping=(), **fields):
    """The pieces in `dropping` leave out what remains after the last whole one."""

    def double(x, piece):
        out = np.empty_like(x)
        for start in range(0, len(x) - (piece - 1) * (piece in dropping), piece):
            out[start : start + piece] = 2 * x[start : start + piece]
        return out

    usual = {
        "parameters": {"piece": [1, 64]},
        "arguments": lambda n, rng: [rng.random(n)],
        "dimensions": ["n"],
        "sizes": [100],
    }
    return tiletune.Function(double, **usual | fields)


@slow
def test_raising_hanging_and_dying_are_failed_trials(folder):
    def double(x, way):
        if way == "raises":
            raise ValueError("a planted fault")
        ends = {
            "hangs": threading.Event().wait,
            "exits": lambda: sys.exit(3),
            "aborts": os.abort,
            "is killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
        }
        ends.get(way, int)()
        return 2 * x

    ways = ["raises", "works", "hangs", "exits", "aborts", "is killed"]
    given = {"parameters": {"way": ways}, "arguments": [np.arange(5.0)]}
    function = tiletune.Function(double, **given, reference=lambda x: x + x)
    result = tiletune.tune(function, timeout=2, jobs=1)
    assert result.best.config == {"way": "works"}
    assert statuses(result) == dict.fromkeys(ways, "runtime_failed") | {
        "works": "ok",
        "hangs": "timeout",
    }
    logs = {each.config["way"]: each.log for each in result.trials}
    assert 'raise ValueError("a planted fault")' in logs["raises"]
    assert "SystemExit: 3" in logs["exits"]
    assert "SIGKILL" in logs["is killed"]
    with pytest.raises(BaselineError, match="a planted fault"):
        tiletune.tune(tiletune.Function(double, **given), jobs=1)


@slow
def test_the_first_call_is_not_timed_and_the_arguments_are_made_in_the_child(folder):
    compiled, tuner = set(), os.getpid()

    def add(x, tile):
        if tile not in compiled:
            compiled.add(tile)
            time.sleep(0.5)
        return x + 1

    def arguments():
        assert os.getpid() != tuner
        return {"x": np.random.rand(4)}

    function = tiletune.Function(add, parameters={"tile": [1, 2]}, arguments=arguments)
    result = tiletune.tune(function, jobs=1)
    assert all(max(each.samples_ms) < 500 for each in result.trials)
    first, again = (tiletune.launch(function)["result"] for _ in range(2))
    assert (first == again).all()


@slow
@pytest.mark.parametrize("fill", ["empty", "zeros"])
def test_with_no_reference_a_default_that_leaves_a_gap_is_overruled(folder, caplog, fill):
    def double(x, piece):
        out, end = getattr(np, fill)(len(x)), len(x) // piece * piece
        out[:end] = 2 * x[:end]
        return out

    arguments = {"x": np.arange(1.0, 101)}
    function = tiletune.Function(double, parameters={"piece": [64, 10, 20]}, arguments=arguments)
    result = tiletune.tune(function, jobs=1)
    assert statuses(result) == {64: "wrong_result", 10: "ok", 20: "ok"}
    assert "Give it as `default`" in caplog.text


@slow
def test_a_default_with_a_gap_is_overruled_though_it_is_also_wrong_elsewhere(folder):
    def shares(x, piece):
        out = np.empty(len(x))
        out[:piece] = x[:piece] / x[:piece].sum()
        return out

    arguments = {"x": np.arange(1.0, 101)}
    function = tiletune.Function(shares, parameters={"piece": [64, 128]}, arguments=arguments)
    assert statuses(tiletune.tune(function, jobs=1)) == {64: "wrong_result", 128: "ok"}


@slow
def test_a_child_is_kept_only_for_the_same_function(folder):
    def arguments(n):
        (folder / "child").write_text(str(os.getpid()))
        return [np.ones(n)]

    def child(fn, size):
        given = {"parameters": {"way": [1]}, "arguments": arguments, "size": size}
        tiletune.tune(tiletune.Function(fn, **given), jobs=1)
        return (folder / "child").read_text()

    first, again = (child(lambda x, way: x + 1, size) for size in (1, 2))
    assert first == again != child(lambda x, way: x + 2, 3)


@slow
def test_a_search_resumes_until_the_function_is_edited(folder):
    wider = {"piece": [1, 64, 8]}
    assert tiletune.tune(in_pieces(), jobs=1).measured == 2
    assert tiletune.tune(in_pieces(parameters=wider), jobs=1).measured == 1
    assert [each.stale for each in tiletune.best(in_pieces(parameters=wider))] == [False]
    assert not tiletune.best(in_pieces(parameters=wider, options={"other": True}))
    edited = in_pieces(dropping=[64], parameters=wider)
    assert [each.stale for each in tiletune.best(edited)] == [True]
    assert statuses(tiletune.tune(edited, jobs=1)) == {1: "ok", 8: "ok", 64: "wrong_result"}


@slow
def test_a_sweep_leads_to_an_export_that_serves_no_wrong_config(folder):
    function = in_pieces(
        dropping=[64],
        sizes=[512, 1024],
        reference=lambda x: 2 * x,
        metrics={"per_ms": "n / time_ms"},
        dtype="f64",
    )
    results = tiletune.sweep(function, jobs=1)
    assert [each.best.config for each in results] == [{"piece": 64}] * 2
    assert results[0].best.metrics["per_ms"] == pytest.approx(512 / results[0].best.time_ms)
    tiletune.fit_defaults(function)
    (note,) = tiletune.export("tuned.py", format="python", workload=function).notes
    assert "piece=64 ended in wrong_result" in note
    verified = tiletune.verify("tuned.py", [768, 777], workload=function)
    assert verified.ok
    assert verified.results[0].config == {"piece": 64}
    assert verified.results[1].config == results[0].default.config
    assert "piece=64" in tiletune.report(workload=function)


@slow
def test_a_baseline_is_the_default_and_starts_come_first(folder):
    function = in_pieces(
        parameters={"piece": range(1, 50)},
        rules=["piece < 40"],
        baseline=lambda x: x + x,
        starts=lambda n: [{"piece": 45}, {"piece": n // 10}],
    )
    result = tiletune.tune(function, budget=1, jobs=1)
    assert statuses(result) == {"compiler": "ok", 10: "ok"}


def test_what_cannot_be_sent_is_named(folder):
    lock = threading.Lock()
    with pytest.raises(tiletune.InputError, match=r"`reference` cannot be sent.*_thread\.lock"):
        tiletune.tune(in_pieces(reference=lambda x: lock and 2 * x))


# A cell has no file. `helpers` runs only once, and the package is imported in the child.
NOTEBOOK = '''
import importlib, linecache, pathlib, tiletune, helpers, package.kernels

CELL = """
import functools, inspect, numpy as np

@functools.cache
def build(tile):
    assert "def build(tile)" in inspect.getsource(build)
    return lambda x: package.kernels.scale(helpers.shift(x))
"""
linecache.cache["<cell>"] = (0, None, CELL.splitlines(True), "<cell>")
exec(compile(CELL, "<cell>", "exec"))

def measured(factor):
    function = tiletune.Function(
        lambda x, tile: build(tile)(x),
        parameters={"tile": [1]},
        arguments=[np.arange(4.0)],
        reference=lambda x: (x + 5) * factor,
    )
    return [each.status.value for each in tiletune.tune(function, jobs=1).trials]

helpers.SHIFT = 5
print(measured(2))
pathlib.Path("package/kernels.py").write_text("def scale(x): return x * 30")
importlib.reload(package.kernels)
print(measured(30))
'''


@slow
def test_functions_come_from_cells_files_and_packages_as_they_are_now(folder):
    (folder / "package").mkdir()
    (folder / "package/__init__.py").touch()
    (folder / "package/kernels.py").write_text("def scale(x): return x * 2")
    once = "open('imported', 'x').close()"
    (folder / "helpers.py").write_text(f"{once}\nSHIFT = 0\ndef shift(x): return x + SHIFT")
    done = subprocess.run([sys.executable, "-c", NOTEBOOK], capture_output=True, text=True)
    assert done.stdout == "['ok']\n['ok']\n", done.stderr


@slow
def test_a_cluster_tunes_a_closure(folder):
    pytest.importorskip("distributed")
    with Cluster(folder) as cluster:
        cluster.add_worker()
        function = in_pieces(dropping=[64], parameters={"piece": [1, 64, 50]})
        result = tiletune.tune(function, cluster=cluster.address)
    assert statuses(result) == {1: "ok", 50: "ok", 64: "wrong_result"}


@slow
def test_the_numpy_example(folder):
    function = runpy.run_path(str(ROOT / "examples/numpy_function.py"))["function"]
    result = tiletune.tune(replace(function, size=2**16), jobs=1)
    assert [each.status for each in result.trials] == ["ok"] * 6
