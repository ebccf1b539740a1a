"""What makes a user's function another one, for a `verify`, a reference, a hook and a grid."""

import itertools
import linecache
import runpy

import pytest

from tiletune.workloads.kernels.function_identity import function_identity

TEXT = """
import math
import numpy as np
LIMIT, TABLE = 4, np.arange(3)
def helper(x):
    return x + 1
def subject(x):
    return math.floor(helper(x) * LIMIT) + TABLE[0]
"""


@pytest.fixture
def load(tmp_path):
    paths = (tmp_path / f"script{number}.py" for number in itertools.count())

    def load(text):
        (path := next(paths)).write_text(text)
        scope = {"__name__": "script"}
        exec(compile(text, str(path), "exec"), scope)
        return scope

    return load


@pytest.mark.parametrize(
    ("old", "new", "noticed_by"),
    [
        ("def subject(x):\n", "\n\ndef subject( x ):\n    # Why.\n", []),
        ("math.floor", "math.ceil", ["everything", "constants", "helpers"]),
        ("x + 1", "x + 2", ["everything", "constants", "helpers"]),
        ("= 4,", "= 5,", ["everything", "constants"]),
        ("arange(3)", "arange(1, 4)", ["everything"]),
    ],
)
def test_what_counts(load, old, new, noticed_by):
    before, after = (load(each)["subject"] for each in (TEXT, TEXT.replace(old, new)))
    assert noticed_by == [
        counting
        for counting in ("everything", "constants", "helpers")
        if function_identity(before, counting) != function_identity(after, counting)
    ]


def test_it_is_the_source_and_so_the_same_in_every_version_of_python(load):
    grid = load("import math\nn = 5\ngrid = lambda meta: (math.ceil(n / meta['B']),)")["grid"]
    assert function_identity(grid, "helpers") == "lambda meta: (math.ceil(n / meta['B']),)"


def test_two_lambdas_on_one_line_differ(load):
    first, second = load("pair = lambda x: x + 1, lambda x: x + 2")["pair"]
    assert function_identity(first) != function_identity(second)


def test_a_file_that_is_edited_while_it_runs_does_not_speak_for_the_running_code(tmp_path):
    path = tmp_path / "script.py"
    path.write_text("def subject(x):\n    return x + 1\n")
    running = runpy.run_path(str(path))["subject"]
    path.write_text("def subject(x):\n    return x + 22\n")
    linecache.checkcache()
    edited = runpy.run_path(str(path))["subject"]
    assert function_identity(running) != function_identity(edited)


def test_a_builtin_that_it_closes_over_counts():
    def applying(operation):
        return lambda x: operation(x)

    assert function_identity(applying(min), "constants") != function_identity(
        applying(max), "constants"
    )


def test_code_with_no_file_is_told_apart():
    functions = [eval(f"lambda x: [each + {step} for each in x]") for step in (1, 1, 2)]
    first, same, other = map(function_identity, functions)
    assert first == same != other
