"""The forms that Kernel Tuner's users write."""

import numpy as np
import pytest

import tiletune
from tests.tuner.workloads.test_config_data import program

SOURCE = "__kernel void k(__global float *y) { y[get_global_id(0)] = 1; }"
ONES = np.ones(64, np.float32)


def recipe(source=SOURCE, **fields):
    parameters = {"block_size_x": [8], "block_size_y": [2], "blocks": np.array([5])}
    usual = {"parameters": parameters, "size": 64, "arguments": [ONES], "expected": [ONES]}
    built = program(tiletune.Kernel("k", source, **usual | fields))
    return built.recipe(built.default)


@pytest.mark.parametrize(
    ("fields", "grid"),
    [
        ({"size": np.int32(64)}, (8, 1)),
        ({"size": (np.prod((8, 8)), np.uint8(6))}, (8, 3)),
        ({"size": np.array([64, 6])}, (8, 3)),
        ({"size": "blocks", "grid_divisors": []}, (5, 1)),
        ({"size": ("blocks * 16", 6)}, (10, 3)),
        ({"size": lambda p: (p["blocks"] * 16, 6)}, (10, 3)),
        ({"size": lambda blocks: blocks * 16}, (10, 1)),
        ({"size": (64, 6), "grid_divisors": []}, (64, 6)),
        ({"size": (80, 6), "grid_divisors": [["block_size_x", "blocks"], []]}, (2, 6)),
        ({"size": (80, 6), "grid_divisors": [None, ["1 + 2"]]}, (10, 2)),
        ({"grid": np.array([3, 4])}, (3, 4)),
    ],
)
def test_sizes_and_divisors(fields, grid):
    assert recipe(**fields).plan.launches[0].grid == grid


def test_source_and_flags_may_be_functions_of_the_config():
    made = recipe(
        lambda p: SOURCE.replace("= 1", f"= {p['blocks']}"),
        flags=lambda blocks: [f"-DHALF={blocks // 2}"],
    )
    assert "] = 5;" in made.source.text
    assert made.source.flags == ("-DHALF=2",)


def test_several_files_are_joined_less_those_that_are_included(folder):
    (folder / "lib").mkdir()
    (folder / "main.cl").write_text(f'#include "helper.h"\n{SOURCE}')
    (folder / "lib/helper.h").write_text("#define HELPER")
    (folder / "first.cl").write_text("#define FIRST")
    source = recipe(["first.cl", "main.cl", folder / "lib/helper.h"]).source
    assert source.text.index("FIRST") < source.text.index('#line 1 "main.cl"')
    assert "HELPER" not in source.text
    assert list(source.headers.values()) == ["#define HELPER"]


class ByArray:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


class ByDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.slow
def test_complex_numbers_null_pointers_and_foreign_arrays(folder):
    source = """
    __kernel void turn(__global float2 *y, __global const float2 *x, __global const float *gain,
                       __global const float *bias, const float2 by) {
      const int i = get_global_id(0);
      const float2 turned = (float2)(x[i].x * by.x - x[i].y * by.y, x[i].x * by.y + x[i].y * by.x);
      y[i] = (conjugates ? (float2)(turned.x, -turned.y) : turned) * gain[i] + (bias ? bias[i] : 0);
    }"""
    x = (np.arange(64) + 2j).astype(np.complex64).reshape(8, 8)
    kernel = tiletune.Kernel(
        "turn",
        source,
        parameters={"block_size_x": [8], "conjugates": [0, 1]},
        size=x.size,
        arguments={"y": x * 0, "x": ByArray(x), "gain": ByDLPack(2 * ONES), "bias": None, "by": 1j},
        outputs=["y"],
        reference=lambda x, by, bias: ByDLPack(2 * x * by + (bias or 0)),
    )
    assert [each.status for each in tiletune.tune(kernel, jobs=1).trials] == ["ok", "wrong_result"]
    np.testing.assert_array_equal(tiletune.launch(kernel)["y"], 2j * x)
