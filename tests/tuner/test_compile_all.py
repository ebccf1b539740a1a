"""`compile --all`, with the real compilers."""

import csv
import io
import json
import signal
import subprocess

import numpy as np
import psutil
import pytest

import tiletune
from tests.command import COMMAND, call, call_json
from tiletune.api.compiling import first_error
from tiletune.backends.native.recipe import KernelRecipe
from tiletune.common.errors import MachineError

SOURCE = """
KERNEL void fill(GLOBAL float *y) {
#warning not the cause
#if mode == 1
#error mode is one
#elif mode == 2 && block_size_x == 32
  y[0] = missing;
#endif
  SHARED float kept[256];
  kept[THREAD] = y[THREAD];
  BARRIER;
  y[THREAD] = kept[255 - THREAD];
}
"""
WORDS = {
    "cuda": ("__global__", "", "__shared__", "threadIdx.x", "__syncthreads()"),
    "opencl": (
        "__kernel",
        "__global",
        "__local",
        "get_local_id(0)",
        "barrier(CLK_LOCAL_MEM_FENCE)",
    ),
}
SM_90 = ("--target", "sm_90")


def write_job(folder, language="cuda", modes="[0, 1, 2]", more=""):
    if language == "cuda":
        pytest.importorskip("cuda.bindings")
    text, names = SOURCE, ("KERNEL", "GLOBAL", "SHARED", "THREAD", "BARRIER")
    for name, word in zip(names, WORDS[language], strict=True):
        text = text.replace(name, word)
    (folder / "fill.src").write_text(text)
    (folder / "job.toml").write_text(
        f'kernel = "fill"\nsource = "fill.src"\nsize = 256\n{more}\n'
        f"parameters = {{ block_size_x = [32, 64, 2048], mode = {modes} }}\n"
        'rules = ["block_size_x < 2048"]\n'
        'arguments = [{ name = "y", shape = 256, role = "in_place" }]\n'
    )
    return "job.toml"


@pytest.mark.slow
@pytest.mark.parametrize(("language", "target"), [("cuda", "sm_90"), ("opencl", None)])
def test_failures_are_grouped_by_their_first_error(folder, language, target):
    counts = []
    found = tiletune.compile_all(
        write_job(folder, language), target=target, jobs=2, progress=lambda *e: counts.append(e)
    )
    assert [(*e.config.values(), e.status) for e in found.builds] == [
        *((32, 0, "ok"), (32, 1, "compile_failed"), (32, 2, "compile_failed")),
        *((64, 0, "ok"), (64, 1, "compile_failed"), (64, 2, "ok")),
    ]
    (common, both), (rare, one) = found.failures.items()
    assert ("mode is one" in common, len(both), "missing" in rare, len(one)) == (True, 2, True, 1)
    assert counts == [(done, 6) for done in range(1, 7)]


@pytest.mark.slow
def test_the_command_prints_a_table_json_or_csv(folder):
    job = write_job(folder, modes="[0, 1]")
    finished = call("compile", job, *SM_90, "--all", "-j", 1)
    header, first, second, *_, failure = map(str.split, finished.stdout.splitlines())
    assert dict(zip(header, first, strict=True))["shared_bytes"] == "1024"
    assert (second[:2], failure[:2], failure[-1]) == (["compile_failed", "E1"], ["E1", "2"], "one")
    assert finished.returncode == 0
    assert "2 built and 2 failed, of 4 legal configs" in finished.stderr

    sample = (job, *SM_90, "--sample", 2, "--seed", 3)
    rows = call_json("compile", *sample, "-j", 1)
    assert [each["config"] for each in rows] == call_json("space", *sample)["sample"]
    cells = csv.DictReader(io.StringIO(call("compile", *sample, "--csv", "-j", 1).stdout))
    assert [(int(each["config.mode"]), each["error"]) for each in cells] == [
        (each["config"]["mode"], each["error"]) for each in rows
    ]


@pytest.mark.slow
def test_a_build_beyond_the_targets_limits_fails_and_keeps_its_resources(folder):
    job = write_job(folder, modes="[0]", more=f"shared_bytes = {227 * 1024}")
    finished = call("compile", job, *SM_90, "--all", "-j", 1)
    assert finished.returncode == 1
    assert f" {228 * 1024} " in finished.stdout
    assert "max_shared_memory: a workgroup uses" in finished.stdout


