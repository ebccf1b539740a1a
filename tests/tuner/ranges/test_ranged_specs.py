"""Ranged specs against the real IREE."""

import csv
import html
import math
import re
import shlex
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import tiletune
from tests.command import call
from tests.tuner.models import small
from tiletune.backends.interface import CandidateError
from tiletune.backends.iree import compiler
from tiletune.backends.iree.spec import MARKER
from tiletune.execution import race as race_module
from tiletune.execution.estimates import Estimate
from tiletune.exports import iree_ranges
from tiletune.iree import entry_times
from tiletune.iree.examples import Example
from tiletune.iree.ranges import finding, fitting
from tiletune.spaces.operations import make_operation
from tiletune.spaces.outcomes import Status
from tiletune.spaces.targets import TARGETS

pytest.importorskip("iree.compiler")

MFMA = {"pipeline": "tile_and_fuse", "intrinsic": "MFMA_F32_16x16x16_F16", "stages": 2}
MFMA |= {"subgroup_m_count": 2, "subgroup_n_count": 2, "tile_k": 32}


def write_table(path, workload, dtype, rows):
    about = {"workload": workload, "dtype": dtype, "device": "an invented gfx942"}
    rows = [about | {"shape": shape, **config, "time_ms": ms} for shape, config, ms in rows]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, [*sorted(set().union(*rows) - {"time_ms"}), "time_ms"])
        writer.writeheader()
        writer.writerows(rows)


def compile_plainly(folder, module, *flags):
    """The configured IR, after a whole build. Later flags replace the flag file's."""
    (folder / "m.mlir").write_text(module)
    given = {each.partition("=")[0] for each in flags}
    own = shlex.split((folder / "spec.flags").read_text())
    command = [
        compiler.find_tool(),
        "m.mlir",
        "-o",
        "m.vmfb",
        "--mlir-print-ir-after=iree-codegen-materialize-user-configs",
    ]
    command += [*(each for each in own if each.partition("=")[0] not in given), *flags]
    built = subprocess.run([*command, "--mlir-print-local-scope"], capture_output=True, text=True)
    assert built.returncode == 0, built.stderr[-2000:]
    return built.stderr


def module(shape, dtype="f32", workload="matmul", epilogue=False, **options):
    extents = tuple(map(int, shape.split("x")))
    found = Example(
        workload=workload, shape=extents, dtype=dtype, options=options, epilogue=epilogue
    )
    return found.program(TARGETS["cpu"]).module


@pytest.mark.slow
def test_a_spec_from_an_invented_table_applies_inside_its_ranges_and_on_its_target_only(folder):
    rows = [
        (
            f"{size}x{size}x{size}",
            MFMA | {"tile_m": t, "tile_n": t},
            1 + ((t == 64) == (size > 1024)),
        )
        for size in (512, 1024, 2048, 4096)
        for t in (64, 128)
    ]
    write_table(folder / "table.csv", "matmul", "f16", rows)
    assert call("tune", "table.csv", "--backend", "replay").returncode == 0
    arguments = "export", "--format", "iree", "--ranges", "-o", "spec.mlir"
    assert "--target gfx942" in call(*arguments).stderr
    exported = call(*arguments, "--target", "gfx942")
    assert "an invented gfx942; built, but never run" in exported.stdout, exported.stderr
    assert "an invented gfx942" in (folder / "spec.mlir").read_text()

    def tiles(shape, *flags, **options):
        text = compile_plainly(folder, module(shape, "f16", **options), *flags)
        return MARKER in text and re.search(r"workgroup = \[(.*?)\]", text)[1]

    assert tiles("640x896x768") == "64, 64, 0"
    assert tiles("3072x2560x3072") == "128, 128, 0"
    assert tiles("1x640x896x768", epilogue=True) == "1, 64, 64, 0"
    assert tiles("640x896x768", "--iree-rocm-target=mi300x") == "64, 64, 0"
    assert not any(map(tiles, ["448x512x512", "512x4224x512", "1000x1024x1024", "512x512x520"]))
    assert not tiles("1024x1024x1024", transpose_b=True)
    assert not tiles("1024x1024x1024", "--iree-rocm-target=gfx1100")
    assert not tiles("1024x1024x1024", *compiler.target_flags(TARGETS["cpu"]))
    assert call("check-spec", "spec.mlir", "--time").returncode == 2


