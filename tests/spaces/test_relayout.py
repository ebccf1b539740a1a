import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.spaces.random_chains import random_chain
from tiletune.common.errors import InputError
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.operations.relayout.operation import Relayout
from tiletune.spaces.targets import TARGETS

SM_90 = TARGETS["sm_90"]
SMALL_GPU = replace(SM_90, subgroup_size=16, max_workgroup_size=192, max_shared_bytes=8192)


def relayout(shape, dtype=None, **options):
    return make_operation("relayout", shape, dtype, options)


def test_without_a_chain_it_is_a_transpose():
    operation = relayout("5x7")
    case = operation.case()
    assert operation.problem == relayout("5x7", chain="transpose 1,0", to="f32", op="copy").problem
    assert case.expected["output"].mismatch(case.inputs["input"].T) is None


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        (" RESHAPE 32 X 64 ;;Transpose [1, 0];", "reshape 32x64; transpose 1,0"),
        ("reshape(-1, 8, 4)\r\ntranspose 2 0 1\n", "reshape -1x8x4; transpose 2,0,1"),
        ("pad 0 : 1, 02:3", "pad 0:1,2:3"),
        ("slice [0:10:1, ::-1]", "slice :10,::-1"),
        ("pack 16x8 outer 0,1", "pack 16x8 dims 0,1"),
        ("Pack 8, outer=[1,0], DIMS=0", "pack 8 dims 0 outer 1,0"),
        ("pack 5x8;unpack 5,8 to 64x32", "pack 5x8 dims 0,1; unpack 5x8 dims 0,1 to 64x32"),
    ],
)
def test_a_chain_is_stored_one_way_however_it_is_typed(typed, stored):
    assert relayout("64x32", chain=typed).problem.options["chain"] == stored


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        ("transpose; rehsape 4", r"Step 2 .*'rehsape 4', on shape 32x64.*Did you mean 'reshape'"),
        ("64x32", "Step 1 .*Unknown step"),
        ("reshape 64x33", "2,048 elements do not make 64x33"),
        ("reshape -1x5", "do not make"),
        ("reshape -1x-1", "one may be -1"),
        ("reshape 0x-1", "at least 1"),
        ("reshape", "whole numbers"),
        ("reshape 64x32 transpose 1,0", "whole numbers"),
        ("reshape " + "1x" * 16 + "2048", "16 dimensions"),
        ("transpose 0,0", "each dimension from 0 to 1 once"),
        ("pad 1,1", "BEFORE:AFTER"),
        ("pad -1:0,0:0", "BEFORE:AFTER"),
        ("pad 0:999999999999999999,0:0", r"2\^62 elements"),
        ("slice 0:8", "each of 2 dimensions"),
        ("slice 0:65,:", "outside a dimension of 64"),
        ("slice 8:8,:", "keeps nothing"),
        ("slice ::0,:", "keeps nothing"),
        ("pack 0x4", "at least 1"),
        ("pack 2x2x2", "too few dimensions"),
        ("pack 2x2 dims 1,1", "its own dimension"),
        ("pack 2 dims 2", "its own dimension"),
        ("pack 2 dims 0 dims 1", "twice"),
        ("pack 2 to 4", "Unknown keyword 'to'"),
        ("unpack 8", "must end in the tiles"),
        ("unpack 32 to 2016", "less than one tile"),
        (" ; ", "1 to 16 steps"),
        ("transpose;" * 17, "1 to 16 steps"),
        ("reshape " + "9" * 5000, "4,096 characters"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_chain_is_refused_by_its_step(chain, message):
    with pytest.raises(InputError, match=message):
        relayout("64x32", chain=chain)


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        ("f32", {"op": "rleu"}, "Did you mean 'relu'"),
        ("f32", {"to": "f64"}, "Unknown dtype"),
        ("f32", {"factor": 3}, "goes with op=scale"),
        ("f32", {"op": "scale", "factor": "1;x"}, "must be a number"),
        ("f32", {"op": "scale", "factor": "inf"}, "not a value that f32 holds"),
        ("i8", {"op": "scale", "factor": 0.5}, "not a value that i32 holds"),
        ("f32", {"to": "i8", "pad_value": 128}, "not a value that i8 holds"),
        ("f16", {"pad_value": 1e6}, "not a value that f16 holds"),
    ],
)
def test_bad_options_are_refused(dtype, options, message):
    with pytest.raises(InputError, match=message):
        relayout("8x8", dtype, **options)


def test_a_stored_problem_reads_back_as_itself():
    problem = relayout("9x9", op="Scale", factor="0.5", to="half", pad_value="-inf").problem
    options = json.loads(json.dumps(problem.options, allow_nan=False))
    assert relayout(problem.shape, problem.dtype, **options).problem == problem


