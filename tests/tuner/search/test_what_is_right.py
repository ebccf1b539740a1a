"""Kernels that one magnitude for a whole output, or one set of inputs, would judge wrongly."""

import numpy as np
import pytest

import tiletune
from tests.tuner.search.test_checks import POISONS, SIZE, job, outcome
from tiletune.backends.native.storage import ON_DEVICE_BYTES

F32 = np.float32
OK, WRONG = "ok", "wrong_result"
TYPES = {"f": "float", "c": "float2", "i": "int"}
pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.slow]


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, F32)


def kernel(*bodies, size=SIZE, outputs=("y",), **fields):
    """Variant 0 is the default. The arrays are the fields that are arrays."""
    arrays = {name: each for name, each in fields.items() if isinstance(each, np.ndarray)}
    declared = ", ".join(f"__global {TYPES[e.dtype.kind]} *{n}" for n, e in arrays.items())
    text = "".join(f"#if variant == {n}\n{body}\n#endif\n" for n, body in enumerate(bodies))
    return tiletune.Kernel(
        "k",
        f"__kernel void k({declared}) {{ const int i = get_global_id(0);\n{text}}}",
        parameters={"block_size_x": [32], "variant": list(range(len(bodies)))},
        size=size,
        arguments=arrays,
        outputs=outputs,
        **{name: each for name, each in fields.items() if name not in arrays},
    )


def zeros(*shape, dtype=F32):
    return np.zeros(shape or SIZE, dtype)


def mismatch_of(result, variant):
    return next(each.mismatch for each in result.trials if each.config["variant"] == variant)


@pytest.fixture(params=["reference", "default"])
def answer(request):
    """Gives a kernel its reference, or leaves it to the default config."""
    return lambda function: {"reference": function} if request.param == "reference" else {}


def test_a_small_step_that_is_not_taken_is_wrong(answer):
    arrays = {"t": 324 + uniform(SIZE), "p": uniform(SIZE, seed=1)}
    step = answer(lambda t, p: t + p / 100.0)
    bodies = "t[i] += 0.01f * p[i];", "", "t[i] += p[i] / 100;"
    result, statuses = outcome(kernel(*bodies, **arrays, outputs=(), in_place=["t"], **step))
    assert (statuses, mismatch_of(result, 1).inputs) == ([OK, WRONG, OK], "")


