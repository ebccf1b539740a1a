"""Starts what needs PyTorch or JAX, in processes of their own."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.tuner.triton.test_over_stand_in_driver import machine  # noqa: F401

pytestmark = pytest.mark.slow

CHECKS = Path(__file__).parent / "with_libraries"


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_on_the_cpu(library):
    variable = f"TILETUNE_{library.upper()}_PATH"
    if not (variable in os.environ and find_spec("triton")):
        pytest.skip(f"set {variable} to what scripts/install_{library} prints")
    # Without its bytecode, each process takes twice as long to import the library.
    variables = {"PYTHONPATH": os.environ[variable], "PYTHONDONTWRITEBYTECODE": ""}
    variables["TRITON_INTERPRET"] = str(int(library == "torch"))
    command = [sys.executable, "-m", "pytest", "-q", CHECKS / f"check_{library}.py"]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_on_the_stand_in_gpu(machine):  # noqa: F811
    """The runner of that program ends if it has to compile, so the builders have done it all."""
    found = json.loads(machine.python(CHECKS / "stand_in_user.py").stdout)
    trials = found["trials"]
    assert {way: (each[0], each[1].get("cuda_graph")) for way, each in trials.items()} == {
        "plain": ("ok", 1),
        "waits": ("ok", 0),
        "on the host": ("ok", 0),
        "half on the host": ("ok", 0),
        "refused": ("compile_failed", None),
        "needs memory": ("ok", 1),
        "wrong": ("wrong_result", None),
    }, trials
    assert trials["plain"][1]["registers"] > 0
    assert "power of 2" in trials["refused"][2]
    assert (found["kind"], found["kind_of_numpy"]) == ("emulated", "cpu")
    assert found["replays"] > 5
    assert found["drop_in"][0] == 0 < found["drop_in"][1]
