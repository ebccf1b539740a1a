"""What NVRTC says of the CUDA matmul. No device is needed."""

import pytest

from tests.backends.harness import build_for
from tiletune.backends import load_backend
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import find_target, nvidia_target

pytest.importorskip("cuda.bindings")

slow = pytest.mark.slow
CUBE = "4096x4096x4096"


def matmul(shape, dtype, transpose_b=False):
    return make_operation("matmul", shape, dtype, {"transpose_b": transpose_b})


def assert_no_spills(artifact):
    assert artifact.resources["registers"] > 0
    assert artifact.resources["spill_store_bytes"] == artifact.resources["stack_bytes"] == 0


@pytest.mark.parametrize(
    ("shape", "dtype", "transpose_b", "instruction"),
    [
        (CUBE, "f16", False, "mma.sync.aligned.m16n8k16.row.col.f32.f16"),
        (CUBE, "f32", False, "ld.shared.v4"),
        pytest.param(CUBE, "f32", True, "ld.shared.v4", marks=slow),
        pytest.param(CUBE, "bf16", True, "m16n8k16.row.col.f32.bf16", marks=slow),
        pytest.param(CUBE, "i8", False, "m16n8k32.row.col.s32.s8", marks=slow),
        pytest.param(CUBE, "i8", True, "m16n8k32.row.col.s32.s8", marks=slow),
        pytest.param("16x4096x4096", "f16", False, "ldmatrix.sync", marks=slow),
        pytest.param("3x4001x4008x1000", "f16", False, "ldmatrix.sync", marks=slow),
    ],
)
def test_the_default_moves_16_bytes_at_a_time_without_spills(
    shape, dtype, transpose_b, instruction
):
    artifact = build_for("sm_90", matmul(shape, dtype, transpose_b))
    ptx = artifact.files["kernel.ptx"].decode()
    assert instruction in ptx
    assert "cp.async.cg.shared.global" in ptx
    assert "st.global.wb.v4" in ptx
    assert_no_spills(artifact)


@slow
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [("4095x4095x4095", "f16"), ("4095x4095x4095", "i8"), ("4098x4098x4098", "f16")],
)
def test_the_default_does_not_spill_on_unaligned_rows(shape, dtype):
    assert_no_spills(build_for("sm_90", matmul(shape, dtype)))


@slow
def test_a_target_without_intrinsics_gets_plain_16_byte_loads():
    program = load_backend("cuda").program(matmul(CUBE, "f16"), nvidia_target(7, 5), None)
    artifact = program.recipe(program.default).build()
    assert "ld.global.nc.v4" in artifact.files["kernel.ptx"].decode()
    assert_no_spills(artifact)


@slow
@pytest.mark.parametrize("dtype", ["f16", "f32"])
def test_every_parameter_changes_the_binary(dtype):
    workload = matmul("600x600x600", dtype)
    space = workload.space(find_target("sm_90"), "cuda")
    centre = workload.universal_config(find_target("sm_90"), "cuda")
    configs = [centre]
    for parameter in space.parameters:
        others = (centre | {parameter.name: value} for value in parameter.values)
        configs.append(next(each for each in others if each != centre and each in space))
    binaries = {build_for("sm_90", workload, config).binary for config in configs}
    assert len(binaries) == len(configs)


@slow
@pytest.mark.parametrize("dtype", ["f16", "i8", "f32"])
def test_sampled_configs_build_for_sm_90(dtype):
    workload = matmul("1000x1000x1000", dtype)
    for config in enumerate_legal(workload.space(find_target("sm_90"), "cuda")).sample(3):
        assert build_for("sm_90", workload, config).resources["registers"] > 0, config