@pytest.mark.slow
def test_a_scatter_range_keeps_clear_of_the_fallback(folder):
    config = {"pipeline": "tile_and_fuse", "slice_tile": 256, "subgroup_count": 1}
    config |= {"vector_width": 4, "vectors_per_thread": 1}
    rows = [
        ("64x16", config | {"slice_tile": 8}, 1.0),
        ("64x512", config, 1.0),
        ("4096x4096", config, 1.0),
        ("300x2004", config, 1.0),
    ]
    write_table(folder / "table.csv", "scatter", "f32", rows)
    tiletune.import_results("table.csv")
    tiletune.export("spec.mlir", format="iree", ranges=True, target="gfx942")

    def takes(shape, **options):
        text = compile_plainly(folder, module(shape, workload="scatter", **options))
        return MARKER in text and "workgroup = [1, 256]" in text

    assert takes("100x1000")
    assert not any(map(takes, ["100x256", "100x1001", "100x8192"]))
    assert not takes("100x1000", indices="repeated")


def export_table(folder, rows, target="gfx942"):
    write_table(folder / "table.csv", "matmul", "f16", rows)
    tiletune.import_results("table.csv")
    return call("export", "--format", "iree", "--ranges", "--target", target, "-o", "spec.mlir")


@pytest.mark.parametrize(
    ("changed", "target", "cause"),
    [
        ({"tile_M": 64}, "gfx942", "parameter 'tile_M'"),
        ({"subgroup_m_count": 8, "subgroup_n_count": 8}, "gfx942", "breaks the rule"),
        ({}, "gfx1201", "intrinsic for gfx1201"),
    ],
)
def test_a_config_that_is_illegal_everywhere_is_named_with_the_cause(
    folder, changed, target, cause
):
    config = MFMA | {"tile_m": 64, "tile_n": 64} | changed
    exported = export_table(
        folder, [(e, config, 1) for e in ("128x128x128", "256x256x256")], target
    )
    assert exported.returncode == 1
    assert cause in exported.stderr


def test_a_config_that_failed_at_a_shape_with_no_winner_gets_no_range(folder):
    config = MFMA | {"tile_m": 64, "tile_n": 64}
    rows = [
        ("128x128x128", config, 1),
        ("256x256x256", config, "failed"),
        ("512x512x512", config, 1),
    ]
    exported = export_table(folder, rows)
    assert exported.returncode == 1
    assert "at matmul 256x256x256" in exported.stderr


@pytest.mark.slow
def test_a_range_leaves_out_a_shape_at_which_the_tables_compiler_wins(folder):
    config, times = MFMA | {"tile_m": 64, "tile_n": 64}, {128: 1, 256: 1, 1024: 3}
    rows = [(f"{m}x256x256", config, ms) for m, ms in times.items()]
    rows += [(f"{m}x256x256", {"source": "compiler"}, 2) for m in times]
    exported = export_table(folder, rows)
    assert "128..768+64 x 256 x 256: 2.00x" in exported.stdout, exported.stdout + exported.stderr


CPU_CONFIG = {"pipeline": "double_tiling_expert", "tile_m": 32, "tile_n": 32, "vector_m": 4}
CPU_CONFIG |= {"vector_n": 16, "vector_k": 2, "remainder": "mask"}


