"""The emulator passes correct kernels in every mode, and catches each bug planted in them."""

import itertools
import os
import sys

import numpy as np
import pytest

from tests.stand_ins.cuda import build
from tests.stand_ins.device import KERNELS, CudaError, Device, run_in_child

MODES = list(itertools.product(["forward", "reverse"], ["late", "early"]))
EVERY_MODE = "wrong in forward-late forward-early reverse-late reverse-early"


def matmul_is_right(device, module):
    random = np.random.default_rng(0)
    m, n, k = 40, 64, 160
    a, b = (random.normal(size=shape).astype(np.float16) for shape in [(m, k), (k, n)])
    arguments = np.zeros((m, n), np.float32), a, b, *np.int32([m, n, k])
    c = device.run(module, "matmul", *arguments, grid=(2, 2, 1), block=(128, 1, 1), shared=15360)
    return np.allclose(c, a.astype(float) @ b.astype(float), atol=1e-3)


def row_sum_is_right(device, module):
    rows = np.random.default_rng(0).normal(size=(5, 1024)).astype(np.float32)
    arguments = np.zeros(5, np.float32), rows, np.int32(1024)
    sums = device.run(module, "row_sum", *arguments, grid=(5, 1, 1), block=(128, 1, 1))
    return np.allclose(sums, rows.sum(axis=1, dtype=float), atol=1e-3)


def report_outcome(kernel, bug):
    device = Device()
    module = device.load((KERNELS / f"{kernel}.cu").read_text(), f"-DBUG={bug}")
    is_right = {"matmul": matmul_is_right, "row_sum": row_sum_is_right}[kernel]
    wrong = []
    try:
        for order, copies in MODES:
            os.environ.update(TILETUNE_EMULATOR_ORDER=order, TILETUNE_EMULATOR_ASYNC_COPIES=copies)
            if not is_right(device, module):
                wrong.append(f"{order}-{copies}")
        print(*(["wrong in", *wrong] if wrong else ["right"]), file=sys.stderr)
    except CudaError as error:
        print(error, file=sys.stderr)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("kernel", ["matmul", "row_sum"])
def test_a_clean_kernel_is_right_in_every_mode(kernel):
    assert run_in_child(report_outcome, kernel=kernel, bug="none") == "right\n"


@pytest.mark.parametrize(
    ("kernel", "bug", "outcome"),
    [
        ("matmul", "wait_too_late", "wrong in forward-late reverse-late"),
        ("matmul", "copy_too_early", "wrong in forward-early reverse-early"),
        ("matmul", "wrong_ldmatrix", EVERY_MODE),
        ("row_sum", "missing_barrier", "wrong in forward-late forward-early"),
        slow("matmul", "missing_barrier", EVERY_MODE),
        slow("row_sum", "shared_never_written", EVERY_MODE),
    ],
)
def test_a_silent_bug_gives_a_wrong_result(kernel, bug, outcome):
    assert run_in_child(report_outcome, kernel=kernel, bug=bug) == outcome + "\n"


@pytest.mark.parametrize(
    ("kernel", "bug", "error", "diagnosis"),
    [
        ("row_sum", "two_barriers", "LAUNCH_FAILED", "divergent barrier: threads wait at lines"),
        ("row_sum", "read_past_end", "ILLEGAL_ADDRESS", "block (4, 0, 0), thread (0, 0, 0)"),
        ("row_sum", "write_past_end", "ILLEGAL_ADDRESS", "a write past the 20 bytes"),
        ("row_sum", "misaligned_vector", "MISALIGNED_ADDRESS", "k.cu:"),
        slow("row_sum", "shared_index_past_end", "ILLEGAL_ADDRESS", "index out of bounds"),
        slow("row_sum", "trap", "LAUNCH_FAILED", "__trap()"),
        slow("matmul", "divergent_barrier", "LAUNCH_FAILED", "divergent warp operation"),
        slow("matmul", "read_past_end", "ILLEGAL_ADDRESS", "illegal address"),
        slow("matmul", "write_past_end", "ILLEGAL_ADDRESS", "illegal address"),
        slow("matmul", "misaligned_rows", "MISALIGNED_ADDRESS", "in cp.async"),
    ],
)
def test_a_faulting_bug_fails_the_launch_and_is_explained(kernel, bug, error, diagnosis):
    explanation, outcome = run_in_child(report_outcome, kernel=kernel, bug=bug).splitlines()
    assert outcome == f"CUDA_ERROR_{error}"
    assert diagnosis in explanation
    assert f"in kernel {kernel}" in explanation


@pytest.mark.slow
def test_the_portable_fibers_give_the_same_outcomes(tmp_path):
    build.compile_library(tmp_path / "libcuda.so.1", "-DEMULATOR_UCONTEXT")
    assert b"swapcontext" in (tmp_path / "libcuda.so.1").read_bytes()
    portable = {"variables": {"LD_LIBRARY_PATH": str(tmp_path)}, "kernel": "matmul"}
    assert run_in_child(report_outcome, bug="none", **portable) == "right\n"
    assert "ILLEGAL_ADDRESS" in run_in_child(report_outcome, bug="read_past_end", **portable)
