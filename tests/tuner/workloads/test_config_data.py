"""Checks and arguments that depend on the config, pipelines, and `launch`."""

import runpy
from contextlib import nullcontext
from types import ModuleType

import numpy as np
import pytest

import tiletune
from tests.command import call, call_json
from tests.conftest import ROOT
from tiletune.backends import load_backend
from tiletune.spaces.config_data import ConfigData
from tiletune.spaces.symbols import UntraceableError, extents
from tiletune.spaces.targets import find_target
from tiletune.workloads.loading import load_workloads

X = np.arange(64, dtype=np.float32)
# With `bug` 1 the last part is never written, and with 2 an element is lost.
PARTS = """
__kernel void parts(__global float *part, __global const float *x) {
  float total = 0;
  for (int i = get_global_id(0); i < 64 - (bug == 2); i += groups) total += x[i];
  if (bug != 1 || get_global_id(0) < groups - 1) part[get_global_id(0)] = total;
}
__kernel void add(__global float *total, __global const float *part, const int count) {
  for (int i = 0; i < count; ++i) *total += part[i];
}"""
CONFIGS = {"parameters": {"groups": [2, 8], "bug": [0, 1, 2]}, "rules": ["groups == 8 or not bug"]}
STATUSES = {(2, 0): "ok", (8, 0): "ok", (8, 1): "wrong_result", (8, 2): "wrong_result"}


def parts(**fields):
    arguments = {"part": np.zeros(8, np.float32), "x": X}
    usual = CONFIGS | {
        "grid": "groups",
        "workgroup": 1,
        "arguments": arguments,
        "outputs": ["part"],
    }
    return tiletune.Kernel("parts", fields.pop("source", PARTS), **usual | fields)


def adds_up(part, x, groups):
    return part[:groups].sum() == x.sum()


def statuses(trials):
    return {(each.config["groups"], each.config["bug"]): each.status for each in trials}


def program(kernel):
    (workload,) = load_workloads(kernel)
    return load_backend("opencl").program(workload, find_target("gfx942"), None)


def trial_hash(kernel, groups=2):
    built = program(kernel)
    return built.source_hash, built.plan_hash({"groups": groups, "bug": 0})


@pytest.mark.slow
@pytest.mark.parametrize(
    "check",
    [
        {"verify": adds_up},
        {
            "arguments": {"part": lambda groups: np.empty(groups, np.float32), "x": X},
            "reference": lambda x, groups: x.reshape(-1, groups).sum(axis=0),
        },
    ],
    ids=["verify", "reference"],
)
def test_right_configs_pass_and_wrong_ones_do_not(check, folder):
    kernel = parts(**check)
    assert statuses(tiletune.tune(kernel).trials) == STATUSES
    assert tiletune.tune(parts(**check)).measured == 0
    assert tiletune.export(format="python", workload=kernel).entries == 1


@pytest.mark.slow
def test_a_majority_against_the_default_is_reported_with_its_cause(folder, caplog):
    # Unlike partial sums, partial maxima have no total to be recognised by.
    maxima = PARTS.replace("total += x[i]", "total = fmax(total, x[i])")
    configs = {"groups": [2, 4, 8], "bug": [0]}
    kernel = parts(source=maxima, parameters=configs, outputs=[], in_place=["part"])
    cause = "2 of the 3 configs that ran disagree with the default config"
    result = tiletune.tune(kernel)
    assert cause in result.summary
    assert "seems to depend on groups" in result.doubt
    for show in (tiletune.best, tiletune.export):
        caplog.clear()
        show()
        assert cause in caplog.text


JOB = """
kernel = "sum"
source = ["parts.cl", "add.cl"]
verify = "checks.py:adds_up"
rules = ["groups == 8 or not bug"]
workgroup = 1
parameters = {groups = [2, 8], bug = [0, 1, 2]}
arguments = [
  {name = "total", shape = 1, role = "in_place"},
  {name = "part", scratch_bytes = "4 * groups"},
  {name = "x", shape = 64},
  {name = "count", value = "groups", dtype = "i32"},
]
steps = [
  {kernel = "parts", arguments = ["part", "x"], grid = "groups"},
  {kernel = "add", arguments = ["total", "part", "count"], grid = 1, times = 2},
]
"""


@pytest.fixture
def job(folder):
    first, second = PARTS.split("}\n__kernel")
    (folder / "parts.cl").write_text(first + "}")
    (folder / "add.cl").write_text("__kernel" + second)
    (folder / "checks.py").write_text(
        "import numpy as np\ndef adds_up(total, x):\n"
        "    np.testing.assert_allclose(total, 2 * x.sum(), atol=1e-5 * abs(x).sum())\n"
    )
    (folder / "job.toml").write_text(JOB)
    return folder / "job.toml"


