"""Users' kernels and flags, which were written for nvcc, as the `cuda` backend builds them."""

from dataclasses import replace

import numpy as np
import pytest

import tiletune
from tiletune.backends import load_backend
from tiletune.backends.cuda import toolkit
from tiletune.backends.interface import CandidateError
from tiletune.common.errors import InputError
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import TARGETS

pytest.importorskip("cuda.bindings")
FILL = "__global__ void k(float* y) { *y = 1; }\n"
USUAL_NAMES = ("BLOCK_THREADS", "ITEMS_PER_THREAD", "N", "T", "M", "U", "K", "value")


def program(text=FILL, backend="cuda", parameters=None, **fields):
    kernel = tiletune.Kernel(
        "k",
        text,
        parameters=parameters or {"N": [4, 8]},
        arguments={"y": np.zeros(1, np.float32)},
        outputs=["y"],
        grid=1,
        workgroup=32,
        language=backend,
        **fields,
    )
    return load_backend(backend).program(kernel.workloads(None)[0], TARGETS["sm_90"], None)


def build(*arguments, **fields):
    built = program(*arguments, **fields)
    return built.recipe(built.default).build()


@pytest.mark.parametrize(
    "header",
    [
        "<cmath>",
        "<algorithm>",
        '"mma.h"',
        pytest.param("<cub/cub.cuh>", marks=pytest.mark.slow),
        pytest.param("<cooperative_groups.h>", marks=pytest.mark.slow),
        pytest.param("<tuple>", marks=pytest.mark.slow),
    ],
)
def test_parameters_may_have_the_names_that_system_headers_use(folder, header):
    (folder / "own.h").write_text(f"#include {header}\nstatic_assert(N == 4);\n")
    text = f'#include "own.h"\n#include {header}\nstatic_assert({" + ".join(USUAL_NAMES)} == 32);\n'
    assert "warning" not in build(text + FILL, parameters={name: [4] for name in USUAL_NAMES}).log


def test_a_kernel_may_redefine_a_parameter_before_an_include():
    assert build(f"#undef N\n#define N 5\n#include <cmath>\nstatic_assert(N == 5);\n{FILL}").binary


def test_macros_do_not_clash_with_the_headers_that_nvcc_implies():
    text = "__global__ void k(T* y) { *y = pow(2, exponent) + INFINITY; }"
    assert build(text, defines={"T": "float"}, flags=["-Dexponent=3"]).binary


def test_a_flag_that_clashes_with_the_built_in_header_comes_with_the_cure():
    with pytest.raises(CandidateError, match="Move it from `flags` to `defines`"):
        build(flags=["-DT=float"])


def test_system_headers_still_see_their_own_settings():
    text = "#include <cuda_fp16.h>\n__global__ void k(float* y) { half h = *y; *y = h; }"
    assert build(text).binary
    with pytest.raises(CandidateError, match=r'kernel\(2\): error: .*"__half"'):
        build(text, defines={"__CUDA_NO_HALF_CONVERSIONS__": 1})


@pytest.mark.parametrize(
    "text",
    [
        "typedef unsigned long long uint64_t;\n" + FILL,
        "__global__ void k(float* y) { atomicAdd((uint64_t*)y, 1); }",
    ],
)
def test_a_kernel_may_rely_on_nvrtcs_own_int64(text):
    assert build(f"#include <stdint.h>\n{text}").binary


@pytest.mark.parametrize(
    ("flags", "holds"),
    [
        (["-DA=1,B=2,C"], "A == 1 && B == 2 && C == 1"),
        (["--define-macro A=1,B=2", "-D C=3,D=4"], "A + B + C + D == 10"),
        (["-DA,B,C", "-UA,B"], "!defined(A) && !defined(B) && C"),
        (["""'-DTEXT="a,b",B=2'"""], "B == 2"),
        ([r"'-DPAIR=1\,x,B=2'"], "SECOND(PAIR) == 7 && B == 2"),
        (["-DPAIR=1,7"], "SECOND(PAIR) == 7"),
        (["-DADD(a,b)=a+b"], "ADD(1, 2) == 3"),
    ],
)
def test_macro_flags_take_nvccs_lists(flags, holds):
    text = "#define x 7\n#define PICK(a, b) b\n#define SECOND(pair) PICK(pair)\n"
    assert build(f"{text}#if !({holds})\n#error\n#endif\n{FILL}", flags=flags).binary


