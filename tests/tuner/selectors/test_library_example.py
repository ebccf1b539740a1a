"""examples/library goes from a sweep through the header to checked launches in C++."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.conftest import ROOT

EXAMPLE = ROOT / "examples/library"
# The PoCL of PyPI builds for some CPUs only once tiletune has mended it in memory. So the program
# is linked as a library, and its main is called in such a process.
CALL_MAIN = """
import ctypes, sys
from tiletune.backends.opencl import devices
for device in devices.find_devices():
    devices.context(device)
words = (ctypes.c_char_p * 2)(b"transpose", sys.argv[1].encode())
sys.exit(ctypes.CDLL("./transpose").main(2, words))
"""


@pytest.mark.slow
def test_the_example_launches_at_ragged_sizes_and_refuses_another_source(folder):
    loaders = Path(find_spec("pyopencl").origin).parent.glob(".libs/libOpenCL*")
    include = f"-I{ROOT}/tests/stand_ins/opencl/include"
    settings = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "BUDGET": "4",
        "CXXFLAGS": f"{include} -shared -fPIC -Wall -Wextra -Werror",
        "LDLIBS": str(next(loaders, "-lOpenCL")),
    }
    subprocess.run([EXAMPLE / "build.sh"], env=os.environ | settings, check=True)
    command = [sys.executable, "-c", CALL_MAIN, EXAMPLE / "transpose.cl"]
    first, *ragged, last = subprocess.check_output(command, text=True).splitlines()
    assert first.endswith("tuned, checked at this size")
    assert [each.endswith("tuned, at a new size") for each in ragged] == [True] * 4
    assert last == "All sizes are right."

    command = ["c++", "-std=c++17", "-fsyntax-only", include, "-I.", '-DKERNEL_SHA256="0"']
    refused = subprocess.run([*command, EXAMPLE / "main.cpp"], capture_output=True, text=True)
    assert "transpose.cl has changed" in refused.stderr