@pytest.mark.slow
def test_a_job_files_pipeline_is_verified_at_its_end_and_exported_whole(job):
    result = call_json("tune", job)
    assert statuses(tiletune.trials()) == STATUSES
    assert "wide-range" in result["checks"]["other_inputs"]
    assert call("export", "--format", "python", "-o", "defaults.py").returncode == 0
    launches = runpy.run_path("defaults.py")["plan"]("sum", ()).launches
    assert [each.kernel for each in launches] == ["parts", "add", "add"]
    assert launches[0].arguments[0] == ("scratch", "part", 4 * result["best"]["config"]["groups"])


def test_each_step_has_its_own_limits(job):
    job.write_text(JOB.replace("grid = 1,", 'grid = 1, workgroup = "256 * groups",'))
    broken = tiletune.check(job, "groups=8", target="gfx942").violations
    assert [each.rule for each in broken] == ["max_threads_in_step_2"]


def test_a_job_files_shapes_and_dtypes_may_read_parameters(folder):
    (folder / "k.cl").write_text("__kernel void k(__global T *y, __global T *x, __global T *p) {}")
    (folder / "ref.py").write_text("def first(x, pad):\n    return x[:-pad]\n")
    (folder / "job.toml").write_text(
        'kernel = "k"\nsource = "k.cl"\ngrid = 1\nworkgroup = 1\nreference = "ref.py:first"\n'
        'parameters = {T = ["float", "double"], pad = [1, 4]}\n'
        'arguments = [{name = "y", shape = 4, dtype = "T", role = "output"},\n'
        '  {name = "x", shape = "4 + pad", dtype = "T"}, {name = "p", null = true}]\n'
    )
    recipe = program(folder / "job.toml").recipe({"T": "double", "pad": 4})
    own = recipe.data.own
    assert [(e.name, e.shape, e.dtype) for e in own.buffers] == [
        ("y", (4,), "f8"),
        ("x", (8,), "f8"),
    ]
    np.testing.assert_array_equal(own.case.expected["y"].values, own.case.inputs["x"][:4])
    assert recipe.plan.launches[0].arguments == ("y", "x", None)


def test_results_are_reused_only_while_verify_and_what_it_reads_stay_the_same():
    def within(limit, values):
        return parts(verify=lambda part: all(abs(each) < limit + values[0] for each in part))

    def renamed(part, x, groups):
        # A comment changes nothing.
        return part[:groups].sum() == x.sum()

    assert trial_hash(parts(verify=adds_up)) == trial_hash(parts(verify=renamed))
    assert trial_hash(within(1, X)) == trial_hash(within(1, X.copy()))
    changed = [within(1, X), within(2, X), within(1, X + 1), parts(verify=adds_up)]
    assert len(set(map(trial_hash, changed))) == 4


def test_a_helper_in_another_module_counts_as_part_of_verify(folder, monkeypatch):
    def imports_late(part):
        import late_checks

        return late_checks.close(part)

    monkeypatch.syspath_prepend(folder)
    hashes = set()
    for limit in (0.1, 0.2):
        text = f"def close(part):\n    return abs(part[0] - 1) < {limit}\n"
        (folder / "late_checks.py").write_text(text)
        checks = ModuleType("checks")
        checks.__file__ = str(folder / "checks.py")
        exec(text, vars(checks))
        early = parts(verify=eval("lambda part: checks.close(part)", {"checks": checks}))
        hashes |= {trial_hash(early), trial_hash(parts(verify=imports_late))}
    assert len(hashes) == 4


def test_a_verify_that_says_true_refuses_by_saying_nothing():
    def says_true(part):
        if part[0] == 1:
            return True
        return None

    def asserts(part):
        np.testing.assert_allclose(part[0], 1, equal_nan=True)

    for verify in (says_true, asserts):
        judge = program(parts(verify=verify)).workload.judge({"groups": 2, "bug": 0})
        assert judge(lambda _: X + 1, ConfigData()).fault is None
        assert "verify refuses" in judge(lambda _: X, ConfigData()).fault


