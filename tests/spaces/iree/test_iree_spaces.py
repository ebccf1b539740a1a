import ast
import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiletune.common.errors import InputError
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.iree import tuning_for
from tiletune.spaces.iree.root_ops import (
    ContractionRoot,
    ConvolutionRoot,
    ReductionRoot,
    ScatterRoot,
)
from tiletune.spaces.iree.targets import compiled_target
from tiletune.spaces.targets import TARGETS, nvidia_target

EXTENTS = st.sampled_from([1, 3, 7, 16, 48, 100, 128, 1000, 4096])
MATMUL = ContractionRoot(
    sizes=(1024, 1024, 1024), m=(0,), n=(1,), k=(2,), input_dtype="f16", result_dtype="f32"
)
MATMUL_CONFIG = {
    "pipeline": "tile_and_fuse",
    "intrinsic": "MFMA_F32_16x16x16_F16",
    "subgroup_m_count": 2,
    "subgroup_n_count": 2,
    "tile_m": 128,
    "tile_n": 64,
    "tile_k": 32,
    "stages": 2,
}


@st.composite
def contractions(draw):
    roles = draw(
        st.permutations(
            "k"
            + "".join(draw(st.lists(st.sampled_from("bmnk"), max_size=2)))
            + draw(st.sampled_from(["mn", "m", "n"]))
        )
    )
    loops = {role: tuple(i for i, each in enumerate(roles) if each == role) for role in "bmnk"}
    return ContractionRoot(
        sizes=tuple(draw(EXTENTS) if len(roles) < 4 else draw(EXTENTS) % 257 for _ in roles),
        batch=loops.pop("b"),
        **loops,
        input_dtype=draw(st.sampled_from(["f16", "f32"])),
        result_dtype="f32",
    )


REDUCTIONS = st.builds(
    ReductionRoot,
    sizes=st.tuples(EXTENTS, EXTENTS, EXTENTS),
    reduced=st.sampled_from([(0,), (2,), (1, 2), (0, 1, 2)]),
    input_dtype=st.just("f32"),
)
SCATTERS = st.builds(
    ScatterRoot,
    sizes=st.lists(EXTENTS, min_size=1, max_size=3).map(tuple),
    unique_indices=st.just(True),
    input_dtype=st.just("f16"),
)


def info_for(tuning, config):
    return tuning.compilation_info(tuning.space.complete(config, hidden=True))


def lists_in(attribute):
    found = re.findall(r"(\w+) = (\[[][\d, ]*\])", attribute)
    return {key: ast.literal_eval(value) for key, value in found}


def broken_rules(root, target, config):
    return [rule.name for rule in tuning_for(root, TARGETS[target]).space.violations(config)]


@settings(max_examples=80)
@given(contractions() | REDUCTIONS | SCATTERS, st.sampled_from(["gfx942", "sm_80", "cpu"]))
def test_no_legal_config_is_one_that_the_compiler_mishandles(root, target_name):
    """It hangs on a list of the wrong rank, dies on a zero basis, and accepts any thread count."""
    target = TARGETS[target_name]
    tuning = tuning_for(root, target)
    configs = enumerate_legal(tuning.space).sample(8)
    assert configs
    for config in configs:
        info = info_for(tuning, config)
        lists = lists_in(info.lowering_config)
        lists.pop("promote_operands", None)
        for key, numbers in lists.items():
            per_loop = numbers[0] if key.endswith(("basis", "sizes")) else numbers
            assert len(per_loop) == len(root.sizes), key
        if target.family == "cpu":
            continue
        threads = config["workgroup_size"]
        assert threads <= 1024
        assert f"[{threads}, 1, 1] subgroup_size = {target.subgroup_size}" in info.translation_info
        if "lane_basis" in lists:
            assert math.prod(lists["lane_basis"][0]) == target.subgroup_size
        if "subgroup_basis" in lists:
            assert math.prod(lists["subgroup_basis"][0]) * target.subgroup_size == threads
        if "subgroup" in lists:
            m, n = map(int, re.search(r"_(\d+)x(\d+)x", config["intrinsic"]).groups())
            covered = math.prod(filter(None, lists["subgroup"])) * m * n
            tile = math.prod(filter(None, lists["workgroup"]))
            assert covered * threads == tile * target.subgroup_size


