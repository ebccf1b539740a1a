"""The space, the configs that a search starts from, and the counts that an entry serves."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiletune.spaces.targets import TARGETS
from tiletune.workloads.moe import shipped
from tiletune.workloads.moe.layer import MoeLayer
from tiletune.workloads.moe.space import TILE, moe_space
from tiletune.workloads.moe.token_counts import (
    USUAL_COUNTS,
    keys_for,
    served_counts,
    serving_entry,
    timed_counts,
)

H100 = "NVIDIA_H100_80GB_HBM3"


def nearest(keys, count):
    """As both engines choose."""
    return min(keys, key=lambda key: abs(key - count))


def config(m, n, k, **others):
    rest = {"GROUP_SIZE_M": 1, "num_warps": 4, "num_stages": 3}
    return dict(zip(TILE, (m, n, k), strict=True)) | rest | others


def space(tokens=512, target="sm_90", block=0):
    sizes = {"experts": 8, "hidden": 4096, "intermediate": 1024, "top_k": 2}
    layer = MoeLayer(engine="vllm", dtype="bf16", block=block, **sizes)
    return moe_space(layer, tokens, TARGETS[target])


def test_the_usual_entries_are_checked_for_all_that_the_engine_gives_them():
    tuned = {each: served_counts(each) for each in USUAL_COUNTS}
    assert all(serving_entry(n, tuned) == nearest(USUAL_COUNTS, n) for n in range(1, 8193))
    assert serving_entry(8193, tuned) is None
    assert (timed_counts(1), timed_counts(64)) == ((1, 1, 1, 1), (57, 64, 64, 80))


def test_another_count_serves_only_around_itself():
    tuned = {each: served_counts(each) for each in (100, 128, 16384)}
    served = [serving_entry(count, tuned) for count in (98, 99, 114, 115, 193, 8193, 32768, 32769)]
    assert served == [None, 100, 100, 128, None, 16384, 16384, None]


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 12)), min_size=1, max_size=8),
    st.sets(st.integers(1, 60), max_size=6),
)
def test_the_nearest_key_gives_what_is_wanted_at_every_count(runs, preferred):
    wanted = [value for value, length in runs for _ in range(length)]
    keys = keys_for(wanted, {each for each in preferred if each <= len(wanted)})
    assert [wanted[nearest(keys, n) - 1] for n in range(1, len(wanted) + 1)] == wanted


def test_a_file_of_usual_winners_has_only_the_usual_keys():
    wanted = [nearest(USUAL_COUNTS, count) for count in range(1, 5000)]
    assert keys_for(wanted, USUAL_COUNTS) == list(USUAL_COUNTS)


@pytest.mark.parametrize(
    ("where", "values", "broken"),
    [
        ({}, config(128, 256, 64, num_warps=8, num_stages=4), []),
        ({}, config(128, 256, 256, num_warps=8), ["shared_memory"]),
        ({}, config(256, 256, 32), ["accumulators"]),
        ({"tokens": 1}, config(64, 64, 64), []),
        ({"tokens": 32}, config(128, 64, 64), ["rows_in_use"]),
        ({"block": 128}, config(16, 64, 256), ["one_scale_a_step"]),
    ],
)
def test_rules(where, values, broken):
    assert [each.name for each in space(**where).violations(values)] == broken


def test_only_amds_gpus_get_amds_options():
    extra = {name: set(space(target=name).names) - set(config(1, 1, 1)) for name in TARGETS}
    assert extra["sm_90"] == extra["cpu"] == set()
    assert extra["gfx1100"] == {"waves_per_eu"}
    assert extra["gfx942"] == {"waves_per_eu", "matrix_instr_nonkdim", "kpack"}


def starts(folder, files, block=0):
    for name, entries in files.items():
        (folder / name).write_text(entries if isinstance(entries, str) else json.dumps(entries))
    problem = shipped.ShippedProblem(8, 1024, "NVIDIA H100 PCIe", bool(block), block, 512)
    return shipped.likely_winners(problem, space(block=block), shipped.read_winners(folder))


def test_the_most_similar_problems_winners_come_first(folder):
    same, other_gpu = config(64, 128, 64, num_stages=4), config(64, 64, 64)
    files = {
        f"E=8,N=1024,device_name={H100}.json": {
            "1": config(16, 32, 64),
            "512": same | {"SPLIT_K": 1},
        },
        f"E=8,N=64,device_name={H100}.json": {"512": config(64, 128, 64), "triton_version": "3"},
        "E=8,N=1024,device_name=NVIDIA_B200.json": {"512": other_gpu},
        f"E=8,N=512,device_name={H100}.json": {"512": config(256, 256, 256)},
    }
    assert starts(folder, files) == [same, other_gpu, config(16, 32, 64)]


def test_a_winner_in_fp8_starts_as_vllm_runs_it(folder):
    name = f"E=8,N=1024,device_name={H100},dtype=fp8_w8a8,block_shape=[128, 128].json"
    assert starts(folder, {name: {"512": config(64, 64, 256)}}, 128) == [config(64, 64, 128)]


def test_files_of_other_kernels_and_damaged_ones_give_no_start(folder):
    entries = {"512": config(64, 64, 64)}
    files = {
        f"E=8,N=1024,device_name={H100}_down.json": entries,
        f"E=8,N=1024,device_name={H100},dtype=int4_w4a16.json": entries,
        f"E=0,N=1024,device_name={H100}.json": entries,
        f"E=1,N=1024,device_name={H100}.json": "{",
        f"E=2,N=1024,device_name={H100}.json": [],
        f"E=3,N=1024,device_name={H100}.json": {"512": {"fc1": {}}, "0": config(64, 64, 64)},
        f"E=4,N=1024,device_name={H100}.json": {"512": config(64, 64, 64, num_warps=[4])},
    }
    assert starts(folder, files) == []
