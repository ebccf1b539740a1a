"""A stored result is reused if, and only if, what was built, launched and checked is the same."""

import functools
import importlib
import sys
import types
from dataclasses import replace

import numpy as np
import pytest

import tiletune
from tests.stand_ins.studies import count_reused, tune_unmeasured
from tiletune.common.source_text import without_comments
from tiletune.spaces.iree import attributes
from tiletune.spaces.operations.reduction.operation import Reduction

SOURCE = """
__kernel void scale(__global float *y, __global const float *x, const float by) {
  for (int k = 0; k < items; ++k) y[get_global_id(0) * items + k] = by * x[get_global_id(0) * items + k];
}"""  # noqa: E501
X = np.arange(256, dtype=np.float32)
ARGUMENTS = {"y": np.zeros_like(X), "x": X, "by": 2.0}


def kernel(source=SOURCE, **fields):
    usual = {
        "parameters": {"block_size_x": [16, 32], "items": [1, 2]},
        "size": X.size,
        "grid": ["256 // (block_size_x * items)"],
        "arguments": ARGUMENTS,
        "outputs": ["y"],
        "reference": lambda x: 2 * x,
    }
    return tiletune.Kernel("scale", source, **usual | fields)


def by_default_argument(threads):
    return lambda block_size_x, items, threads=threads: threads // (block_size_x * items)


def by_list_in_closure(threads):
    held = [threads]
    return lambda block_size_x, items: held[0] // (block_size_x * items)


def by_attribute(threads):
    settings = types.SimpleNamespace(threads=threads)
    return lambda block_size_x, items: settings.threads // (block_size_x * items)


