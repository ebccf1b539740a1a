import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiletune.common.errors import InputError
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.operations.scatter import tiles as scatter_tiles
from tiletune.spaces.operations.scatter.operation import Scatter
from tiletune.spaces.targets import TARGETS

GFX942 = TARGETS["gfx942"]


def scatter(shape, dtype=None, **options):
    return make_operation("scatter", shape, dtype, options)


def default_of(operation, target=GFX942):
    return operation.space(target, "opencl").complete(operation.default(target, "opencl"))


@pytest.mark.parametrize(
    ("shape", "indices"),
    [(s, "unique") for s in ("48", "48x4", "48x16", "512x256")] + [("512x1024", "repeated")],
)
@pytest.mark.parametrize(("target", "threads"), [("gfx942", 128), ("sm_80", 64)])
def test_small_slices_and_repeated_indices_fall_back(shape, indices, target, threads):
    # A subgroup of 32 covers only half of a row of 256.
    shape = "512x128" if (shape, target) == ("512x256", "sm_80") else shape
    config = default_of(scatter(shape, indices=indices), TARGETS[target])
    assert config["pipeline"] == "distribute"
    assert config["workgroup_size"] == config["workgroup_tile"] == threads


@pytest.mark.parametrize(
    ("shape", "tiles", "vector"),
    [((512, 1024), (1, 256), 4), ((512, 130), (1, 128), 2), ((48, 32, 16), (1, 16, 16), 4)],
)
def test_larger_slices_get_irees_tiles(shape, tiles, vector):
    assert scatter_tiles.preferred_workgroup_tiles(shape, vector, 64) == tiles
    config = default_of(scatter(shape))
    assert config["pipeline"] == "tile_and_fuse"
    assert (config["batch_tile"], config["slice_tile"]) == (tiles[0], math.prod(tiles[1:]))
    assert (config["vector_width"], config["workgroup_size"]) == (vector, 64)


@pytest.mark.parametrize(
    ("shape", "indices", "changes", "reason"),
    [
        ("48", "unique", {}, "only the batch"),
        ("512x256", "unique", {}, "only the batch"),
        ("512x256", "unique", {"slice_tile": 256}, "only the batch"),
        ("512x1024", "unique", {"slice_tile": 0}, "only the batch"),
        ("512x1024", "repeated", {"slice_tile": 64}, "unique indices"),
    ],
)
def test_the_fallback_rule_comes_first_and_offers_a_legal_config(shape, indices, changes, reason):
    operation = scatter(shape, indices=indices)
    space = operation.space(GFX942, "opencl")
    config = operation.default(GFX942, "opencl") | {"pipeline": "tile_and_fuse"} | changes
    rule = space.violations(config)[0]
    assert rule.name == "scatter_fallback"
    assert reason in rule.reason
    assert tuple(rule.fallback) == space.names
    assert rule.fallback in space
    assert space.complete(rule.fallback)["pipeline"] == "distribute"
    assert space.complete(rule.fallback)["workgroup_size"] == 128


def test_the_search_may_split_a_slice_that_the_default_does_not():
    legal = enumerate_legal(scatter("512x256").space(GFX942, "opencl"))
    fused = [each for each in legal.sample(len(legal)) if each["pipeline"] == "tile_and_fuse"]
    assert {each["slice_tile"] for each in fused} == {1, 2, 4, 8, 16, 32, 64, 128}


def test_the_rule_takes_a_tile_for_each_dimension():
    tiles = [np.array([0, 32, 32, 16, 64]), np.array([0, 16, 8, 0, 16])]
    assert scatter_tiles.splits_slice(tiles, (32, 16)).tolist() == [False, False, True, True, False]
    assert not scatter_tiles.splits_slice([], [])


@pytest.mark.slow
@settings(max_examples=150)
@given(
    shape=st.lists(
        st.integers(1, 70) | st.sampled_from([128, 256, 1000, 2**15]), min_size=1, max_size=4
    ),
    dtype=st.sampled_from(Scatter.dtypes),
    op=st.sampled_from(["overwrite", "add"]),
    indices=st.sampled_from(["unique", "repeated"]),
)
def test_default_and_universal_configs_are_always_legal(shape, dtype, op, indices):
    operation = scatter(shape, dtype, op=op, indices=indices)
    other = scatter([3] * len(shape), dtype, op=op, indices=indices)
    for target in TARGETS.values():
        space = operation.space(target, "opencl")
        assert operation.default(target, "opencl") in space
        assert other.universal_config(target, "opencl") in space


