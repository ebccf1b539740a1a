"""Spaces of several schemes, and the parameters that a config may leave out."""

from dataclasses import replace

import pytest

from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.iree import tuning_for
from tiletune.spaces.iree.lowerings import LoweringKind, rows_by_kind
from tiletune.spaces.iree.root_ops import AttentionRoot, ContractionRoot
from tiletune.spaces.legality import judge
from tiletune.spaces.targets import TARGETS

THIN = ContractionRoot(
    sizes=(4, 256, 128), m=(0,), n=(1,), k=(2,), input_dtype="f16", result_dtype="f32"
)
RAGGED = AttentionRoot(
    sizes=(6, 257, 64, 257, 64), batch=(0,), m=(1,), k1=(2,), k2=(3,), n=(4,), input_dtype="f16"
)
GFX942 = TARGETS["gfx942"]


def info_for(tuning, config):
    return tuning.compilation_info(tuning.space.complete(config, hidden=True))


@pytest.mark.parametrize("root", [THIN, replace(THIN, m=(1,), n=(0,), dynamic=(1,)), RAGGED])
def test_a_space_of_schemes_has_just_their_configs_and_the_firsts_unchanged(root):
    whole = tuning_for(root, GFX942)
    counts = []
    for place, (scheme, part) in enumerate(whole.tunings.items()):
        legal = enumerate_legal(part.space)
        counts.append(legal.count)
        for config in legal.sample(20):
            named = config | {"scheme": scheme} if place else config
            assert named in whole.space
            assert whole.space.complete(named) == named
            assert info_for(whole, named) == info_for(part, config)
    assert enumerate_legal(whole.space).count == sum(counts) > max(counts)


def test_a_config_with_another_schemes_parameter_is_refused():
    tuning = tuning_for(THIN, GFX942)
    (config,) = enumerate_legal(tuning.tunings["reduction"].space).sample(1)
    assert judge(tuning.space, config, None).legal
    (broken,) = judge(tuning.space, config | {"tile_m": 16}, None).violations
    assert broken.rule == "scheme_values"


def test_the_kinds_of_a_space_share_out_its_configs():
    tuning = tuning_for(THIN, TARGETS["sm_80"])
    legal = enumerate_legal(tuning.space)
    kinds = rows_by_kind(tuning, legal)
    assert set(map(str, kinds)) == {
        "vector_distribute",
        "tile_and_fuse",
        "tile_and_fuse with NV_MMA_SYNC_F32_16x8x16_F16",
    }
    assert sorted(row for rows in kinds.values() for row in rows) == list(range(len(legal)))
    assert legal.config(kinds[LoweringKind("tile_and_fuse")][-1])["pipeline"] == "tile_and_fuse"


def test_two_ragged_loops_of_attention_need_tiles_of_different_lengths():
    config = {"intrinsic": "MFMA_F32_16x16x16_F16", "subgroup_m_count": 2, "tile_n": 64}
    config |= {"tile_m": 64, "tile_k": 64}
    space = tuning_for(RAGGED, GFX942).space
    assert [each.name for each in space.violations(config)] == ["distinct_masks"]
    assert config | {"tile_k": 32} in space
    assert config in tuning_for(replace(RAGGED, sizes=(6, 257, 64, 256, 64)), GFX942).space


def test_an_intrinsic_that_changes_the_layout_of_scores_cannot_mask_both_lengths():
    both, keys = (replace(RAGGED, sizes=(6, m, 64, 257, 64)) for m in (257, 256))
    names = [tuning_for(each, TARGETS["gfx1100"]).space.names for each in (both, keys)]
    assert ["intrinsic" in each for each in names] == [False, True]


def test_only_amd_has_waves_per_eu():
    names = {name: tuning_for(RAGGED, TARGETS[name]).space.names for name in ("gfx1201", "sm_80")}
    assert ["waves_per_eu" in each for each in names.values()] == [True, False]
