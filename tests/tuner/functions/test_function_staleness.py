"""Which edits change what a function's results are stored under."""

import linecache
import sys
from itertools import count
from types import ModuleType

import pytest

SCRIPT = """
import argparse, dataclasses, functools
import numpy as np
import tiletune

SCALE = 2
FLAGS = argparse.Namespace(scale=9, mask=np.zeros(9999))
TABLE = np.arange(3)

@functools.cache
def cached(n):
    return n + 10

@np.errstate(over="ignore")
def decorated(x):
    return x + 20

class Base:
    @staticmethod
    def shift(x):
        return x + 30

@dataclasses.dataclass
class Model(Base):
    bias: int
    def __call__(self, x):
        return self.shift(x) + self.bias

def make(offset):
    model = Model(40)
    def fn(x, tile):
        # A comment.
        y = decorated(model(x)) * SCALE * FLAGS.scale
        return y + TABLE[0] + cached(tile) + offset, np.float32
    return fn

function = tiletune.Function(
    functools.partial(make(50)),
    parameters={"tile": [1, 2]},
    arguments=lambda rng: {"x": rng.random(60)},
    reference=lambda x: x + 70,
    atol=0.5,
    rules=["tile < 80"],
)
"""
_numbers = count()


def hashes(monkeypatch, text=SCRIPT):
    module = ModuleType(f"cell_{next(_numbers)}")
    file = f"<{module.__name__}>"
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(linecache.cache, file, (0, None, text.splitlines(keepends=True), file))
    exec(compile(text, file, "exec"), vars(module))
    (workload,) = module.function.workloads(None)
    return workload.source_hash, workload.compiler


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE = 2", "SCALE = 3"),
        ("arange(3)", "arange(1, 4)"),
        ("scale=9", "scale=8"),
        ("np.zeros(9999)", "np.eye(1, 9999, 99)[0]"),
        ("np.float32", "np.float64"),
        ("atol=0.5", "atol=0.6"),
        *((f"{number}0", f"{number}1") for number in range(1, 8)),
    ],
)
def test_an_edit_to_anything_that_the_function_reaches_counts(monkeypatch, old, new):
    assert SCRIPT.count(old) == 1
    assert hashes(monkeypatch, SCRIPT.replace(old, new))[0] != hashes(monkeypatch)[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [("A comment.", "Another,\n\n        # and longer."), ("[1, 2]", "[1, 2, 4]"), ("80", "2")],
)
def test_comments_and_the_space_do_not(monkeypatch, old, new):
    assert hashes(monkeypatch, SCRIPT.replace(old, new)) == hashes(monkeypatch)


def test_the_libraries_that_it_uses_are_its_compiler(monkeypatch):
    assert hashes(monkeypatch)[1] == f"numpy {sys.modules['numpy'].__version__}"
    lazy = SCRIPT.replace("# A comment.", "import scipy.fft").replace("atol=0.5", "version='v7'")
    assert [each.split()[0] for each in hashes(monkeypatch, lazy)[1].split(", ")] == [
        "numpy",
        "scipy",
        "v7",
    ]
