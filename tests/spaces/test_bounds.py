"""The integer ranges that a device tests mean what the host's comparison does."""

import numpy as np
import pytest

from tiletune.spaces.bounds import bounds_of, ordered
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.verification import Expected

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 2.0**-24, 65504.0]


def inside(bounds, output):
    return ordered(output) - bounds.low <= bounds.span


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize(("atol", "rtol"), [(0, 0), (1e-3, 0), (0, 0.02), (1, 0.5), (1e6, 0)])
def test_bounds_agree_with_the_host_on_every_16_bit_pattern(dtype, atol, rtol):
    dtype = DTYPES[dtype]
    patterns = np.arange(2**16, dtype=np.uint16).view(dtype)
    for value in np.array([*SPECIAL, 0.3, -77.7]).astype(dtype):
        expected = Expected(np.full(patterns.size, value), atol, rtol)
        assert (
            inside(bounds_of(expected, dtype), patterns) != expected.wrong_elements(patterns)
        ).all()


@pytest.mark.parametrize("dtype", [np.dtype(np.float32), np.dtype(np.float64)])
def test_bounds_agree_with_the_host_on_either_side_of_each_elements_tolerance(dtype):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((300, 300)) * np.exp2(rng.integers(-40, 40, (300, 1)))
    expected = Expected(values, 1e-3 * np.abs(values).mean(axis=1, keepdims=True), 1e-4)
    output = (values + expected.atol * rng.uniform(-2, 2, values.shape)).astype(dtype).ravel()
    is_right = inside(bounds_of(expected, dtype), output)
    assert (is_right != expected.wrong_elements(output)).all()
    assert 0.3 < is_right.mean() < 0.7


def test_integers_are_exact_past_what_a_double_holds():
    values = np.int64([2**62 + 1, -5, 0])
    assert inside(bounds_of(Expected(values), values.dtype), values - [1, 0, 0]).tolist() == [
        0,
        1,
        1,
    ]


@pytest.mark.parametrize(
    ("expected", "dtype"),
    [
        (Expected(np.float64([0.1])), "f32"),
        (Expected(np.float32([1]), 1.0, total_error=1.0), "f32"),
        (Expected(np.int64([300])), "u8"),
        (Expected(np.float64([1.5]), 1.0), "i32"),
    ],
)
def test_what_ranges_cannot_say_is_left_to_the_host(expected, dtype):
    assert bounds_of(expected, DTYPES[dtype]) is None