def by_partial(threads):
    return functools.partial(lambda n, block_size_x, items: n // (block_size_x * items), threads)


def by_object(threads):
    class Grid:
        def __call__(self, block_size_x, items):
            return threads // (block_size_x * items)

    return Grid()


def by_global_helper(threads):
    scope = {"count": lambda: threads}
    return eval("lambda block_size_x, items: count() // (block_size_x * items)", scope)


def one_element_more(array):
    changed = array.copy()
    changed[-1] += 1
    return changed


CHANGES = {
    "source": {"source": SOURCE.replace("by *", "by +")},
    "a string that looks like a comment": {"source": SOURCE + '\n__constant char s[] = "// a";'},
    "flag": {"flags": ["-cl-fast-relaxed-math"]},
    "grid": {"grid": ["128 // (block_size_x * items)"]},
    "grid of all but the default": {"grid": ["256 // block_size_x"]},
    "grid of the last config": {
        "grid": ["256 // (block_size_x * items) - (block_size_x * items == 64)"]
    },
    "workgroup": {"workgroup": ["block_size_x", 2]},
    "scalar": {"arguments": ARGUMENTS | {"by": 3.0}},
    "scalar's last bit": {"arguments": ARGUMENTS | {"by": np.nextafter(np.float32(2), 3)}},
    "scalar's type": {"arguments": ARGUMENTS | {"by": np.float64(2)}},
    "order of the arguments": {"arguments": dict(reversed(ARGUMENTS.items()))},
    "local memory": {"arguments": ARGUMENTS | {"tile": tiletune.Local(64)}},
    "input": {"arguments": ARGUMENTS | {"x": one_element_more(X)}, "reference": lambda: 2 * X},
    "reference": {"reference": lambda x: one_element_more(2 * x)},
    "reference's default argument": {"reference": lambda x, factor=3: factor * x},
    "reference, by less than f32 holds": {"reference": lambda x: 2 * x.astype(float) + 1e-9},
    "no reference": {"reference": None},
    "atol": {"atol": 1},
    "rtol": {"rtol": 1e-9},
    "output becomes in place": {"outputs": [], "in_place": ["y"]},
}
HARMLESS = {
    "nothing": {},
    "comments and layout": {"source": f"// Scales.\n\n{SOURCE.replace('  for', '/* ; */ for')}\n"},
    "a function for an expression": {"grid": [by_default_argument(256)]},
    "divisors' values as a grid": {"grid": ["ceil(256 / items / block_size_x)", 1]},
    "reference rewritten": {"reference": lambda x: x + x},
    "reference in f64": {"reference": lambda x: 2.0 * x.astype(np.float64)},
    "output's first contents": {"arguments": ARGUMENTS | {"y": np.ones_like(X)}},
    "arguments' names": {
        "arguments": dict(zip(("out", "in_", "factor"), ARGUMENTS.values(), strict=True)),
        "outputs": ["out"],
        "reference": lambda in_: 2 * in_,
    },
    "order of the parameters": {"parameters": {"items": [1, 2], "block_size_x": [16, 32]}},
    "default": {"default": {"items": 2}},
    "more values": {"parameters": {"block_size_x": [8, 16, 32], "items": [1, 2]}},
}


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_measured_afresh_and_can_be_undone(folder, change):
    # Another value of a scalar is another problem, so both keep their winners.
    replaces = change not in ("scalar", "scalar's last bit")
    assert count_reused(kernel()) == 0
    assert count_reused(kernel(**CHANGES[change])) == 0
    assert [each.stale for each in tiletune.best(include_stale=True)] == [replaces, False]
    assert count_reused(kernel()) == 4
    assert [each.stale for each in tiletune.best(include_stale=True)] == [False, replaces]
    assert count_reused(kernel(**CHANGES[change])) == 4
    assert len(tiletune.trials()) == 8


@pytest.mark.parametrize("change", HARMLESS)
def test_a_harmless_change_keeps_the_results(folder, change):
    tune_unmeasured(kernel())
    assert count_reused(kernel(**HARMLESS[change])) == 4
    assert len(tiletune.best(include_stale=True)) == 1


@pytest.mark.parametrize(("fixed", "kept"), [(["x"], 4), ([], 0)])
def test_expected_arrays_are_the_same_as_a_reference_only_for_fixed_inputs(folder, fixed, kept):
    tune_unmeasured(kernel(fixed_inputs=fixed))
    given = kernel(fixed_inputs=fixed, reference=None, expected=[2 * X, None, None])
    assert count_reused(given) == kept


@pytest.mark.parametrize(
    "make",
    [
        by_default_argument,
        by_list_in_closure,
        by_attribute,
        by_partial,
        by_object,
        by_global_helper,
    ],
)
def test_a_formula_is_known_by_its_values(folder, make):
    reused = [count_reused(kernel(grid=[make(threads)])) for threads in (256, 128, 256)]
    assert reused == [0, 0, 4]


def test_an_imported_helper_of_a_jobs_reference_counts(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (folder / "scale.cl").write_text(SOURCE)
    (folder / "reference.py").write_text("from scaling_helper import scaled\n")
    (folder / "job.toml").write_text(
        'kernel = "scale"\nsource = "scale.cl"\nreference = "reference.py:scaled"\nsize = 256\n'
        'arguments = [{name = "y", shape = 256, role = "output"}, {name = "x", shape = 256}, '
        '{name = "by", value = 2}]\nparameters = {block_size_x = [16], items = [1]}\n'
    )
    reused = []
    # The job's own inputs are positive, so only the finalists' other inputs show the last change.
    for body in ("2 * x", "x + x  # The same.", "3 * x", "3 * abs(x)"):
        (folder / "scaling_helper.py").write_text(f"def scaled(x):\n    return {body}\n")
        importlib.invalidate_caches()
        reused.append(count_reused("job.toml"))
        del sys.modules["scaling_helper"]
    assert reused == [0, 1, 0, 0]


def test_a_header_counts_and_its_comments_do_not(folder):
    reused = []
    for text in ("#define F 2\n", "// A factor.\n#define F 2\n", "#define F 3\n"):
        (folder / "factor.h").write_text(text)
        reused.append(count_reused(kernel(f'#include "factor.h"\n{SOURCE}')))
    assert reused == [0, 4, 0]


def test_with_no_reference_another_default_is_another_answer(folder):
    defaults = ({}, {"items": 1}, {"items": 2})
    reused = [count_reused(kernel(reference=None, default=each)) for each in defaults]
    assert reused == [0, 4, 0]


def test_with_no_reference_an_empty_output_may_hold_anything(folder):
    outputs = (ARGUMENTS | {"y": np.full_like(X, garbage)} for garbage in (1, 2))
    assert [count_reused(kernel(reference=None, arguments=each)) for each in outputs] == [0, 4]


@pytest.mark.parametrize("change", ["grid", "grid of all but the default", "reference"])
def test_a_merge_keeps_two_versions_apart(db, change):
    versions = (kernel(), kernel(**CHANGES[change]))
    for name, version in zip(("a.db", "b.db"), versions, strict=True):
        tune_unmeasured(version, db=name)
    assert tiletune.merge("a.db", "b.db", db=db)["trials"] == 8
    assert not any(tiletune.merge("b.db", "a.db", db=db).values())
    assert [each.stale for each in tiletune.best(db=db, include_stale=True)] == [True, False]
    assert [count_reused(each, db=db) for each in versions] == [4, 4]


def test_a_merge_unites_one_version_however_it_was_written(db):
    tune_unmeasured(kernel(rules=["items == 1"]), db="a.db")
    tune_unmeasured(kernel(grid=[by_partial(256)]), db="b.db")
    added = tiletune.merge("a.db", "b.db", db=db)
    assert (added["setups"], added["trials"]) == (1, 4)
    assert count_reused(kernel(), db=db) == 4


def test_a_change_hidden_by_a_narrower_space_shows_when_it_widens(folder):
    changed = CHANGES["grid of all but the default"]
    tune_unmeasured(kernel())
    assert count_reused(kernel(rules=["items == 1"], **changed)) == 2
    assert count_reused(kernel(**changed)) == 0


def test_a_formula_is_not_asked_about_configs_that_left_the_space(folder):
    tune_unmeasured(kernel())
    grid = [lambda block_size_x, items: {16: 16}[block_size_x] // items]
    narrowed = {"block_size_x": [16], "items": [1, 2]}
    assert count_reused(kernel(parameters=narrowed, grid=grid)) == 2


def test_a_notice_says_why_nothing_is_reused(folder, caplog):
    caplog.set_level("INFO", "tiletune")
    for _ in range(2):
        tune_unmeasured(kernel())
    assert "stale" not in caplog.text
    tune_unmeasured(kernel(atol=1))
    assert "scale 256 f32 with by=2.0 differ" in caplog.text


def test_a_built_in_is_known_by_its_plans_and_the_version_of_its_case(folder, monkeypatch):
    def tune():
        return count_reused("reduction", shape="16x512")

    def with_another_macro(*arguments):
        found = plan(*arguments)
        return replace(found, defines={**found.defines, "MORE": 1})

    plan = Reduction.plan
    assert tune() == 0
    with monkeypatch.context() as patch:
        patch.setattr(Reduction, "case", lambda self: pytest.fail("The data are not needed."))
        assert tune() == 8
    monkeypatch.setattr(Reduction, "plan", lambda *arguments: plan(*arguments))
    assert tune() == 8
    monkeypatch.setattr(Reduction, "plan", with_another_macro)
    assert [tune(), tune()] == [0, 8]
    monkeypatch.setattr(Reduction, "case_hash", "another")
    assert tune() == 0


@pytest.mark.slow
def test_an_iree_config_is_known_by_what_the_compiler_is_told(folder, monkeypatch):
    def tune():
        return count_reused("matmul", shape="32x32x32", backend="iree")

    assert [tune(), tune()] == [0, 8]
    entries = attributes._entries
    monkeypatch.setattr(attributes, "_entries", lambda given: entries({**given, "more": 1}))
    assert tune() == 0


@pytest.mark.slow
def test_a_sweep_runs_the_reference_once_for_each_size_and_set_of_inputs(folder):
    sizes = []

    def reference(x):
        sizes.append(x.size)
        return 2 * x

    def arguments(n):
        return {"y": np.zeros(n, np.float32), "x": X[:n], "by": 2.0}

    swept = kernel(
        parameters={"block_size_x": [16], "items": [1]},
        size=None,
        sizes=[32, 64],
        grid=None,
        arguments=arguments,
        reference=reference,
    )
    assert [each.measured for each in tiletune.sweep(swept)] == [1, 1]
    assert sizes == [32] * 4 + [64] * 4


@pytest.mark.slow
def test_half_a_grid_does_not_inherit_the_whole_grids_winner(folder):
    def tune(threads):
        return tiletune.tune(kernel(grid=[by_default_argument(threads)]), budget=1)

    whole = tune(256)
    assert whole.best
    assert tune(128).best is None
    assert tiletune.best() == []
    again = tune(256)
    assert (again.measured, again.best) == (0, whole.best)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ('s = "a // b";', 's = "a // c";'),
        ('s = "a  b";', 's = "a b";'),
        ("c = '\"'; a; // \"", "c = '\"'; b; // \""),
        ("n = 1'000; s = \"'/*\"; a; /* */", "n = 1'000; s = \"'/*\"; b; /* */"),
        ('s = "\\"//a";', 's = "\\"//b";'),
        ("#define F(a) a", "#define F/**/(a) a"),
        ("#define A 1\n+ 2", "#define A 1 + 2"),
        ("a/**/b", "ab"),
        ("// note \\\na;", "// note\na;"),
        ("// note \\ \na;", "// note\na;"),
        ("// note ??/\na;", "// note\na;"),
        ("// note\ra;", "// note\rb;"),
        ("a = __LINE__;", "\na = __LINE__;"),
        ('s = R"(\n// a\n)";', 's = R"(\n// b\n)";'),
    ],
)
def test_sources_that_differ_for_a_compiler_stay_different(first, second):
    assert without_comments([first]) != without_comments([second])
