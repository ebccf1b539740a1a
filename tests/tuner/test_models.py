"""Whole models, specs and their checks, against the real IREE."""

import json
import shlex
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import tiletune
from tests.command import call, call_json
from tests.conftest import ROOT
from tiletune.backends.interface import Candidate
from tiletune.backends.iree import compiler
from tiletune.backends.iree.backend import BACKEND
from tiletune.backends.iree.model.reading import read_model
from tiletune.db.database import Database
from tiletune.db.records import Setup, Verdict
from tiletune.db.run_writer import RunWriter
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import TARGETS

pytest.importorskip("iree.compiler")

EXAMPLE = ROOT / "examples/model.mlir"
SMALL = EXAMPLE.read_text().replace("1024", "96").replace("512", "48").replace("128", "24")
DYNAMIC = """
func.func @other(%x: tensor<?x8xf32>, %zeros: tensor<?xf32>) -> tensor<?xf32> {
  %sums = linalg.reduce { arith.addf } ins(%x : tensor<?x8xf32>) outs(%zeros : tensor<?xf32>)
      dimensions = [1]
  return %sums : tensor<?xf32>
}"""


def module_of(name, shape, dtype=None, **options):
    return BACKEND.program(make_operation(name, shape, dtype, options), TARGETS["cpu"], None).module


def store_win(workload, target_name):
    """A made-up win, for targets that cannot be run here."""
    target = TARGETS[target_name]
    program = BACKEND.program(workload, target, None)
    (config,) = enumerate_legal(program.space).sample(1)
    about = {"backend": "iree", "device": "invented", "device_kind": "emulated", "timing": "warm"}
    setup = Setup(
        problem=workload.problem,
        target=target,
        driver="",
        compiler=program.compiler,
        source_hash="",
        **about,
    )
    with Database(create=True) as database:
        journal = RunWriter(
            database,
            replace(setup, origin=getattr(workload, "origin", "")),
            sampler="test",
            seed=0,
            budget=1,
        )
        journal.add_verdict(
            Verdict(best_config=config, best_ms=1, default_ms=2, interval=(1.9, 2.1))
        )


def test_equal_dispatches_are_merged_and_a_dynamic_one_waits_for_sizes(folder):
    (folder / "m.mlir").write_text(SMALL + DYNAMIC)
    model = read_model(folder / "m.mlir")
    found = [(each.root.extents_text, each.calls) for each in model.groups]
    assert found == [("24x96x96", 2), ("24x48x96", 1), ("24x48", 1), ("24x48", 1), ("?x8", 1)]
    assert [each.lacks_sizes for each in model.groups] == [False] * 4 + [True]


@pytest.mark.slow
@pytest.mark.parametrize(
    "problem",
    [
        ("matmul", "3x32x48x64", "f16"),
        ("reduction", "40x300"),
        ("scatter", "64x256"),
        ("convolution", "2x12x12x16x32", "f16"),
        ("convolution", "1x12x12x16x32", "f16"),
        ("attention", "2x64x64x32", "f16"),
    ],
    ids=lambda problem: problem[0],
)
def test_each_kind_of_dispatch_takes_a_config_and_is_checked(folder, problem):
    (folder / "m.mlir").write_text(module_of(*problem))
    (group,) = read_model(folder / "m.mlir").groups
    for target in ("gfx942", "sm_80", "cpu"):
        program = BACKEND.program(group, TARGETS[target], None)
        recipe = program.recipe(enumerate_legal(program.space).sample(1)[0])
        artifact = recipe.build()
    runner = program.problem_loader("warm")(BACKEND.devices()[-1])
    runner.prepare()
    runner.load(Candidate(recipe, artifact)).verify()
    for expected in runner.active[0].case.expected.values():
        assert expected.mismatch(np.zeros_like(expected.values))


@pytest.mark.slow
def test_a_model_is_tuned_where_its_time_is_and_resumes(folder):
    first, again = (call_json("tune", EXAMPLE, "--budget", 8) for _ in range(2))
    trials = [len(each["trials"]) for each in first["dispatches"]]
    assert (sum(trials), first["measured"], again["measured"]) == (8, 8, 0)
    assert trials[0] > trials[2] == 1
    assert first["model"]["default_ms"] > 0
    assert first["model"]["failure"] is None
    assert {t["status"] for each in first["dispatches"] for t in each["trials"]} == {"ok"}