def test_a_small_field_beside_large_ones_is_checked(answer):
    x = uniform(SIZE // 4, 4) * F32([1e3, 1e3, 1e3, 1e-2])
    bodies = "y[i] = 2 * x[i];", "y[i] = i % 4 < 3 ? 2 * x[i] : 0;"
    result, statuses = outcome(kernel(*bodies, y=0 * x, x=x, **answer(lambda x: 2 * x)))
    worst = mismatch_of(result, 1)
    assert (statuses, worst.count, worst.total) == ([OK, WRONG], SIZE // 4, SIZE)
    assert (worst.place, worst.wanted) == ((x[:, 3].argmax(), 3), 2 * x[:, 3].max())


def test_a_mask_hides_no_error(answer):
    bodies = [f"y[i] = i % 4 ? -500 : x[i] * {factor}f;" for factor in (0.01, 0.016)]
    masked = answer(lambda x: np.where(np.arange(SIZE) % 4, -500, x / 100))
    assert outcome(kernel(*bodies, y=zeros(), x=uniform(SIZE), **masked))[1] == [OK, WRONG]


def test_a_transform_of_a_pure_tone_passes(answer):
    def summed(terms):
        return f"""float2 s = 0;
            for ({terms}) {{
              const float angle = -2 * M_PI_F * (i * k % {SIZE}) / {SIZE};
              s += x[k] * (float2)(cos(angle), sin(angle));
            }}
            y[i] = s;"""

    up, down = f"int k = 0; k < {SIZE}; ++k", f"int k = {SIZE} - 1; k >= 0; --k"
    bodies = summed(up), summed(down), summed(down.replace(">=", ">"))
    tone = np.cos(2 * np.pi * 7 * np.arange(SIZE) / SIZE).astype(F32)
    exact = answer(lambda x: np.fft.fft(x.astype(float)))
    tuned = kernel(*bodies, y=zeros(dtype=np.complex64), x=tone, **exact)
    assert outcome(tuned)[1] == [OK, OK, WRONG]


def test_an_output_that_is_compared_on_the_device_gets_the_same_tolerance(answer):
    size = ON_DEVICE_BYTES // 4
    bodies = [
        "y[i] = fma(3.3f, x[i], -b[i]);",
        "volatile float product = 3.3f * x[i]; y[i] = product - b[i];",
        "y[i] = fma(3.3f, x[i], -b[i]) + (i == 77777);",
    ]
    arrays = {"y": zeros(size), "x": 1e3 * uniform(size), "b": 1e3 * uniform(size, seed=1)}
    exact = answer(lambda x, b: F32(3.3) * x.astype(float) - b)
    result, statuses = outcome(kernel(*bodies, size=size, **arrays, **exact))
    worst = mismatch_of(result, 2)
    assert (statuses, worst.count, worst.place) == ([OK, OK, WRONG], 1, (77777,))


@pytest.mark.parametrize("given", ["reference", "expected", "nothing", "fixed"])
def test_arrays_from_python_meet_both_signs_unless_they_are_fixed(given):
    x = uniform(SIZE)
    fields = {
        "reference": {"reference": lambda x: abs(x)},
        "expected": {"expected": {"y": x}},
        "nothing": {},
        "fixed": {"fixed_inputs": ["x"]},
    }
    bodies = "y[i] = fabs(x[i]);", "y[i] = x[i];"
    result, statuses = outcome(kernel(*bodies, y=zeros(), x=x, **fields[given]))
    assert statuses == [OK, OK if given == "fixed" else WRONG]
    assert given == "fixed" or mismatch_of(result, 1).inputs == "wide-range"


def test_verify_meets_negative_numbers_and_none_that_cancel():
    bodies = "y[i] = fabs(x[i]);", "y[i] = x[i];"
    tuned = kernel(*bodies, y=zeros(), x=uniform(SIZE), verify=lambda y, x: y == abs(x))
    result, statuses = outcome(tuned)
    assert (statuses, result.checks.other_inputs) == ([OK, WRONG], ("negative", *POISONS))


@pytest.mark.parametrize(
    ("bodies", "other"),
    [
        (("y[i] = fmax(b[i], b[i / 2]);", "y[i] = b[i];"), np.sort(uniform(SIZE))),
        (("y[i] = b[i];", "y[i] = i % 2 ? b[i] : 0;"), uniform(SIZE) * (np.arange(SIZE) % 2)),
        (("y[i] = b[i] > 0 ? x[i] : 0;", "y[i] = b[i] * x[i];"), uniform(SIZE, seed=1).round()),
        (("y[i] = x[i] * x[i];", "y[i] = b[i];"), uniform(SIZE) ** 2),
    ],
    ids=["sorted", "padded", "a mask", "computed beforehand"],
)
def test_a_config_may_count_on_the_structure_of_supplied_arrays(bodies, other):
    arrays = {"x": uniform(SIZE)} if "x[i]" in bodies[0] else {}
    assert outcome(kernel(*bodies, y=zeros(), b=F32(other), **arrays))[1] == [OK, OK]


def test_an_array_that_began_as_zeros_is_tried_from_other_contents(answer):
    bodies = "y[i] += x[i];", "y[i] = x[i];"
    fields = {"outputs": (), "in_place": ["y"], **answer(lambda y, x: y + x)}
    result, statuses = outcome(kernel(*bodies, y=zeros(), x=uniform(SIZE), **fields))
    assert (statuses, mismatch_of(result, 1).inputs) == ([OK, WRONG], "nonzero-start")


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("blind", ["idle", "infinite"])
def test_a_check_that_cannot_tell_moves_to_other_data_or_says_so(blind, is_fixed):
    fields = {"fixed_inputs": ["y", "x"] * is_fixed, "outputs": (), "in_place": ["y"]}
    x = uniform(SIZE)
    x[0] = np.inf if blind == "infinite" else 1e-9
    bodies = "y[i] += x[0];", "" if blind == "idle" else "y[i] += 2 * x[0];"
    tuned = kernel(*bodies, y=1 + uniform(SIZE), x=x, reference=lambda y, x: y + x[0], **fields)
    result, statuses = outcome(tuned)
    assert statuses == [OK, OK if is_fixed else WRONG]
    reason = "does nothing" if blind == "idle" else "mostly NaN or infinite"
    assert (reason in str(result), reason in tiletune.best()[0].unchecked) == (is_fixed, is_fixed)


def test_each_output_may_have_its_own_tolerance():
    bodies = [
        f"y[i] = x[i] + {a}f; z[i] = x[i] + {b}f;"
        for a, b in ((0.0, 0.0), (0.01, 0.0), (0.0, 0.01))
    ]
    arrays = {"y": zeros(), "z": zeros(), "x": uniform(SIZE)}
    assert outcome(kernel(*bodies, **arrays, outputs=["y", "z"], atol={"y": 0.02}))[1] == [
        OK,
        OK,
        WRONG,
    ]
    with pytest.raises(tiletune.InputError, match="output in atol: 'x'"):
        tiletune.tune(kernel(*bodies, **arrays, atol={"x": 0.02}))


@pytest.mark.parametrize(("limit", "status"), [(0.02, OK), (0.002, WRONG)])
def test_a_job_file_names_the_output_of_a_tolerance(folder, limit, status):
    bodies = "y[i] = x[i];", "y[i] = 1.01f * x[i];"
    path = job(folder, *bodies, reference="x", top=f"rtol = {{ y = {limit} }}")
    assert outcome(path)[1] == [OK, status]


@pytest.mark.parametrize(("rest", "is_rounding"), [("0", False), ("1.005f * x[i]", True)])
def test_the_doubt_goes_by_the_worst_element_and_not_the_first(rest, is_rounding):
    wrong = f"y[i] = i ? {rest} : 1.005f * x[i];"
    result, _ = outcome(kernel("y[i] = x[i];", wrong, wrong, y=zeros(), x=1 + uniform(SIZE)))
    assert ("looks like rounding" in result.doubt) == is_rounding


@pytest.mark.parametrize(
    ("default", "agreeing"),
    [("y[i] = i % 2 ? NAN : x[i];", 1), ("if (i % 2) y[i] = x[i];", 2)],
    ids=["NaN", "unwritten"],
)
def test_a_default_that_the_evidence_shows_wrong_does_not_win(default, agreeing):
    tuned = kernel(default, *["y[i] = x[i];"] * agreeing, y=zeros(), x=uniform(SIZE))
    result, statuses = outcome(tuned)
    assert statuses == [WRONG, *[OK] * agreeing]
    assert [each.verdict.best_config for each in tiletune.best()] == [result.best.config]
    assert outcome(tuned)[0].measured == 0


def test_one_config_against_a_default_with_a_border_raises_a_doubt():
    bodies = "if (i) y[i] = x[i];", "y[i] = x[i];"
    result, statuses = outcome(kernel(*bodies, y=zeros(), x=uniform(SIZE)))
    assert statuses == [OK, WRONG]
    assert "leaves 1 of the 512 elements of 'y' unwritten" in result.doubt


def sums_of(width, terms=None):
    return f"""if (i < {SIZE // width}) {{
        float s = 0;
        for (int k = 0; k < {terms or width}; ++k) s += x[i * {width} + k];
        y[i] = s;
    }}"""


def test_partial_sums_are_checked_by_their_total():
    swapped = sums_of(16).replace("y[i] =", "y[i ^ 1] =")
    bodies = sums_of(16), sums_of(8), sums_of(64), sums_of(64, terms=63), swapped
    statuses = outcome(kernel(*bodies, y=zeros(SIZE // 8), x=uniform(SIZE)))[1]
    assert statuses == [OK, OK, OK, WRONG, WRONG]


def test_an_output_that_a_later_step_only_reads_is_scratch():
    source = """
    #define ARRAY __global float *
    #define ARGUMENTS ARRAY y, ARRAY staged, ARRAY z, ARRAY x
    __kernel void stage(ARGUMENTS) {
      const int i = get_global_id(0);
      staged[i ^ variant] = variant == 2 ? x[i] : 2 * x[i];
      z[i] = variant == 3 ? 0 : x[i];
    }
    __kernel void k(ARGUMENTS) { y[get_global_id(0)] = staged[get_global_id(0) ^ variant]; }"""
    tuned = tiletune.Kernel(
        "k",
        source,
        parameters={"block_size_x": [32], "variant": [0, 1, 2, 3]},
        size=SIZE,
        arguments={"y": zeros(), "staged": zeros(), "z": zeros(), "x": uniform(SIZE)},
        outputs=["y", "staged", "z"],
        steps=[tiletune.Step("stage"), tiletune.Step("k")],
    )
    assert outcome(tuned)[1] == [OK, OK, WRONG, WRONG]


def test_one_output_whose_step_is_within_the_tolerance_leaves_the_winner_unchecked():
    def reference(z, y, x):
        return {"z": z + x, "y": y * F32(1.0000005)}

    arrays = {name: uniform(SIZE) for name in "zyx"}
    fields = {"outputs": (), "in_place": ["z", "y"], "reference": reference}
    result, _ = outcome(
        kernel("z[i] += x[i]; y[i] *= 1.0000005f;", "z[i] += x[i];", **arrays, **fields)
    )
    assert "'y' is within the tolerance of its first contents" in result.checks.unchecked
