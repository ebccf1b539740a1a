"""A stand-in for libcuda that runs kernels on a CPU emulator. See README.md beside this file."""

import os
from pathlib import Path


def environment() -> dict[str, str]:
    """Build the stand-in if needed, and return the variables to add to a child's environment."""
    # Every twin's build imports this package, and should not pay for the library's builder.
    from tests.stand_ins.cuda.build import built_home

    home = built_home()
    return {
        "TILETUNE_EMULATOR_HOME": str(home),
        "LD_LIBRARY_PATH": _prepended(home, "LD_LIBRARY_PATH"),
        "PYTHONPATH": _prepended(Path(__file__).resolve().parent / "site", "PYTHONPATH"),
        "PATH": os.environ.get("PATH", os.defpath),
    }


def _prepended(folder: Path, variable: str) -> str:
    return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))
