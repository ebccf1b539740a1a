"""Programs and configs for the tests of the iree backend."""

import os
import subprocess
import sys

from tiletune.backends.iree.backend import BACKEND
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import find_target


def program_for(target, name, shape, dtype=None, **options):
    return BACKEND.program(make_operation(name, shape, dtype, options), find_target(target), None)


def any_config(program):
    return enumerate_legal(program.space).sample(1)[0]


def python_without(modules, folder, *arguments):
    """Runs a Python in which, as in its children, importing these modules fails."""
    hiding = f"import sys\nsys.modules.update(dict.fromkeys({modules!r}))\n"
    (folder / "sitecustomize.py").write_text(hiding)
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(folder)},
        capture_output=True,
        text=True,
    )
