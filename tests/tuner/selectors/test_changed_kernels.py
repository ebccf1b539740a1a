"""After a kernel or its job is edited, no export passes off the old results as verified."""

import json
from dataclasses import replace

import numpy as np
import pytest

import tiletune
from tests.command import call
from tests.stand_ins.studies import pass_probes, tune_unmeasured
from tiletune.search.settings import Settings
from tiletune.selectors.after_tuning import keep_exportable
from tiletune.workloads.loading import load_workloads

SOURCE = """
#include "factor.h"
__kernel void k(__global float *y, __global const float *x, const int n) {
  if (get_global_id(0) < n) y[get_global_id(0)] = FACTOR * x[get_global_id(0)];
}
"""
JOB = """
kernel = "k"
source = "k.cl"
reference = "reference.py:twice"
dimensions = ["n"]
size = 256
grid = ["n // block_size_x"]
shared_bytes = 0
atol = 1e-6
defines = { LEVEL = 1 }
flags = ["-cl-mad-enable"]
arguments = [
  { name = "y", shape = ["n"], role = "output" },
  { name = "x", shape = ["n"] },
  { name = "n", dtype = "i32", value = "n" },
]
[parameters]
block_size_x = [8, 16]
"""
FORMATS = ("c-header", "python", "json")


@pytest.fixture(autouse=True)
def _job(folder):
    (folder / "k.cl").write_text(SOURCE)
    (folder / "factor.h").write_text("#define FACTOR 2\n")
    (folder / "reference.py").write_text("def twice(x): return 2 * x")
    (folder / "job.toml").write_text(JOB)


@pytest.fixture
def edit(folder):
    def replace_text(file, old, new):
        text = (folder / file).read_text()
        assert old in text
        (folder / file).write_text(text.replace(old, new))

    return replace_text


def tune_without_measuring(workload="job.toml", shape=256):
    """Stores trials with real keys, and the selector that `tune` leaves behind."""
    tune_unmeasured(workload, shape=shape)
    keep_exportable(workload, load_workloads(workload, shape)[0], Settings())


def exported(**arguments):
    """The shapes of the exported winners, the selectors, and the notes."""
    export = tiletune.export("out.json", **arguments)
    shapes = sorted(each["shape"] for each in json.loads(export.text)["winners"])
    return shapes, tiletune.load_defaults("out.json"), "\n".join(export.notes)


def grid_at(defaults, size, name="k"):
    plan = defaults.plan(name, (size,))
    return plan and plan.launches[0].grid[0]


def python_kernel(**fields):
    kernel = tiletune.Kernel(
        "k",
        SOURCE.replace('#include "factor.h"', "#define FACTOR 2"),
        parameters={"block_size_x": [8]},
        arguments=lambda n: {"y": np.zeros(n, "f4"), "x": np.ones(n, "f4"), "n": n},
        sizes=[256, 512],
        dimensions=["n"],
        outputs=["y"],
        reference=lambda x: 2 * x,
    )
    return replace(kernel, **fields)


@pytest.mark.slow
@pytest.mark.parametrize("has_selector", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        ("job.toml", "n // block_size_x", "n // block_size_x // 2"),
        ("job.toml", "shared_bytes = 0", "workgroup = [4]"),
        ("job.toml", 'value = "n"', 'value = "n - 1"'),
        ("job.toml", "LEVEL = 1", "LEVEL = 2"),
        ("job.toml", "-cl-mad-enable", "-cl-fast-relaxed-math"),
        ("job.toml", "1e-6", "1e-9"),
        ("job.toml", "[8, 16]", "[8, 16]\nunroll = [2]"),
        ("k.cl", "< n", "> n"),
        ("factor.h", "2", "3"),
        ("reference.py", "2 * x", "3 * x"),
    ],
    ids=lambda change: change[2],
)
def test_an_edited_job_is_refused_until_the_edit_is_undone(edit, change, has_selector):
    (tune_without_measuring if has_selector else tune_unmeasured)("job.toml")
    before = [tiletune.export(format=each).text for each in FORMATS]
    file, old, new = change
    edit(file, old, new)
    for each in FORMATS:
        with pytest.raises(tiletune.NoResultError, match=r"Tune (it )?again"):
            tiletune.export(format=each)
    with pytest.raises(tiletune.NoResultError, match="Tune it again"):
        tiletune.fit_defaults()
    edit(file, new, old)
    assert [tiletune.export(format=each).text for each in FORMATS] == before


def test_an_edit_that_changes_no_value_is_exported(edit):
    tune_without_measuring()
    edit("job.toml", "n // block_size_x", "(n + block_size_x - 1) // block_size_x")
    edit("k.cl", "__kernel", "// Doubles x.\n__kernel")
    pass_probes()
    shapes, defaults, notes = exported()
    assert (shapes, grid_at(defaults, 257), notes) == (["256"], 33, "")


def test_a_grid_that_differs_at_one_tuned_shape_is_not_exported_for_it(edit):
    for size in (512, 256):
        tune_unmeasured("job.toml", shape=size)
    edit("job.toml", "n // block_size_x", "256 // block_size_x")
    shapes, defaults, notes = exported()
    assert (shapes, grid_at(defaults, 256), grid_at(defaults, 512)) == (["256"], 32, None)
    assert "launch" in notes
    assert "driver" not in notes