@pytest.mark.slow
def test_plain_iree_compile_with_the_printed_flags_gives_a_correct_model(folder):
    import iree.runtime

    (folder / "m.mlir").write_text(SMALL)
    for group in read_model(folder / "m.mlir").groups:
        store_win(group, "cpu")
    exported = call("export", "m.mlir", "--format", "iree", "-o", "spec.mlir")
    assert "entries: 4" in exported.stdout
    command = shlex.split(exported.stdout.rpartition("Use: ")[2].replace("MODEL", "m.mlir"))
    subprocess.run([compiler.find_tool(), *command[1:]], check=True)
    rng = np.random.default_rng(0)
    shapes = [(24, 96), (96, 96), (96,), (96, 96), (96,), (48, 96), (48,)]
    x, w1, b1, w2, b2, classes, values = (rng.standard_normal(each, np.float32) for each in shapes)
    module = iree.runtime.load_vm_flatbuffer(
        (folder / "OUT.vmfb").read_bytes(), driver="local-sync"
    )
    largest, score = (
        each.to_host().copy() for each in module.main(x, w1, b1, w2, b2, classes, values)
    )
    logits = np.maximum(np.maximum(x.astype(float) @ w1 + b1, 0) @ w2 + b2, 0) @ classes.T
    np.testing.assert_allclose(largest, logits.max(axis=1), rtol=1e-4)
    np.testing.assert_allclose(score, logits @ values, rtol=1e-4, atol=0.05)
    assert [
        each["applies"] for each in call_json("check-spec", "spec.mlir", "m.mlir")["entries"]
    ] == [True] * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "flag"),
    [("gfx942", "tuning-spec-path=spec.mlir"), ("sm_90", "library=spec.mlir@__kernel_config")],
)
def test_a_row_sums_entry_leaves_a_row_max_alone(folder, target, flag):
    store_win(make_operation("reduction", "64x4096"), target)
    assert flag in call("export", "--format", "iree", "-o", "spec.mlir").stdout
    spec = (folder / "spec.mlir").read_text()
    for words in (compiler.describe_compiler(), "on invented", "2.00x the default"):
        assert words in spec
    (folder / "foreign.mlir").write_text(
        spec.replace("apply_", "set_").replace("tiletune", "x").replace("// Target", "//")
    )
    for op, code in (("sum", 0), ("max", 1)):
        (folder / "m.mlir").write_text(module_of("reduction", "64x4096", op=op))
        assert call("check-spec", "spec.mlir", "m.mlir").returncode == code
        assert call("check-spec", "foreign.mlir", "m.mlir", "--target", target).returncode == code


def test_a_spec_that_would_be_ignored_is_not_written(folder, monkeypatch):
    store_win(make_operation("reduction", "64x4096"), "sm_80")
    monkeypatch.setattr(
        compiler, "spec_flag", lambda _, path: f"--iree-codegen-tuning-spec-path={path}"
    )
    finished = call("export", "--format", "iree", "-o", "spec.mlir")
    assert (finished.returncode, "matched no op" in finished.stderr) == (1, True)
    assert not (folder / "spec.mlir").exists()


def test_a_spec_is_for_one_target_and_says_when_the_compiler_is_another(folder, monkeypatch):
    for target in ("cpu", "gfx942"):
        store_win(make_operation("reduction", "64x4096"), target)
    assert "Choose --target" in call("export", "--format", "iree").stderr
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "compiler_version", lambda: "9.9.0")
        assert (
            "untested"
            in call("export", "--format", "iree", "--target", "cpu", "-o", "s.mlir").stdout
        )
    (folder / "m.mlir").write_text(module_of("reduction", "64x4096"))
    assert "tuned for iree-compile 9.9.0" in call("check-spec", "s.mlir", "m.mlir").stderr


@pytest.mark.slow
def test_defaults_become_a_spec_for_shapes_that_nobody_tuned(folder, monkeypatch):
    # Whether a config beats the compiler here is chance, so the clock is made to say so.
    monkeypatch.setattr(
        "tiletune.search.task.retime",
        lambda *arguments: [1 + ("source" in c) for c in arguments[-1]],
    )
    monkeypatch.setattr("tiletune.execution.race.MIN_GAIN", 1e-9)
    tiletune.sweep("matmul", shapes=["256x256x64..128"], backend="iree", budget=4)
    exported = tiletune.export("spec.mlir", format="iree", apply_to=["512x256x96"])
    assert (exported.entries, "not timed at this one" in exported.text) == (1, True)
    (folder / "m.mlir").write_text(module_of("matmul", "512x256x96"))
    assert tiletune.check_spec("spec.mlir", "m.mlir").entries[0].applies
    (selector,) = json.loads(tiletune.export().text)["defaults"]
    assert selector["configs"][0] == {"config": {"source": "compiler"}, "rules": {}, "plans": []}


@pytest.mark.parametrize(
    ("text", "code", "cause"),
    [("func.func @main() { oops }", 2, "m.mlir:1:21: error"), (DYNAMIC, 1, "dynamic shapes")],
    ids=["invalid", "dynamic"],
)
def test_a_model_that_cannot_be_tuned_gets_a_message(folder, text, code, cause):
    (folder / "m.mlir").write_text(text)
    finished = call("tune", "m.mlir")
    assert finished.returncode == code
    assert cause in finished.stderr
