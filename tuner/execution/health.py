"""Tells a fault of the machine from a fault of the candidate that happened to meet it."""

import errno
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from tiletune.common.errors import MachineError

_SHORTAGES = (
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EFBIG,
    errno.EROFS,
    errno.EIO,
    errno.ENOMEM,
    errno.EMFILE,
    errno.ENFILE,
)
# Compilers and drivers report a shortage only in words.
_SHORTAGE_WORDS = (
    *(os.strerror(number) for number in _SHORTAGES),
    "std::bad_alloc",
    "LLVM ERROR: out of memory",
)
# About what a compiler writes for one kernel.
_PROBE_BYTES = 1 << 20
# A compiler that runs out of disk may abort without saying why.
_MIN_FREE_BYTES = 16 << 20


def machine_fault(error: BaseException) -> MachineError | None:
    """The error to report in place of one that says that memory, disk or files ran out."""
    if isinstance(error, MemoryError):
        return MachineError(f"The host ran out of memory. {error}".strip())
    if isinstance(error, OSError) and error.errno in _SHORTAGES:
        return MachineError(f"{error}. Temporary files go where TMPDIR says.")
    return None


def kills_for_memory() -> str:
    """Linux's count of the processes that it has ended for lack of memory. Empty elsewhere."""
    with suppress(OSError):
        lines = Path("/proc/vmstat").read_text().splitlines()
        return next((each for each in lines if each.startswith("oom_kill ")), "")
    return ""


def require_no_shortage(log: str) -> None:
    for line in log.splitlines():
        if any(words in line for words in _SHORTAGE_WORDS):
            raise MachineError(f"The machine ran short of memory, disk or files: {line.strip()}")


def require_writable(folder: Path) -> None:
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            # A short write is no error until the next one.
            probe.write(bytes(_PROBE_BYTES))
            probe.write(b"\0")
    except OSError as error:
        raise unusable_folder(folder.parent, error) from None


def disk_shortage(folder: Path) -> str | None:
    """The likely cause of a crash, if the folder for temporary files is nearly full or gone."""
    try:
        free = shutil.disk_usage(folder).free
    except OSError as error:
        return str(unusable_folder(folder, error))
    if free >= _MIN_FREE_BYTES:
        return None
    return (
        f"Only {free / 2**20:.1f} MiB are free in {folder}, where compilers write their files. "
        "Make room there, or set TMPDIR to another folder."
    )


def unusable_folder(folder: Path | str, error: OSError) -> MachineError:
    return MachineError(
        f"Cannot write temporary files in {folder}: {error.strerror}. "
        "Make room there, or set TMPDIR to another folder."
    )