@pytest.mark.parametrize(
    "flags",
    [
        "-Iright,wrong",
        "--include-path=empty,right -Iwrong",
        "-isystem wrong -Iright",
        "-Iwrong -isystem wrong -Iright",
        "-isystem empty,right --system-include wrong",
        "-Xcompiler -Iright",
        "-include right/v.h,empty/other.h -Iright",
    ],
)
def test_folders_are_searched_in_nvccs_order(folder, flags):
    for name, value in {"right/v.h": 1, "wrong/v.h": 2, "empty/other.h": 1}.items():
        (folder / name).parent.mkdir()
        (folder / name).write_text(f"#define VALUE {value}\n")
    assert build(f"#include <v.h>\nstatic_assert(VALUE == 1);\n{FILL}", flags=[flags]).binary


@pytest.mark.parametrize(
    ("backend", "flag"),
    [("cuda", "-DN=8"), ("cuda", "-DA=1,N=8"), ("cuda", "--undefine-macro N"), ("opencl", "-D N")],
)
def test_a_flag_may_not_set_a_tunable_parameter(backend, flag):
    with pytest.raises(InputError, match="sets N, which is a tunable parameter"):
        program(backend=backend, flags=[flag])
    assert program(backend=backend, flags=[flag.replace("N", "NN")])


@pytest.mark.parametrize(
    "host_code",
    [
        "int main() { k<<<1, 1>>>(nullptr); }",
        "__host__ void run() {}",
        "#include <vector>\nvoid run() { std::vector<float> v(3); }",
        "void run(float* y) { cudaMalloc(&y, 4); }",
        "#include <chrono>",
    ],
)
def test_host_code_comes_with_a_cure_that_works(host_code):
    with pytest.raises(CandidateError, match=r"host code.*#ifndef __CUDACC_RTC__"):
        build(FILL + host_code)
    assert build(f"{FILL}#ifndef __CUDACC_RTC__\n{host_code}\n#endif\n").binary


def test_an_error_in_device_code_is_not_put_down_to_host_code():
    with pytest.raises(CandidateError, match="mistyped") as caught:
        build("__global__ void k(float* y) { *y = mistyped; }\nint main() {}")
    assert "host code" not in caught.value.log


def test_a_function_from_another_file_is_explained():
    text = "extern __device__ float f(float);\n__global__ void k(float* y) { *y = f(*y); }"
    with pytest.raises(CandidateError, match=r"never linked, so -rdc .* #include the file"):
        build(text, flags=["-rdc=true"])


def keys(built):
    return built.compiler, built.recipe(built.default).key


@pytest.mark.parametrize(
    ("line", "uses_cccl"),
    [
        ("#include <cub/cub.cuh>", True),
        ('#include "own.h"', True),
        ("#include <cooperative_groups.h>", True),
        ("#include <limits>", True),
        ("#define HEADER <cuda/atomic>\n#include HEADER", True),
        ("// #include <cub/cub.cuh>", False),
        ("#include <stdint.h>\n#include <limits.h>\n#include <mma.h>", False),
        (None, False),
    ],
)
def test_an_upgrade_of_cccl_changes_only_its_users_keys(folder, monkeypatch, line, uses_cccl):
    def make():
        if line:
            return program(f"{line}\n{FILL}")
        return load_backend("cuda").program(make_operation("matmul"), TARGETS["sm_90"], None)

    (folder / "own.h").write_text("# include<cuda/std/array>\n")
    before, upgraded = keys(make()), replace(toolkit.installed(), cccl_version="99.0")
    monkeypatch.setattr(toolkit, "installed", lambda: upgraded)
    assert [a != b for a, b in zip(before, keys(make()), strict=True)] == [uses_cccl] * 2
    assert uses_cccl or before[0] == f"NVRTC {upgraded.nvrtc_version} -arch=sm_90"


def test_results_from_an_unsplit_macro_list_are_not_reused():
    def released(flag):
        return f"NVRTC {toolkit.installed().nvrtc_version} -arch=sm_90 {flag}"

    assert program(flags=["-DA=1,2"]).compiler == released("-DA=1,2")
    assert program(flags=["-DA=1,B=2"]).compiler != released("-DA=1,B=2")
