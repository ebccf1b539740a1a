"""Tuning whole models on the CPU: their functions, inputs, weights and flags."""

import subprocess

import numpy as np
import pytest

import tiletune
from tests.command import call, call_json
from tests.tuner.models import small
from tiletune.backends.iree import compiler
from tiletune.backends.iree.model import flag_choices
from tiletune.backends.iree.model.reading import read_model
from tiletune.spaces.targets import TARGETS

runtime = pytest.importorskip("iree.runtime")
pytest.importorskip("iree.compiler")
pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((48, 64), np.float32), RNG.standard_normal((64, 96), np.float32)
O2 = "--iree-opt-level=O2"
REPEATED = "--iree-hal-benchmark-dispatch-repeat-count"


def built_with_the_flag_file(folder):
    command = [compiler.find_tool(), "m.mlir", "@spec.flags", "-o=m.vmfb"]
    assert not subprocess.run(command, check=True, capture_output=True).stderr
    return runtime.load_vm_flatbuffer((folder / "m.vmfb").read_bytes(), driver="local-sync")


def test_a_model_is_tuned_where_its_time_is_and_resumes(folder):
    first, again = (call_json("tune", small.EXAMPLE, "--budget", 12) for _ in range(2))
    trials = [len(each["trials"]) for each in first["dispatches"]]
    assert (sum(trials), first["measured"], again["measured"]) == (12, 12, 0)
    assert max(trials[:2]) > trials[2] == 2
    assert first["model"]["default_ms"] > 0
    assert first["model"]["failure"] is None
    assert {t["status"] for each in first["dispatches"] for t in each["trials"]} == {"ok"}


def test_each_function_is_run_or_the_verdict_says_why_not(folder):
    (folder / "m.mlir").write_text(
        small.DOUBLING + small.matmul(name="project") + small.DYNAMIC_SUMS
    )
    found = tiletune.tune_model("m.mlir", budget=1)
    runs = {each.function: each for each in found.runs}
    assert found.whole.function == "project"
    assert [runs[name].default_ms > 0 for name in ("project", "double")] == [True, True]
    assert "no --input" in runs["other"].not_run
    assert sum(found.shares.values()) == pytest.approx(1)
    assert found.untuned_share is None


def test_weights_come_from_an_archive_and_outputs_are_held_to_the_expected_ones(folder):
    (folder / "m.mlir").write_text(small.WITH_PARAMETERS)
    runtime.save_archive_file({"w": W}, str(folder / "w.irpa"))
    np.save("x.npy", X)
    np.save("y.npy", X.astype(float) @ W)
    np.save("wrong.npy", X @ W * 1.02)
    tune = ("tune", "m.mlir", "--budget", 1)
    assert "needs --parameters layers=FILE.irpa" in call_json(*tune)["model"]["not_run"]
    for name, weights, cause in (("v", W, "none of that name"), ("w", W[:1], "384 bytes of it")):
        runtime.save_archive_file({name: weights}, str(folder / "bad.irpa"))
        assert cause in call(*tune, "--parameters", "layers=bad.irpa").stderr
    tune += ("--parameters", "w.irpa", "--input", "@x.npy", "--expected-output")
    assert call_json(*tune, "@y.npy")["model"]["checked_against"] == "expected"
    refused = call(*tune, "@wrong.npy")
    assert (refused.returncode, "default build does not give" in refused.stderr) == (1, True)


def test_a_model_may_differ_from_another_runtime_by_rounding_and_its_worst_error_is_shown(folder):
    (folder / "m.mlir").write_text(small.matmul())
    exact = X.astype(float) @ W
    # As another runtime's approximations do, this takes the elements near zero far off.
    rounded = exact + 1e-3 * RNG.uniform(-1, 1, exact.shape) * (1 + 4 * (abs(exact) < 0.5))
    found = tiletune.tune_model("m.mlir", inputs=[X, W], expected_outputs=[rounded], budget=1)
    assert found.whole.checked_against == "expected"
    exact[0, 0] *= 1.02
    exact[40, 7] += 5
    with pytest.raises(tiletune.NoResultError, match=r"2 of 4,608 .* at \[40, 7\].* off by 5,"):
        tiletune.tune_model("m.mlir", inputs=[X, W], expected_outputs=[exact], budget=1)


