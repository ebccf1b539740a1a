import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiletune.common.errors import InputError
from tiletune.workloads.kernels.formulas import Formula

OPERATORS = ["+", "-", "*", "/", "//", "%", "<", "<=", "==", "!=", "and", "or"]
EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "c", "0", "3", "-2", "0.5", "True", "4294967296", "a**2"]),
    lambda part: st.one_of(
        st.builds("({} {} {})".format, part, st.sampled_from(OPERATORS), part),
        st.builds("({} < {} <= {})".format, part, part, part),
        st.builds("({} if {} else {})".format, part, part, part),
        st.builds("max({}, {})".format, part, part),
        st.builds("(not {})".format, part),
        st.builds("({} {} (0, 1, 4.0))".format, part, st.sampled_from(["in", "not in"])),
    ),
    max_leaves=8,
)
ROWS = list(itertools.product([-7, 0, 1, 6, 2**40], [0, 4, -3], [False, True]))


def in_python(text, a, b, c):
    try:
        return eval(text)
    except ZeroDivisionError:
        return 0


@settings(max_examples=400)
@given(EXPRESSIONS, st.booleans())
def test_columns_mean_what_python_means(text, small):
    rows = [row for row in ROWS if not small or (0 < row[0] < 9 and row[1])]
    columns = dict(zip("abc", map(np.array, zip(*rows, strict=True)), strict=True))
    found = Formula(text, "abc", "rule").on_columns(columns, {})
    assert found.tolist() == [in_python(text, *row) for row in rows]


@pytest.mark.parametrize(
    "text",
    [
        "[1, 2] + list(range(32, 129, 32))",
        "[2**i for i in range(6) if i != 2]",
        "[a * b for a in (1, 2) for b in range(3)][1:]",
        "sum(i for i in range(5)) + len('abc') + (7 << 2 | 1)",
        "[[a + b for a in range(b)] for b, (a, c) in [(2, (5, 6)), (3, [7, 8])] if c > a]",
        "len([i for i in range(100000)])",
        "'x' in ['x', 'y'] and 1 < 2 < 3",
    ],
)
def test_values_mean_what_python_means(text):
    assert Formula(text, (), "values").value({}) == eval(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__('os')", "Unknown function '__import__'"),
        ("open('file')", "Unknown function 'open'"),
        ("().__class__", "not allowed"),
        ("(lambda: 1)()", "not allowed"),
        ("f'{1}'", "not allowed"),
        ("range(10**12)", "100,000 items"),
        ("9**9**9", "1,024 bits"),
        ("1 << 10**9", "1,024 bits"),
        ("[0] * 10**9", "100,000 items"),
        ("'%999999999d' % 1", "cannot be formatted"),
        ("[[0] * 99999 for i in range(9999)]", "steps of work"),
        ("len([[1] * 100000] * 100000)", "counting those of its items"),
        ("[[[0] * 1000] * 1000] * 1000 == 1", "steps of work"),
        ("['a' * 100000] * 100000", "counting those of its items"),
        ("[[a, a, a] for a in [[[0] * 1000] * 500]]", "steps of work"),
        ("[0 for a in range(400) for b in range(400)]", "100,000 items"),
        ("[0 for a in range(99999) for b in range(99999) if 0]", "steps of work"),
        ("-" * 500 + "1", "nested at most"),
        ("1 +" * 9000 + "1", "at most 20,000 characters"),
        ("1 && 2", "Write `and`"),
        ("tile_sise > 1", "Did you mean 'tile_size'"),
        ("1 // 0", "divides by zero"),
    ],
    ids=lambda text: text[:30],
)
def test_an_expression_is_only_data(text, cause):
    with pytest.raises(InputError, match=r"^rules\.mine: ") as caught:
        Formula(text, ["tile_size"], "rules.mine").value({})
    assert cause in str(caught.value)
