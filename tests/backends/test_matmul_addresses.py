"""The addresses that the CUDA matmul uses, traced from its own source under g++."""

import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from tiletune.backends import load_backend
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import find_target

PROBE = Path(__file__).parent / "matmul_probe"
BANKS = 32
# Every access to shared memory goes through this line.
TRACED = ("return base + offset;", "return record_shared(base + offset);")
UNSWIZZLED = ("linear ^ (linear / kLineBytes % kChunks * 16)", "linear")

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


def program_for(shape, dtype, transpose_b=False):
    matmul = make_operation("matmul", shape, dtype, {"transpose_b": transpose_b})
    return load_backend("cuda").program(matmul, find_target("sm_90"), None)


def trace(program, config, folder, edits=(TRACED,)):
    """Kind of access, then thread, to the offsets in the order of use."""
    recipe = program.recipe(config)
    files = {"kernel.cu": recipe.source.text, "cuda_fp16.h": "", **recipe.source.headers}
    for old, new in edits:
        assert old in files["matmul_tiles.cuh"]
        files["matmul_tiles.cuh"] = files["matmul_tiles.cuh"].replace(old, new)
    for name, text in files.items():
        (folder / name).write_text(text)
    shutil.copytree(PROBE, folder, dirs_exist_ok=True)
    subprocess.run(["g++", "-std=c++17", "-w", "-I.", "probe.cpp"], cwd=folder, check=True)
    sizes = [buffer.nbytes for buffer in program.workload.buffers()]
    command = [folder / "a.out", *map(str, [*sizes, *recipe.plan.launches[0].grid])]
    accesses = defaultdict(lambda: defaultdict(list))
    for line in subprocess.check_output(command, text=True).splitlines():
        kind, thread, offset = line.split()
        accesses[kind][int(thread)].append(int(offset))
    return accesses


def worst_conflict(offsets_by_thread):
    """The most distinct words that one bank must serve. Eight lanes move 16 bytes each at once."""
    worst = 0
    for first in range(0, len(offsets_by_thread), 8):
        lanes = [offsets_by_thread[thread] for thread in range(first, first + 8)]
        for offsets in set(zip(*lanes, strict=True)):
            words = {offset // 4 + word for offset in offsets for word in range(4)}
            banks = [word % BANKS for word in words]
            worst = max(worst, *map(banks.count, banks))
    return worst


def one_config_for_each_row_length(program, transpose_b):
    """The swizzle depends on nothing but the length of a tile's rows."""
    chosen, seen = [], set()
    for config in enumerate_legal(program.space).sample(300):
        rows = {("a", config["tile_k"]), ("b", config["tile_k" if transpose_b else "tile_n"])}
        if config["split_k"] == 1 and not rows <= seen:
            seen |= rows
            chosen.append(config)
    return chosen


@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("dtype", ["f16", "i8", "f32"])
def test_shared_memory_has_no_bank_conflicts(dtype, transpose_b, tmp_path):
    program = program_for("4096x4096x256", dtype, transpose_b)
    assert worst_conflict(trace(program, program.default, tmp_path)["shared"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("dtype", ["f16", "i8", "f32"])
def test_no_length_of_row_has_bank_conflicts(dtype, transpose_b, tmp_path):
    program = program_for("4096x4096x256", dtype, transpose_b)
    configs = one_config_for_each_row_length(program, transpose_b)
    assert len(configs) >= 3
    for config in configs:
        assert worst_conflict(trace(program, config, tmp_path)["shared"]) == 1, config


def test_without_the_swizzle_eight_rows_share_their_banks(tmp_path):
    program = program_for("4096x4096x256", "f16")
    accesses = trace(program, program.default, tmp_path, (TRACED, UNSWIZZLED))
    assert worst_conflict(accesses["shared"]) == 8


@pytest.mark.parametrize("shape", [f"{2**27}x64x64", f"64x{2**27}x64", f"{2**21}x64x64x64"])
def test_offsets_past_32_bits_reach_the_end_of_each_array(shape, tmp_path):
    program = program_for(shape, "f16")
    a, b, _ = program.workload.buffers()
    accesses = trace(program, program.default, tmp_path)
    ends = {end for thread in accesses["global"].values() for end in thread}
    assert a.nbytes in ends
    assert max(ends) == a.nbytes + b.nbytes
    assert accesses["last"][0] == [0]
