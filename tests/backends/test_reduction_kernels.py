import pytest

from tests.backends.harness import build_for, open_harness
from tiletune.spaces.operations import make_operation

CASES = [
    ("sum", "f32", "37x1031"),
    ("argmax", "f16", "19x2051"),
    ("min", "bf16", "1x70001"),
]
MORE_CASES = [
    ("sum", "f16", "1x300007"),
    ("sum", "bf16", "515x3"),
    ("sum", "f32", "1x1"),
    ("max", "f32", "9x4096"),
    ("max", "f16", "130x66"),
    ("argmin", "f32", "11x9001"),
    ("argmin", "bf16", "300x7"),
    ("argmax", "f32", "16x1024"),
]


@pytest.fixture(scope="module", params=["opencl", "cuda"])
def harness(request):
    with open_harness(request.param) as opened:
        yield opened


@pytest.mark.parametrize(
    ("op", "dtype", "shape"),
    [*CASES, *(pytest.param(*case, marks=pytest.mark.slow) for case in MORE_CASES)],
)
def test_sampled_configs_give_the_right_answer(harness, op, dtype, shape):
    harness.verify_sample(make_operation("reduction", shape, dtype, {"op": op}), 2)


@pytest.mark.parametrize(
    ("op", "dtype", "shape"),
    [("sum", "f32", "4096x4096"), ("argmax", "f16", "4096x50257"), ("max", "bf16", "1x268435456")],
)
def test_the_default_has_16_byte_loads_shuffles_and_no_spills(op, dtype, shape):
    pytest.importorskip("cuda.bindings")
    artifact = build_for("sm_90", make_operation("reduction", shape, dtype, {"op": op}))
    ptx = artifact.files["kernel.ptx"].decode()
    assert "ld.global.nc.v4" in ptx
    assert "shfl.sync" in ptx
    assert artifact.resources["registers"] > 0
    assert artifact.resources["spill_store_bytes"] == artifact.resources["stack_bytes"] == 0
