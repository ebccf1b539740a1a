"""What NVRTC is given: NVIDIA's headers, the C library's, nvcc's flags and each architecture."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.backends.harness import build_for
from tests.command import call
from tests.conftest import ROOT
from tiletune.backends.cuda import nvrtc, toolkit
from tiletune.backends.cuda.signatures import synchronises_grid
from tiletune.backends.interface import CandidateError
from tiletune.common.errors import InputError, UnavailableError
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import TARGETS, nvidia_target
from tiletune.spaces.workload import KernelSource

pytest.importorskip("cuda.bindings")
KERNELS = Path(__file__).with_name("cuda_kernels")
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
SLOW_KERNELS = ("cub", "libcudacxx", "cooperative_groups")
DIVIDE = "__global__ void k(float* y) { y[0] = y[1] / y[2]; }"


def build(text=DIVIDE, flags="", architecture="sm_90", kernels=("k",)):
    source = KernelSource(text=text, flags=tuple(flags.split()))
    return nvrtc.compile_source(source, architecture, kernels)


def ptx(*arguments, **options):
    return build(*arguments, **options).files["kernel.ptx"].decode()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(each.stem, marks=[pytest.mark.slow] * (each.stem in SLOW_KERNELS))
        for each in sorted(KERNELS.iterdir())
    ],
)
def test_kernels_written_for_nvcc_compile_unchanged(name):
    artifact = build((KERNELS / f"{name}.cu").read_text())
    assert artifact.binary.startswith(b"\x7fELF")
    assert not synchronises_grid(artifact.files["kernel.ptx"].decode(), artifact.entry_points["k"])


def test_flags_for_host_code_change_nothing():
    flags = (
        "-O3 -g -m64 -Xcompiler -fPIC -Xcompiler=-Wall,-O2 -ccbin g++-12 -rdc=true -lcublas -L/lib "
        "--extended-lambda -Wno-deprecated-gpu-targets -x cu -c -arch=native -std c++17 -res-usage"
        " -Xfatbin -compress-all --fatbin-options=-compress-all -rdc false -m 64"
    )
    assert ptx(flags=flags) == ptx()


@pytest.mark.parametrize("dialect", ["c++11", "c++14"])
def test_the_c_headers_serve_old_dialects(dialect):
    text = "#include <stdint.h>\n#include <float.h>\n"
    text += "__global__ void k(float* y) { register uint32_t i = 1; y[i] = FLT_MAX; }"
    assert build(text, flags=f"-std={dialect}").binary


def test_flags_for_device_code_take_effect():
    assert "div.rn" in ptx()
    assert "div.approx" in ptx(flags="--use_fast_math")
    assert "div.full" in ptx(flags="--prec-div false")
    assert ".loc" in ptx(flags="-lineinfo")
    helper = (
        "constexpr int twice(int n) { return 2 * n; } __global__ void k(int* y) { *y = twice(*y); }"
    )
    assert "shl" in ptx(helper, flags="--expt-relaxed-constexpr")
    unoptimised = build(flags="-Xptxas -O0,-v").binary
    assert unoptimised == build(flags="--ptxas-options=-O0").binary != build().binary


@pytest.mark.parametrize(
    ("flags", "target"),
    [
        ("-arch sm_90", "sm_90"),
        ("--gpu-architecture=compute_90", "sm_90"),
        ("-arch=sm_90a", "sm_90a"),
        ("-arch=compute_90 -code=sm_90,compute_90", "sm_90"),
        ("-gencode arch=compute_80,code=sm_90 -gencode arch=compute_90,code=[sm_90]", "sm_90"),
        ("-gencode arch=compute_80,code=sm_80 -gencode=arch=compute_90a,code=sm_90a", "sm_90a"),
    ],
)
def test_a_flag_may_name_the_target_or_its_variant(flags, target):
    assert f".target {target}\n" in ptx(flags=flags)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("-arch=sm_80", "-arch=sm_80 does not name the target, which is sm_90"),
        ("--gpu-architecture sm_100a", "--gpu-architecture=sm_100a"),
        ("-gencode arch=compute_80,code=sm_80", "-gencode"),
        ("-Xptxas -arch=sm_80", "-Xptxas"),
        ("-gencode arch=compute_80,code=sm_90", "for compute_80 and assembles it for sm_90"),
        ("-gencode code=[sm_80,sm_90],arch=compute_80", "for compute_80 and assembles"),
        ("-arch=compute_80 -code=sm_90", "for compute_80 and assembles"),
        ("-gencode arch=compute_90,code=sm_100", "does not name the target"),
        ("-gencode arch=compute_90", "needs both arch= and code="),
        ("-D__CUDA_ARCH__=800", "-D__CUDA_ARCH__=800 would change the target"),
        ("--machine 32", "--machine=32 would change the target"),
        ("--options-file flags.txt", "--options-file is not supported. Copy"),
        ("-Xptxas -optf,flags.txt", "flags.txt is not supported. Copy"),
        ("-rdc -O3", "-rdc takes true or false"),
        ("-dlto", "-dlto"),
        ("--no-such-flag", "--no-such-flag"),
        ("-Xptxas --no-such-flag", "-no-such-flag"),
        ("-maxrregcount", "-maxrregcount needs a value"),
    ],
)
def test_other_flags_are_refused_by_name(flags, named):
    with pytest.raises(InputError, match=named):
        build(flags=flags)


def test_a_refused_flag_ends_the_command(folder):
    (folder / "k.cu").write_text(DIVIDE)
    (folder / "job.toml").write_text(
        'kernel = "k"\nsource = "k.cu"\nsize = 32\nflags = ["-arch=sm_80"]\n'
        "parameters = {block_size_x = [32]}\n"
        'arguments = [{name = "y", shape = [32], role = "output", expected = 1}]\n'
    )
    finished = call("compile", "job.toml", "--target", "sm_90", "-o", "out")
    assert finished.returncode == 2
    assert "-arch=sm_80" in finished.stderr


@pytest.mark.slow
def test_only_the_kernels_that_synchronise_their_grid_are_cooperative():
    text = """#include <cooperative_groups.h>
    __device__ __noinline__ int wait(int n) { cooperative_groups::this_grid().sync(); return n; }
    __global__ void calls(int* y) { *y = wait(*y); }
    __global__ void plain(int* y) { y[cooperative_groups::this_grid().thread_rank()] = 1; }
    __global__ void direct(int* y) { *y = 1; cooperative_groups::this_grid().sync(); }"""
    artifact = build(text, kernels=("calls", "plain", "direct"))
    assert {
        name: synchronises_grid(artifact.files["kernel.ptx"].decode(), entry)
        for name, entry in artifact.entry_points.items()
    } == {"calls": True, "plain": False, "direct": True}


def test_an_architecture_that_nvrtc_lacks_comes_with_the_cure():
    with pytest.raises(UnavailableError, match=r"cannot build for sm_70.*\[cuda12\]"):
        build(architecture="sm_70")
    with pytest.raises(UnavailableError, match=r"cannot build for sm_990.*newer NVRTC"):
        build(architecture="sm_990")


def test_the_bindings_decide_which_of_two_nvrtcs_a_worker_builds_with():
    both = {"nvidia-cuda-nvrtc": "13.2.86", "nvidia-cuda-nvrtc-cu12": "12.8.93"}
    both |= {"nvidia-cuda-cccl": "13.3", "nvidia-cuda-cccl-cu12": "12.9"}
    assert toolkit.compiler_versions(both | {"cuda-bindings": "12.9.4"}) == ("12.8.93", "12.9")
    assert toolkit.compiler_versions(both | {"cuda-bindings": "13.0.3"}) == ("13.2.86", "13.3")
    assert toolkit.compiler_versions(both) is None


def test_hoppers_own_instructions_need_the_variant():
    text = '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }'
    assert build(text, flags="-arch=sm_90a").binary
    with pytest.raises(CandidateError, match="wgmma"):
        build(text)


def test_an_unlisted_gpu_starts_from_the_listed_one_before_it():
    assert nvidia_target(10, 3).cache_bytes == TARGETS["sm_100"].cache_bytes == 126 << 20
    assert (nvidia_target(6, 0).name, nvidia_target(6, 0).intrinsics) == ("sm_60", ())


@pytest.mark.slow
@pytest.mark.parametrize("target", ["sm_75", "sm_100", "sm_120"])
def test_every_operation_builds_for_turing_and_blackwell(target):
    for name in ("reduction", "matmul", "scatter", "relayout"):
        assert (
            f".target {target}\n".encode()
            in build_for(target, make_operation(name)).files["kernel.ptx"]
        )


def uv(*arguments, **options):
    if not shutil.which("uv"):
        pytest.skip("needs uv")
    return subprocess.check_output(["uv", "pip", *map(str, arguments)], text=True, **options)


@pytest.mark.slow
def test_the_extra_holds_pytorch_back_in_no_way():
    def resolved_torch(requirements):
        pins = uv("compile", "--quiet", "--no-annotate", "-", input=requirements).splitlines()
        (torch,) = (each for each in pins if each.startswith("torch=="))
        return torch

    assert resolved_torch(f"{ROOT}[cuda]\ntorch") == resolved_torch("torch")


ON_VOLTA = """
import sys
from pathlib import Path
from tests.backends.harness import build_for
from tiletune.backends.cuda import nvrtc
from tiletune.spaces.operations import make_operation
from tiletune.spaces.workload import KernelSource

print(nvrtc.describe("sm_70"))
for name in ("reduction", "matmul", "scatter", "relayout"):
    assert b".target sm_70" in build_for("sm_70", make_operation(name)).files["kernel.ptx"]
for path in Path(sys.argv[1]).iterdir():
    assert nvrtc.compile_source(KernelSource(text=path.read_text()), "sm_70", ["k"]).binary
"""


@pytest.mark.slow
def test_the_cuda_12_extra_builds_for_a_v100(folder):
    uv("install", "--quiet", "--python", sys.executable, "--target", "cuda12", *EXTRAS["cuda12"])
    env = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{folder / 'cuda12'}"}
    command = [sys.executable, "-c", ON_VOLTA, KERNELS]
    assert subprocess.check_output(command, env=env, text=True).startswith("NVRTC 12.")
