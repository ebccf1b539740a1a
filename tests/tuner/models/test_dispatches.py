"""Finding a model's dispatches, in each kind of file, and giving each kind a config."""

import subprocess

import numpy as np
import pytest

import tiletune
from tests.command import call, call_json
from tests.tuner.models import small
from tests.tuner.models.small import module_of, write_onnx
from tiletune.backends.interface import Candidate, PlainCheckError
from tiletune.backends.iree import compiler
from tiletune.backends.iree.backend import BACKEND
from tiletune.backends.iree.model.reading import read_model
from tiletune.backends.iree.model.roots import NO_ROOT
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.targets import TARGETS

pytest.importorskip("iree.compiler")

# ResNet's shortcut. Behind an elementwise op, the compiler leaves the stride in the op's maps.
SHORTCUT = """
!y = tensor<1x64x7x7xf16>
!w = tensor<64x32x1x1xf16>
func.func @main(%x: tensor<1x32x14x14xf16>, %z: tensor<1x32x7x7xf16>, %w: !w, %b: tensor<64xf16>)
    -> !y {
  %empty = tensor.empty() : !y
  %bias = linalg.broadcast ins(%b : tensor<64xf16>) outs(%empty : !y) dimensions = [0, 2, 3]
  %r = math.absf %x : tensor<1x32x14x14xf16>
  %t = linalg.conv_2d_nchw_fchw {strides = dense<2> : tensor<2xi64>}
    ins(%r, %w : tensor<1x32x14x14xf16>, !w) outs(%bias : !y) -> !y
  %u = linalg.conv_2d_nchw_fchw ins(%z, %w : tensor<1x32x7x7xf16>, !w) outs(%bias : !y) -> !y
  %y = arith.addf %u, %t : !y
  return %y : !y
}
"""
KINDS = {
    "matmul": lambda: module_of("matmul", "3x32x48x64", "f16"),
    "reduction": lambda: module_of("reduction", "40x300"),
    "scatter": lambda: module_of("scatter", "64x256"),
    "convolution": lambda: module_of("convolution", "2x12x12x16x32", "f16"),
    "convolution of one image": lambda: module_of("convolution", "1x12x12x16x32", "f16"),
    "attention": lambda: module_of("attention", "2x64x64x32", "f16"),
    "attention with an f32 scale": small.attention,
    "causal attention": lambda: small.attention(is_causal=True),
    "masked attention": lambda: small.attention(mask="f16"),
    "softmax": lambda: small.SOFTMAX,
    "layer norm": lambda: small.LAYER_NORM,
    "rms norm": lambda: small.RMS_NORM,
    "centred rows": lambda: small.CENTRED_ROWS,
    "quantized": lambda: small.QUANTIZED,
    "mixed": lambda: small.MIXED,
    "depthwise": lambda: small.DEPTHWISE,
    "strided 1x1 convolution": lambda: SHORTCUT,
    "small weights": lambda: small.SMALL_WEIGHTS,
}


def test_equal_dispatches_are_merged_and_a_dynamic_one_waits_for_sizes(folder):
    (folder / "m.mlir").write_text(small.SMALL + small.DYNAMIC_SUMS)
    model = read_model(folder / "m.mlir")
    found = [(each.root.extents_text, each.calls) for each in model.groups]
    assert found == [("24x96x96", 2), ("24x48x96", 1), ("24x48", 1), ("24x48", 1), ("?x8", 1)]
    assert [each.lacks_sizes for each in model.groups] == [False] * 4 + [True]


def test_a_strided_convolution_of_one_pixel_is_a_contraction(folder):
    (folder / "m.mlir").write_text(SHORTCUT)
    plain, strided = (each.root for each in read_model(folder / "m.mlir").groups)
    assert (strided.kind, strided.sizes) == ("contraction", (64, 7, 7, 32))
    assert strided.early_passes
    assert not plain.early_passes
    # The image has its channels first, and the filter has them last.
    assert strided.along_k == (1,)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_dispatch_takes_a_config_and_is_checked(folder, kind):
    (folder / "m.mlir").write_text(KINDS[kind]())
    for target in (TARGETS[name] for name in ("gfx942", "sm_80", "cpu")):
        model = read_model(folder / "m.mlir", target)
        assert not [each for each in model.skipped if each.reason != NO_ROOT]
        # A layer norm's mean has a dispatch of its own, which comes first.
        group = model.groups[-1]
        program = BACKEND.program(group, target, None)
        recipe = program.recipe(enumerate_legal(program.space).sample(1)[0])
        artifact = recipe.build()
    runner = program.problem_loader("warm")(BACKEND.devices()[-1])
    runner.prepare()
    kernel = runner.load(Candidate(recipe, artifact))
    try:
        kernel.verify()
    except PlainCheckError:
        runner.draw()
        runner.judge_again()
    kernel.verify()
    for expected in runner.active[0].case.expected.values():
        assert expected.mismatch(np.zeros_like(expected.values))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["m.mlirbc", "bytecode.mlir", "M.ONNX", "dumped"])
