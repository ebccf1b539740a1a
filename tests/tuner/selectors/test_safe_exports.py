"""No export gives a config that breaks today's rules, or that is known to fail."""

import logging
import runpy
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import tiletune
from tests.command import call
from tests.stand_ins.studies import pass_probes
from tiletune.backends import load_backend
from tiletune.db.as_json import setup_json
from tiletune.db.database import Database
from tiletune.db.queries import Selection
from tiletune.db.records import Setup, Trial, Verdict
from tiletune.db.run_writer import RunWriter
from tiletune.db.selectors import store_selector
from tiletune.selectors.families import find_families
from tiletune.selectors.selector import Leaf, Option, Selector
from tiletune.spaces.config import format_config
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.outcomes import Status
from tiletune.spaces.targets import TARGETS
from tiletune.spaces.workload import Problem

# `items=16` is the faster by far, and drops a tail that 16 does not divide.
SOURCE = """
__kernel void k(__global float *y, __global const float *x, const int n) {
  const int first = get_global_id(0) * items;
  if (first + items > n) return;
  for (volatile int spin = items == 16 ? 0 : 2000; spin > 0; spin--);
  for (int i = first; i < first + items; i++) y[i] = 2 * x[i];
}
"""
JOB = """
kernel = "k"
source = "k.cl"
reference = "reference.py:twice"
dimensions = ["n"]
size = 256
grid_divisors = ["block_size_x * items"]
arguments = [
  { name = "y", shape = ["n"], role = "output" },
  { name = "x", shape = ["n"] },
  { name = "n", dtype = "i32", value = "n" },
]
[parameters]
block_size_x = [8]
items = [1, 16]
[rules]
"""
ASK = """
#include <stdlib.h>
#include "defaults.h"
int main(int count, char **words) {
  for (int i = 1; i < count; ++i) {
    const int64_t shape[] = {atoll(words[i])};
    const tiletune_config *config = tiletune_select("k", shape, 1, NULL, NULL, NULL);
    puts(config ? config->text : "");
  }
}
"""
SLOW, FAST = ({"block_size_x": 8, "items": items} for items in (1, 16))


@pytest.fixture(autouse=True)
def _job(folder):
    (folder / "k.cl").write_text(SOURCE)
    (folder / "reference.py").write_text("def twice(x): return 2 * x")
    (folder / "job.toml").write_text(JOB)
    (folder / "ask.c").write_text(ASK)


def chosen(*sizes, **filters):
    """The value of `items` at each size, on which all three forms must agree."""
    for format, name in (("python", "py"), ("c-header", "h"), ("json", "json")):
        tiletune.export(f"defaults.{name}", format=format, **filters)
    subprocess.run(["cc", "-Wall", "-Wextra", "-Werror", "ask.c", "-o", "ask"], check=True)
    lines = subprocess.check_output(["./ask", *map(str, sizes)], text=True).splitlines()
    selects = (
        runpy.run_path("defaults.py")["select"],
        tiletune.load_defaults("defaults.json").select,
    )
    for select in selects:
        choices = [select("k", (size,)) for size in sizes]
        assert [format_config(each.config) if each else "" for each in choices] == lines
    return [each and each.config["items"] for each in choices]


def store(size, outcomes, winner=None, **fields):
    """Stores made-up results of job.toml, on a device that is not here."""
    about = {"backend": "opencl", "device": "card", "device_kind": "emulated", "timing": "warm"}
    about |= {"target": TARGETS["sm_90"], "driver": "", "compiler": "", "source_hash": "a"}
    about |= {"problem": Problem("k", (size,)), "variant": "f32"}
    setup = Setup(**about | {"origin": "job.toml"} | fields)
    with Database(None, create=True) as database:
        journal = RunWriter(database, setup, sampler="random", seed=0, budget=None)
        for config, status in outcomes:
            time_ms = 1.0 if status == "ok" else None
            journal.add_trial(Trial(config=config, status=Status(status), time_ms=time_ms))
        if winner:
            journal.add_verdict(Verdict(best_config=winner, best_ms=1.0, default_config=SLOW))


@pytest.fixture
def _fitted(_unprobed):
    pass_probes()