def test_include_stale_gives_the_launch_that_was_verified(edit):
    tune_without_measuring()
    edit("job.toml", "n // block_size_x", "1")
    _, defaults, notes = exported(include_stale=True)
    assert grid_at(defaults, 256) == 32
    assert "Tune it again" in notes
    assert json.loads(tiletune.export(include_stale=True).text)["winners"][0]["stale"]


def test_a_default_that_was_never_run_is_no_fallback(edit):
    tune_unmeasured("job.toml")
    edit("job.toml", "[8, 16]", "[8, 16, 32]\n[default]\nblock_size_x = 32")
    (selector,) = exported()[1].selectors
    assert [each.config["block_size_x"] for each in selector.configs] == [8]


def test_a_variant_stays_exported_once_its_job_is_tuned_as_another(edit):
    tune_without_measuring()
    edit("job.toml", "LEVEL = 1", "LEVEL = 2")
    tune_without_measuring()
    defaults = exported()[1]
    assert [defaults.plan(f"k LEVEL={n} f32", (256,)).defines["LEVEL"] for n in (1, 2)] == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("job.toml", "[parameters]", "[parameters"), "not valid TOML"),
        (("job.toml", "atol", "atoll"), "atoll"),
        (("job.toml", '"output"', '"outptu"'), "outptu"),
        (("job.toml", "k.cl", "missing.cl"), "missing.cl"),
        (("reference.py", "return", "retrun"), "SyntaxError"),
    ],
)
def test_a_job_that_does_not_load_fails_the_export_with_its_own_error(folder, edit, change, cause):
    tune_without_measuring()
    tune_without_measuring(python_kernel(name="other"))
    edit(*change)
    for each in FORMATS:
        finished = call("export", "--format", each, "-o", "out")
        assert (finished.returncode, (folder / "out").exists()) == (2, False)
        assert cause in finished.stderr
    assert tiletune.export(workload="other").entries == 1
    assert len(tiletune.best()) == 2


def test_best_warns_of_a_job_that_does_not_load(edit, caplog):
    tune_unmeasured("job.toml")
    edit("job.toml", "atol", "atoll")
    assert len(tiletune.best()) == 1
    assert "atoll" in caplog.text


def test_a_shape_that_the_job_no_longer_allows_does_not_stop_the_others(edit):
    for size in (64, 256):
        tune_unmeasured("job.toml", shape=size)
    edit("job.toml", "[8, 16]", '[8, 16]\n[rules]\nlarge = "n > 8 * block_size_x"')
    assert exported()[0] == ["256"]


@pytest.mark.parametrize("is_job_gone", [False, True])
def test_a_shape_that_was_not_tuned_after_an_edit_is_left_out(folder, edit, is_job_gone):
    for size in (256, 512):
        tune_unmeasured("job.toml", shape=size)
    edit("k.cl", "FACTOR *", "1 * FACTOR *")
    tune_without_measuring()
    assert [each.setup.problem.shape for each in tiletune.best()] == [(256,)]
    if is_job_gone:
        (folder / "job.toml").unlink()
    shapes, defaults, notes = exported()
    assert (shapes, defaults.selectors[0].shapes) == (["256"], [[256]])
    assert (grid_at(defaults, 256), grid_at(defaults, 512)) == (32, None)
    assert "Left out k 512" in notes


@pytest.mark.parametrize(
    ("history", "current"),
    [
        ("256a 512a 256b", ["256"]),
        ("256a 512a 256b 512b", ["256", "512"]),
        ("256a 512a 256b 512b 256c", ["256"]),
        ("256a 512a 256b 256a", ["256", "512"]),
        ("256a 256b 512b", ["256", "512"]),
    ],
)
def test_the_runs_show_which_shapes_of_a_python_kernel_are_out_of_date(history, current):
    for run in history.split():
        kernel = python_kernel(atol="abc".index(run[-1]))
        tune_unmeasured(kernel, shape=int(run[:-1]))
    assert exported()[0] == current


@pytest.mark.slow
def test_each_shape_gets_the_launch_of_the_job_that_tuned_it(folder):
    (folder / "wide.toml").write_text(JOB.replace("n // block_size_x", "n"))
    tiletune.tune("wide.toml", shape=512, budget=1)
    tiletune.tune("job.toml", budget=1)
    defaults = exported()[1]
    assert (grid_at(defaults, 256), grid_at(defaults, 512)) == (32, 512)


@pytest.mark.slow
def test_a_failed_tune_does_not_put_its_launch_in_the_stored_selector():
    tune_without_measuring(python_kernel())
    assert tiletune.tune(python_kernel(grid=[1]), shape=512, budget=1).best is None
    with pytest.raises(tiletune.NoResultError, match="Tune it again"):
        tiletune.export(workload=python_kernel(grid=[1]))
    assert grid_at(exported()[1], 256) == 32


@pytest.mark.slow
def test_a_reference_that_differs_on_every_run_keeps_the_verified_launch(edit):
    noisy = "import numpy; return 2 * x + numpy.random.default_rng().uniform(0, 1e-7, x.shape)"
    edit("reference.py", "return 2 * x", noisy)
    assert tiletune.tune("job.toml", budget=1).best
    edit("job.toml", "n // block_size_x", "1")
    _, defaults, notes = exported()
    assert grid_at(defaults, 256) == 32
    assert "from run to run" in notes
