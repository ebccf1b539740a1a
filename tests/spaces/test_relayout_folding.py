import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.spaces.random_chains import random_chain
from tiletune.spaces.index_expressions import delinearize, linearize, variable
from tiletune.spaces.index_map import IndexMap
from tiletune.spaces.operations.relayout.chain import MAX_STEPS, parse_chain
from tiletune.spaces.operations.relayout.walk import collapsed_walk, expanded_walk, staged_walk

WALKS = (collapsed_walk, expanded_walk, staged_walk)


def run_as_c(index_map, **variables):
    """Evaluates the very text that kernels get, in unsigned 32-bit arithmetic."""
    arrays = np.broadcast_arrays(*variables.values())
    values = {name: each.astype(np.uint32) for name, each in zip(variables, arrays, strict=True)}
    values |= {
        "true": np.ones(arrays[0].shape, bool),
        "u": lambda n: np.full_like(arrays[0], n, np.uint32),
    }
    for line in index_map.as_c("u"):
        name, text = re.fullmatch(r"const \w+ (\w+) = (.*);", line).groups()
        text = re.sub(r"\b(\d+)u\b", r"u(\1)", text).replace("/", "//").replace("&&", ") & (")
        values[name] = eval(f"({text})", values)
    return values["source"], values["target"], values["inside"]


def walked(walk):
    return run_as_c(
        walk.index_map, **dict(zip(walk.sizes, np.indices(walk.sizes.values()), strict=True))
    )


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_any_folded_chain_equals_numpy_step_by_step(first_seed):
    for seed in range(first_seed, first_seed + 100):
        shape, text, expected = random_chain(seed)
        chain = parse_chain(text, shape)
        assert chain.result == expected.shape, text
        assert parse_chain(chain.text, shape).text == chain.text
        reference = np.arange(np.prod(shape)).reshape(shape)
        for step in parse_chain(chain.text, shape).steps:
            reference = step.apply(reference, np.array(-1))
        assert np.array_equal(reference, expected), text
        for walk in (each(chain.steps) for each in WALKS):
            source, target, inside = walked(walk)
            assert np.array_equal(np.sort(target, axis=None), np.arange(expected.size)), text
            folded = np.where(inside, source.astype(np.int64), -1)
            assert np.array_equal(folded, expected.reshape(-1)[target]), text
            along = 1 if walk.loads_along == "row" else 2
            vectors = np.moveaxis(folded, along, -1).reshape(-1, walk.load_width)
            vectors = vectors[(vectors >= 0).any(axis=1)]
            aligned = vectors[:, :1] // walk.load_width * walk.load_width
            assert np.array_equal(vectors, aligned + np.arange(walk.load_width)), text


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(st.integers(-9, 24), st.integers(-30, 30), st.booleans(), st.integers(1, 24)),
        min_size=1,
        max_size=4,
    )
)
def test_simplifying_keeps_the_value_and_the_range(operations):
    xs, ys = np.indices((24, 4))
    index, values, y = variable("x", 24), xs, variable("y", 4)
    for scale, constant, divides, divisor in operations:
        # An even constant leaves the index alone, so that digits of digits come up too.
        if constant % 2:
            index, values = index * scale + y + constant // 2, values * scale + ys + constant // 2
        index, values = (each // divisor if divides else each % divisor for each in (index, values))
    source, _, _ = run_as_c(IndexMap(index, index), x=xs, y=ys)
    assert np.array_equal(source.view(np.int32), values)
    assert index.low <= values.min() <= values.max() <= index.high


def test_digits_join_up_again():
    offset = variable("x", 3 * 5 * 7 * 2)
    assert linearize(delinearize(offset, (3, 5, 7, 2)), (3, 5, 7, 2)) == offset


@pytest.mark.parametrize("walk", WALKS)
@pytest.mark.parametrize(
    "text", ["transpose", "reshape 6000; reshape 10x10x60; reshape 100x60; transpose; reshape -1"]
)
def test_a_plain_transpose_divides_nothing(walk, text):
    assert walk(parse_chain(text, (100, 60)).steps).index_map.as_c("u") == [
        "const Offset source = column * 60u + row;",
        "const Offset target = row * 100u + column;",
        "const bool inside = true;",
    ]


@pytest.mark.parametrize(
    "text", ["transpose; transpose", "pack 4x6; unpack 4x6", "pad 1:2,3:4; slice 1:-2,3:-4"]
)
def test_a_chain_that_undoes_itself_is_a_flat_copy(text):
    walk = expanded_walk(parse_chain(text, (96, 60)).steps)
    assert walk.index_map == IndexMap(variable("column", 5760), variable("column", 5760))


def test_expansion_takes_the_divisions_out_of_a_tile():
    steps = parse_chain("unpack 8x16; slice 0:32,:", (8, 4, 8, 16)).steps

    def divides_within_a_tile(walk):
        return any(digit.variables - {"batch"} for digit in walk.index_map.digits)

    assert divides_within_a_tile(collapsed_walk(steps))
    assert not divides_within_a_tile(expanded_walk(steps))


@pytest.mark.parametrize(
    ("shape", "text", "along", "width"),
    [
        ((64, 48), "transpose", "row", 16),
        ((64, 50), "transpose", "row", 2),
        ((2, 32, 7, 8), "transpose 0,2,3,1", "row", 8),
        ((64, 64), "pack 8x4", "column", 4),
        ((60, 60), "pack 16x16", "column", 4),
        ((64, 64), "pack 8x4 dims 1,0", "row", 16),
        ((4, 4, 8, 8), "unpack 8x8 to 30x32", "column", 8),
        ((64, 64), "pad 1:1,4:4", "column", 4),
        ((64, 64), "pad 0:0,1:3", "column", 1),
        ((64, 64), "slice :,2:34", "column", 2),
    ],
)
def test_the_widest_loads_are_found(shape, text, along, width):
    walk = staged_walk(parse_chain(text, shape).steps)
    assert (walk.loads_along, walk.load_width) == (along, width)


def test_the_longest_tangle_stays_small():
    shapes = itertools.cycle(["2x3x5x7x11x13", "5x13x2x11x3x7", "11x2x7x3x13x5"])
    text = "; ".join(f"reshape {next(shapes)}; transpose" for _ in range(MAX_STEPS // 2))
    chain = parse_chain(text, (30030,))
    expected = np.arange(30030)
    for step in chain.steps:
        expected = step.apply(expected, None)
    for walk in (each(chain.steps) for each in WALKS):
        assert len(walk.index_map.digits) < 100
        source, target, _ = walked(walk)
        assert np.array_equal(source, expected.reshape(-1)[target])