@pytest.mark.parametrize(("m_count", "n_count", "threads"), [(2, 2, 256), (2, 1, 128), (4, 1, 256)])
def test_the_workgroup_is_flat(m_count, n_count, threads):
    config = MATMUL_CONFIG | {"subgroup_m_count": m_count, "subgroup_n_count": n_count}
    info = info_for(tuning_for(MATMUL, TARGETS["gfx942"]), config)
    assert lists_in(info.translation_info) == {"workgroup_size": [threads, 1, 1]}


def test_tile_and_fuse_counts_intrinsics_and_vector_distribute_elements():
    tuning = tuning_for(MATMUL, TARGETS["gfx942"])
    fused = lists_in(info_for(tuning, MATMUL_CONFIG).lowering_config)
    assert (fused["subgroup"], fused["reduction"]) == ([4, 2, 0], [0, 0, 2])
    other = info_for(tuning, MATMUL_CONFIG | {"pipeline": "vector_distribute"})
    assert lists_in(other.lowering_config)["reduction"] == [0, 0, 32]


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"subgroup_m_count": 8, "subgroup_n_count": 4}, "max_threads"),
        ({"tile_m": 16}, "tile_divisibility"),
        ({"tile_k": 8}, "depth_divisibility"),
        ({"tile_m": 256, "tile_n": 128, "tile_k": 128}, "max_shared_memory"),
        ({"intrinsic": "NV_MMA_SYNC_F32_16x8x16_F16"}, "listed_values"),
        (
            {"subgroup_m_count": 8, "tile_n": 32, "tile_k": 16, "stages": 3},
            "three_stages_copy_evenly",
        ),
    ],
)
def test_a_refusal_names_its_rule(change, rule):
    assert not broken_rules(MATMUL, "gfx942", MATMUL_CONFIG)
    assert rule in broken_rules(MATMUL, "gfx942", MATMUL_CONFIG | change)


def test_a_convolution_is_tiled_as_a_gemm_with_one_reduction_loop():
    root = ConvolutionRoot(
        sizes=(2, 32, 32, 128, 3, 3, 64),
        batch=(0,),
        image=(1, 2),
        output_channel=(3,),
        window=(4, 5),
        input_channel=(6,),
        input_dtype="f16",
        result_dtype="f32",
    )
    config = MATMUL_CONFIG | {"tile_outer_m": 2, "tile_m": 32}
    info = info_for(tuning_for(root, TARGETS["gfx942"]), config)
    lists = lists_in(info.lowering_config)
    assert (lists["workgroup"], lists["subgroup"]) == ([1, 2, 32, 64, 0], [1, 1, 2, 2, 0])
    assert "use_igemm_convolution = true" in info.translation_info


@pytest.mark.parametrize(
    ("sizes", "unique", "slice_tile", "is_legal"),
    [
        ((512, 1024), True, 256, True),
        ((48, 32, 16), True, 0, True),
        ((512, 256), True, 0, False),
        ((48,), True, 0, False),
        ((512, 1024), False, 256, False),
    ],
)
def test_a_scatter_that_splits_only_its_batch_falls_back(sizes, unique, slice_tile, is_legal):
    root = ScatterRoot(sizes=sizes, unique_indices=unique, input_dtype="f32")
    space = tuning_for(root, TARGETS["gfx942"]).space
    config = {
        "pipeline": "tile_and_fuse",
        "slice_tile": slice_tile,
        "subgroup_count": 1,
        "vector_width": 4,
        "vectors_per_thread": 1,
    }
    assert (config in space) == is_legal
    if not is_legal:
        rule = space.violations(config)[0]
        assert rule.name == "scatter_fallback"
        assert rule.fallback in space
        fallback = space.complete(rule.fallback)
        assert fallback["pipeline"] == "distribute"
        assert fallback["workgroup_size"] == (128 if unique else 1)


def test_what_cannot_be_tuned_says_why():
    argmax = ReductionRoot(sizes=(512,), reduced=(0,), input_dtype="f32", has_one_result=False)
    with pytest.raises(InputError, match="one thread"):
        enumerate_legal(tuning_for(argmax, TARGETS["sm_80"]).space)


def test_targets_that_the_compiler_lacks_are_mapped_or_refused():
    assert compiled_target(TARGETS["sm_90"]).name == "sm_80"
    assert compiled_target(TARGETS["sm_90"]).max_shared_bytes == TARGETS["sm_80"].max_shared_bytes
    assert compiled_target(TARGETS["sm_89"]) == TARGETS["sm_89"]
    with pytest.raises(InputError, match="from sm_80 on"):
        compiled_target(nvidia_target(7, 5))
