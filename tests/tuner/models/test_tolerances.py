"""How far a whole model's outputs may be from the expected ones."""

import numpy as np
import pytest

from tiletune.backends.iree.calls import FunctionSignature
from tiletune.backends.iree.model.isolated import compared_case
from tiletune.iree.tolerances import ModelTolerance
from tiletune.spaces.deviations import Deviation
from tiletune.spaces.outcomes import Mismatch
from tiletune.spaces.workload import Buffer

F32 = np.dtype(np.float32)
OUTPUT = Buffer("y", (64, 96), F32, "output")


def noise(seed, size=1.0):
    return size * np.random.default_rng(seed).standard_normal(OUTPUT.shape, np.float32)


ANSWER = noise(0)


def tolerance(share=None, *, quantizes=False):
    return ModelTolerance(precision=F32, quantizes=quantizes, share=share)


def held_to(default, share=None):
    limits = tolerance(share).no_further_off(
        OUTPUT, Deviation.of(default, ANSWER), against_default=False
    )
    return limits.around(ANSWER)


def test_a_deviation_has_the_worst_and_the_rms_error():
    found = Deviation.of(np.float32([1, 5, -1, np.nan]), np.float32([1, 1, 2, np.nan]))
    assert (found.worst, found.rms) == (4, 2.5)
    assert Deviation.of(ANSWER, ANSWER) == Deviation(0, 0, 0, 0)


@pytest.mark.parametrize("seed", range(1, 13))
def test_the_printed_tolerance_passes_and_a_little_less_does_not(seed):
    found = ANSWER + noise(seed, 10 ** (-seed / 2.5))
    printed = float(Deviation.of(found, ANSWER).passing_tolerance)
    assert tolerance(printed).of(OUTPUT).around(ANSWER).compare("y", found) is None
    assert tolerance(0.88 * printed).of(OUTPUT).around(ANSWER).compare("y", found)


@pytest.mark.parametrize(
    ("found", "as_floats", "quantized"),
    [
        (ANSWER + noise(1, 5e-4), True, True),
        (ANSWER + noise(1, 0.12), False, True),
        (ANSWER + 9 * (abs(ANSWER) == abs(ANSWER).min()), False, False),
        (0 * ANSWER, False, False),
        (noise(1), False, False),
    ],
)
def test_only_a_model_that_quantises_may_be_off_by_more_than_floats_round(
    found, as_floats, quantized
):
    deviation = Deviation.of(found, ANSWER)
    assert tolerance().is_a_little_off(OUTPUT, deviation) == as_floats
    assert tolerance(quantizes=True).is_a_little_off(OUTPUT, deviation) == quantized


@pytest.mark.parametrize("share", [None, 5.0])
def test_a_build_may_be_as_far_off_as_the_default_by_both_errors_and_no_further(share):
    default = ANSWER + noise(1, 0.05)
    expected = held_to(default, share)
    for seed in range(1, 9):
        assert expected.compare("y", ANSWER + noise(seed, 0.05)) is None
    everywhere = expected.compare("y", ANSWER + 0.08)
    assert str(everywhere).startswith("In 'y', the RMS error is 0.08, where 0.06")
    assert Mismatch.from_json(everywhere.as_json()) == everywhere
    default[40, 7] += 0.6
    assert expected.compare("y", default).place == (40, 7)


def test_a_given_tolerance_still_limits_a_build_that_is_held_to_the_default():
    default = ANSWER + noise(1, 0.05)
    share = Deviation.of(default, ANSWER).tolerance * 1.01
    tuned = default.copy()
    place = np.unravel_index(abs(ANSWER).argmin(), ANSWER.shape)
    tuned[place] = ANSWER[place] + 1.2 * abs(default - ANSWER).max()
    assert held_to(default).compare("y", tuned) is None
    assert held_to(default, share).compare("y", tuned).place == place


def test_bytes_that_a_dispatch_dequantises_differ_enough_for_a_norm_not_to_cancel():
    rows = Buffer("rows", OUTPUT.shape, np.dtype(np.int8), "input")
    ids = Buffer("ids", (64,), np.dtype(np.int64), "input")
    inputs = compared_case(FunctionSignature((rows, ids, OUTPUT)), (), F32).inputs
    floats = inputs["rows"] - 128.0
    assert floats.std() > abs(floats.mean()) / 2
    assert inputs["ids"].max() == 1
