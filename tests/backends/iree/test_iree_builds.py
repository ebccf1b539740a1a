from dataclasses import replace

import pytest

from tests.backends.iree.programs import any_config, program_for
from tiletune.backends.interface import Candidate, CandidateError
from tiletune.backends.iree import compiler
from tiletune.backends.iree.compiler import compile_module
from tiletune.backends.iree.readback import read_dispatches, why_not_applied
from tiletune.backends.iree.spec import render_spec
from tiletune.common.errors import InputError
from tiletune.spaces.outcomes import Status

pytest.importorskip("iree.compiler")

CPU_MATMUL = {
    "pipeline": "double_tiling_expert",
    "tile_m": 32,
    "tile_n": 32,
    "vector_m": 6,
    "vector_n": 16,
    "vector_k": 2,
    "remainder": "mask",
}
GPU_MATMUL = {
    "pipeline": "tile_and_fuse",
    "intrinsic": "MFMA_F32_16x16x16_F16",
    "subgroup_m_count": 1,
    "subgroup_n_count": 1,
    "tile_m": 32,
    "tile_n": 32,
    "tile_k": 16,
    "stages": 1,
}
GPU_ATTENTION = {
    "intrinsic": "MFMA_F32_16x16x16_F16",
    "subgroup_m_count": 1,
    "tile_m": 16,
    "tile_n": 64,
    "tile_k": 32,
}
GPU_REDUCTION = {
    "pipeline": "vector_distribute",
    "subgroup_count": 1,
    "rows_per_workgroup": 2,
    "rows_per_thread": 1,
    "partial_reduction": 128,
    "vector_width": 2,
}


def configured(module, target, entries):
    result = compile_module(module, target, spec=render_spec(entries), configure_only=True)
    return read_dispatches(result.configured)


def digest(program, config):
    recipe = program.recipe(config)
    return Candidate(recipe, recipe.build()).digest


def failure_of(recipe, **options):
    with pytest.raises(CandidateError) as caught:
        recipe.build(**options)
    return caught.value


def test_an_artifact_holds_what_reproduces_it():
    program = program_for("sm_90", "reduction", "64x512")
    artifact = program.recipe(GPU_REDUCTION).build()
    assert set(artifact.files) == {"input.mlir", "spec.mlir", "module.vmfb"}
    assert b".target sm_80" in artifact.binary
    assert b".maxntid 32, 1, 1" in artifact.binary
    assert program.default == {
        "pipeline": "vector_distribute",
        "workgroup_size": 128,
        "source": "compiler",
    }
    assert program.default not in program.space


def test_the_flag_that_cuda_ignores_is_noticed(monkeypatch):
    monkeypatch.setattr(
        compiler, "spec_flag", lambda target, path: f"--iree-codegen-tuning-spec-path={path}"
    )
    failure = failure_of(program_for("sm_80", "reduction", "64x512").recipe(GPU_REDUCTION))
    assert failure.status == Status.NOT_APPLIED
    assert "matched no op" in failure.log


def test_a_config_that_the_compiler_drops_after_matching_is_noticed():
    program = program_for("cpu", "convolution", "1x8x8x16x16")
    recipe = program.recipe(any_config(program))
    entry = recipe.entries[0]
    assert why_not_applied(entry, configured(program.module, program.target, [entry])) is None
    # The matcher for the op as it is before the compiler rebuilds it with a batch.
    batchless = program_for("gfx942", "convolution", "1x8x8x16x16").matcher
    dropped = replace(entry, matcher=batchless, early_passes=())
    assert why_not_applied(dropped, configured(program.module, program.target, [dropped]))


def test_another_config_in_the_ir_is_not_taken_for_the_entrys():
    program = program_for("gfx942", "reduction", "64x512")
    dispatches = configured(program.module, program.target, [program.spec_entry(GPU_REDUCTION)])
    assert why_not_applied(program.spec_entry(GPU_REDUCTION), dispatches) is None
    other = program.spec_entry(GPU_REDUCTION | {"vector_width": 4})
    assert "lacks #iree_gpu.lowering_config" in why_not_applied(other, dispatches)


DYNAMIC_ROW_SUM = """
func.func @main(%input: tensor<64x?xf32>, %identity: tensor<64xf32>) -> tensor<64xf32> {
  %sums = linalg.reduce { arith.addf } ins(%input : tensor<64x?xf32>)
    outs(%identity : tensor<64xf32>) dimensions = [1]
  return %sums : tensor<64xf32>
}"""


@pytest.mark.parametrize("target", ["sm_80", pytest.param("cpu", marks=pytest.mark.slow)])
def test_in_one_spec_each_entry_matches_its_own_op_and_no_near_miss(target):
    programs = [
        program_for(target, "reduction", "64x512"),
        program_for(target, "matmul", "64x64x64", "f16"),
        program_for(target, "scatter", "64x512"),
        program_for(target, "convolution", "1x8x8x16x16", "f16"),
        program_for(target, "attention", "2x32x64x32"),
    ]
    near_misses = [
        program_for(target, "reduction", "64x512", op="max"),
        program_for(target, "reduction", "64x1024"),
        program_for(target, "matmul", "64x64x64", "f16", transpose_b=True),
        program_for(target, "matmul", "64x64x64", "bf16"),
        program_for(target, "scatter", "64x512", indices="repeated"),
        program_for(target, "scatter", "64x512", op="add"),
        program_for(target, "convolution", "1x8x8x16x16", "f16", stride=2),
        program_for(target, "attention", "2x64x32x32"),
    ]
    modules = [each.module for each in programs + near_misses] + [DYNAMIC_ROW_SUM]
    model = "\n".join(text.replace("@main", f"@f{i}") for i, text in enumerate(modules))
    entries = [program.spec_entry(any_config(program)) for program in programs]
    dispatches = configured(model, programs[0].target, entries)
    assert len(dispatches) == len(modules)
    for index, entry in enumerate(entries):
        assert why_not_applied(entry, dispatches) is None
        matched = [each.name.partition("_")[0] for each in dispatches if each.is_matched_by(entry)]
        assert matched == [f"f{index}"]