@pytest.fixture
def _unprobed():
    """Two shapes, with a selector as the first release stored it: no launches, and no rules."""
    for size in (256, 512):
        store(size, [(SLOW, "ok"), (FAST, "ok")], FAST)
    with Database(None) as database:
        (family,) = find_families(database, Selection())
        options = [Option(config=each, rules={}) for each in (SLOW, FAST)]
        fitted = {"rank": 1, "shapes": [[256], [512]], "quality": None, "configs": options}
        selector = Selector(**setup_json(family.setup), **fitted, tree=Leaf(order=[1, 0]))
        store_selector(database, family.basis, selector.model_dump())


@pytest.mark.usefixtures("_unprobed")
@pytest.mark.parametrize("has_job", [True, False])
def test_a_selector_with_no_probes_serves_only_the_tuned_sizes(folder, has_job):
    if not has_job:
        (folder / "job.toml").unlink()
    assert chosen(256, 512, 257, 1024) == [16, 16, None, None]
    assert "run `tiletune defaults`" in "".join(tiletune.export(format="python").notes)


@pytest.mark.usefixtures("_fitted")
def test_probes_do_not_outlive_a_launch_that_changes_only_at_other_sizes(folder):
    assert chosen(256, 1024) == [16, 16]
    grid = 'grid = ["max(n // (block_size_x * items), 1)"]'
    (folder / "job.toml").write_text(JOB.replace('grid_divisors = ["block_size_x * items"]', grid))
    assert chosen(256, 1024) == [16, None]


@pytest.mark.slow
@pytest.mark.usefixtures("_fitted")
@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (JOB, [16, 16, 16, 16]),
        (JOB + 'divides = "n % items == 0"', [16, 16, 16, 1]),
        (JOB + 'large = "n >= 32 * items"', [1, 16, 16, 1]),
        (JOB + 'even = "n % 2 == 0"', [16, 16, 16, None]),
        # No term can say this rule, so only the shapes that were tuned are served.
        (JOB + 'root = "sqrt(n) > items"', [1, 16, None, None]),
    ],
)
def test_a_stored_selector_follows_the_rules_of_today(folder, job, expected):
    (folder / "job.toml").write_text(job)
    assert chosen(256, 512, 1024, 257) == expected


@pytest.mark.usefixtures("_fitted")
@pytest.mark.parametrize(
    "change", ["items = [1, 4]", 'items = [1, 16]\n[rules]\nfew = "items < 9"']
)
def test_a_winner_that_is_no_longer_legal_is_given_by_nothing(folder, change, caplog):
    (folder / "job.toml").write_text(JOB.replace("items = [1, 16]\n[rules]", change))
    exported = tiletune.export(format="python")
    assert "'items': 16" not in exported.text
    assert "items=16: it breaks" in exported.notes[0]
    with pytest.raises(tiletune.NoResultError, match="breaks"):
        tiletune.export(format="json")
    assert tiletune.best() == []
    assert "breaks" in caplog.text
    assert [each.stale for each in tiletune.best(include_stale=True)] == [True, True]


@pytest.mark.slow
@pytest.mark.usefixtures("_fitted")
@pytest.mark.parametrize(
    ("status", "place", "expected"),
    [
        ("wrong_result", {}, [16, 1, 1]),
        ("runtime_failed", {}, [16, 1, 1]),
        ("compile_failed", {"timing": "cold"}, [16, 1, 1]),
        ("timeout", {}, [16, 1, 16]),
        ("wrong_result", {"device": "its twin"}, [16, 1, 1]),
        ("runtime_failed", {"device": "its twin"}, [16, 1, 16]),
        ("wrong_result", {"device": "another", "target": TARGETS["sm_80"]}, [16, 16, 16]),
        ("wrong_result", {"variant": "FAST=1 f32"}, [16, 16, 16]),
    ],
)
def test_a_failure_at_a_shape_with_no_winner_counts(status, place, expected):
    store(257, [(FAST, status)], **place)
    assert chosen(256, 257, 1024) == expected


@pytest.mark.usefixtures("_fitted")
def test_a_failure_of_an_older_source_does_not_count():
    store(257, [(FAST, "wrong_result")], source_hash="old")
    store(257, [(FAST, "ok")])
    assert chosen(257, 1024) == [16, 16]


