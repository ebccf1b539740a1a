"""The real hiprtc, with no device."""

import re
from pathlib import Path

import numpy as np
import pytest

import tiletune
from tests.backends.harness import rocm_path
from tests.command import run
from tests.conftest import ROOT
from tiletune.backends import load_backend
from tiletune.backends.hip import installation
from tiletune.backends.interface import CandidateError, MisfitError
from tiletune.common.errors import InputError, UnavailableError
from tiletune.execution.child import Child
from tiletune.spaces.targets import find_target

pytestmark = pytest.mark.slow

KERNELS = Path(__file__).with_name("hip_kernels")
FLOATS = np.zeros(64, np.float32)
EMPTY = "__global__ void k(float* x) {}"


def build_default(kernel, target):
    program = load_backend("hip").program(kernel.workloads(None)[0], find_target(target), None)
    return program.recipe(program.default).build()


def build_here(source, name, target, fields):
    fields = {"parameters": {"block_size_x": [64]}, "arguments": [FLOATS], "size": 64} | fields
    kernel = tiletune.Kernel(name, source, outputs=[0], language="hip", **fields)
    return build_default(kernel, target)


@pytest.fixture(scope="module")
def build():
    with Child({"ROCM_PATH": rocm_path()}) as child:

        def in_child(source, name="k", target="gfx942", **fields):
            return child.call(build_here, source, name, target, fields, timeout=120)

        yield in_child


@pytest.mark.parametrize("path", sorted(KERNELS.iterdir()), ids=lambda path: path.stem)
def test_sources_for_hipcc_and_for_hiprtc_compile_unchanged(build, path):
    # The system's headers use these names, and must not see the macros.
    parameters = {"block_size_x": [64], "T": [1], "value": [2], "type": [3]}
    assert build(path, parameters=parameters).resources["registers"] > 0


@pytest.mark.parametrize(
    ("target", "lanes"), [("gfx906", 64), ("gfx90a", 64), ("gfx1100", 32), ("gfx1201", 32)]
)
def test_each_architecture_has_its_wave_size(build, target, lanes):
    source = f"#include <hip/hip_runtime.h>\nstatic_assert(__AMDGCN_WAVEFRONT_SIZE == {lanes});\n"
    assert target.encode() in build(source + EMPTY, target=target).binary
    assert find_target(target).subgroup_size == lanes


def test_a_template_in_a_namespace_takes_its_arguments_from_macros(build):
    source = "namespace n { template <class U, int N> __global__ void k(U* x) { *x = N; } }"
    artifact = build(source, "n::k<T, block_size_x>", flags=["-DT=float"])
    assert [*artifact.entry_points.values()] == ["_ZN1n1kIfLi64EEEvPT_"]


def test_resources_have_spills_scratch_and_lds(build):
    source = """__global__ void __launch_bounds__(1024) k(float* x) {
      __shared__ float tile[100];
      float kept[200];
      _Pragma("unroll") for (int i = 0; i < 200; i++) kept[i] = ((volatile float*)x)[i];
      tile[threadIdx.x] = kept[0];
      __syncthreads();
      _Pragma("unroll") for (int i = 0; i < 200; i++) ((volatile float*)x)[i] = kept[i] + tile[1];
    }"""
    resources = build(source, shared_bytes=32).resources
    # Sixteen waves share four register files of 512.
    assert (resources["registers"], resources["shared_bytes"]) == (128, 432)
    assert 0 < resources["spill_store_bytes"] <= resources["stack_bytes"]


def test_configs_that_make_the_same_code_have_the_same_binary(build):
    first, second = (build(EMPTY, defines={"UNUSED": each}).binary for each in (1, 2))
    assert first == second


def test_the_cpp_librarys_math_is_amds_and_not_the_coarse_instructions(build):
    names = ("sin", "cos", "exp", "log", "sqrt", "tanh", "erf", "exp2")

    def calling(spelling):
        lines = (f"x[{n}] = {spelling.format(name)}(x[{n}]);" for n, name in enumerate(names))
        return build(f"#include <cmath>\n__global__ void k(float* x) {{ {''.join(lines)} }}").binary

    assert calling("std::{}") == calling("{}f")