@pytest.mark.slow
def test_builds_that_break_a_limit_show_their_resources_and_group_by_cause(folder):
    pytest.importorskip("cuda.bindings")
    source = """__global__ __launch_bounds__(128) void k(float* y, double a, int n) {
      volatile __shared__ float s[count];
      y[0] = s[n];
    }"""
    kernel = tiletune.Kernel(
        "k",
        source,
        parameters={"block_size_x": [128, 256, 512], "count": [8, 20000, 30000]},
        rules=["block_size_x == 128 or count == 8"],
        size=512,
        arguments=[np.zeros(512, np.float32), np.float64(0.5), np.int32(512)],
        outputs=[0],
    )
    found = tiletune.compile_all(kernel, target="sm_90", jobs=1)
    (shared, large), (bounds, wide) = found.failures.items()
    assert shared.startswith("ptxas error")
    assert [each.resources["shared_bytes"] for each in large + wide] == [80000, 120000, 32, 32]
    assert "256 threads, and the __launch_bounds__ of k allow 128" in bounds
    assert not [each for each in found.builds if "\0" in each.log]
    assert "1 built and 4 failed" in str(found)
    assert ("max_threads" in str(found.builds), bounds in str(found)) == (True, True)

    tiletune.compile(kernel, "out", target="sm_90")
    (launch,) = json.loads((folder / "out/launches.json").read_text())
    scalars = [{"dtype": "float64", "value": 0.5}, {"dtype": "int32", "value": 512}]
    assert launch["arguments"][1:] == scalars


def test_without_a_device_a_target_is_suggested(folder, monkeypatch):
    def none_found(*_):
        raise tiletune.UnavailableError("No GPU.")

    monkeypatch.setattr("tiletune.api.inspection.choose_devices", none_found)
    with pytest.raises(tiletune.UnavailableError, match=r"No GPU.\n.* --target sm_90"):
        tiletune.compile_all(write_job(folder))


@pytest.mark.parametrize("name", ["gfx942:xnack-", "amdgcn-amd-amdhsa--gfx942:sramecc+:xnack-"])
def test_a_target_may_be_spelt_as_by_rocminfo(name):
    assert tiletune.space("reduction", target=name, backend="opencl").target == "gfx942"


@pytest.mark.slow
def test_a_fault_of_the_machine_is_one_error(folder, monkeypatch):
    class Broken(KernelRecipe):
        def build(self):
            raise MachineError("The disk is gone.")

    monkeypatch.setattr("tiletune.backends.native.program.KernelRecipe", Broken)
    monkeypatch.setattr("tiletune.execution.supervisor.PAUSES", ())
    finished = call("compile", write_job(folder, modes="[7, 8]"), *SM_90, "--all", "-j", 1)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert finished.stderr == "Error: The disk is gone.\n"


@pytest.mark.slow
def test_an_interrupt_leaves_no_process(folder):
    command = [*COMMAND, "compile", write_job(folder, modes='"range(9, 999)"'), *SM_90, "--all"]
    with subprocess.Popen([*command, "-j2"], stderr=subprocess.PIPE, text=True) as process:
        assert "1/1980 tried" in process.stderr.readline()
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=60)[1]
    assert children
    assert not [each for each in children if each.is_running()]
    assert ("Interrupted." in said, "Traceback" in said, process.returncode) == (True, False, 130)


@pytest.mark.parametrize(
    ("modes", "flags", "cure"),
    [
        ('"range(5001)"', ["--all"], "10,002 legal configs, and at most 10,000"),
        ("[0]", ["--sample", 0], "above 0"),
        ("[0]", ["--all", "-j", 0], "jobs must be from 1"),
        ("[0]", ["--all", "-o", "out"], "for one config"),
        ("[0]", ["-o", "out", "--seed", 1], "--seed needs --all"),
        ("[0]", [], "Give -o"),
        ("[0]", ["--all", "--target=sm_80"], "compile takes one --target"),
    ],
)
def test_bad_requests_are_refused_before_any_build(folder, modes, flags, cure):
    finished = call("compile", write_job(folder, modes=modes), *SM_90, *flags)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert cure in finished.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "target", "cause"),
    [("opencl", "gfx908", "no gfx908 is attached"), ("cuda", "sm_70", "cannot build for sm_70")],
)
def test_a_missing_compiler_is_one_error(folder, language, target, cause):
    with pytest.raises(tiletune.UnavailableError, match=cause):
        tiletune.compile_all(write_job(folder, language), target=target, jobs=1)


@pytest.mark.parametrize(
    "line",
    [
        "ptxas fatal : Too much.",
        "k.cu(3): catastrophic error: x",
        "k.cu(3): error #20-D: x",
        "CompilationError: x",
    ],
)
def test_the_first_error_is_found_past_warnings(line):
    assert (
        first_error(f"warning: unused\n  int error = 0;\nError: at 2:5:\n{line}\nerror: y") == line
    )
    assert (
        first_error("\nThe process died of SIGSEGV.\nlast words") == "The process died of SIGSEGV."
    )
