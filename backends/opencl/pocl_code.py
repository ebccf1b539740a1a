"""Has PoCL generate a launch's machine code in a builder, without running it.

PoCL specialises a kernel for the size of its workgroup, and so generates the code at the first
launch. That would be in the runner, for one config at a time, with the other cores idle.
"""

import ctypes
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path

from tiletune.backends.opencl import pocl
from tiletune.backends.opencl.binding import cl
from tiletune.common.hashing import fingerprint
from tiletune.spaces.workload import Launch

_VARIABLE = "POCL_BINARY_SPECIALIZE_WG"
# PoCL's name for the code that suits any workgroup, which a launch with a size never uses.
_GENERIC = "0-0-0"
# Below this many work-items along each axis, PoCL's code uses narrower indices.
_SMALL_GRID = 65535
_ROOM_BYTES = 4096

# The address of the variable's value, as each PoCL in a builder's process reads it.
_values: list[int] = []


def become_builder() -> None:
    """For a process that launches nothing. One that does must never load a placeholder.

    PoCL reads a variable once and keeps a copy. So this one starts as separators alone, and each
    build writes its sizes over them.
    """
    os.environ[_VARIABLE] = "," * _ROOM_BYTES
    with suppress(OSError):
        libraries = re.findall(r"/.*/libpocl[-.].*", Path("/proc/self/maps").read_text())
        for library in map(ctypes.CDLL, set(libraries)):
            if read := getattr(library, "pocl_get_string_option", None):
                read.restype = ctypes.c_void_p
                value = read(_VARIABLE.encode(), b"")
                if len(ctypes.string_at(value)) == _ROOM_BYTES:
                    _values.append(value)


def can_generate(device: cl.Device) -> bool:
    is_cpu = pocl.is_pocl(device) and device.type & cl.device_type.CPU
    return bool(_values and is_cpu and os.environ.get("POCL_CACHE_DIR"))


def executable(link: Callable[[], cl.Program], launches: Sequence[Launch]) -> bytes | None:
    """A linked binary with the code for these launches. None if PoCL has not generated it all.

    Asked for a binary, PoCL generates every kernel for every size in `_VARIABLE` and for any size,
    unless its cache has the file. So placeholders stand in for those that no launch needs.
    """
    root = Path(os.environ["POCL_CACHE_DIR"])
    earlier = set(root.glob("*/*/program.bc"))
    program = link()
    new = set(root.glob("*/*/program.bc")) - earlier
    kernels = program.get_info(cl.program_info.KERNEL_NAMES).split(";")
    needed = {(each.kernel, _specialisation(each)) for each in launches}
    if len(new) != 1 or not {kernel for kernel, _ in needed} <= set(kernels):
        return None
    folder, sizes = new.pop().parent, {size for _, size in needed}
    files = {
        (kernel, size): folder / kernel / size / f"{kernel}.so"
        for kernel, size in product(kernels, {_GENERIC, *sizes})
    }
    unneeded = [path for key, path in files.items() if key not in needed]
    try:
        for path in unneeded:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(_placeholder(root, tuple(kernels)))
        _binary(program, sizes)
        for path in unneeded:
            path.unlink()
        # PoCL now has them all in memory, and packs only the files that are left.
        binary = _binary(link(), sizes)
        return binary if all(files[key].is_file() for key in needed) else None
    except (OSError, subprocess.CalledProcessError):
        return None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _specialisation(launch: Launch) -> str:
    """As PoCL names it. A launch that finds no code of its name generates it."""
    x, y, z = [*launch.workgroup, 1, 1][:3]
    columns, rows = [*launch.grid, 1][:2]
    # PoCL takes z for the number of workgroups along the last axis.
    is_small = max(x * columns, y * rows, z * z) < _SMALL_GRID
    return f"{x}-{y}-{z}-goffs0{'-smallgrid' * is_small}"


def _binary(program: cl.Program, sizes: Iterable[str]) -> bytes:
    wanted = ",".join(sizes).encode()
    for value in _values if len(wanted) <= _ROOM_BYTES else ():
        ctypes.memmove(value, wanted.ljust(_ROOM_BYTES, b","), _ROOM_BYTES)
    return bytes(program.get_info(cl.program_info.BINARIES)[0])


@cache
def _placeholder(root: Path, kernels: tuple[str, ...]) -> Path:
    """A library with the names that PoCL looks up, and no code."""
    path = root / f"{fingerprint(kernels)}.so"
    symbols = [f"--defsym=_pocl_kernel_{kernel}_workgroup=1" for kernel in kernels]
    # The linker needs an object file, and makes one of any file.
    data = path.with_suffix(".o")
    for flags in (
        ["-r", "-b", "binary", __file__, "-o", data],
        ["-shared", data, *symbols, "-o", path],
    ):
        subprocess.run(["ld", *map(str, flags)], check=True, capture_output=True)
    return path
