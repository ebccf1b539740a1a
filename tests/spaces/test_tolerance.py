import numpy as np
import pytest

from tiletune.spaces.blind_checks import why_unchecked
from tiletune.spaces.draws import draw_spreads
from tiletune.spaces.verification import Tolerance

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
@pytest.mark.parametrize("is_settled", [False, True])
@pytest.mark.parametrize("is_other", [False, True])
def test_a_sentinel_does_not_widen_the_tolerance_of_the_rest(masked, is_other, is_settled):
    def run(moved):
        return {"y": (masked - SCORES + moved.get("x", SCORES)).astype(F32)}

    tolerance = Tolerance.of([F32]).for_other_inputs(masked) if is_other else Tolerance.of([F32])
    expected, output = tolerance.around(masked), masked.astype(F32)
    if is_settled:
        expected = expected.settled(draw_spreads(run, {"x": SCORES}, {"y": tolerance})["y"])
    assert expected.mismatch(output) is None
    output[63, 0] += 0.01
    assert "at [63, 0]" in expected.mismatch(output)


@pytest.mark.parametrize(
    "values",
    [1e4 + SCORES, np.full(9, 1e9), 1e6 * (SCORES - 1), np.array([3.0, 5e3, 2e4, 3e4])],
    ids=["close together", "constant", "both signs", "few"],
)
def test_large_results_are_allowed_their_own_rounding(values):
    assert Tolerance.of([F32]).around(values).mismatch((values * (1 + 4e-6)).astype(F32)) is None


def settled(function, x):
    answer = function(x)
    tolerance = Tolerance.of([answer.dtype])
    drawn = draw_spreads(
        lambda moved: {"y": function(moved.get("x", x))}, {"x": x}, {"y": tolerance}
    )
    return tolerance.around(answer).settled(drawn["y"])


def test_rounding_may_cross_a_threshold():
    x = np.random.default_rng(0).random(1 << 18, F32)
    expected = settled(lambda x: (x / F32.type(0.01)).astype(np.int8), x)
    by_reciprocal = (np.nextafter(x, 0) * F32.type(100)).astype(np.int8)
    assert (by_reciprocal != expected.values).any()
    assert expected.mismatch(by_reciprocal) is None
    assert expected.mismatch((x * F32.type(100.01)).astype(np.int8))


def test_an_answer_that_is_all_rounding_is_allowed_its_terms_and_checks_nothing():
    x = (SCORES - SCORES.mean(1, keepdims=True)).astype(F32)
    expected = settled(lambda x: x.sum(1), x)
    assert expected.mismatch(x[:, ::-1].cumsum(1)[:, -1]) is None
    assert expected.mismatch(x[:, 1:].sum(1))
    assert "within the tolerance of zero" in why_unchecked([({"y": expected}, {})])


def test_a_float_that_is_a_hash_of_the_inputs_stays_exact():
    def hashed(x):
        return (x.view(np.uint32) * np.uint32(2654435761) / 2**32).astype(F32)

    x = SCORES.astype(F32)
    assert settled(hashed, x).mismatch(hashed(x) + F32.type(1e-3))


def test_an_exact_tie_excuses_nothing():
    x = np.tile(SCORES[:, :8], 2).astype(F32)
    assert settled(lambda x: x.argmax(1), x).mismatch(x.argmax(1) + 8 * (ROW[:, 0] == 3))


def test_a_race_in_the_trusted_build_excuses_nothing():
    rng, x = np.random.default_rng(0), SCORES.astype(F32)

    def run(moved):
        return {"y": np.where(rng.random(x.shape) < 0.01, 0, moved.get("x", x))}

    tolerance = Tolerance.of([F32])
    expected = tolerance.around(x).settled(draw_spreads(run, {"x": x}, {"y": tolerance})["y"])
    assert expected.wrong_elements(np.zeros_like(x)).all()


def test_counts_that_all_move_stay_exact():
    x = np.random.default_rng(0).random(1 << 20, F32)

    def counts(x):
        return np.bincount((x * 64).astype(int).clip(0, 63))

    assert settled(counts, x).mismatch(counts(x[:-1]))
