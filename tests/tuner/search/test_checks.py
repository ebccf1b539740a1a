"""What a winner has been through, on the real OpenCL device."""

import json
import sqlite3
from types import SimpleNamespace

import numpy as np
import pytest

import tiletune
from tests.command import call
from tests.db.test_mismatches import as_of_revision_0005
from tiletune.search.finals import basis_of
from tiletune.search.ranking import Ranking

SIZE = 512
# `variant` 0 is right and slow. The others are the bodies that a test gives.
KERNEL = """
__kernel void k(__global {out} *y, __global float *x{more}) {{
  const int i = get_global_id(0);
  if (variant == 0) for (volatile int spin = 0; spin < 2000; spin++) {{}}
{bodies}
}}
"""
RELU = "y[i] = fmax(x[i], 0.f);"
POISONS = ("high-poison", "low-poison")
slow = pytest.mark.slow


def source(*bodies, out="float", more=""):
    text = "".join(f"#if variant == {n}\n{body}\n#endif\n" for n, body in enumerate(bodies))
    return KERNEL.format(out=out, more=more, bodies=text)


def job(folder, *bodies, reference=None, x="", y="", out="float", top=""):
    (folder / "k.cl").write_text(source(*bodies, out=out))
    (folder / "reference.py").write_text(f"import numpy as np\ndef f(x): return {reference}")
    (folder / "job.toml").write_text(f"""
        kernel = "k"
        source = "k.cl"
        size = {SIZE}
        {top}
        {'reference = "reference.py:f"' if reference else ""}
        parameters = {{block_size_x = [32], variant = {list(range(len(bodies)))}}}
        arguments = [
          {{name = "y", shape = [{SIZE}], role = "output"{y}}},
          {{name = "x", shape = [{SIZE}]{x}}},
        ]
    """)
    return folder / "job.toml"


def outcome(workload, **settings):
    result = tiletune.tune(workload, sampler="exhaustive", **settings)
    trials = sorted(result.trials, key=lambda each: each.config["variant"])
    return result, [each.status.value for each in trials]


@slow
def test_with_no_reference_an_unwritten_or_added_to_output_is_wrong(folder):
    bodies = RELU, "if (x[i] > 0) y[i] = x[i];", "y[i] += fmax(x[i], 0.f);", RELU
    result, statuses = outcome(job(folder, *bodies, x=', fill = "sin(i)"'))
    assert statuses == ["ok", "wrong_result", "wrong_result", "ok"]
    assert result.checks.launches >= 48
    assert (result.checks.bitwise_identical, result.checks.other_inputs) == (True, POISONS)
    assert tiletune.best()[0].verdict.checks == result.checks


@slow
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("if (i > 7) y[i] = 0;", "if (i > 8) y[i] = 0;"),
        ("if (i > 7) y[i] = 0;", "y[i] = i > 7 ? 0 : 1;"),
        ("y[i] += x[i];", "y[i] += 2 * x[i];"),
        ("if (i % 2) { y[i - 1] = y[i] + x[i]; y[i] = 1; }", "y[i] = 1;"),
        ("y[i] = fmax(y[i], x[i] * x[i]);", "y[i] = 1;"),
    ],
    ids=["border", "border overwritten", "accumulates", "reads before it overwrites", "maximum"],
)
def test_a_default_may_leave_or_read_part_of_its_output(folder, right, wrong):
    assert outcome(job(folder, right, wrong, right))[1] == ["ok", "wrong_result", "ok"]


@slow
@pytest.mark.parametrize("reference", ["x", None])
def test_an_output_that_swallows_nan_is_poisoned_with_extremes(folder, reference):
    bodies = "y[i] = x[i];", "y[i] = fmax(y[i], x[i]);", "y[i] = fmin(y[i], x[i]);"
    path = job(folder, *bodies, reference=reference, x=', fill = "sin(i)"')
    assert outcome(path)[1] == ["ok", "wrong_result", "wrong_result"]


@slow
def test_an_integer_output_is_poisoned_too(folder):
    bodies = "y[i] = x[i] > 0.5f;", "if (x[i] > 0.5f) y[i] = 1;"
    assert outcome(job(folder, *bodies, out="int", y=', dtype = "i32"'))[1][1] == "wrong_result"


@slow
@pytest.mark.parametrize(
    ("body", "reference", "words"),
    [
        ("", None, "never writes its output 'y'"),
        ("y[i] = sqrt(-1 - x[i]);", None, "fills its output 'y' with NaN"),
        ("y[i] = NAN;", "x * np.nan", "The expected 'y' is only NaN"),
    ],
)
def test_a_baseline_that_says_nothing_gives_no_winner(folder, body, reference, words):
    finished = call("tune", job(folder, body, body, reference=reference))
    assert finished.returncode == 2
    assert words in finished.stderr


