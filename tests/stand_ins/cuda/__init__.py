"""A stand-in for libcuda that runs kernels on a CPU emulator. See README.md beside this file."""

import os
from contextlib import suppress
from pathlib import Path


def environment() -> dict[str, str]:
    """Build the stand-in if needed, and return the variables to add to a child's environment."""
    # Every twin's build imports this package, and should not pay for the library's builder.
    from tests.stand_ins.cuda.build import ROOT, SOURCES, built_home

    home = built_home()
    return {
        "TILETUNE_EMULATOR_HOME": str(home),
        "LD_LIBRARY_PATH": _prepended("LD_LIBRARY_PATH", home),
        # This replaces the path that a child would be given, so keep tests' helpers importable.
        "PYTHONPATH": _prepended("PYTHONPATH", SOURCES / "site", ROOT),
        "PATH": os.environ.get("PATH", os.defpath),
    }


def seen_by_iree(variables: dict[str, str]) -> dict[str, str]:
    """Add the name libcuda.so. IREE can then list the devices and allocate, but run nothing."""
    link = Path(variables["TILETUNE_EMULATOR_HOME"], "unversioned", "libcuda.so")
    link.parent.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to("../libcuda.so.1")
    return variables | {"LD_LIBRARY_PATH": f"{link.parent}:{variables['LD_LIBRARY_PATH']}"}


def seen_by_triton(variables: dict[str, str], *folders: str) -> dict[str, str]:
    """Make the stand-in Triton's GPU. `folders` are where to find PyTorch, if not installed."""
    path = os.pathsep.join([variables["PYTHONPATH"], *folders])
    # PyTorch's idle threads spin, and would take the emulator's cores.
    return variables | {"TILETUNE_EMULATOR_TRITON": "1", "PYTHONPATH": path, "OMP_NUM_THREADS": "1"}


def _prepended(variable: str, *folders: Path) -> str:
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))
