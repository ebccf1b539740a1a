"""Kernels that a language model wrote without sight of the checks."""

import pytest

import tiletune
from mutations import blind_triton
from tiletune.triton import autotune

# No set of inputs takes a half beyond 16, and its square overflows only from 256.
MISSED = {"half_squares_overflow"}


def passes(case):
    case(autotune)
    return sorted((each.config["VARIANT"], each.status == "ok") for each in tiletune.trials())


@pytest.mark.parametrize("case", blind_triton.WRONG, ids=lambda case: case.__name__)
def test_a_wrong_variant_is_caught(case):
    assert passes(case) == [(0, True), (0, True), (1, case.__name__ in MISSED)]


@pytest.mark.parametrize("case", blind_triton.RIGHT, ids=lambda case: case.__name__)
def test_a_right_variant_passes(case):
    assert passes(case) == [(0, True), (0, True), (1, True)]