@slow
def test_a_default_that_leaves_its_in_place_array_alone_is_no_baseline(folder):
    arrays = {name: np.ones(SIZE, np.float32) for name in "yx"}
    parameters = {"block_size_x": [32], "variant": [0]}
    kernel = tiletune.Kernel(
        "k", source(""), parameters=parameters, size=SIZE, arguments=arrays, in_place=["y"]
    )
    with pytest.raises(tiletune.InputError, match="does not change 'y'"):
        tiletune.tune(kernel)


@slow
@pytest.mark.parametrize("reference", ["np.maximum(x, 0)", None])
def test_made_up_inputs_come_with_both_signs(folder, reference):
    result, statuses = outcome(job(folder, RELU, "y[i] = x[i];", RELU, reference=reference))
    assert statuses == ["ok", "wrong_result", "ok"]
    assert result.checks.other_inputs == ("wide-range", "negative", *POISONS)


@slow
@pytest.mark.parametrize(
    ("bodies", "reference", "reason"),
    [
        (["y[i] = sqrt(x[i]);", "y[i] = sqrt(fabs(x[i]));"], "np.sqrt(x)", "The reference fails"),
        (["y[i] = sqrt(x[i]);", "y[i] = sqrt(fabs(x[i]));"], None, "'y' is not finite"),
        (["y[i] = x[i];", "y[i] = x[i] + 0;"], "np.abs(x)", "wrong on them. In 'y', 512 of 512"),
        (["y[i] = x[x[i] < 0 ? 1L << 40 : i];", "y[i] = x[i];"], None, "crashes"),
        (["y[x[i] < 0 ? -1 : i] = x[i];", "y[i] = x[i];"], None, "writes astray"),
        (["y[x[i] < 0 ? -1 : i] = x[i];", "y[x[i] < 0 ? -2 : i] = x[i];"], "x", "write astray"),
    ],
    ids=[
        "NaN expected",
        "NaN made",
        "all wrong",
        "baseline crashes",
        "baseline strays",
        "all stray",
    ],
)
def test_a_kernel_for_positive_numbers_keeps_working(folder, bodies, reference, reason):
    result, statuses = outcome(job(folder, *bodies, reference=reference))
    assert (statuses, result.checks.other_inputs) == (["ok", "ok"], POISONS)
    assert [*result.checks.skipped_inputs] == ["wide-range", "signed", "negative"]
    assert reason in str(result).partition("skipped:  the negative inputs.")[2]
    assert tiletune.best()[0].verdict.checks == result.checks


@slow
@pytest.mark.parametrize(
    "default",
    ["y[i] = 2;", "y[i] = x[i];", "y[x[i] < 0 ? -1 : i] = x[i];", "not C"],
    ids=["always wrong", "wrong if negative", "strays if negative", "does not build"],
)
def test_a_set_of_inputs_counts_if_any_config_passes_it(folder, default):
    slowly = "for (volatile int spin = 0; spin < 2000; spin++) {}" + RELU
    result, statuses = outcome(
        job(folder, default, "y[i] = x[i];", slowly, reference="x * (x > 0)")
    )
    assert [each == "ok" for each in statuses] == [False, False, True]
    assert result.checks.other_inputs == ("wide-range", "negative", *POISONS)
    assert not result.checks.skipped_inputs


@slow
def test_the_only_config_that_passes_a_set_is_found_outside_the_finals(folder):
    slowly = "for (volatile int spin = 0; spin < 20000; spin++) {}" + RELU
    quick = [f"y[i] = x[i] > 1e{power}f ? 0 : x[i];" for power in (5, 6, 7)]
    result, statuses = outcome(job(folder, "y[i] = 2;", *quick, slowly, reference="x * (x > 0)"))
    assert (statuses, result.best.config["variant"]) == (["wrong_result"] * 4 + ["ok"], 4)


@slow
def test_with_no_reference_a_tie_against_the_default_is_a_doubt(folder):
    result, statuses = outcome(job(folder, "y[i] = x[i] / 2;", RELU))
    assert statuses == ["ok", "wrong_result"]
    assert "doubt:    1 of the 2 configs that ran disagree" in result.summary
    assert "the default may be the wrong one" in result.doubt


@slow
def test_a_stray_read_that_a_maximum_swallows_is_caught(folder):
    right = f"y[i] = fmax(x[i], x[min(i + 1, {SIZE - 1})]);"
    bodies = right, "y[i] = fmax(x[i], x[i + 1]);", right
    path = job(folder, *bodies, reference="np.maximum(x, np.append(x[1:], x[-1]))")
    assert outcome(path)[1] == ["ok", "wrong_result", "ok"]


