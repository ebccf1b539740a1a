"""Exported specs and their checks, against the real IREE."""

import json
import shlex
import subprocess

import numpy as np
import pytest

import tiletune
from tests.command import call, call_json
from tests.tuner.models import small
from tests.tuner.models.small import SMALL, module_of, store_win
from tiletune.backends.iree import compiler
from tiletune.backends.iree.backend import BACKEND
from tiletune.backends.iree.kept_spec import kept_sequences
from tiletune.backends.iree.model.reading import read_model
from tiletune.backends.iree.spec import render_spec
from tiletune.spaces.config import format_config
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import TARGETS

pytest.importorskip("iree.compiler")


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
    assert compiler.ONE_THREAD in command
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
    first = selector["configs"][0]
    assert (first["config"], first["rules"], first["plans"]) == ({"source": "compiler"}, {}, [])


@pytest.mark.slow
@pytest.mark.parametrize("is_from_model", [False, True], ids=["operation", "model"])
def test_a_spec_misses_a_data_tiled_build_and_does_not_break_it(folder, is_from_model):
    (folder / "m.mlir").write_text(small.matmul())
    (group,) = read_model(folder / "m.mlir").groups
    store_win(group if is_from_model else make_operation("matmul", "48x96x64", "f32"), "cpu")
    tiletune.export("spec.mlir", format="iree")
    assert tiletune.check_spec("spec.mlir", "m.mlir").entries[0].applies
    tiled = call("check-spec", "spec.mlir", "m.mlir", "--iree-flag=--iree-opt-data-tiling")
    assert (tiled.returncode, "matched no op" in tiled.stdout) == (1, True)
    assert "tuned under: no flags" in tiled.stderr


@pytest.mark.slow
@pytest.mark.parametrize("is_from_model", [False, True], ids=["operation", "model"])
def test_a_row_sums_entry_refuses_dispatches_in_which_other_ops_walk_the_rows(
    folder, is_from_model
):
    flags = ["--iree-opt-level=O3"]
    (folder / "alone.mlir").write_text(module_of("reduction", "64x256"))
    (group,) = read_model(folder / "alone.mlir", TARGETS["gfx942"]).groups
    store_win(group if is_from_model else make_operation("reduction", "64x256"), "gfx942")
    tiletune.export("spec.mlir", format="iree")
    (folder / "two.mlir").write_text(small.TWO_REDUCTIONS)
    (folder / "centred.mlir").write_text(small.CENTRED_ROWS)
    found = [
        tiletune.check_spec("spec.mlir", f"{name}.mlir", iree_flags=flags).entries[0].applies
        for name in ("alone", "two", "centred")
    ]
    assert found == [True, False, False]


# It configures every matmul, and has no list of matchers.
USERS_SPEC = """
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__kernel_config(%root: !transform.any_op {transform.readonly})
      -> !transform.any_op attributes {iree_codegen.tuning_spec_entrypoint} {
    %op = transform.structured.match ops{["linalg.matmul"]} in %root
        : (!transform.any_op) -> !transform.any_op
    %info = transform.param.constant #iree_codegen.compilation_info<
        lowering_config = #iree_cpu.lowering_config<distribution = [24, 48, 0],
            vector_common_parallel = [4, 16, 0], vector_reduction = [0, 0, 2]>,
        translation_info = #iree_codegen.translation_info<
            pipeline = #iree_cpu.pipeline<DoubleTilingExpert>>> -> !transform.any_param
    transform.annotate %op "compilation_info" = %info : !transform.any_op, !transform.any_param
    transform.yield %root : !transform.any_op
  }
}"""


@pytest.mark.slow
def test_check_spec_says_that_another_tools_spec_applies_or_breaks_the_build(folder):
    (folder / "m.mlir").write_text(small.matmul())
    (folder / "own.mlir").write_text(USERS_SPEC)
    assert tiletune.check_spec("own.mlir", "m.mlir").entries[0].applies
    broken = call("check-spec", "own.mlir", "m.mlir", "--iree-flag=--iree-opt-data-tiling")
    assert (broken.returncode, "breaks the build of m.mlir" in broken.stderr) == (1, True)