@pytest.mark.slow
def test_configs_that_compile_alike_have_one_digest():
    # One step along K leaves nothing to prefetch.
    program = program_for("gfx942", "matmul", "64x64x16", "f16")
    assert digest(program, GPU_MATMUL) == digest(program, GPU_MATMUL | {"stages": 2})
    assert digest(program, GPU_MATMUL) != digest(program, GPU_MATMUL | {"tile_m": 64})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "config", "changes"),
    [
        (
            ("gfx942", "matmul", "128x128x128", "f16"),
            GPU_MATMUL,
            {
                "pipeline": "vector_distribute",
                "intrinsic": "MFMA_F32_32x32x8_F16",
                "subgroup_m_count": 2,
                "subgroup_n_count": 2,
                "tile_n": 64,
                "tile_k": 32,
                "stages": 2,
                "pad_shared_memory": False,
            },
        ),
        (
            ("gfx942", "convolution", "1x32x32x32x32", "f16"),
            GPU_MATMUL | {"tile_outer_m": 4, "tile_k": 32},
            {"convolution": "direct"},
        ),
        (
            ("gfx942", "matmul", "256x128x128", "f16"),
            GPU_MATMUL | {"tile_m": 256, "tile_n": 128, "subgroup_m_count": 4},
            {"waves_per_eu": 4},
        ),
        (
            ("gfx950", "matmul", "128x128x128", "f16"),
            GPU_MATMUL
            | {"intrinsic": "MFMA_F32_16x16x32_F16", "tile_k": 32, "pad_shared_memory": False},
            {"direct_load": True},
        ),
        (
            ("gfx942", "attention", "2x64x128x64"),
            GPU_ATTENTION,
            {"qk_intrinsic": "VMFMA_F32_16x16x32_F16", "stages": 2, "flush_denormals": False},
        ),
        (
            ("sm_80", "reduction", "64x512"),
            GPU_REDUCTION,
            {"rows_per_thread": 2, "partial_reduction": 256, "vector_width": 4},
        ),
        (
            ("cpu", "matmul", "128x128x128"),
            CPU_MATMUL,
            {"tile_m": 64, "vector_n": 32, "vector_k": 4, "remainder": "peel"},
        ),
    ],
)
def test_every_parameter_reaches_the_binary(problem, config, changes):
    """The compiler accepts a misspelled key, and prints it back."""
    program = program_for(*problem)
    configs = [config, *(config | {name: value} for name, value in changes.items())]
    assert len({digest(program, each) for each in configs}) == len(configs)


@pytest.mark.slow
def test_a_convolution_with_one_filter_is_tiled_as_a_window():
    program = program_for("sm_80", "convolution", "2x8x8x16x1", "f16")
    assert "intrinsic" not in program.space.names
    assert program.recipe(any_config(program)).build().binary


def test_an_illegal_config_never_reaches_the_compiler():
    program = program_for("gfx942", "reduction", "64x512")
    with pytest.raises(InputError, match="max_threads"):
        program.recipe(GPU_REDUCTION | {"subgroup_count": 32})
    with pytest.raises(InputError, match="lacks subgroup_count"):
        program.recipe({"pipeline": "vector_distribute"})


def test_a_failure_of_the_compiler_is_the_candidates():
    recipe = program_for("sm_80", "reduction", "64x512").recipe(GPU_REDUCTION)
    invalid = failure_of(replace(recipe, module="func.func @main( {"))
    assert (invalid.status, "input.mlir:1" in invalid.log) == (Status.COMPILE_FAILED, True)
    assert failure_of(recipe, timeout=0.001).status == Status.TIMEOUT

    (entry,) = recipe.entries
    zero_basis = entry.info.lowering_config.replace("lane_basis = [[2,", "lane_basis = [[0,")
    fatal = replace(entry, info=replace(entry.info, lowering_config=zero_basis))
    crash = failure_of(replace(recipe, entries=(fatal,)))
    assert crash.status == Status.COMPILE_FAILED
    assert crash.log.startswith("iree-compile crashed with signal")


def test_a_spec_names_its_compiler_and_says_when_that_is_untested(monkeypatch):
    def spec_and_key():
        recipe = program_for("sm_80", "reduction", "64x512").recipe(GPU_REDUCTION)
        return render_spec(recipe.entries, ["two\nlines"]), recipe.key

    spec, key = spec_and_key()
    version = compiler.compiler_version()
    assert spec.startswith(f"// Written by tiletune for iree-compile {version}.\n// two\n// lines")
    monkeypatch.setattr(compiler, "compiler_version", lambda: "3.140.1")
    later_spec, later_key = spec_and_key()
    assert "3.140.1 (untested" in later_spec
    assert later_key != key
