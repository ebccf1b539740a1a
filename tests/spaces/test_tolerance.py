import numpy as np
import pytest

from tiletune.spaces.other_inputs import loosely_around
from tiletune.spaces.verification import Tolerance, typical_size

F32 = np.dtype(np.float32)
SCORES = np.random.default_rng(0).random((64, 64)) + 0.5
ROW, COLUMN = np.indices(SCORES.shape)


@pytest.mark.parametrize(
    "masked",
    [
        np.where(COLUMN >= ROW, -1e9, SCORES),
        np.where(COLUMN >= 32, -1e9, SCORES),
        np.where(COLUMN > 2, np.finfo(F32).max, SCORES),
        SCORES - 1e4 * (COLUMN >= ROW),
        SCORES - 1e9 * (COLUMN >= ROW) - 1e9 * (COLUMN > 40),
    ],
    ids=["causal", "exactly half", "nearly all", "added", "two masks"],
)
@pytest.mark.parametrize("around", [lambda values, limits: limits.around(values), loosely_around])
def test_a_sentinel_does_not_widen_the_tolerance_of_the_rest(masked, around):
    expected, output = around(masked, Tolerance(F32)), masked.astype(F32)
    assert expected.mismatch(output) is None
    output[63, 0] += 0.01
    assert "at [63, 0]" in expected.mismatch(output)


@pytest.mark.parametrize(
    "values",
    [1e4 + SCORES, np.full(9, 1e9), 1e6 * (SCORES - 1), np.array([3.0, 5e3, 2e4, 3e4])],
    ids=["close together", "constant", "both signs", "few"],
)
def test_large_results_are_no_sentinels(values):
    assert typical_size(values) == np.median(np.abs(values))
