"""A stand-in for libamdhip64 over the CUDA emulator. See README.md beside this file."""

import hashlib
import os
import shutil
from pathlib import Path

from filelock import FileLock

from tests.stand_ins import cuda


def environment(rocm: str, architecture: str = "gfx942") -> dict[str, str]:
    """The variables under which a child has the compiler in `rocm`, and an emulated AMD GPU."""
    variables, real = cuda.environment(), Path(rocm).resolve()
    home = Path(variables["TILETUNE_EMULATOR_HOME"])
    # The bindings look under ROCM_PATH, so that is the real compiler beside our runtime.
    root = home / f"rocm-{hashlib.sha256(bytes(real)).hexdigest()[:8]}"
    with FileLock(home / "rocm.lock"):
        if not (root / "lib/libhiprtc.so").is_symlink():
            (root / "lib").mkdir(parents=True, exist_ok=True)
            # A copy, since tiletune finds the runtime that it has loaded by the file's name.
            shutil.copy(home / "libcuda.so.1", root / "lib/libamdhip64.so")
            (root / "lib/libhiprtc.so").symlink_to(real / "lib/libhiprtc.so")
    del variables["LD_LIBRARY_PATH"]
    gfx = os.environ.get("TILETUNE_EMULATOR_GFX", architecture)
    return variables | {"ROCM_PATH": str(root), "TILETUNE_EMULATOR_GFX": gfx}
