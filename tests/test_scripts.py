"""Short runs of the scripts that check a whole machine."""

import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow


def run_script(name, *arguments, env=None):
    command = [sys.executable, ROOT / "scripts" / name, *arguments]
    finished = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    if "skipped" in finished.stdout:
        pytest.skip(finished.stdout)
    return finished.stdout


@pytest.mark.parametrize(
    "fault",
    [
        "kills",
        "full_disk",
        "read_only_folder",
        "corrupt_artifacts",
        "many_writers",
        "memory",
        "restarted_postgres",
        "lost_worker",
    ],
)
def test_a_fault_loses_nothing(fault):
    short = ("--kills", "4", "--writers", "4", "--trials", "1000")
    assert run_script("fault_check.py", "--only", fault, *short).startswith(fault)
