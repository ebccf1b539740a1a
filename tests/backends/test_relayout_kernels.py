"""The relayout's kernels, on OpenCL and in the CUDA emulator."""

from dataclasses import replace

import pytest

from tests.backends.harness import open_harness, relayout_environment
from tests.spaces.random_chains import random_chain
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.operations.relayout.operation import Relayout

slow = pytest.mark.slow
STAGED = {"scope": "workgroup"}
DIRECT = {"scope": "dispatch", "reshape_expansion": False}
EXPANDED = {"reshape_expansion": True}


@pytest.fixture(scope="module", params=["opencl", "cuda"])
def harness(request):
    with open_harness(request.param, **relayout_environment()) as opened:
        yield opened


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "wanted"),
    [
        ("72x100", "f32", {"to": "f16"}, STAGED | {"vector_width": 8}),
        ("52x72", "bf16", {"op": "relu", "chain": "pack 16x16", "pad_value": -3}, EXPANDED),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                ("3x67x45", "f16", {"op": "negate", "chain": "transpose 0,2,1"}, STAGED),
                ("80x112", "i8", {}, STAGED | {"vector_width": 16}),
                ("40x96", "f32", {"to": "i8", "chain": "pad 1:2,0:16"}, STAGED),
                ("44x70", "f32", {"op": "scale", "factor": 0.3, "to": "bf16"}, DIRECT),
                ("44x70", "f16", {"op": "abs", "to": "i32"}, DIRECT),
                ("44x70", "i8", {"op": "abs", "to": "f32"}, DIRECT),
                ("5x4x8x8", "i32", {"op": "square", "chain": "unpack 8x8 to 37x28"}, DIRECT),
            ]
        ),
    ],
)
def test_sampled_configs_are_right(harness, shape, dtype, options, wanted):
    operation = make_operation("relayout", shape, dtype, options)
    legal = enumerate_legal(harness.program(operation).space).sample(300)
    harness.verify(operation, [next(each for each in legal if wanted.items() <= each.items())])


@slow
@pytest.mark.parametrize("seed", range(3))
def test_random_chains_are_right(harness, seed):
    shape, chain, _ = random_chain(seed)
    operation = make_operation("relayout", shape, "f32", {"chain": chain, "pad_value": 9})
    harness.verify(operation, enumerate_legal(harness.program(operation).space).sample(1))


class OnASmallGrid(Relayout):
    """Plans a small problem as the largest are planned."""

    def plan(self, config, target, language):
        plan = super().plan(config, replace(target, max_workgroup_count=3), language)
        assert plan.defines["TILES"] > 3
        return replace(plan, defines={**plan.defines, "WIDE_OFFSETS": True})


@slow
def test_workgroups_loop_over_tiles_with_64_bit_offsets(harness):
    operation = OnASmallGrid("100x76", "f32", {})
    harness.verify(operation, [harness.program(operation).default])
