"""Rehearses scripts/gpu_check, so that as little as possible is new on the day of the first GPU."""

import os
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest

from tests.backends.harness import cuda_environment
from tests.conftest import ROOT
from tests.tuner.moe.test_engines import engine_folders
from tiletune.backends import load_backend
from tiletune.backends.interface import Device
from tiletune.execution.child import Child
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import TARGETS, find_target

slow = pytest.mark.slow
# Takes the real tool's flags, and reports a bug wherever FINDS names the kernel.
SANITIZER = """#!/bin/sh
while [ "${1#--}" != "$1" ]; do shift 2; done
case "$*" in *"${FINDS:-nothing}"*) "$@" && echo "Race reported"; exit 9; esac
exec "$@"
"""


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return import_module


@pytest.fixture
def with_torch():
    if folder := os.environ.get("TILETUNE_TORCH_PATH"):
        return [folder]
    if not find_spec("torch"):
        pytest.skip("set TILETUNE_TORCH_PATH to what scripts/install_torch prints")
    return []


def gpu_check(folder, *arguments, paths=(), **variables):
    environment = os.environ | cuda_environment() | {"PYTHON": sys.executable} | variables
    environment["PYTHONPATH"] = os.pathsep.join([environment.get("PYTHONPATH", ""), *paths])
    command = [ROOT / "scripts/gpu_check", "--output", folder, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def small_problems(script):
    speed = script("gpu_checks.speed")
    aims = (*speed.BANDWIDTH, *speed.MATMUL)
    return [each.problem._replace(shape=each.rehearsal_shape) for each in aims]


def test_a_part_goes_on_after_a_failure_or_a_hang_and_keeps_its_log(script, tmp_path):
    running = script("gpu_checks.running")
    checks = [
        running.Check("fails", ["sh", "-c", "echo the cause; exit 1"]),
        running.Check("hangs", ["sh", "-c", "sleep 600; true"], seconds=0.2),
        running.Check("blind", ["true"], must_print="Race reported"),
        running.Check("works", ["echo", f"{running.RESULT}a figure"]),
    ]
    log = running.Log(tmp_path / "log")
    outcome = running.run_part("part", running.Part(checks), "", 60, log)
    assert outcome.failures == ["FAILED fails", "OUT OF TIME hangs", "FAILED blind"]
    assert outcome.results == ["a figure"]
    assert "the cause" in log.path.read_text()
    late = running.run_part("part", running.Part(checks), "works", 0, log)
    assert late.failures == ["OUT OF TIME works"]


def test_cupy_is_preferred_to_a_torch_with_no_gpu_and_does_our_work(script, monkeypatch):
    gpus = SimpleNamespace(
        runtime=SimpleNamespace(getDeviceCount=lambda: 1),
        Device=lambda index: SimpleNamespace(use=lambda: None),
    )
    # CuPy cannot run without a GPU. Its functions have NumPy's names and meanings.
    cupy = SimpleNamespace(
        cuda=gpus, array=np.array, ascontiguousarray=np.ascontiguousarray, asnumpy=np.asarray
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    no_gpu = SimpleNamespace(cuda=SimpleNamespace(is_available=lambda: False))
    monkeypatch.setitem(sys.modules, "torch", no_gpu)
    peers, speed = script("gpu_checks.peers"), script("gpu_checks.speed")
    for problem in small_problems(script):
        operation = problem.make()
        case = operation.case()
        peer = peers.choose_peer(operation, case.inputs, SimpleNamespace(kind="gpu", index=0))
        verdict = peer and speed.peer_verdict(peer, operation, case)
        assert verdict == ("CuPy agrees" if problem.dtype == "f32" else None)


def test_a_peer_that_writes_a_narrower_type_is_called_out(script):
    operation = make_operation("matmul", "8x8x8", "f16")
    case = operation.case()
    peer = script("gpu_checks.peers").Peer(
        "Narrow", lambda: case.inputs["a"] @ case.inputs["b"], np.asarray
    )
    assert "DIFFERS: it gives float16" in script("gpu_checks.speed").peer_verdict(
        peer, operation, case
    )


@pytest.mark.parametrize(
    "listing",
    [
        "# freeze\r\nNumPy==2.5.2\r\nSQLAlchemy==1.4.0\r\nml_dtypes==0.6.0+local\r\n-e ./mine\r\n",
        "Package Version\n------- -------\nnumpy   2.5.2\nsqlalchemy 1.4.0\nml-dtypes 0.6.0",
        "numpy, ml-dtypes, torch",
    ],
)
def test_the_pack_leaves_out_what_the_machine_has(script, listing):
    pack = script("gpu_check_pack")
    wanted = "ml-dtypes==0.6.0\nnumpy==2.5.2\npocl-binary-distribution==3.0\nsqlalchemy==2.0.40"
    left = pack.missing(pack.read_versions(wanted), pack.read_versions(listing))
    assert left == ["sqlalchemy==2.0.40"]


@slow
def test_every_cuda_kernel_and_dtype_is_reached(script):
    problems = script("gpu_checks.problems")
    launched, dtypes = set(), set()
    for problem in problems.every_problem():
        operation = problem.make()
        program = load_backend("cuda").program(operation, find_target("sm_90"), None)
        dtypes.add((operation.name, operation.dtype))
        for config in problems.covering_configs(program):
            launched |= {(operation.name, e.kernel) for e in program.recipe(config).plan.launches}
    for name in ("matmul", "reduction", "relayout", "scatter"):
        text = (ROOT / f"backends/cuda/kernels/{name}.cu").read_text()
        kernels = re.findall(r"__global__ void (?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", text)
        kernels += re.findall(r"#define KERNEL (\w+)", text)
        assert {e for owner, e in launched if owner == name} == set(kernels) - {"KERNEL"}
        assert {e for owner, e in dtypes if owner == name} == set(make_operation(name).dtypes)


@slow
def test_pytorch_does_our_work_on_cpu_tensors(script, with_torch):
    def verdicts(problems):
        sys.path[:0] = with_torch
        from gpu_checks import peers, speed

        found = []
        for problem in problems:
            operation = problem.make()
            case = operation.case()
            peer = peers.choose_peer(operation, case.inputs, SimpleNamespace(kind="emulated"))
            found.append(speed.peer_verdict(peer, operation, case))
        return found

    with Child() as child:
        assert set(child.call(verdicts, small_problems(script), timeout=300)) == {"PyTorch agrees"}


@slow
def test_a_comparison_runs_on_the_emulator_and_says_so(tmp_path, with_torch):
    finished = gpu_check(tmp_path, "--skip-tests", "--only", "scatter", paths=with_torch)
    assert finished.returncode == 0, finished.stdout
    assert re.search(r"not a GPU's\): \d+% of copy .* of PyTorch .* agrees", finished.stdout)
    assert (tmp_path / "gpu-check.db").exists()


@slow
def test_triton_is_tuned_beside_stock_autotune_on_the_emulator(tmp_path, with_torch):
    pytest.importorskip("triton")
    arguments = ("triton", "--only", "in-place")
    finished = gpu_check(tmp_path, *arguments, paths=with_torch, PYTHONDONTWRITEBYTECODE="")
    assert finished.returncode == 0, finished.stdout
    figures = ("first call", "tuning 2 shapes", "a second process's", "our winner's time")
    lines = "".join(rf"\s+{each}.*\d\.\d.*\n" for each in figures)
    assert re.search(rf"in-place \(emulated time, not a GPU's\).*\n{lines}", finished.stdout)
    assert "warns" not in finished.stdout


@slow
def test_the_triton_matmul_is_right_where_tiles_overhang(script, with_torch):
    def largest_error():
        sys.path[:0] = with_torch
        from gpu_checks.triton_kernels import matmul_case

        case = matmul_case(on_gpu=False)
        call = case.call((150, 24, 20), "cpu")
        case.kernel[call.grid](*call.arguments, **case.configs[0].kwargs)
        return (call.output - call.expected).abs().max().item()

    pytest.importorskip("triton")
    with Child({"TRITON_INTERPRET": "1", "PYTHONDONTWRITEBYTECODE": ""}) as child:
        assert child.call(largest_error, timeout=300) < 0.01


def test_the_energy_part_is_skipped_without_a_counter(script):
    about = {"backend": "opencl", "index": 0, "kind": "gpu", "driver": ""}
    options = SimpleNamespace(device=Device(name="A", target=TARGETS["gfx942"], **about))
    part = script("gpu_checks.parts").energy_part(options)
    assert (part.checks, part.skipped.endswith("on A: it is not an NVIDIA GPU")) == ((), True)


def test_the_triton_part_is_skipped_without_pytorch(script, monkeypatch):
    parts = script("gpu_checks.parts")
    monkeypatch.setitem(sys.modules, "torch", None)
    assert parts.triton_part(None) == parts.Part(skipped="PyTorch is not installed")


@slow
def test_the_other_parts_run_on_the_emulator(tmp_path):
    finished = gpu_check(tmp_path, "bindings", "pycuda", "opencl", "--only", "relayout 44x70")
    assert finished.returncode == 0, finished.stdout
    assert re.search(
        r"bindings: 1 passed\npycuda: (1 passed|skipped.*)\nopencl: 1 p", finished.stdout
    )
    finished = gpu_check(tmp_path, "user-kernels", "--only", "cub")
    assert "cub: only compiled, for sm_90" in finished.stdout
    assert "user-kernels: 1 passed" in finished.stdout
    assert "tensor-maps: 1 passed" in gpu_check(tmp_path, "tensor-maps", "--only", "pointer").stdout
    assert "iree: 1 passed" in gpu_check(tmp_path, "iree", "--only", "reduction").stdout
    assert "relayout 44x70" in (tmp_path / "gpu-check.log").read_text()


@slow
@pytest.mark.parametrize(
    ("only", "finds", "summary"),
    [
        ("planted", "miss_a_barrier", "memcheck: 1 FAILED\n.*\nracecheck: 1 passed"),
        ("scatter 128x256 f32", "", "memcheck: 1 passed\nracecheck: 1 passed"),
    ],
)
def test_a_sanitizer_must_find_the_planted_bug_and_no_other(tmp_path, only, finds, summary):
    tool = tmp_path / "compute-sanitizer"
    tool.write_text(SANITIZER)
    tool.chmod(0o755)
    path = os.pathsep.join([str(tmp_path), os.environ["PATH"]])
    finished = gpu_check(tmp_path, "memcheck", "racecheck", "--only", only, PATH=path, FINDS=finds)
    assert re.search(summary, finished.stdout), finished.stdout
    assert finished.returncode == ("FAILED" in summary)
    # The emulator sees the planted stray write too, which shows that the kernel really ran.
    assert ("ILLEGAL_ADDRESS" in (tmp_path / "gpu-check.log").read_text()) == (only == "planted")


@slow
def test_sglang_is_tuned_in_fp8_and_serves_from_the_export(tmp_path):
    arguments = ("moe", "--only", "sglang Qwen")
    finished = gpu_check(tmp_path, *arguments, paths=engine_folders(), PYTHONDONTWRITEBYTECODE="")
    assert finished.returncode == 0, finished.stdout
    assert "(emulated time, not a GPU's): 10 trials" in finished.stdout
    assert "sglang is right at [11] tokens" in finished.stdout