def test_a_dynamic_dispatch_is_timed_at_each_size_and_its_entry_is_right_at_others(folder):
    (folder / "m.mlir").write_text(small.matmul("?"))
    found = tiletune.tune_model("m.mlir", inputs=[X, W, "7x64xf32", "64x96xf32"], budget=2)
    assert [each.inputs for each in found.runs] == ["48x64xf32, 64x96xf32", "7x64xf32, 64x96xf32"]
    for trial in found.dispatches[0].result.trials:
        assert {"sizes1_ms", "sizes2_ms"} <= trial.metrics.keys()
    (folder / "tiletune.db").unlink()
    (group,) = read_model(folder / "m.mlir", sizes={"main": [[X.shape, W.shape]]}).groups
    small.store_win(group, "cpu")
    assert tiletune.export("spec.mlir", format="iree").entries == 1
    module = built_with_the_flag_file(folder)
    for rows in (1, 13, 48):
        np.testing.assert_allclose(module.main(X[:rows], W).to_host(), X[:rows] @ W, atol=1e-4)


def test_results_hold_only_under_their_flags_and_the_spec_names_them(folder):
    (folder / "m.mlir").write_text(small.matmul())
    tune = ("tune", "m.mlir", "--budget", 1, "--db", "timed.db")
    measured = [call_json(*tune, *flags)["measured"] for flags in ([], ["--iree-flag", O2], [])]
    assert measured == [1, 1, 0]
    small.store_win(read_model(folder / "m.mlir", TARGETS["cpu"], [O2]).groups[0], "cpu")
    refused = call("export", "--format", "iree", "--iree-flag=--iree-opt-level=O3")
    assert (refused.returncode, f"It was tuned under: {O2}" in refused.stderr) == (1, True)
    assert f"// Flags: {O2}\n" in tiletune.export("spec.mlir", format="iree").text
    assert O2 in (folder / "spec.flags").read_text().split()
    assert tiletune.check_spec("spec.mlir", "m.mlir").flags == (O2,)


def search_among(monkeypatch, choices):
    """The later flag wins, so a choice of fewer repeats does a part of the default's work."""
    monkeypatch.setattr(flag_choices, "flag_choices", lambda *_, **__: choices)
    given = {"iree_flags": [f"{REPEATED}=2000"], "inputs": [X, W], "expected_outputs": [X @ W]}
    return tiletune.tune_model("m.mlir", search_flags=True, budget=1, **given)


def test_a_flag_search_drops_wrong_builds_resumes_and_exports_the_winner(folder, monkeypatch):
    choices = {
        "unknown": ("--iree-no-such-flag",),
        "wrong": ("--iree-input-demote-f32-to-f16",),
        "less work": (f"{REPEATED}=1",),
    }
    (folder / "m.mlir").write_text(small.matmul())
    found, again = (search_among(monkeypatch, choices).flag_search for _ in range(2))
    failed = [each.name for each in found.trials if each.failure]
    assert (failed, found.winner) == (["unknown", "wrong"], "less work")
    assert again == found
    (stored,) = tiletune.best(options={"search": "flags"})
    assert (stored.confirmed, stored.verdict.best_config) == (True, {"choice": "less work"})
    assert not tiletune.export().notes
    assert not [
        each for each in tiletune.export("spec.mlir", format="iree").notes if "=flags" in each
    ]
    assert f"{REPEATED}=1" in (folder / "spec.flags").read_text().split()
    np.testing.assert_allclose(built_with_the_flag_file(folder).main(X, W), X @ W, atol=1e-4)


def test_dispatches_are_tuned_under_other_flags_than_a_data_tiled_winners(folder, monkeypatch):
    choices = {"fewer": (f"{REPEATED}=500",), "tiled": (f"{REPEATED}=1", "--iree-opt-data-tiling")}
    (folder / "m.mlir").write_text(small.matmul())
    found = search_among(monkeypatch, choices)
    assert (found.flag_search.winner, found.flag_search.rival) == ("fewer", "tiled")
    assert f"{REPEATED}=500" in found.dispatches[0].result.setup.problem.options["flags"]
    assert found.flags[1:] == choices["tiled"]
