"""The policy tells a right variant from a wrong one, where one magnitude for an output cannot."""

from functools import partial

import numpy as np
import pytest

from tiletune.common.errors import InputError
from tiletune.spaces import tolerance
from tiletune.spaces.dtypes import DTYPES, is_float
from tiletune.spaces.mismatches import mismatch_in, of_whole_output

F32, F16, BF16 = DTYPES["f32"], DTYPES["f16"], DTYPES["bf16"]
NAMES = {dtype: name for name, dtype in DTYPES.items()}
SINGLE = tolerance.precision_of(["f32"])


def flat(array):
    return np.asarray(array).astype(np.float64).reshape(-1)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, F32)


def uniform(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).random(shape, F32)


def in_order(terms):
    return terms.cumsum(-1, dtype=F32)[..., -1]


def attention(q, k, v, block=None, lookahead=0):
    """Causal. By blocks, it rounds the weights as tensor cores need them."""
    dtype, length = q.dtype, q.shape[1]
    q, k, v = (each.astype(F32) for each in (q, k, v))
    scores = np.where(
        np.tri(length, k=lookahead, dtype=bool), q @ k.swapaxes(1, 2) / 8, F32.type(-1e6)
    )
    top, total, out = F32.type(-np.inf), 0, 0
    for start in range(0, length, block or length):
        part = slice(start, start + (block or length))
        higher = np.maximum(top, scores[..., part].max(-1, keepdims=True))
        weights, fade = np.exp(scores[..., part] - higher), np.exp(top - higher)
        top, total = higher, total * fade + weights.sum(-1, keepdims=True)
        out = out * fade + (weights.astype(dtype).astype(F32) if block else weights) @ v[:, part]
    return (out / total).astype(dtype)


def attention_case(dtype):
    inputs = [normal(2, 256, 64, seed=seed).astype(dtype) for seed in range(3)]
    by_blocks = partial(attention, block=32)
    return attention, inputs, by_blocks, partial(by_blocks, lookahead=1)


def product(a, b, terms=slice(None)):
    return (a[:, terms].astype(F32) @ b[terms].astype(F32)).astype(a.dtype)


def scores(q, k, terms=slice(None), fill=-100):
    return np.where(np.tri(64, dtype=bool), product(q, k, terms), F16.type(fill))


def quantised(x, threads=128, limit=127):
    squares = (x * x).reshape(len(x), -1, threads).sum(1).sum(1, keepdims=True)
    y = x / np.sqrt(squares / x.shape[1])
    return np.round(y / (abs(y).max(1, keepdims=True) / limit)).astype(np.int8)


ANGLES = (-2 * np.pi * (np.outer(np.arange(256), np.arange(256)) % 256) / 256).astype(F32)
SHIFT = np.float32([1, 1, 1, 0])
# The answer, its inputs, a right variant and a wrong one.
CASES = {
    "bf16 attention": attention_case(BF16),
    "f16 attention": attention_case(F16),
    "scores under a mask": (
        scores,
        [(normal(*shape) / 20).astype(F16) for shape in ((64, 400), (400, 64))],
        partial(scores, terms=slice(None, None, -1)),
        partial(scores, terms=slice(256)),
    ),
    "bf16 matmul": (
        product,
        [normal(64, 4096).astype(BF16), normal(4096, 64).astype(BF16)],
        lambda a, b: sum(product(a, b, slice(start, None, 4)) for start in range(4)),
        partial(product, terms=slice(4080)),
    ),
    "a small step": (
        lambda t, p: t + F32.type(0.01) * p,
        [324 + uniform(4096), uniform(4096, seed=1)],
        lambda t, p: (flat(t) + p / 100).astype(F32),
        lambda t, p: t,
    ),
    "a small lane": (
        lambda b: b + SHIFT,
        [uniform(1024, 4) * np.float32([1e3, 1e3, 1e3, 0.01])],
        lambda b: b + SHIFT / 2 + SHIFT / 2,
        lambda b: (b + SHIFT) * SHIFT,
    ),
    "a pure tone": (
        lambda x: np.fft.fft(flat(x)).imag,
        [np.sin(ANGLES[5]) + F32.type(0.1)],
        lambda x: in_order(np.sin(ANGLES) * x),
        lambda x: in_order((np.sin(ANGLES) * x)[:, :-1]),
    ),
    "long sums": (
        lambda x: x.sum(1, dtype=np.float64),
        [uniform(32, 16384)],
        in_order,
        lambda x: in_order(x[:, :-1]),
    ),
    "long sums of both signs": (
        lambda x: x.sum(1, dtype=np.float64),
        [normal(32, 16384)],
        in_order,
        lambda x: in_order(x[:, :-1]),
    ),
    "a norm to int8": (
        quantised,
        [normal(128, 4096)],
        partial(quantised, threads=256),
        partial(quantised, limit=126),
    ),
    "terms that cancel": (
        lambda x, y: 3 * flat(x) + y,
        [normal(1 << 19), normal(1 << 19, seed=1)],
        lambda x, y: 3 * x + y,
        lambda x, y: (3 * x).astype(F16) + y,
    ),
}