@pytest.mark.parametrize("shape", [(2**31 - 1, 2**31), (1, 2**62), (2**31 - 1,)])
def test_the_largest_problems_get_a_launch_that_fits(shape):
    operation, target = scatter(shape), replace(TARGETS["sm_90"], max_workgroup_count=2**20)
    space, config = operation.space(target, "cuda"), operation.default(target, "cuda")
    assert config in space
    plan = operation.plan(space.complete(config, hidden=True), target, "cuda")
    assert plan.launches[0].grid == (2**20,)
    assert plan.defines["WIDE_OFFSETS"]


@pytest.mark.parametrize("dtype", Scatter.dtypes)
@pytest.mark.parametrize("op", ["overwrite", "add"])
@pytest.mark.parametrize(("indices", "rows"), [("unique", 700), ("repeated", 90), ("repeated", 2)])
def test_the_reference_is_one_update_after_another_in_the_type_itself(dtype, op, indices, rows):
    operation = scatter("700x2x3", dtype, op=op, indices=indices, rows=rows)
    case = operation.case()
    for buffer in operation.buffers():
        array = case.inputs[buffer.name]
        assert (array.shape, array.dtype) == (buffer.shape, buffer.dtype)
    assert (len(set(case.inputs["indices"])) == 700) == (indices == "unique")
    result = case.inputs["destination"].copy()
    for index, update in zip(case.inputs["indices"], case.inputs["updates"], strict=True):
        result[index] = update + result[index] if op == "add" else update
    assert case.expected["destination"].mismatch(result) is None
    assert case.expected["destination"].mismatch(case.inputs["destination"])


def test_own_indices_are_named_by_their_values(tmp_path):
    path = tmp_path / "Mine.NPY"
    with path.open("wb") as file:
        np.save(file, np.array([[5], [0], [5]], dtype=">u2"))
    operation = scatter("3x4", indices=str(path))
    assert not operation.unique_indices
    assert operation.case().inputs["indices"].tolist() == [5, 0, 5]
    assert operation.problem == scatter("3x4", indices=path).problem
    assert operation.problem == scatter("3x4", indices=np.array([5, 0, 5])).problem
    assert operation.problem != scatter("3x4", indices=[5, 5, 0]).problem
    assert scatter("3x4", indices=[5, 1, 0]).unique_indices


def test_a_stored_problem_gives_its_space_but_cannot_run():
    problem = scatter("3x4", indices=[5, 0, 5]).problem
    again = scatter(problem.shape, problem.dtype, **problem.options)
    assert again.problem == problem
    assert default_of(again)["pipeline"] == "distribute"
    with pytest.raises(InputError, match="only a hash"):
        again.case()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"indices": [0, 6, 1]}, "Index 6 at position 1 is out of range.*0 to 5"),
        ({"indices": [0, 1, -1], "rows": 9}, "Index -1 at position 2 is out of range"),
        ({"indices": [0, 1, 2**32]}, "out of range"),
        ({"indices": [0, 1]}, r"shape \(3,\)"),
        ({"indices": [0.0, 1.0, 2.0]}, "must be integers"),
        ({"indices": [[0], [1, 2], 3]}, "Cannot read"),
        ({"indices": "uniqe"}, "Did you mean 'unique'"),
        ({"indices": "missing.npy"}, "Cannot read missing.npy"),
        ({"rows": 2}, "do not fit in 2 rows"),
        ({"rows": 0}, "whole number from 1"),
        ({"rows": "many"}, "whole number from 1"),
        ({"rows": 2**31}, "whole number from 1"),
        ({"op": "multiply"}, "overwrite, add"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        scatter("3x4", **options)


def test_too_many_updates_are_refused():
    with pytest.raises(InputError, match="Too many updates"):
        scatter(2**31)


@pytest.mark.parametrize("damage", ["empty", "text", "truncated", "pickled", "header"])
def test_a_file_that_is_no_array_is_refused(tmp_path, damage):
    path = tmp_path / "indices.npy"
    np.save(path, np.arange(3).astype(object if damage == "pickled" else int))
    whole = path.read_bytes()
    contents = {
        "empty": b"",
        "text": b"0\n1\n2\n3\n4\n",
        "truncated": whole[:-4],
        "header": whole.replace(b"}", b"("),
    }
    path.write_bytes(contents.get(damage, whole))
    with pytest.raises(InputError, match=r"Cannot read .*no \.npy file"):
        scatter("3x4", indices=str(path))