def invent_speedups(monkeypatch):
    """All is built, run and checked, but from 48 rows on, a config that peels always wins."""
    real_race, real_fit = finding.race_against_compiler, iree_ranges.race_ranges

    def race(program, recipes, devices):
        if program.root.extent(program.root.m) < 48:
            return [Estimate(math.log(0.5), 0.0)] * len(recipes)
        peels = ("peeling" in each.entries[0].info.translation_info for each in recipes)
        return [
            Estimate(math.log(2 if wins else 0.5), 0.0) if isinstance(each, Estimate) else each
            for each, wins in zip(real_race(program, recipes, devices), peels, strict=True)
        ]

    monkeypatch.setattr(finding, "race_against_compiler", race)
    monkeypatch.setattr(iree_ranges, "race_ranges", lambda f, _, *e: real_fit(f, [CPU_CONFIG], *e))
    monkeypatch.setattr(race_module, "_COMPARISON", replace(race_module._COMPARISON, device_ms=0))
    monkeypatch.setattr(fitting, "_SURVEYED_SHAPES", 3)
    monkeypatch.setattr(fitting, "_GAP_SHAPES", 1)
    monkeypatch.setattr(fitting, "_SCORED_SHAPES", 2)


# Its product is added to the tensor that it is given.
ACCUMULATES = """
func.func @main(%a: tensor<77x64xf32>, %b: tensor<64x100xf32>,
                %c: tensor<77x100xf32> {iree.abi.output = 0 : index}) -> tensor<77x100xf32> {
  %d = linalg.matmul ins(%a, %b : tensor<77x64xf32>, tensor<64x100xf32>)
    outs(%c : tensor<77x100xf32>) -> tensor<77x100xf32>
  return %d : tensor<77x100xf32>
}"""


@pytest.mark.slow
def test_a_sweep_on_the_cpu_serves_the_forms_that_models_have_and_no_others(folder, monkeypatch):
    import iree.runtime

    invent_speedups(monkeypatch)
    tiletune.sweep("matmul", shapes=["33x100x64", "127x100x64"], backend="iree", budget=2)
    exported = tiletune.export("spec.mlir", format="iree", ranges=True)
    assert sum(each.startswith("  48..127 x 100 x 64: 2.00x") for each in exported.notes) == 2
    assert any("fresh shapes" in each for each in exported.notes)
    monkeypatch.setattr(iree_ranges, "race_ranges", None)
    assert tiletune.export("spec.mlir", format="iree", ranges=True).text == exported.text

    def applies(text, *flags):
        return MARKER in compile_plainly(folder, text, *flags)

    assert applies(module("1x77x100x64", epilogue=True))
    assert applies(module("12x48x100x64", transpose_b=True))
    assert applies(ACCUMULATES)
    rng = np.random.default_rng(0)
    a, b, c = (rng.standard_normal(e, np.float32) for e in [(77, 64), (64, 100), (77, 100)])
    loaded = iree.runtime.load_vm_flatbuffer((folder / "m.vmfb").read_bytes(), driver="local-sync")
    np.testing.assert_allclose(loaded.main(a, b, c.copy()).to_host().copy(), a @ b + c, atol=1e-4)
    outside = ["47x100x64", "128x100x64", "77x101x64", "65x77x100x64"]
    assert not any(applies(module(each)) for each in outside)
    assert not applies(module("77x100x64", "f16"))
    assert not applies(small.product("linalg.matmul", "?x64xf32", "64x100xf32", "?x100xf32"))
    assert not applies(module("77x100x64", epilogue=True), "--iree-opt-data-tiling")
    assert not applies(module("77x100x64"), *compiler.target_flags(TARGETS["gfx942"]))

    # A model has some of the ranges' forms. One that has none is not served by the spec.
    assert call("check-spec", "spec.mlir", "m.mlir").returncode == 0
    (folder / "m.mlir").write_text(module("128x100x64"))
    assert call("check-spec", "spec.mlir", "m.mlir").returncode == 1