@slow
@pytest.mark.parametrize(
    ("dtype", "right", "narrow"), [("u8", "uchar", "char"), ("i32", "int", "short")]
)
def test_made_up_integers_show_a_type_that_is_too_narrow(folder, dtype, right, narrow):
    bodies = "y[i] = x[i];", f"y[i] = ({narrow})x[i];"
    path = job(folder, *bodies, reference="x", x=f', dtype = "{dtype}"')
    (folder / "k.cl").write_text(source(*bodies).replace("float *x", f"{right} *x"))
    result, statuses = outcome(path)
    assert statuses == ["ok", "wrong_result"]
    assert "large-integer" in result.checks.other_inputs


@slow
def test_a_fill_that_the_user_chose_stays_and_is_another_problem(folder):
    bodies = RELU, "y[i] = x[i];"
    assert outcome(job(folder, *bodies))[1] == ["ok", "wrong_result"]
    assert outcome(job(folder, *bodies, x=', fill = "random-positive"'))[1] == ["ok", "ok"]


@slow
def test_a_reference_that_changes_only_for_negative_numbers_is_noticed(folder):
    bodies = RELU, "y[i] = x[i];"
    assert outcome(job(folder, *bodies, reference="x"))[1] == ["wrong_result", "ok"]
    assert outcome(job(folder, *bodies, reference="np.maximum(x, 0)"))[1] == ["ok", "wrong_result"]


def now_and_then(fault):
    """Variant 1 has its fault in one launch of five, as the CPU's cycle counter decides."""
    is_unlucky = "((uint)__builtin_readcyclecounter() * 2654435761u >> 16) % 5 == 0"
    text = source("y[i] = 2 * x[i];", f"y[i] = 2 * x[i]; if (i == 0 && {is_unlucky}) {{ {fault} }}")
    x = np.arange(1, SIZE + 1, dtype=np.float32)
    return tiletune.Kernel(
        "k",
        text,
        parameters={"block_size_x": [32], "variant": [0, 1]},
        size=SIZE,
        arguments={"y": np.zeros_like(x), "x": x},
        outputs=["y"],
        reference=lambda x: 2 * x,
    )


@pytest.mark.parametrize(
    "fault",
    [
        "y[0] = 0;",
        pytest.param(f"y[{SIZE}] = 0;", marks=slow),
        pytest.param("x[0] = nextafter(x[0], 2.f);", marks=slow),
    ],
)
def test_a_kernel_that_is_wrong_now_and_then_never_wins(folder, fault):
    result, statuses = outcome(now_and_then(fault))
    # So many launches would catch a fault in one launch of ten 99 times in 100.
    assert 0.9**result.checks.launches < 0.01
    assert (result.best.config["variant"], statuses) == (0, ["ok", "wrong_result"])


@slow
def test_launches_that_differ_within_the_tolerance_are_said_to(folder):
    result, _ = outcome(now_and_then("y[0] = nextafter(y[0], 0.f);"))
    assert (result.best.config["variant"], result.checks.bitwise_identical) == (1, False)


@slow
def test_static_local_memory_is_held_against_the_targets_limit(folder):
    body = "__local float s[{}]; s[i] = x[i]; barrier(CLK_LOCAL_MEM_FENCE); y[i] = s[i];"
    result, statuses = outcome(job(folder, body.format(SIZE), body.format(1 << 17), reference="x"))
    assert statuses == ["ok", "compile_failed"]
    assert "max_shared_memory: a workgroup uses 524,288 bytes" in result.trials[1].log


@slow
@pytest.mark.parametrize("is_right", [True, False])
def test_a_winner_that_was_stored_without_checks_gets_them(folder, is_right):
    path = job(folder, RELU, RELU if is_right else "y[i] = x[i];")
    before, _ = outcome(path)
    fast = json.dumps({"block_size_x": 32, "variant": 1})
    with sqlite3.connect("tiletune.db") as database:
        database.execute("UPDATE trials SET status = 'ok', time_ms = coalesce(time_ms, 1e-3)")

    trials = SimpleNamespace(trials=tiletune.trials(), ranking=Ranking())
    with sqlite3.connect("tiletune.db") as database:
        database.execute(
            "UPDATE verdicts SET checks = NULL, best_ms = 1e-3, best_config = ?, basis = ?",
            (fast, basis_of(trials, before.default.config)),
        )
    as_of_revision_0005("tiletune.db")
    after, statuses = outcome(path)
    assert (after.measured, after.best.config["variant"]) == (0, int(is_right))
    assert after.best.time_ms != 1e-3
    assert statuses[1] == ("ok" if is_right else "wrong_result")
    assert after.checks.launches >= 48


@slow
@pytest.mark.parametrize(
    ("operation", "shape", "dtype"),
    [
        ("reduction", "1100x1024", "f32"),
        ("reduction", "33x70000", "f16"),
        ("matmul", "3x33x65x40", "f16"),
    ],
)
def test_built_in_sums_meet_rows_of_every_scale(folder, operation, shape, dtype):
    result = tiletune.tune(operation, shape=shape, dtype=dtype, budget=3)
    assert {each.status for each in result.trials} == {"ok"}
    assert result.checks.other_inputs == ("wide-range",)
