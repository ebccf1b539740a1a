"""TOML jobs and T1 files."""

import copy
import json
import shlex
import shutil

import numpy as np
import pytest

import tiletune
from tests.command import call, call_json
from tests.conftest import ROOT
from tests.samples import MODES, SIZE, TRAPS
from tiletune.spaces.targets import TARGETS
from tiletune.workloads.loading import load_workload

JOB = (ROOT / "examples/stencil/job.toml").read_text()
VECTOR = {"Type": "float", "MemoryType": "Vector", "Size": SIZE}
T1 = {
    "ConfigurationSpace": {
        "TuningParameters": [
            {"Name": "mode", "Type": "int", "Values": "[0, 1, 2, 3, 4, 9]"},
            {"Name": "threads", "Type": "uint", "Values": "[32]"},
        ]
    },
    "KernelSpecification": {
        "Language": "OpenCL",
        "KernelName": "twice",
        "KernelFile": "twice.cl",
        "GlobalSize": {"X": str(SIZE)},
        "LocalSize": {"X": "threads"},
        "Arguments": [
            VECTOR | {"Name": "out", "AccessType": "WriteOnly", "FillValue": 0},
            VECTOR
            | {
                "Name": "in",
                "AccessType": "ReadOnly",
                "FillType": "Generator",
                "DataSource": "i / 2",
            },
            {"Name": "n", "Type": "int32", "MemoryType": "Scalar", "FillValue": SIZE},
        ],
        "ReferenceArguments": [
            {
                "Name": "answer",
                "TargetName": "out",
                "FillType": "BinaryRaw",
                "DataSource": "out.bin",
            }
        ],
    },
}


@pytest.fixture
def job(folder):
    shutil.copytree(ROOT / "examples/stencil", folder / "stencil")
    return folder / "stencil/job.toml"


def write_t1(folder, change=lambda document, kernel: None):
    document = copy.deepcopy(T1)
    change(document, document["KernelSpecification"])
    (folder / "t1").mkdir()
    (folder / "t1/twice.cl").write_text(TRAPS)
    np.arange(SIZE, dtype=np.float32).tofile(folder / "t1/out.bin")
    (folder / "t1/job.json").write_text(json.dumps(document))
    return folder / "t1/job.json"


def test_the_stencil_example_tunes_resumes_exports_and_rebuilds(job, folder):
    first, again = (call_json("tune", job, "--shape", "200x67", "--budget", 3) for _ in range(2))
    assert [each["status"] for each in first["trials"]] == ["ok"] * 3
    assert (again["measured"], again["best"]) == (0, first["best"])
    assert call("export", "stencil/job.toml", "-o", "out.json").returncode == 0
    assert (
        tiletune.load_defaults("out.json").select("stencil", (200, 67)).config
        == first["best"]["config"]
    )
    assert call(*shlex.split(call_json("trial", 2)["rebuild"])[1:]).returncode == 0
    tile = first["trials"][1]["config"]["tile_x"]
    assert f"#define tile_x {tile}\n" in (folder / "trial-2/kernel.cl").read_text()


@pytest.mark.parametrize(
    "text",
    [
        JOB.replace("\n", "\r\n\r\n"),
        "\ufeff" + JOB,
        JOB.replace("[parameters]", "[Parameters]").replace("kernel =", "KERNEL ="),
    ],
    ids=["crlf", "mark", "case"],
)
def test_a_job_as_people_save_it(job, text):
    clean = call_json("space", job)
    job.write_bytes(text.encode())
    assert call_json("space", job) == clean


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            "grid_divisors",
            "grid_divisor",
            "Unknown key 'grid_divisor'. Did you mean 'grid_divisors'?",
        ),
        ('role = "output"', 'rol = "output"', "arguments[0]: Unknown key 'rol'"),
        ('kernel = "stencil"', "", "The key 'kernel' is missing"),
        ('kernel = "stencil"', "kernel = stencil", "not valid TOML"),
        ("tile_y = [1, 2, 4, 8]", "tile_y = []", "parameters.tile_y: A parameter has 1 to"),
        ("range(9)", "range(10**12)", "parameters.block_size_x: In"),
        (">= 8", ">= eight", "rules.enough_threads: In"),
        (
            '"i32", value = "width"',
            '"i32", value = 0.5',
            "width: 0.5 is no value of the type int32",
        ),
        ('"i32", value = "width"', '"i32"', "argument 'width': Give exactly one of"),
        ("stencil.cl", "other.cl", "source: Cannot read"),
        ("py:stencil", "py:stencl", "reference: Unknown function 'stencl'"),
        ("2048x1024", "2048", "expected widthxheight"),
        ("2048x1024", "2000000x1000000", "too large"),
    ],
)
def test_a_jobs_mistake_names_the_key_and_the_cause(job, old, new, cause):
    job.write_text(JOB.replace(old, new))
    finished = call("tune", job)
    assert finished.returncode == 2
    assert cause in finished.stderr
    assert "job.toml" in finished.stderr or cause == "too large"


