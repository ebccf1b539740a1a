"""Keeps all tiletune processes on a machine from disturbing one another's timings.

The kernel releases these locks when their process dies, so none is ever left behind.
"""

import fcntl
import logging
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from tiletune.backends.interface import Device
from tiletune.common.errors import MachineError, UnavailableError
from tiletune.common.hashing import fingerprint

log = logging.getLogger("tiletune")

# A lock is held for one build, trial or race, so after this long its holder is stuck or stopped.
LONGEST_WAIT_SECONDS = 1800.0
_NOTICE_SECONDS = 5.0
_POLL_SECONDS = 0.002
# Not TMPDIR, which batch systems set apart for each job.
_SHARED_FOLDER = "/tmp"

# By name, the descriptors of the locks that this process holds.
_held_here: defaultdict[str, set[int]] = defaultdict(set)
os.register_at_fork(after_in_child=_held_here.clear)


class LockTimeoutError(UnavailableError):
    """Not a MachineError, which a supervisor would try to wait out."""


class _Waiter:
    """Waits for locks, each for at most `seconds`, and says once what it is waiting for."""

    def __init__(self, what: str, seconds: float) -> None:
        self._what, self._seconds = what, seconds
        self._unsaid = threading.Lock()
        self.cancelled = threading.Event()

    @contextmanager
    def hold(self, name: str, mode: int, since: float) -> Iterator[None]:
        descriptor = _open_lock(name)
        try:
            while not _try_lock(descriptor, mode):
                # Waiting for this tuner's own builds and timings, which have limits, is no news.
                since = time.monotonic() if _held_here[name] else since
                self._pause(descriptor, time.monotonic() - since)
            _held_here[name].add(descriptor)
            yield
        finally:
            _held_here[name].discard(descriptor)
            # A process that was forked meanwhile shares the lock, and closing would not release it.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    def _pause(self, descriptor: int, waited: float) -> None:
        if self.cancelled.wait(_POLL_SECONDS):
            raise CancelledError
        if waited < min(_NOTICE_SECONDS, self._seconds):
            return
        is_news = self._unsaid.acquire(blocking=False)
        if not is_news and waited < self._seconds:
            return
        holders = _holders(descriptor)
        holder = f"process {', '.join(map(str, holders))}" if holders else "another process"
        if waited >= self._seconds:
            raise LockTimeoutError(
                f"Gave up after {self._seconds:g} s of waiting for {self._what}, which {holder} "
                "holds. Let that tuner finish, resume it if it is stopped, or end it."
            )
        log.warning("Waiting up to %g s for %s, which %s holds.", self._seconds, self._what, holder)


class DeviceLock:
    """A wait that lasts `seconds` raises LockTimeoutError."""

    def __init__(self, device: Device, seconds: float = LONGEST_WAIT_SECONDS) -> None:
        self._shares_host = device.shares_host_cpu
        self._name = "host" if self._shares_host else fingerprint(device.uid or device.id)
        self._waiter = _Waiter(f"tiletune's lock on {device.name}", seconds)

    def cancel(self) -> None:
        """Makes every thread that waits for the lock raise CancelledError."""
        self._waiter.cancelled.set()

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
        held, since = ExitStack(), time.monotonic()
        # Without a queue to wait in, overlapping builds would keep a timing out for ever.
        with self._waiter.hold(f"{self._name}-queue", fcntl.LOCK_EX, since):
            held.enter_context(self._waiter.hold(self._name, mode, since))
        return held


def in_turn(name: str, what: str, seconds: float) -> AbstractContextManager[None]:
    """Of this machine's processes, one at a time does the work of this name."""
    return _Waiter(what, seconds).hold(name, fcntl.LOCK_EX, time.monotonic())


def _holders(descriptor: int) -> list[int]:
    """The processes that hold a lock, as far as this container shows them."""
    inode = f":{os.fstat(descriptor).st_ino}"
    with suppress(OSError):
        rows = (line.split() for line in Path("/proc/locks").read_text().splitlines())
        return sorted({int(e[4]) for e in rows if e[1] == "FLOCK" and e[5].endswith(inode)} - {0})
    return []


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
