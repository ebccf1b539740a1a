import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiletune.common.errors import InputError, NoResultError
from tiletune.spaces import enumeration
from tiletune.spaces.enumeration import enumerate_legal, sample_legal
from tiletune.spaces.space import Derived, Parameter, Rule, Space


def digits(count, size=10):
    return tuple(Parameter(f"p{i}", tuple(range(size))) for i in range(count))


def sum_rule(name, modulus, *positions):
    reads = tuple(f"p{i}" for i in positions)
    return Rule(name, "", lambda *columns: sum(columns) % modulus == 0, reads)


def chain(length):
    """Each value leaves two of ten to the next, so 10 * 2^(length - 1) configs are legal."""
    rules = tuple(sum_rule(f"link{i}", 5, i, i + 1) for i in range(length - 1))
    return Space(digits(length), rules)


@st.composite
def small_spaces(draw):
    sizes = draw(st.lists(st.integers(1, 4), min_size=1, max_size=4))
    parameters = tuple(Parameter(f"p{i}", tuple(range(size))) for i, size in enumerate(sizes))
    reads = st.sets(st.integers(0, len(sizes) - 1), min_size=1)
    rules = draw(st.lists(st.tuples(st.integers(1, 3), reads), max_size=3))
    return Space(parameters, tuple(sum_rule(f"r{i}", m, *on) for i, (m, on) in enumerate(rules)))


@settings(max_examples=60)
@given(small_spaces(), st.sampled_from([1, 5, 1 << 16]))
def test_lists_what_brute_force_finds_whatever_the_chunk(space, chunk_rows):
    product = itertools.product(*(parameter.values for parameter in space.parameters))
    configs = [dict(zip(space.names, values, strict=True)) for values in product]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(enumeration, "_CHUNK_ROWS", chunk_rows)
        legal = enumerate_legal(space)
    assert legal.exact
    assert [legal.config(row) for row in range(len(legal))] == [c for c in configs if c in space]
    assert legal.count + sum(legal.refused.values()) == space.total


def test_values_keep_their_types_and_derived_values_reach_rules():
    space = Space(
        (Parameter("mode", ("a", 1, 2.5)), Parameter("wide", tuple(range(300)))),
        (Rule("last", "", lambda twice, mode: (twice == 598) & (mode != "a")),),
        (Derived("twice", lambda wide: wide * 2),),
    )
    assert sorted(enumerate_legal(space).sample(9), key=lambda config: config["mode"]) == [
        {"mode": 1, "wide": 299, "twice": 598},
        {"mode": 2.5, "wide": 299, "twice": 598},
    ]


def test_a_slow_rule_sees_each_combination_of_its_parameters_once():
    seen = Counter()

    def counting(p4, p5):
        seen.update(zip(p4.tolist(), p5.tolist(), strict=True))
        return p4 < p5

    rules = (sum_rule("first", 2, 0, 1), sum_rule("second", 2, 2, 3), Rule("slow", "", counting))
    assert enumerate_legal(Space(digits(6), rules)).count == 50 * 50 * 45
    assert (len(seen), max(seen.values())) == (100, 1)


def test_a_billion_combinations_with_a_million_legal():
    rules = tuple(sum_rule(f"r{i}", 10, i, i + 3, i + 6) for i in range(3))
    legal = enumerate_legal(Space(digits(9), rules))
    assert (legal.exact, legal.count) == (True, 10**6)
    assert sum(legal.refused.values()) == 10**9 - 10**6


def test_a_space_without_parameters_has_one_config():
    assert enumerate_legal(Space(())).sample(5) == [{}]


@pytest.mark.parametrize("never", [lambda p1: p1 > 9, lambda: False])
def test_an_empty_space_names_the_rules_that_emptied_it(never):
    rules = (Rule("harmless", "", lambda p0: p0 >= 0), Rule("never", "", never))
    with pytest.raises(NoResultError, match=r"No config is legal. Refused by: never \(100\)"):
        enumerate_legal(Space(digits(2), rules)).require_any()


def test_a_rule_that_reads_an_unknown_name_is_refused():
    with pytest.raises(InputError, match="'p7'"):
        enumerate_legal(Space(digits(2), (Rule("typo", "", lambda p7: p7 > 0),)))


def test_too_many_legal_configs_are_sampled_and_counted_roughly(monkeypatch):
    monkeypatch.setattr(enumeration, "MAX_LISTED", 10_000)
    space = chain(24)
    assert space.total > 2**63
    legal = enumerate_legal(space)
    assert not legal.exact
    assert legal.count == pytest.approx(10 * 2**23, rel=0.1)
    assert legal.refused["link0"] == space.total * 8 // 10
    assert len(np.unique(legal.codes, axis=0)) == len(legal) > 10_000
    assert all(config in space for config in legal.sample(20))
    assert legal.allows(np.array([[0, 5] * 12, [0, 4] * 12])).tolist() == [True, False]


def test_a_listing_that_would_take_too_long_is_sampled(monkeypatch):
    monkeypatch.setattr(enumeration, "MAX_LISTING_SECONDS", 0.1)
    legal = enumerate_legal(Space(digits(14), (sum_rule("rare", 100, *range(14)),)))
    assert not legal.exact
    assert all(sum(config.values()) % 100 == 0 for config in legal.sample(20))


def test_sampling_is_close_to_uniform():
    space = Space(digits(8), (Rule("ordered", "", lambda p0, p7: p0 <= p7),))
    shares = np.bincount(sample_legal(space).codes[:, 7]) / len(sample_legal(space))
    assert shares == pytest.approx(np.arange(1, 11) / 55, abs=0.01)


def test_sampling_that_finds_nothing_names_the_rules(monkeypatch):
    monkeypatch.setattr(enumeration, "_MAX_DRAWS", 2)
    reads = tuple(f"p{i}" for i in range(20))
    space = Space(digits(20), (Rule("never", "", lambda *columns: sum(columns) < 0, reads),))
    legal = sample_legal(space)
    assert legal.count == 0
    with pytest.raises(
        NoResultError, match=r"no legal config was found by sampling.*never \(about 100,"
    ):
        legal.require_any()


def test_a_rule_written_for_single_values_is_told_how_to_handle_columns():
    rule = Rule("both_small", "", lambda p0, p1: p0 < 5 and p1 < 5)
    with pytest.raises(ValueError, match=r"whole columns: use &, \| and np\.where"):
        enumerate_legal(Space(digits(2), (rule,)))
