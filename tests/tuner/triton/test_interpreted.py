"""Starts what needs PyTorch and Triton's interpreter, in processes of their own."""

import gzip
import os
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

import tiletune
from tests.conftest import ROOT

pytestmark = pytest.mark.slow

CHECKS = Path(__file__).parent / "interpreted"
# The script knows nothing of tiletune, and turns the interpreter on by itself.
UNEDITED = """
import multiprocessing, os, sys
os.environ["TRITON_INTERPRET"] = "1"
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": block}) for block in (32, 64, 128)], ["n"])
@triton.jit
def double(x_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + at, 2 * tl.load(x_ptr + at, at < n), at < n)

def work(start):
    x = torch.ones(100)
    start.wait()
    double[lambda meta: (triton.cdiv(100, meta["BLOCK"]),)](x, 100)
    os.write(1, f"{x.sum().item()} {double.best_config.kwargs}\\n".encode())

if __name__ == "__main__":
    context, count = multiprocessing.get_context(sys.argv[1]), int(sys.argv[2])
    start = context.Barrier(count)
    ranks = [context.Process(target=work, args=(start,)) for _ in range(count)]
    for step in ("start", "join"):
        for rank in ranks:
            getattr(rank, step)()
"""


def python(*arguments, cwd=None, oldest=False, **variables):
    packages = os.environ.get("TILETUNE_TORCH_PATH")
    if not (packages and find_spec("triton")):
        pytest.skip("set TILETUNE_TORCH_PATH to what scripts/install_torch prints")
    path = os.pathsep.join([f"{packages}/oldest-triton"] * oldest + [packages])
    finished = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        # Without its bytecode, each process takes twice as long to import PyTorch.
        env=os.environ | {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": ""} | variables,
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished


@pytest.mark.parametrize(
    "names",
    [
        ("answers", "libraries"),
        ("memory", "export"),
        ("contract",),
        ("costs", "blind"),
        ("evidence",),
        ("serving", "compile"),
    ],
    ids="-".join,
)
def test_checks(names, tmp_path):
    files = [CHECKS / f"check_{name}.py" for name in names]
    options = ["-q", "--basetemp", tmp_path, "-p", "no:cacheprovider"]
    finished = python("-m", "pytest", *options, *files, cwd=ROOT, TRITON_INTERPRET="1")
    assert "skipped" not in finished.stdout


def test_published_kernels_give_right_answers_and_no_false_alarm():
    finished = python(ROOT / "scripts/library_check.py", "--few")
    assert "_mixed_mm_kernel" in finished.stdout


def test_the_example_on_the_oldest_triton_and_again_from_the_database(folder):
    example = ROOT / "examples/triton_autotune.py"
    first, second = (python(example, oldest=True, TRITON_INTERPRET="1") for _ in range(2))
    assert "BLOCK=256 STEPS=1: wrong_result" in first.stdout
    assert first.stdout.count("(emulated)") == 3
    assert "gives a wrong result" in first.stderr
    assert second.stdout == first.stdout
    (run,) = tiletune.runs()
    assert run.setup.compiler.startswith("Triton 3.6")


def test_results_of_commit_ef2890b_are_served_reused_and_exported(folder):
    released = ROOT / "tests/compatibility/released"
    (folder / "tiletune.db").write_bytes(gzip.decompress((released / "triton.db.gz").read_bytes()))
    for mode in ("serve", "tune"):
        ran = python(released / "triton_program.py", TRITON_INTERPRET="1", TILETUNE_MODE=mode)
        assert (ran.stdout.split(), ran.stderr) == (["128", "128"], "")
    runs = tiletune.runs(include_stale=True)
    # Another version of Triton measures again, and the kernel is still known to be the same.
    assert len(runs) == (2 if runs[0].setup.compiler == f"Triton {version('triton')}" else 4)
    assert len({each.setup.kernel_hash for each in runs}) == 1
    assert "'BLOCK': 128" in tiletune.export(format="triton").text


def test_the_oldest_triton_compiles_for_amd_without_torch(tmp_path):
    oldest = f"{os.environ.get('TILETUNE_TORCH_PATH')}/oldest-triton"
    options = ["-q", "-m", "slow", "-k", "gfx942", "--basetemp", tmp_path, "-p", "no:cacheprovider"]
    test = CHECKS.parent / "test_without_torch.py"
    assert "1 passed" in python("-m", "pytest", *options, test, cwd=ROOT, PYTHONPATH=oldest).stdout


def test_the_oldest_triton_tells_what_a_kernel_does(tmp_path):
    options = ["-q", "--basetemp", tmp_path, "-p", "no:cacheprovider"]
    test = CHECKS.parent / "test_effects.py"
    assert "skipped" not in python("-m", "pytest", *options, test, cwd=ROOT, oldest=True).stdout


def test_eight_ranks_of_an_unedited_script_tune_once_and_agree(folder):
    (folder / "train.py").write_text(UNEDITED)
    forked = python("-m", "tiletune.triton", "train.py", "fork", 8)
    spawned = python("-m", "tiletune.triton", "-m", "train", "spawn", 1)
    lines = (forked.stdout + spawned.stdout).splitlines()
    assert (len(lines), len(set(lines))) == (9, 1), forked.stderr + spawned.stderr
    assert lines[0].startswith("200.0 ")
    assert [each.measured for each in tiletune.runs()] == [3]
