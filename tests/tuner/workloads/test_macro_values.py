"""A parameter's value stays within its own #define line."""

import itertools
import subprocess

import pytest

from tiletune.common.errors import InputError
from tiletune.workloads.kernels.search_space import checked_value


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("1 ??/", "a trigraph"),
        ("1 \\", "a backslash"),
        ("1 \\ \t", "a backslash"),
        ("1\n#undef B", "a line break"),
        ("1\r2", "a line break"),
        ("1\u20282", "a line break"),
        ("\ud800", "unprintable"),
        ("1 /* 2", "a comment"),
        ("8 // 2", "a comment"),
        ('R"x(', "a raw string"),
        ('"open', "an unclosed quote"),
    ],
    ids=ascii,
)
def test_a_value_that_would_leave_its_line_is_refused(value, cause):
    with pytest.raises(InputError, match=f"#define line: it has .*{cause}"):
        checked_value(value)


@pytest.mark.parametrize("value", ["", "a ? b : c", "x / 2", '"a//b\\""', "'\"'", "1'000", "\tµ"])
def test_other_code_is_a_value(value):
    assert checked_value(value) == value


def is_accepted(value):
    try:
        checked_value(value)
    except InputError:
        return False
    return True


def test_no_accepted_value_hides_the_next_line_from_the_preprocessor():
    pieces = ["??", "/", "*", "\\", '"', "'", "R", "(", " ", "1"]
    candidates = map("".join, itertools.product(pieces, repeat=4))
    values = list(filter(is_accepted, candidates))
    source = "".join(f"#define A{n} {value}\nseen\n" for n, value in enumerate(values))
    command = ["c++", "-E", "-P", "-w", "-trigraphs", "-x", "c++", "-"]
    output = subprocess.run(command, input=source, capture_output=True, text=True)
    assert output.stdout.split() == ["seen"] * len(values)
    assert len(values) > 1000