@pytest.mark.slow
def test_a_users_spec_is_kept_and_the_rest_is_tuned(folder):
    (folder / "m.mlir").write_text(
        small.matmul(name="project") + small.DYNAMIC_SUMS.replace("?", "64")
    )
    (folder / "own.mlir").write_text(USERS_SPEC)
    found = call_json("tune", "m.mlir", "--spec", "own.mlir", "--budget", 2)
    assert [each["reason"] for each in found["skipped"]] == ["your spec configures it"]
    assert len(found["dispatches"]) == 1
    tiletune.export("spec.mlir", format="iree")
    kept = tiletune.check_spec("spec.mlir", "m.mlir").entries[0]
    assert [name.partition("_")[0] for name in kept.dispatches] == ["project"]
    assert "distribution = [24, 48, 0]" in (folder / "spec.mlir").read_text()


@pytest.mark.slow
def test_a_users_spec_that_fails_on_other_dispatches_does_not_stop_ours(folder):
    failing = "%one = transform.split_handle %op pass_through_empty_handle = false"
    failing += " : (!transform.any_op) -> !transform.any_op\n    %info ="
    (folder / "own.mlir").write_text(USERS_SPEC.replace("%info =", failing))
    (folder / "m.mlir").write_text(small.matmul(name="project") + small.SOFTMAX)
    _, softmax = read_model(folder / "m.mlir").groups
    program = BACKEND.program(softmax, TARGETS["cpu"], None)
    entry = program.spec_entry(enumerate_legal(program.space).sample(1)[0])
    (folder / "both.mlir").write_text(
        render_spec([entry], kept=kept_sequences(folder / "own.mlir"))
    )
    found = tiletune.check_spec("both.mlir", "m.mlir", target="cpu").entries
    assert [[name[:4] for name in each.dispatches] for each in found] == [["proj"], ["main"]]


@pytest.mark.slow
def test_an_export_replaces_no_file_of_the_users_and_says_what_became_of_the_model(folder):
    (folder / "m.mlir").write_text(small.matmul())
    (folder / "mine.flags").write_text("--iree-opt-level=O3")
    store_win(read_model(folder / "m.mlir").groups[0], "cpu")
    export = ("export", "m.mlir", "--format", "iree", "-o")
    assert "is a file that was tuned" in call(*export, "m.mlir").stderr
    assert "would replace mine.flags" in call(*export, "mine.mlir").stderr
    assert sorted(each.name for each in folder.glob("m*")) == ["m.mlir", "mine.flags"]
    assert [call(*export, "spec.mlir").returncode for _ in range(2)] == [0, 0]
    assert f"-path={folder / 'spec.mlir'}" in (folder / "spec.flags").read_text()
    (folder / "m.mlir").write_text(small.matmul(40))
    assert "m.mlir no longer describes" in call(*export, "spec.mlir").stderr
    assert "It was tuned as" in call("export", "moved/m.mlir", "--format", "iree").stderr


@pytest.mark.slow
def test_a_config_for_a_dumped_softmax_applies_to_its_model(folder):
    (folder / "m.mlir").write_text(small.SOFTMAX)
    flags = [*compiler.target_flags(TARGETS["gfx942"]), "--iree-hal-dump-executable-files-to=."]
    subprocess.run([compiler.find_tool(), "m.mlir", *flags, "-o=m.vmfb"], check=True)
    (dumped,) = folder.glob("*_benchmark.mlir")
    (group,) = read_model(dumped, TARGETS["gfx942"]).groups
    (config,) = enumerate_legal(BACKEND.program(group, TARGETS["gfx942"], None).space).sample(1)
    call("compile", dumped, "--target", "gfx942", "--config", format_config(config), "-o", "out")
    checked = tiletune.check_spec("out/spec.mlir", "m.mlir")
    assert (checked.target, checked.entries[0].applies) == ("gfx942", True)