@pytest.mark.parametrize(
    ("nbytes", "is_traced"),
    [
        (lambda n: 4 * -(-n // 1024), False),
        (lambda n: f"groups * {-(-n // 1024)}", False),
        (lambda n: "groups * ceil(problem_size[0] / 1024)", True),
    ],
)
def test_scratch_that_python_sizes_is_exported_only_at_the_tuned_shapes(nbytes, is_traced):
    def arguments(n):
        return {"part": np.zeros(8, np.float32), "x": tiletune.Scratch(nbytes(n))}

    (workload,) = load_workloads(parts(size=1000, arguments=arguments))
    with nullcontext() if is_traced else pytest.raises(UntraceableError):
        assert workload.with_symbols(extents(1)) is not workload


def test_a_change_for_one_config_is_seen():
    def scaled(factor):
        return parts(reference=lambda x, groups: x[:8] * (factor if groups == 8 else 1))

    assert trial_hash(scaled(1), 2) == trial_hash(scaled(2), 2)
    assert trial_hash(scaled(1), 8) != trial_hash(scaled(2), 8)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"verify": lambda part: None}, "verify accepts the arrays as they are before the launch"),
        ({"verify": lambda part: "wrong"}, "must return True or False"),
        ({"verify": lambda parts: False}, "Did you mean 'part'"),
        ({"verify": lambda part: part.summ()}, "verify fails: AttributeError"),
        ({"verify": adds_up, "rules": ["error < 1"]}, "needs a `reference` or `expected`"),
        (
            {"arguments": {"part": lambda groups: np.ones(groups, "f4"), "x": X}},
            "cannot be compared",
        ),
        ({"steps": [tiletune.Step("parts", ["prat"])]}, "The step parts: Unknown argument 'prat'"),
        ({"steps": [tiletune.Step("parts", times="groups - 2")]}, "must make 1 to 1,000 launches"),
        ({"steps": [tiletune.Step("parts", times=10**12)]}, "must make 1 to 1,000 launches"),
        ({"steps": ["parts"]}, r"steps\[0\]: Expected a tiletune.Step"),
        ({"steps": [tiletune.Step("a; b")]}, "is not the name of a kernel"),
        ({"flags": lambda groups: groups}, "flags is text or a list"),
        ({"source": lambda groups: groups}, "Expected text, a path or a list"),
    ],
)
def test_mistakes_are_named_before_anything_is_built(fields, message):
    with pytest.raises(tiletune.InputError, match=message):
        program(parts(**fields)).problem_loader("warm")


@pytest.mark.parametrize(
    ("output", "fault"),
    [(X[:8] + 0.007, None), (X[:8] + 0.7, "Its error is 0.1"), (X[:8] * np.nan, "is not finite")],
)
def test_a_rule_on_the_error_takes_the_place_of_the_tolerance(output, fault):
    built = program(parts(expected={"part": X[:8]}, rules=["error < 0.01 * groups"]))
    assert not built.workload.case().expected
    judgement = built.workload.judge(built.default)(
        lambda _: output, built.recipe(built.default).data
    )
    if fault:
        assert fault in judgement.fault
    else:
        assert (judgement.fault, judgement.metrics) == (None, {"error": pytest.approx(1e-3, 1e-3)})


@pytest.mark.slow
def test_the_precision_example_stores_errors_and_refuses_half(folder, capsys):
    trials = runpy.run_path(str(ROOT / "examples/precision.py"))["result"].trials
    by_type = {each.config["storage"]: each for each in trials}
    assert [by_type[each].status for each in ("double", "float")] == ["ok", "ok"]
    assert 0 < by_type["float"].metrics["error"] < 1e-6
    assert "against accurate: error < 1e-5" in by_type["half"].log


@pytest.mark.slow
def test_the_examples_of_sums(folder, capsys):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.argv", ["example"])
        for name in ("partial", "two_pass"):
            found = runpy.run_path(str(ROOT / f"examples/sums/{name}.py"))
    printed = capsys.readouterr().out
    assert printed.count("4 (4 ok)") == 2
    assert float(printed.split()[-1]) == pytest.approx(found["x"].sum(dtype=float), rel=1e-6)


@pytest.mark.slow
def test_unchecked_results_say_so_wherever_they_go(job):
    job.write_text(JOB.replace("[0, 1, 2]", "[2]"))
    tuned = call("tune", job, "--no-check")
    assert "1 (1 ok)" in tuned.stdout
    assert "right in" not in tuned.stdout
    pages = [
        tiletune.export(format=each).text for each in ("json", "python", "c-header", "csv", "t4")
    ]
    for text in (tuned.stdout, call("best").stdout, tiletune.report(), *pages):
        assert "unchecked" in text


@pytest.mark.slow
def test_launch_runs_any_legal_config_and_can_give_the_reference(folder):
    naive = parts(parameters={"groups": [8], "bug": [0, 2]})
    expected = tiletune.launch(naive)
    np.testing.assert_array_equal(expected["part"], X.reshape(8, 8).sum(axis=0))
    assert tiletune.launch(naive, "bug=2")["part"].sum() == X[:-1].sum()
    with pytest.raises(tiletune.NoResultError, match="groups"):
        tiletune.launch(naive, {"groups": 3})
    with pytest.raises(tiletune.NoResultError, match="wrote past the end of 'part'"):
        tiletune.launch(parts(arguments={"part": np.zeros(1, np.float32), "x": X}))
    assert not list(folder.iterdir())
