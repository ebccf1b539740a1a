"""The scatter's kernels, on OpenCL and in the CUDA emulator."""

from dataclasses import replace

import numpy as np
import pytest

from tests.backends.harness import open_harness
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.operations.scatter.operation import Scatter

slow = pytest.mark.slow


@pytest.fixture(scope="module", params=["opencl", "cuda"])
def harness(request):
    with open_harness(request.param) as opened:
        yield opened


def configs(harness, operation, count, **wanted):
    legal = enumerate_legal(harness.program(operation).space).sample(300)
    found = [config for config in legal if wanted.items() <= config.items()][:count]
    assert len(found) == count
    return found


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "count", "wanted"),
    [
        ("37x3x44", "f32", {}, 1, {"pipeline": "tile_and_fuse"}),
        ("301x24", "bf16", {"indices": "repeated", "rows": 40}, 1, {}),
        pytest.param("1031", "i8", {}, 1, {}, marks=slow),
        pytest.param("67x520", "f16", {"op": "add"}, 2, {"pipeline": "tile_and_fuse"}, marks=slow),
        pytest.param("131x48", "i8", {"op": "add"}, 1, {"slice_tile": 32}, marks=slow),
    ],
)
def test_sampled_configs_are_right(harness, shape, dtype, options, count, wanted):
    operation = make_operation("scatter", shape, dtype, options)
    harness.verify(operation, configs(harness, operation, count, **wanted))


@pytest.mark.parametrize(
    ("dtype", "wanted"),
    [
        ("f32", {"conflicts": "owner"}),
        pytest.param("f32", {"conflicts": "atomic", "vector_width": 4}, marks=slow),
        pytest.param("i32", {"conflicts": "atomic"}, marks=slow),
        pytest.param("bf16", {}, marks=slow),
    ],
)
def test_adds_to_crowded_rows_all_count(harness, dtype, wanted):
    options = {"op": "add", "indices": "repeated", "rows": 3}
    operation = make_operation("scatter", "901x12", dtype, options)
    harness.verify(operation, configs(harness, operation, 1, **wanted))


class WithBadIndices(Scatter):
    """Hands the kernels what the product refuses, as a user of an exported kernel might."""

    def case(self):
        case = super().case()
        indices = case.inputs["indices"].copy()
        expected = case.expected["destination"].values.copy()
        for position, bad in enumerate([-1, self.rows, 2**31 - 1, -(2**31)]):
            expected[indices[position]] = case.inputs["destination"][indices[position]]
            indices[position] = bad
        outcome = replace(case.expected["destination"], values=expected)
        return replace(
            case, inputs={**case.inputs, "indices": indices}, expected={"destination": outcome}
        )


@slow
@pytest.mark.parametrize(("op", "last"), [("add", 8), ("overwrite", 7)])
def test_indices_out_of_range_are_skipped(harness, op, last):
    operation = WithBadIndices("9x20", "f32", {"op": op, "indices": np.r_[:8, last]})
    harness.verify(operation, configs(harness, operation, 1))


class OnASmallGrid(Scatter):
    """Plans a small problem as the largest are planned."""

    def plan(self, config, target, language):
        plan = super().plan(config, replace(target, max_workgroup_count=3), language)
        assert plan.defines["TILES"] > 3
        return replace(plan, defines={**plan.defines, "WIDE_OFFSETS": True})


@slow
def test_workgroups_loop_over_tiles_with_64_bit_offsets(harness):
    operation = OnASmallGrid("29x300", "f32", {"op": "add"})
    harness.verify(operation, [harness.program(operation).default])
