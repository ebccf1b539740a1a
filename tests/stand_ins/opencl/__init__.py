"""An OpenCL layer that makes PoCL pass for a GPU. See README.md beside this file."""

import hashlib
import subprocess
from pathlib import Path

from filelock import FileLock

SOURCE = Path(__file__).resolve().with_name("layer.cpp")
BUILD = SOURCE.parents[3] / "build" / "stand-in-opencl"
UUID = b"0123456789abcdef"


def environment(**settings) -> dict[str, str]:
    """Build the layer if needed, and return the variables to add to a child's environment."""
    library = BUILD / f"{hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:16]}.so"
    no_drivers = BUILD / "vendors"
    no_drivers.mkdir(parents=True, exist_ok=True)
    with FileLock(BUILD / "lock"):
        if not library.exists():
            draft = library.with_suffix(".draft")
            command = ["g++", "-std=c++17", "-Wall", "-shared", "-fPIC", SOURCE, "-o", draft]
            subprocess.run(command, check=True)
            draft.rename(library)
    chosen = {f"TILETUNE_LAYER_{name.upper()}": str(value) for name, value in settings.items()}
    # Only the PoCL in pyopencl's own folder is left, whatever else the machine has.
    return {"OPENCL_LAYERS": str(library), "OCL_ICD_VENDORS": str(no_drivers)} | chosen