def spec_with(tiles, vectors, steps):
    """As another tool would write it, with no marks."""
    return f"""
module attributes {{transform.with_named_sequence}} {{
  transform.named_sequence @__kernel_config(%root: !transform.any_op {{transform.readonly}})
      -> !transform.any_op attributes {{iree_codegen.tuning_spec_entrypoint}} {{
    %op = transform.structured.match ops{{["linalg.matmul"]}} in %root
        : (!transform.any_op) -> !transform.any_op
    %info = transform.param.constant #iree_codegen.compilation_info<
        lowering_config = #iree_cpu.lowering_config<distribution = {tiles},
            vector_common_parallel = {vectors}, vector_reduction = {steps}>,
        translation_info = #iree_codegen.translation_info<
            pipeline = #iree_cpu.pipeline<DoubleTilingExpert>>> -> !transform.any_param
    transform.annotate %op "compilation_info" = %info : !transform.any_op, !transform.any_param
    transform.yield %root : !transform.any_op
  }}
}}"""


@pytest.mark.slow
def test_check_spec_races_any_tools_entry_and_fails_if_it_is_slower(folder, monkeypatch):
    (folder / "m.mlir").write_text(module("64x96x128"))
    (folder / "spec.mlir").write_text(spec_with([32, 32, 0], [1, 1, 0], [0, 0, 1]))
    (entry,) = tiletune.check_spec("spec.mlir", "m.mlir", time=True).entries
    (timed,) = entry.times
    assert "matmul_64x96x128" in timed.at
    assert timed.interval[0] <= timed.speedup <= timed.interval[1]
    wrong = CandidateError(Status.WRONG_RESULT, "It is off by 1.")
    outcomes = {
        "faster": (Estimate(0.5, 0.1), 0),
        "level": (Estimate(-0.05, 0.1), 0),
        "slower": (Estimate(-0.2, 0.1), 1),
        "wrong": (wrong, 1),
    }
    for status, (outcome, code) in outcomes.items():
        monkeypatch.setattr(entry_times, "race_against_compiler", lambda *_, each=outcome: [each])
        checked = call("check-spec", "spec.mlir", "m.mlir", "--time")
        assert (checked.returncode, f" {status}" in checked.stdout) == (code, True)


@pytest.mark.slow
def test_an_operations_spec_is_checked_without_a_model_and_misses_another_target(folder):
    small.store_win(make_operation("convolution", "1x8x8x16x16"), "cpu")
    tiletune.export("spec.mlir", format="iree")
    (entry,) = tiletune.check_spec("spec.mlir", time=True).entries
    assert [each.at for each in entry.times] == ["convolution 1x8x8x16x16 f32 window=3 stride=1"]
    assert entry.times[0].speedup
    text = module("1x8x8x16x16", workload="convolution")
    assert MARKER not in compile_plainly(folder, text, *compiler.target_flags(TARGETS["gfx942"]))


@pytest.mark.slow
def test_the_report_shows_where_the_compiler_is_worst_in_its_own_syntax(folder):
    for shape in ("64x64x64", "128x64x64"):
        small.store_win(make_operation("matmul", shape, "f16"), "gfx942")
    section = tiletune.report().partition('id="weak-spots"')[2].partition("</section>")[0]
    assert section.count("2.00 times as slow") == 2
    chosen, mended, *_ = map(html.unescape, re.findall(r"<pre>(.*?)</pre>", section, re.DOTALL))
    for each in (chosen, mended):
        lowering, translation = each.splitlines()
        assert re.fullmatch(r"#iree_gpu\.lowering_config<\{.*mma_kind.*\}>", lowering)
        assert re.fullmatch(r"#iree_codegen\.translation_info<pipeline.*>", translation)
    assert chosen != mended


def test_ranges_need_a_sweep_of_an_operation(folder):
    small.store_win(make_operation("matmul", "64x64x64"), "cpu")
    with pytest.raises(tiletune.NoResultError, match=r"(?s)need a sweep.*only one"):
        tiletune.export(format="iree", ranges=True)
    with pytest.raises(tiletune.InputError, match="iree format"):
        tiletune.export(format="json", ranges=True)