@pytest.mark.parametrize(
    ("dtype", "options", "given", "wanted"),
    [
        ("f32", {"op": "relu"}, [-1, 2, np.nan], [0, 2, np.nan]),
        ("f32", {"to": "bf16"}, [1 + 2**-8, 1 + 3 * 2**-8], [1, 1 + 2**-6]),
        ("f32", {"to": "i8"}, [-1.9, 300, -np.inf, np.nan], [-1, 127, -128, 0]),
        ("f16", {"op": "square", "to": "f32"}, [300], [90000]),
        ("i8", {"op": "abs"}, [-128, -3], [-128, 3]),
        ("i8", {"op": "scale", "factor": -3, "to": "f16"}, [100], [-300]),
    ],
)
def test_the_elementwise_op(dtype, options, given, wanted):
    result = relayout("1", dtype, **options).elementwise(np.array(given, DTYPES[dtype]))
    np.testing.assert_array_equal(result.astype(float), wanted)


def test_padding_is_added_after_the_op():
    case = relayout("2", "i32", op="negate", chain="pad 1:0", pad_value=7).case()
    assert case.expected["output"].values.tolist() == [7, *-case.inputs["input"]]


def test_reshapes_expand_only_at_dispatch_scope():
    operation = relayout("256x256", chain="reshape 256x8x32; transpose 0,2,1")
    space = operation.space(SM_90, "cuda")
    expanded = operation.default(SM_90, "cuda") | {"reshape_expansion": True}
    assert [rule.name for rule in space.violations(expanded)] == ["expansion_needs_dispatch_scope"]
    sample = enumerate_legal(space).sample(100)
    assert {(config["scope"], config["reshape_expansion"]) for config in sample} == {
        ("dispatch", False),
        ("dispatch", True),
        ("workgroup", False),
    }


def test_expansion_is_refused_where_it_would_change_nothing():
    operation = relayout("256x256")
    config = operation.default(SM_90, "cuda") | {"reshape_expansion": True, "scope": "dispatch"}
    broken = operation.space(SM_90, "cuda").violations(config)
    assert [rule.name for rule in broken] == ["expansion_has_effect"]


def assert_legal_everywhere(operation, other):
    for target in (SM_90, TARGETS["gfx942"], TARGETS["gfx1100"], TARGETS["cpu"], SMALL_GPU):
        space = operation.space(target, "opencl")
        for config in (
            operation.default(target, "opencl"),
            other.universal_config(target, "opencl"),
        ):
            assert config in space, (operation.problem, target.name, space.violations(config))


@pytest.mark.slow
@settings(max_examples=150)
@given(
    shape=st.lists(
        st.integers(1, 70) | st.sampled_from([128, 1000, 4096, 2**15]), min_size=1, max_size=4
    ),
    dtype=st.sampled_from(Relayout.dtypes),
    to=st.sampled_from(Relayout.dtypes),
)
def test_default_and_universal_configs_suit_every_transpose(shape, dtype, to):
    assert_legal_everywhere(
        relayout(shape, dtype, to=to), relayout([64] * len(shape), dtype, to=to)
    )


@pytest.mark.slow
def test_default_and_universal_configs_suit_every_chain():
    for seed in range(100):
        shape, chain, _ = random_chain(seed)
        operation = relayout(shape, Relayout.dtypes[seed % 5], chain=chain)
        assert_legal_everywhere(operation, operation)


@pytest.mark.parametrize("shape", [(2**31, 2**31), (2**62,), (2, 2**61)])
def test_the_largest_problems_get_a_launch_that_fits(shape):
    operation = relayout(shape)
    assert_legal_everywhere(operation, operation)
    config = operation.space(SM_90, "cuda").complete(operation.default(SM_90, "cuda"), hidden=True)
    plan = operation.plan(config, SM_90, "cuda")
    assert plan.launches[0].grid == (SM_90.max_workgroup_count,)
    assert plan.defines["WIDE_OFFSETS"]


@pytest.mark.parametrize(("dtype", "to"), [("f32", "f32"), ("f32", "f16"), ("i8", "i8")])
@pytest.mark.parametrize("chain", ["transpose", "pad 0:0,0:16"])
def test_staged_tiles_have_no_bank_conflicts(dtype, to, chain):
    operation = relayout("4096x4096", dtype, to=to, chain=chain)
    space = operation.space(SM_90, "cuda")
    staged = [c for c in enumerate_legal(space).sample(150) if c["scope"] == "workgroup"]
    assert len(staged) > 40
    for config in staged:
        defines = operation.plan(space.complete(config, hidden=True), SM_90, "cuda").defines
        positions = np.arange(config["tile_rows"] * config["tile_columns"])
        slots = eval(defines["SLOT(position)"], {"position": positions})
        assert np.array_equal(np.sort(slots), positions)
        banks = slots.reshape(config["tile_rows"], -1) % 32
        written = banks.T if chain == "transpose" else banks
        for order, width in ((written, config["load_width"]), (banks, config["store_width"])):
            accesses = np.sort(order.reshape(-1, 32, width), axis=1)
            assert (accesses == np.arange(32)[:, None]).all(), config