@pytest.mark.usefixtures("_fitted")
def test_without_its_job_an_export_says_so_and_still_heeds_failures(folder):
    (folder / "job.toml").unlink()
    store(257, [(FAST, "wrong_result"), (SLOW, "wrong_result")])
    assert chosen(256, 257) == [16, None]
    notes = "\n".join(tiletune.export(format="python").notes)
    assert "the rules that it was last tuned with" in notes
    assert "items=16 ended in wrong_result at 257 on card" in notes


def test_a_default_that_failed_is_no_last_resort(folder):
    (folder / "job.toml").write_text(JOB + 'divides = "n % items == 0"')
    store(256, [(SLOW, "wrong_result"), (FAST, "ok")], FAST)
    pass_probes()
    assert chosen(256, 1024, 257) == [16, 16, None]
    assert [each.config for each in tiletune.fit_defaults()[0].configs] == [FAST]


def test_a_merge_cannot_crown_a_config_that_is_stored_as_wrong(monkeypatch):
    store(256, [(FAST, "wrong_result"), (SLOW, "ok")], SLOW)
    monkeypatch.setenv("TILETUNE_DB", "other.db")
    store(256, [(FAST, "ok")], FAST)
    monkeypatch.delenv("TILETUNE_DB")
    tiletune.merge("other.db")
    assert FAST not in [each.verdict.best_config for each in tiletune.best()]
    assert "'items': 16" not in tiletune.export(format="python").text


@pytest.mark.slow
def test_a_spec_leaves_out_a_shape_at_which_the_config_failed():
    pytest.importorskip("iree.compiler")
    tuned, failed = (make_operation("matmul", (size, 64, 64)) for size in (64, 128))
    spaces = [load_backend("iree").program(e, TARGETS["cpu"], None).space for e in (tuned, failed)]
    legal = enumerate_legal(spaces[0]).sample(50, seed=0)
    config = next(each for each in legal if each in spaces[1])
    place = {"backend": "iree", "target": TARGETS["cpu"], "origin": "", "variant": ""}
    store(0, [(config, "ok")], config, problem=tuned.problem, **place)
    shapes = ["64x64x64", "128x64x64"]
    assert tiletune.export(format="iree", apply_to=shapes).entries == 2
    store(0, [(spaces[1].complete(config), "wrong_result")], problem=failed.problem, **place)
    exported = tiletune.export(format="iree", apply_to=shapes)
    assert exported.entries == 1
    assert "128x64x64" not in exported.text


@pytest.mark.slow
def test_an_export_says_before_it_uses_the_device(folder):
    tiletune.sweep("job.toml", shapes=[256, 512])
    runs, runs_at_notice = len(tiletune.runs()), []

    def note_runs(record):
        if "is going to use the device" in record.getMessage():
            runs_at_notice.append(len(tiletune.runs()))
        return True

    logging.getLogger("tiletune").addFilter(note_runs)
    try:
        first, second = (call("export", "--format", "python") for _ in range(2))
    finally:
        logging.getLogger("tiletune").removeFilter(note_runs)
    assert runs_at_notice == [runs]
    assert "is going to use the device" in first.stderr
    assert second.stdout == first.stdout
    assert "is going to use the device" not in second.stderr
    assert 'add the rule "items != 16 or n % 16 == 0"' in second.stderr
    assert chosen(256, 257, 272, 1 << 20) == [16, 1, 16, None]


@pytest.mark.slow
def test_a_rule_added_to_a_python_kernel_reaches_an_export_made_without_it():
    kernel = tiletune.Kernel(
        "k",
        SOURCE,
        parameters={"block_size_x": [8], "items": [1, 16]},
        arguments=lambda n: {"y": np.zeros(n, "f4"), "x": np.ones(n, "f4"), "n": n},
        sizes=[256, 512],
        dimensions=["n"],
        grid_divisors=["block_size_x * items"],
        outputs=["y"],
        reference=lambda x: 2 * x,
    )
    tiletune.sweep(kernel)
    assert chosen(272, workload=kernel) == chosen(272) == [16]
    ruled = replace(kernel, rules=[lambda n, items: n % (2 * items) == 0])
    assert chosen(272, workload=ruled) == [1]
    tiletune.sweep(ruled)
    assert chosen(256, 272) == [16, 1]