def test_a_model_has_the_same_dispatch_in_each_kind_of_file(folder, name):
    (folder / "m.mlir").write_text(small.matmul())
    if name == "M.ONNX":
        write_onnx(folder / name)
    elif name == "dumped":
        flags = [*compiler.target_flags(TARGETS["gfx942"]), "--iree-hal-dump-executable-files-to=."]
        subprocess.run([compiler.find_tool(), "m.mlir", *flags, "-o=m.vmfb"], check=True)
        (name,) = folder.glob("*_benchmark.mlir")
    else:
        command = [compiler.find_tool("iree-opt"), "m.mlir", "--emit-bytecode", "-o", name]
        subprocess.run(command, check=True)
    (found,) = call_json("dispatches", name, "--target", "gfx942")
    assert (found["kind"], found["shape"], found["calls"]) == ("contraction", "48x96x64", 1)
    assert call_json("space", name, "--target", "gfx942")["legal"] == found["legal"] > 0


@pytest.mark.slow
def test_a_dispatch_is_listed_with_why_it_is_skipped_and_picked_by_name(folder):
    (folder / "m.mlir").write_text(
        small.DOUBLING + small.matmul(name="wide") + small.matmul(16, name="narrow")
    )
    double, wide, narrow = tiletune.dispatches("m.mlir", target="sm_80")
    assert (double.legal, "no contraction" in double.skipped) == (None, True)
    assert wide.legal > narrow.legal
    target = ("--target", "sm_80")
    assert call_json("space", "m.mlir", *target, "--dispatch", "NARROW")["legal"] == narrow.legal
    assert "first of the 2 spaces" in call("space", "m.mlir", *target).stderr
    assert "Choose with --dispatch" in call("compile", "m.mlir", *target, "-o", "out").stderr
    assert "cannot be tuned" in call("space", "m.mlir", *target, "--dispatch", "double").stderr
    assert call("compile", "m.mlir", *target, "--dispatch", "narrow", "-o", "out").returncode == 0
    assert "16x96xf32" in (folder / "out/input.mlir").read_text()


@pytest.mark.slow
def test_a_listing_says_where_a_space_lacks_the_compilers_choice_or_the_sizes(folder):
    narrow = small.product("linalg.matmul", "64x64xf16", "64x64xf16", "64x64xf16", "narrow")
    (folder / "m.mlir").write_text(narrow + small.matmul(name="wide") + small.DYNAMIC_SUMS)
    found = call_json("dispatches", "m.mlir", "--target", "gfx950")
    flags = [(each["holds_default"], each["lacks_sizes"]) for each in found]
    assert flags == [(False, False), (True, False), (True, True)]
    assert found[1]["default"] == "tile_and_fuse with MFMA_F32_16x16x4_F32"
    *_, first, second, third = call(
        "dispatches", "m.mlir", "--target", "gfx950"
    ).stdout.splitlines()
    assert f"none is like the compiler's own choice, {found[0]['default']}" in first
    assert second.endswith(f"{found[1]['legal']:,}")
    assert "once --input gives its sizes" in third


@pytest.mark.parametrize(
    ("text", "code", "cause"),
    [
        ("func.func @main() { oops }", 2, "m.mlir:1:21: error"),
        (small.DYNAMIC_SUMS, 1, "dynamic shapes"),
    ],
    ids=["invalid", "dynamic"],
)
def test_a_model_that_cannot_be_tuned_gets_a_message(folder, text, code, cause):
    (folder / "m.mlir").write_text(text)
    finished = call("tune", "m.mlir")
    assert finished.returncode == code
    assert cause in finished.stderr
