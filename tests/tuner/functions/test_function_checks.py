"""Which configs of a NumPy function are called right."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import tiletune
from tests.tuner.functions.in_process import outcomes, passing
from tiletune import InputError


def vector(rng):
    return {"x": rng.random(2000, np.float32)}


def with_out(rng):
    return vector(rng) | {"out": np.zeros(2000, np.float32)}


def doubled(x):
    return 2 * x


either_way = pytest.mark.parametrize("reference", [None, doubled], ids=["default", "reference"])


@either_way
@pytest.mark.parametrize("size", [20, 2000])
def test_memory_that_an_earlier_config_wrote_does_not_pass_for_a_result(reference, size):
    def double(x, way):
        stop = len(x) - (way == "short")
        room = np.empty_like(x)
        np.multiply(x[:stop], 2, out=room[:stop])
        return room.tolist()

    def arguments(rng):
        return {"x": rng.random(size, np.float32)}

    assert passing(double, ["whole", "short"], arguments=arguments, reference=reference) == [
        "whole"
    ]


@either_way
def test_a_buffer_that_all_calls_return_is_poisoned_and_a_constant_is_not(reference):
    buffer, constant = np.zeros(2000, np.float32), np.arange(3.0)

    def double(x, way):
        if way != "idle":
            np.multiply(x, 2, out=buffer)
        return buffer, constant

    answer = reference and (lambda x: (2 * x, np.arange(3.0)))
    fixed = {"arguments": {"x": np.arange(2000, dtype=np.float32)}, "reference": answer}
    assert passing(double, ["a", "idle", "b"], **fixed) == ["a", "b"]


@either_way
@pytest.mark.parametrize("named", [{}, {"outputs": "out"}])
def test_an_output_argument_is_poisoned_though_it_is_given_as_zeros(reference, named):
    def clip(x, out, way):
        np.multiply(x, 2, out=out, where=(x != 0) | (way == "all"))

    def arguments():
        return {"x": np.arange(9.0) % 3, "out": np.zeros(9)}

    found = outcomes(
        clip, ["all", "skips zeros"], arguments=arguments, reference=reference, **named
    )
    assert not found["all"].unchecked
    assert (found["skips zeros"].mismatch.output, found["skips zeros"].mismatch.count) == ("out", 3)


def add_in_place(x, out):
    out += x


@pytest.mark.parametrize(
    "reference", [None, add_in_place, lambda x, out: x + out, lambda x, out: {"out": x + out}]
)
def test_an_argument_that_is_updated_in_place_starts_each_call_afresh(reference):
    def add(x, out, way):
        out += x * way

    def arguments(rng):
        return {"x": rng.random(50), "out": rng.random(50)}

    assert passing(add, [1, 2, 1.0 + 1e-15], arguments=arguments, reference=reference) == [
        1,
        1.0 + 1e-15,
    ]


@pytest.mark.parametrize("ways", [["keeps", "clobbers"], ["clobbers", "keeps"]])
def test_a_config_that_changes_an_input_fails_even_as_the_default(ways):
    def double(x, way):
        return np.multiply(x, 2, out=x).copy() if way == "clobbers" else 2 * x

    found = outcomes(double, ways, arguments=vector, reference=doubled)
    assert "changes its input 'x'" in found["clobbers"].log
    assert found["keeps"].other_inputs == ("second-seed", "wide-range", "negative")


def test_an_input_is_guarded_though_it_shares_its_memory_with_an_output():
    def copy(x, out, way):
        out[:] = x
        x[:way] = 0

    def arguments(rng):
        return np.split(rng.random(20), 2)

    assert passing(copy, [0, 1], arguments=arguments, outputs="out") == [0]


@pytest.mark.parametrize("reference", [None, sorted])
def test_a_list_that_is_sorted_in_place_is_unsorted_for_the_next_call(reference):
    def sort(items, way):
        items[way:] = sorted(items[way:])

    assert passing(sort, [0, 1], arguments=[[3, 1, 2]], reference=reference) == [0]


@pytest.mark.parametrize(
    "form",
    [
        lambda x, way: np.rec.fromarrays([x, x + way]),
        lambda x, way: np.ma.masked_less(x, 0.5 + way / 10),
        lambda x, way: (x[:0], "text" * (1 + way)),
        lambda x, way: x[x > 0.5000001] + way,
    ],
)
def test_results_of_unusual_kinds_are_compared(form):
    def arguments(rng):
        return [np.append(rng.random(9, np.float32), np.float32(0.5000002))]

    assert passing(form, [0, 1], arguments=arguments) == [0]


def test_a_default_that_forgets_one_of_two_outputs_fails():
    def both(x, out, other, way):
        out[:] = x
        other[:way] = x[:way]

    def arguments(rng):
        return with_out(rng) | {"other": np.zeros(2000, np.float32)}

    def reference(x, out, other):
        out[:] = other[:] = x

    assert passing(both, [0, 2000], arguments=arguments, reference=reference) == [2000]


def test_scratch_may_differ_from_config_to_config():
    def double(x, out, way):
        out[:way] = way
        return 2 * x

    assert passing(double, [1, 2], arguments=with_out) == [1]
    assert passing(double, [0, 1, 2], arguments=with_out, scratch=["out"]) == [0, 1, 2]


Pair = namedtuple("Pair", "low high")


@dataclass
class Extremes:
    low: float
    high: float


@pytest.mark.parametrize("checks_itself", [True, False])
@pytest.mark.parametrize(
    ("pack", "name"),
    [
        (lambda low, high: (low, [None, high]), "result[1][1]"),
        (lambda low, high: {"low": low, "high": {"of": high}}, "result['high']['of']"),
        (Pair, "result[1]"),
        (Extremes, "result.high"),
        (lambda low, high: complex(low, high), "result"),
    ],
)
def test_each_part_of_a_nested_result_is_checked(pack, name, checks_itself):
    def extremes(x, way):
        return pack(float(x.min()), x.max() + way)

    reference = None if checks_itself else lambda x: pack(x.min(), x.max())
    found = outcomes(extremes, [0, 1], arguments=vector, reference=reference)
    assert found[0].other_inputs
    assert found[1].mismatch.output == name


@either_way
def test_a_result_of_another_form_is_wrong(reference):
    forms = {
        "right": lambda y: y,
        "column": lambda y: y[:, None],
        "none": lambda y: None,
        "pair": lambda y: (y, y),
        "half": lambda y: y.astype(np.float16),
    }
    found = passing(
        lambda x, way: forms[way](2 * x), [*forms], arguments=vector, reference=reference
    )
    assert found == ["right"]


def test_a_default_that_gives_nothing_does_not_end_a_search_that_has_a_reference():
    def double(x, out, way):
        if way:
            out[:] = 2 * x

    assert passing(double, [0, 1], arguments=with_out, reference=doubled) == [1]


@either_way
def test_a_config_that_is_right_only_on_the_timing_data_is_found_out(reference):
    remembered = {}
    ways = {
        "right": doubled,
        "positive": lambda x: 2 * abs(x),
        "remembers": lambda x: remembered.setdefault("y", 2 * x).copy(),
    }
    found = outcomes(lambda x, way: ways[way](x), [*ways], arguments=vector, reference=reference)
    assert found["positive"].mismatch.inputs == "wide-range"
    assert found["remembers"].mismatch.inputs == "second-seed"


@either_way
@pytest.mark.parametrize("arguments", [vector, {"x": np.linspace(0.1, 1, 50)}])
def test_a_cache_by_address_is_right_only_for_a_fixed_input(reference, arguments):
    def double(x, way):
        # It keeps the array, so that no other gets its id.
        return cache.setdefault(id(x), (x, 2 * x))[1].copy() if way == "caches" else 2 * x

    cache, ways, given = {}, ["right", "caches"], {"arguments": arguments, "reference": reference}
    found = outcomes(double, ways, **given)
    assert found["right"].other_inputs
    assert "`fixed_inputs`" in found["caches"].log
    assert passing(double, ways, **given, fixed_inputs="x") == ways


def test_the_output_that_is_furthest_off_is_the_one_reported():
    found = outcomes(lambda x, way: (x * (1 + way / 1000), x * (1 + way)), [0, 1], arguments=vector)
    assert found[1].mismatch.output == "result[1]"


def test_a_view_of_a_refilled_input_is_not_poisoned():
    assert passing(lambda x, way: x[::2], [1, 2], arguments=vector) == [1, 2]


@pytest.mark.parametrize("reference", [None, lambda x: np.pad(x, 4)])
def test_the_padding_of_a_buffer_that_all_calls_return_is_kept(reference):
    buffer = np.zeros(2008, np.float32)

    def pad(x, way):
        stop = len(x) - (way == "short")
        buffer[4 : 4 + stop] = x[:stop]
        buffer[: way == "spills"] = 1
        return buffer

    ways = ["a", "short", "spills", "b"]
    assert passing(pad, ways, arguments=vector, reference=reference) == ["a", "b"]


def test_a_config_does_not_inherit_numpys_error_state():
    def double(x, way):
        np.divide(1.0, 0.0 * x, where=way == "divides", out=np.zeros_like(x))
        if way == "strict":
            np.seterr(divide="raise")
        return 2 * x

    with np.errstate(divide="ignore"):
        assert passing(double, ["strict", "divides"], arguments=vector) == ["strict", "divides"]


@either_way
def test_a_config_that_is_wrong_only_in_its_first_call_fails(reference):
    met = set()

    def double(x, way):
        is_new = way not in met
        met.add(way)
        return x if way == "late" and is_new else 2 * x

    assert passing(double, ["right", "late"], arguments=vector, reference=reference) == ["right"]


@pytest.mark.parametrize("reference", [None, lambda a, b: a.astype(float) @ b.astype(float)])
def test_another_order_of_summation_passes_and_a_lost_term_does_not(reference):
    def matmul(a, b, way):
        return sum(a[:, k : k + way] @ b[k : k + way] for k in range(0, 512 - way + 1, way))

    def arguments(rng):
        return rng.standard_normal((24, 512), np.float32), rng.standard_normal(
            (512, 24), np.float32
        )

    assert passing(matmul, [512, 16, 511, 73], arguments=arguments, reference=reference) == [
        512,
        16,
    ]


def test_an_input_that_follows_from_another_is_not_varied_apart_from_it():
    def total(x, squares, way):
        return (x * x if way else squares).cumsum()

    def arguments(rng):
        return {"x": (x := rng.random(30)), "squares": x * x}

    found = outcomes(total, [0, 1], arguments=arguments)
    assert found[1].other_inputs == ("second-seed",)
    assert "does not depend on x" in found[1].skipped_inputs["wide-range"]


def test_verify_gets_the_result_the_arguments_and_the_parameters():
    def smallest(x, way):
        return np.sort(x)[:way] if way < 4 else x[:way]

    def verify(result, x, way):
        assert len(result) == way
        assert (np.sort(result) == np.sort(x)[:way]).all()

    assert passing(smallest, [1, 3, 5], arguments=vector, verify=verify) == [1, 3]
    with pytest.raises(InputError, match="verify accepts a result of NaN"):
        passing(smallest, [1], arguments=vector, verify=lambda result: len(result) > 0)


def test_a_reference_may_name_a_parameter():
    def head(x, way):
        return x[: min(way, 3)]

    assert passing(head, [2, 3, 4], arguments=vector, reference=lambda x, way: x[:way]) == [2, 3]


def test_limits_and_a_rule_on_the_error_replace_the_tolerance():
    def rough(x, way):
        return 2 * x + way

    ways, given = [0, 1e-3, 1e-1], {"arguments": vector, "reference": doubled}
    assert passing(rough, ways, **given) == [0]
    assert passing(rough, ways, **given, atol={"result": 1e-2}) == [0, 1e-3]
    assert passing(rough, ways, **given, rules=["error < 0.01"]) == [0, 1e-3]
    assert passing(rough, ways, **given, check=False) == ways


def test_data_that_could_not_tell_is_owned_up_to():
    def scale(out, way):
        out *= 2

    found = outcomes(scale, [1], arguments={"out": np.zeros(5)}, in_place=["out"])
    assert "does nothing would pass" in found[1].unchecked


def test_the_arguments_keep_their_strides_and_aliases():
    def check(x, same, way):
        assert x is same
        assert x.strides == (8, 160)
        return x + 1

    def arguments(rng):
        x = rng.random((20, 10)).T[:, ::2]
        return {"x": x, "same": x}

    assert "negative" in outcomes(check, [1], arguments=arguments, fixed_inputs=[])[1].other_inputs


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"fn": lambda y, z, way: y}, "Unknown argument of fn 'y'"),
        ({"fn": lambda x: x}, "does not take the parameter 'way'"),
        ({"fn": lambda x, way: iter(x)}, "result is a iterator, which cannot be compared"),
        ({"fn": "double"}, "fn must be a function"),
        ({"arguments": lambda: 1 / 0}, "arguments fails: ZeroDivisionError"),
        ({"arguments": {"x": 1, "way": 2}}, "both an argument and a parameter"),
        ({"reference": lambda x: x.nothing}, "The reference fails: AttributeError"),
        ({"reference": lambda x: x * np.nan}, "only NaN"),
        ({"outputs": ["y"]}, "Unknown argument in outputs: 'y'"),
        ({"atol": {"y": 1}}, "Unknown output in atol: 'y'"),
        ({"precision": "f17"}, "Unknown precision"),
        ({"rules": ["error < 1"]}, "needs a `reference`"),
        ({"rules": ["wy < 1"]}, "Did you mean 'way'"),
        ({"size": 4}, "one value for each extent of `size`, here 1"),
        ({"name": "a.b"}, "cannot be a name"),
        ({"sizes": [1, 2], "arguments": {}}, "`arguments` is a function of the size"),
        ({"baseline": doubled, "default": {"way": 1}}, "not both"),
    ],
)
def test_a_mistake_is_named(fields, message):
    with pytest.raises(InputError, match=message):
        passing(**{"fn": lambda x, way: x + 1, "values": [1], "arguments": vector} | fields)


def test_a_bare_function_is_pointed_to_the_class():
    with pytest.raises(InputError, match=r"Wrap it in tiletune\.Function"):
        tiletune.tune(doubled)
