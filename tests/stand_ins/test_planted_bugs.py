"""The emulator passes correct kernels in every mode, and catches each bug planted in them."""

import pytest

from tests.stand_ins.cuda import build
from tests.stand_ins.device import run_in_child
from tests.stand_ins.outcomes import report_outcome

EVERY_MODE = "wrong in forward-late forward-early reverse-late reverse-early"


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