@pytest.mark.parametrize(
    ("declared", "given", "words"),
    [
        ("int n", [], "it takes 2, and 1 are given"),
        ("real a", [np.int32(1)], "a int32 scalar, and the kernel takes a scalar float"),
        ("short n", [np.float16(1)], "takes a scalar short"),
        ("size_t n", [FLOATS], "takes a scalar unsigned long"),
        ("const real* __restrict__ y", [np.zeros(2)], "of float64, and the kernel takes a pointer"),
        ("float2 a, int* n", [np.float64(0), np.int64(0)], "number 3 .* a pointer to int"),
    ],
)
def test_arguments_that_do_not_fit_are_named(build, declared, given, words):
    source = f"typedef float real;\n__global__ void k(float* x, {declared}) {{}}"
    with pytest.raises(MisfitError, match=words):
        build(source, arguments=[FLOATS, *given])


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (f"#include <cstdint>\n\nint a = b;\n{EMPTY}", r"^kernel:3:9: error: .* 'b'"),
        (f"#include <cuda_fp16.h>\n{EMPTY}", "hipify"),
        (f"{EMPTY}\nint main() {{ hipGraph_t g; }}", "#ifndef __HIPCC_RTC__"),
        ("__device__ int f(); __global__ void k(float* x) { *x = f(); }", "never linked"),
        ("__global__ void __launch_bounds__(32) k(float* x) {}", "64 threads.* allow 32"),
        ("__global__ void kk(float* x) {}", r"^The name 'k' does not pick one kernel[^\n]*$"),
        (
            "__global__ void k(float* x) { volatile __shared__ uint8_t s[70000]; s[int(*x)] = 1; }",
            r"local memory \(70000\) exceeds",
        ),
    ],
)
def test_a_failed_build_says_why(build, source, words):
    with pytest.raises(CandidateError) as caught:
        build(source)
    assert re.search(words, caught.value.log), caught.value.log


@pytest.mark.parametrize("flags", ["--use_fast_math", "-std=c++99"])
def test_a_flag_that_clang_refuses_is_no_configs_fault(build, flags):
    with pytest.raises(InputError, match=flags.split()[-1].lstrip("-").replace("+", r"\+")):
        build(EMPTY, flags=[flags])


def test_an_option_that_ends_llvms_process_is_no_configs_fault(monkeypatch, folder):
    monkeypatch.setenv("ROCM_PATH", rocm_path())
    installation.installed.cache_clear()
    fields = {"parameters": {"block_size_x": [64]}, "arguments": [FLOATS], "size": 64}
    kernel = tiletune.Kernel("k", EMPTY, outputs=[0], flags=["-mllvm -no-such-option"], **fields)
    with pytest.raises(InputError, match="Unknown command line argument '-no-such-option'"):
        tiletune.compile(kernel, "out", target="gfx942")


def test_without_the_cpp_library_only_a_source_that_includes_it_ends_the_run():
    variables = {"ROCM_PATH": rocm_path(), "HIPRTC_COMPILE_OPTIONS_APPEND": "-nostdinc"}
    with Child(variables) as child:
        with pytest.raises(UnavailableError, match=r"Install g\+\+"):
            child.call(build_here, f"#include <cstdint>\n{EMPTY}", "k", "gfx942", {}, timeout=60)
        with pytest.raises(CandidateError, match="undeclared identifier 'b'"):
            child.call(build_here, f"int a = b;\n{EMPTY}", "k", "gfx942", {}, timeout=60)


def test_an_architecture_that_rocm_lacks_is_an_error_and_no_crash(build):
    with pytest.raises(UnavailableError, match=r"cannot build for gfx999.*newer ROCm.*gfx942"):
        build(EMPTY, target="gfx999")


def test_without_rocm_the_cure_is_given(folder):
    rocm_path()
    job = ROOT / "examples/row_sums/job.toml"
    finished = run("compile", job, "--target", "gfx942", "-o", "out", env={"ROCM_PATH": "/none"})
    assert finished.returncode
    assert "Install ROCm 6 or later, and set ROCM_PATH" in finished.stderr
    assert "/none (ROCM_PATH)" in finished.stderr