def spread_of(answer, inputs, precision):
    rng, expected, spread = np.random.default_rng(0), flat(answer(*inputs)), None
    for _ in range(tolerance.DRAWS):
        moved = (tolerance.moved(flat(x), rng.uniform(-1, 1, x.size), precision) for x in inputs)
        drawn = answer(
            *(m.astype(x.dtype).reshape(x.shape) for m, x in zip(moved, inputs, strict=True))
        )
        spread = tolerance.spread_with(spread, expected, flat(drawn))
    return spread


@pytest.mark.parametrize("name", CASES)
def test_the_right_variant_passes_and_the_wrong_one_fails(name):
    answer, inputs, right, wrong = CASES[name]
    exact = answer(*inputs)
    precision = tolerance.precision_of(NAMES[each.dtype] for each in inputs)
    precision = tolerance.for_long_sums(precision, [each.size for each in inputs], exact.size)
    expected, spread = flat(exact), spread_of(answer, inputs, precision)
    allowed = tolerance.allowance(expected, spread, precision, is_integer=not is_float(exact.dtype))
    assert not tolerance.jumps_everywhere(expected, spread, precision)
    assert mismatch_in("y", flat(right(*inputs)), expected, allowed) is None
    assert mismatch_in("y", flat(wrong(*inputs)), expected, allowed)


def test_a_hash_of_the_inputs_jumps_everywhere():
    def hashed(x):
        return x.view(np.uint32) * np.uint32(2654435761)

    x = uniform(512)
    assert tolerance.jumps_everywhere(flat(hashed(x)), spread_of(hashed, [x], SINGLE), SINGLE)


def test_a_trusted_config_widens_the_allowance_only_by_rounding():
    expected = 1 + flat(uniform(512))
    plain = tolerance.allowance(expected, None, SINGLE)

    def passes(trusted_error, error):
        allowed = tolerance.widened(plain, expected, expected * (1 + trusted_error), SINGLE)
        return mismatch_in("y", expected * (1 + error), expected, allowed) is None

    assert [passes(0, 3e-5), passes(2e-5, -3e-5), passes(2e-5, 1e-4)] == [False, True, False]
    assert not passes(1e-3, 3e-5)


def test_labels_and_the_ends_of_the_range_do_not_move():
    assert tolerance.are_labels(flat([0, 1, -1e9, 2.5, -np.inf]))
    assert not tolerance.are_labels(flat([0, 1, -0.3]))
    values = flat([65504, np.inf, 0, 1])
    moved = tolerance.moved(values, np.ones(4), tolerance.precision_of(["f16"]), largest=65504)
    assert (moved == values).tolist() == [True, True, True, False]


def test_a_causal_mask_of_infinities_leaves_enough_to_check():
    assert not tolerance.is_mostly_not_finite(flat(np.where(np.tri(8), 1, -np.inf)))
    assert tolerance.is_mostly_not_finite(flat([np.nan] * 9 + [1]))


def test_a_mismatch_counts_all_chunks_and_names_the_worst_element():
    expected, found = np.ones(1000), np.zeros(1000)
    found[0], found[707] = 1.005, -3
    allowed = np.full(500, 1e-3)
    chunks = (
        mismatch_in("y", found[n : n + 500], expected[:500], allowed, start=n) for n in (0, 500)
    )
    mismatch = of_whole_output(chunks, (10, 100))
    assert mismatch.relative_error == 4
    assert str(mismatch) == (
        "In 'y', 1,000 of 1,000 elements are wrong; the worst, at [7, 7], is -3 and should be 1: "
        "off by 4, where 0.001 is allowed."
    )


@pytest.mark.parametrize(
    ("atol", "words"),
    [(-1, "negative"), ({"y": np.nan}, "negative"), ({"z": 1}, "'z'"), ("1e-3", "a number")],
)
def test_a_bad_limit_is_refused(atol, words):
    with pytest.raises(InputError, match=words):
        tolerance.require_valid_limits(atol, None, ["y"])


def test_a_mask_of_any_size_leaves_a_check_that_can_tell():
    assert not tolerance.is_mostly_not_finite(flat([-np.inf] * 9 + [1]))
    assert tolerance.is_mostly_not_finite(flat([-np.inf] * 9))
