from copy import copy
from dataclasses import replace

import pytest

from tests.backends.harness import open_harness
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import find_target, nvidia_target

slow = pytest.mark.slow
# The lengths of rows give every alignment from 1 to 16 bytes.
CASES = [
    ("2x70x72x200", "f16", False),
    ("37x150x333", "i8", False),
    ("2x33x67x90", "f32", True),
    pytest.param("150x132x77", "f32", False, marks=slow),
    pytest.param("1x1x1", "f16", False, marks=slow),
    pytest.param("130x45x300", "bf16", True, marks=slow),
    pytest.param("3x5x8201", "bf16", False, marks=slow),
    pytest.param("2x65x34x272", "i8", True, marks=slow),
]
# Several turns of the ring of stages, parts of unequal length, and a last band of one row of tiles.
LONG_WALK = {
    "subgroup_m_count": 1,
    "subgroup_n_count": 2,
    "tile_m": 16,
    "tile_n": 64,
    "tile_k": 64,
    "split_k": 2,
    "tile_order": "grouped_4",
}


def matmul(shape, dtype, transpose_b=False):
    return make_operation("matmul", shape, dtype, {"transpose_b": transpose_b})


def verify_one(harness, workload):
    harness.verify(workload, enumerate_legal(harness.program(workload).space).sample(1, seed=1))


def verify_long_walk(harness, dtype, stages, changes=None):
    workload, config = matmul("70x80x816", dtype), LONG_WALK | {"stages": stages} | (changes or {})
    assert config in harness.program(workload).space
    harness.verify(workload, [config])


def retargeted(harness, target):
    """A harness that runs, on the same device, the code that another target would get."""
    other = copy(harness)
    other.device = replace(harness.device, target=replace(target, name=harness.device.target.name))
    return other


@pytest.fixture(scope="module")
def opencl():
    with open_harness("opencl") as harness:
        yield harness


@pytest.fixture(scope="module")
def cuda():
    with open_harness("cuda") as harness:
        yield harness


@pytest.mark.parametrize(("shape", "dtype", "transpose_b"), CASES)
@pytest.mark.parametrize("backend", ["opencl", "cuda"])
def test_sampled_configs_give_the_right_answer(request, backend, shape, dtype, transpose_b):
    verify_one(request.getfixturevalue(backend), matmul(shape, dtype, transpose_b))


@slow
@pytest.mark.parametrize(
    ("order", "copies"),
    [
        ("reverse", "early"),
        ("forward", "early"),
        ("reverse", "late"),
        ("forward", "late"),
    ],
)
def test_the_cuda_pipeline_is_right_in_any_order_of_threads_and_copies(order, copies):
    settings = {"TILETUNE_EMULATOR_ORDER": order, "TILETUNE_EMULATOR_ASYNC_COPIES": copies}
    with open_harness("cuda", **settings) as harness:
        verify_long_walk(harness, "f16", 3)
        verify_long_walk(harness, "i8", 2)
        verify_long_walk(harness, "f32", 4)


@pytest.mark.parametrize("stages", [pytest.param(1, marks=slow), 2])
def test_the_opencl_pipeline_is_right_over_many_steps(opencl, stages):
    verify_long_walk(opencl, "f32", stages, {"tile_k": 16})


@slow
@pytest.mark.parametrize(
    ("target", "shape", "dtype", "transpose_b"),
    [
        ("gfx942", "2x70x67x90", "f16", True),
        ("gfx942", "70x72x203", "i8", False),
        ("sm_90", "150x132x77", "f32", False),
    ],
)
def test_opencl_code_for_gpus_gives_the_right_answer(opencl, target, shape, dtype, transpose_b):
    gpu = replace(find_target(target), max_shared_bytes=32 * 1024)
    verify_one(retargeted(opencl, gpu), matmul(shape, dtype, transpose_b))


@slow
@pytest.mark.parametrize(
    ("shape", "dtype", "transpose_b"),
    [("70x72x203", "f16", False), ("2x33x67x100", "i8", True), ("70x66x200", "f32", False)],
)
def test_cuda_code_without_intrinsics_gives_the_right_answer(cuda, shape, dtype, transpose_b):
    verify_one(retargeted(cuda, nvidia_target(7, 5)), matmul(shape, dtype, transpose_b))


@slow
@pytest.mark.parametrize("backend", ["opencl", "cuda"])
def test_the_default_and_the_universal_config_give_the_right_answer(request, backend):
    harness, workload = request.getfixturevalue(backend), matmul("130x136x520", "f16")
    universal = workload.universal_config(harness.device.target, backend)
    harness.verify(workload, [harness.program(workload).default, universal])