def test_arrays_come_from_files_and_expressions(job):
    np.save(job.parent / "heat.npy", np.ones((4, 8), np.float16))
    text = JOB.replace('reference = "reference.py:stencil"', "").replace("2048x1024", "8x4")
    text = text.replace('role = "output"', 'role = "In_Place", fill = 7, expected = "i % width"')
    job.write_text(
        text.replace('shape = ["height", "width"], fill = "random"', 'file = "heat.npy"')
    )
    case = load_workload(job, None, None, None, "auto").case()
    assert (case.inputs["heat"].dtype, case.inputs["next"][3, 7]) == (np.float16, 7)
    assert case.expected["next"].values.tolist() == [list(range(8))] * 4


@pytest.mark.parametrize(
    ("name", "legal"), [("convolution", 4362), ("gemm", 116928), ("hotspot", 82984)]
)
def test_the_fields_spaces_have_their_exact_sizes(shared_data, name, legal):
    assert call_json("space", shared_data / f"formats/{name}.t1.json")["legal"] == legal


def test_kernel_tuners_dialect_gives_its_grid_sizes_and_constants(shared_data, folder):
    shutil.copy(shared_data / "formats/convolution.t1.json", folder)
    (folder / "convolution_milo.cu").write_text("__global__ void convolution_kernel() {}")
    workload = load_workload("convolution.t1.json", None, None, None, "auto").runnable()
    target = TARGETS["sm_90"]
    config = workload.default(target, "cuda") | {"block_size_x": 48, "tile_size_y": 2}
    (launch,) = workload.plan(config, target, "cuda").launches
    assert (launch.grid, launch.workgroup) == ((86, 128), (48, 16))
    assert launch.symbols == {"d_filter": "d_filter"}
    assert [each.shape for each in workload.buffers()] == [(4096**2,), (4110**2,), (225,)]


@pytest.mark.slow
def test_a_t1_job_gives_each_failure_its_status_and_finds_the_winner(folder):
    path = write_t1(folder, lambda document, _: document.update(Search={"Name": "Deterministic"}))
    result = call_json("tune", path, "--timeout", "8s")
    statuses = {each["config"]["mode"]: each["status"] for each in result["trials"]}
    assert statuses == {mode: MODES[mode] for mode in (0, 1, 2, 3, 4, 9)}
    assert result["best"]["config"] == {"mode": 9, "threads": 32}
    assert tiletune.runs()[0].sampler == "exhaustive"


@pytest.mark.slow
def test_a_t1_job_with_no_problem_size_tunes_and_exports(folder):
    def two_right_modes(document, _):
        document["ConfigurationSpace"]["TuningParameters"][0]["Values"] = "[0, 9]"

    best = tiletune.tune(write_t1(folder, two_right_modes)).best
    tiletune.export(format="json", output="defaults.json")
    assert tiletune.load_defaults("defaults.json").select("twice", ()).config == best.config


def test_a_t1_budget_applies_unless_one_is_given(folder):
    limit = [{"Type": "ConfigurationFraction", "BudgetValue": 0.5}]
    path = write_t1(folder, lambda document, _: document.update(Budget=limit))
    workload = load_workload(path, None, None, None, "auto")
    assert workload.preferred_settings({}) == {"budget": 3}
    assert workload.preferred_settings({"time": "1s"}) == {}


@pytest.mark.parametrize(
    ("method", "off_by", "passes"),
    [
        ("SideBySideComparison", 0.005, True),
        ("SideBySideComparison", 0.02, False),
        ("AbsoluteDifference", 0.005, False),
        ("SideBySideRelativeComparison", 0.005, False),
        ("SideBySideRelativeComparison", np.arange(SIZE) * 0.005, True),
    ],
)
def test_t1_validation_methods(folder, method, off_by, passes):
    how = {"ValidationMethod": method, "ValidationThreshold": 0.01}
    path = write_t1(folder, lambda _, kernel: kernel["ReferenceArguments"][0].update(how))
    expected = load_workload(path, None, None, None, "auto").runnable().case().expected["out"]
    assert (expected.mismatch(np.arange(SIZE) + off_by) is None) == passes


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda _, kernel: kernel.update(Language="Vulkan"), "Vulkan"),
        (lambda _, kernel: kernel.update(Profiling=True), "Profiling"),
        (lambda _, kernel: kernel.update(Textures=[]), "Textures"),
        (lambda _, kernel: kernel["Arguments"][1].update(FillType="Script"), "Script"),
        (lambda _, kernel: kernel["Arguments"][0].update(Type="custom"), "custom"),
        (lambda document, _: document.update(Search={"Name": "MCMC"}), "MCMC"),
        (lambda document, _: document.pop("KernelSpecification"), "KernelSpecification"),
    ],
)
def test_what_t1_has_and_we_lack_is_refused_by_name(folder, change, name):
    path = write_t1(folder, change)
    assert call_json("space", path)["legal"] == 6
    finished = call("tune", path)
    assert finished.returncode == 2
    assert name in finished.stderr
    assert "job.json" in finished.stderr
