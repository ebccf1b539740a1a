"""A config of a user's kernel serves a size only if checks on the device have borne that out."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import tiletune
from tests.conftest import ROOT
from tests.stand_ins.studies import pass_probes, tune_unmeasured
from tiletune.selectors.probe_costs import ProbeCosts

# VEC=4 is the faster by far, and has no tail.
TWICE = """
__kernel void k(__global float *y, __global const float *x, int n) {
  const int i = get_global_id(0);
  if (VEC == 4 && i < n / 4) vstore4(2 * vload4(i, x), i, y);
  if (VEC == 1 && i < n) {
    for (volatile int spin = 300; spin > 0; spin--);
    y[i] = 2 * x[i];
  }
}"""
BOUNDED = """
__kernel void k(__global float *y, __global const float *x, int n) {
  if (get_global_id(0) < BOUND) y[get_global_id(0)] = 2 * x[get_global_id(0)];
}"""


def arrays(n):
    return {"y": np.zeros(n, "f4"), "x": np.random.default_rng(0).random(n, "f4"), "n": n}


def twice(**fields):
    kernel = tiletune.Kernel(
        "k",
        TWICE,
        parameters={"VEC": [1, 4]},
        workgroup=[16],
        grid_divisors=["16 * VEC"],
        dimensions=["n"],
        sizes=[1024, 2048],
        arguments=arrays,
        outputs=["y"],
        reference=lambda x: 2 * x,
    )
    return replace(kernel, **fields)


def exported(kernel):
    notes = tiletune.export("defaults.json", workload=kernel).notes
    return tiletune.load_defaults("defaults.json"), "\n".join(notes)


def served(defaults, *sizes):
    choices = (defaults.select("k", (size,)) for size in sizes)
    return [each and each.config["VEC"] for each in choices]


@pytest.mark.slow
@pytest.mark.parametrize("reference", [lambda x: 2 * x, None], ids=["reference", "none"])
def test_a_winner_with_no_tail_serves_where_it_is_right_though_a_ragged_size_is_tuned(
    folder, reference
):
    kernel = twice(sizes=[1024, 2048, 1027], reference=reference)
    tiletune.sweep(kernel)
    defaults, notes = exported(kernel)
    assert served(defaults, 1024, 2048, 1500, 1027, 1501, 3, 10**7) == [4, 4, 4, 1, 1, 1, None]
    assert 'add the rule "VEC != 4 or n % 4 == 0"' in notes
    # The suggested rule needs no new probes.
    ruled, notes = exported(replace(kernel, rules=["VEC != 4 or n % 4 == 0"]))
    assert served(ruled, 1500, 1501) == [4, 1]
    assert "add the rule" not in notes


@pytest.mark.slow
def test_with_no_reference_a_size_at_which_configs_differ_gets_none(folder):
    source = TWICE.replace("VEC == 4 && i < n / 4) vstore4(2 * vload4(i, x), i, y)", "0)")
    source = source.replace("VEC == 1 && i < n", "i < n").replace("= 300", "= VEC == 1 ? 300 : 0")
    # The default is the one that is wrong, from 4096 on.
    source = source.replace("2 * x[i];", "2 * x[VEC == 1 ? i % 4096 : i];")
    kernel = twice(source=source, grid_divisors=["16"], reference=None)
    tiletune.sweep(kernel)
    defaults, notes = exported(kernel)
    assert served(defaults, 1001, 5000) == [4, None]
    assert "with no reference to decide" in notes


@pytest.mark.parametrize(
    "fields",
    [
        {"arguments": arrays(1024), "grid": [lambda: 64]},
        {"arguments": lambda _: arrays(1024), "grid": [lambda: 64]},
        pytest.param({"defines": {"BOUND": 1024}}, marks=pytest.mark.slow),
    ],
    ids=["arrays", "closure", "define"],
)
def test_a_kernel_whose_size_is_fixed_has_no_plan_for_another(folder, fields):
    source = BOUNDED if "defines" in fields else BOUNDED.replace("BOUND", "n")
    fixed = {"source": source, "parameters": {"VEC": [1]}, "sizes": [1024], "grid_divisors": None}
    kernel = twice(**fixed | {"grid_divisors": None if "grid" in fields else ["16"]} | fields)
    tune_unmeasured(kernel)
    tiletune.fit_defaults(kernel)
    defaults, _ = exported(kernel)
    plans = [defaults.plan("k", (size,)) for size in (1024, 1000, 4096)]
    assert [each and each.launches[0].grid[0] for each in plans] == [64, None, None]


def test_probes_are_merged_with_the_results_that_they_belong_to(folder, monkeypatch):
    kernel = twice(sizes=[1024])
    tune_unmeasured(kernel)
    pass_probes(kernel)
    monkeypatch.setenv("TILETUNE_DB", "merged.db")
    assert tiletune.merge("tiletune.db")["probes"] > 5
    assert tiletune.merge("tiletune.db")["probes"] == 0
    assert served(exported(kernel)[0], 777) == [1]


@pytest.mark.parametrize(("power", "is_allowed"), [(1, True), (2, False)])
def test_data_that_grows_too_fast_is_never_made(power, is_allowed):
    made = []
    costs = ProbeCosts([(64,), (128,)], lambda e: made.append(np.empty(e[0] ** power).nbytes))
    assert costs.allows((70_001,)) == is_allowed
    assert max(made) <= 2**29
    assert costs.allows((259,))


@pytest.mark.slow
def test_blind_kernels_are_served_only_where_they_are_right(folder):
    from mutations.blind_sizes import WRONG

    command = [sys.executable, ROOT / "scripts/size_check.py", WRONG[0].name]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert " 0 break" not in finished.stdout
