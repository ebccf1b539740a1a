"""Keeps all tiletune processes on a machine from disturbing one another's timings.

The kernel releases these locks when their process dies, so none is ever left behind.
"""

import fcntl
import os
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from tiletune.backends.interface import Device
from tiletune.common.errors import MachineError
from tiletune.common.hashing import fingerprint

_POLL_SECONDS = 0.002
# Not TMPDIR, which batch systems set apart for each job.
_SHARED_FOLDER = "/tmp"


class DeviceLock:
    def __init__(self, device: Device) -> None:
        self._shares_host = device.shares_host_cpu
        self._name = "host" if self._shares_host else fingerprint(device.uid or device.id)
        self._cancelled = threading.Event()

    def cancel(self) -> None:
        """Makes every thread that waits for the lock raise CancelledError."""
        self._cancelled.set()

    @contextmanager
    def timing(self) -> Iterator[None]:
        with self._enter(fcntl.LOCK_EX):
            yield

    @contextmanager
    def building(self) -> Iterator[None]:
        """Builds run beside one another, and beside timings unless the device is this CPU."""
        with self._enter(fcntl.LOCK_SH) if self._shares_host else ExitStack():
            yield

    def _enter(self, mode: int) -> ExitStack:
        held = ExitStack()
        # Without a queue to wait in, overlapping builds would keep a timing out for ever.
        with _hold(f"{self._name}-queue", fcntl.LOCK_EX, self._cancelled):
            held.enter_context(_hold(self._name, mode, self._cancelled))
        return held


def in_turn(name: str) -> AbstractContextManager[None]:
    """Of this machine's processes, one at a time does the work of this name."""
    return _hold(name, fcntl.LOCK_EX, threading.Event())


@contextmanager
def _hold(name: str, mode: int, cancelled: threading.Event) -> Iterator[None]:
    descriptor = _open_lock(name)
    try:
        while not _try_lock(descriptor, mode):
            if cancelled.wait(_POLL_SECONDS):
                raise CancelledError
        yield
    finally:
        # A process that was forked meanwhile shares the lock, and closing would not release it.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _open_lock(name: str) -> int:
    root = os.environ.get("TILETUNE_LOCKS") or _SHARED_FOLDER
    # Any user can lock a folder that another made, which is not true of a file in /tmp.
    folder = Path(root, f"tiletune-lock-{name}")
    try:
        if not folder.exists():
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o755)
        return os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise MachineError(
            f"Cannot make a device's lock in {root}: {error.strerror}. Set TILETUNE_LOCKS to a "
            "local folder that all of this machine's users can write to."
        ) from None


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
