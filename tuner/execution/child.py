"""A long-lived child process that calls functions, and that may crash or hang doing so."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import TypeVar, TypeVarTuple

import cloudpickle

from tiletune.common.errors import MachineError, TiletuneError
from tiletune.execution.health import disk_shortage, kills_for_memory, unusable_folder

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

# Leads the child's process group, and kills the group when its input closes, which happens however
# the tuner ends. Being a process of its own, it works while the child is stuck in a driver.
_WATCHDOG = 'read _; command -p rm -rf "$1"; kill -9 0'
_OUTPUT_TAIL_BYTES = 16384


class ChildDiedError(TiletuneError):
    """The message says how, and ends with what the child last printed."""


class ChildTimeoutError(ChildDiedError):
    seconds: float | None = None


class ChildKilledError(ChildDiedError, MachineError):
    """By a user, or for lack of memory or disk, which says nothing about the work in hand.

    `as_crash` tells of it as the work's own doing, unless the system says that it ended a process.
    """

    as_crash = ""


class Child(contextlib.AbstractContextManager["Child"]):
    """Not multiprocessing, which would import the user's script again or fork their threads.

    `role` shows in the list of processes. It imports the modules `imports` before it is called.
    """

    def __init__(
        self,
        environment: Mapping[str, str] | None = None,
        role: str = "helper",
        imports: Sequence[str] = (),
    ) -> None:
        try:
            self.folder = Path(tempfile.mkdtemp(prefix="tiletune-"))
            self._output = tempfile.TemporaryFile()  # noqa: SIM115
        except OSError as error:
            raise unusable_folder(tempfile.tempdir or "any usual place", error) from None
        self._stopping = threading.Lock()
        self._kills_for_memory = kills_for_memory()
        try:
            # Idle BLAS threads spin, and would disturb a timing on the CPU.
            threads = {"OPENBLAS_NUM_THREADS": "1"}
            self._spawn({**os.environ, **threads, **(environment or {})}, role, *imports)
        except OSError as error:
            raise MachineError(f"Cannot start a process: {error.strerror}.") from None

    def _spawn(self, environment: dict[str, str], *arguments: str) -> None:
        self._connection, far_end = Pipe()
        command = [sys.executable, "-P", "-m", f"{__package__}.serve", str(far_end.fileno())]
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "tiletune-watchdog", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        with far_end:
            self._process = subprocess.Popen(
                [*command, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[far_end.fileno()],
                process_group=self._watchdog.pid,
                env=self._environment(environment),
            )

    def _environment(self, inherited: dict[str, str]) -> dict[str, str]:
        folders = [inherited.get("PYTHONPATH"), *map(os.path.abspath, sys.path)]
        return inherited | {
            # Whatever the tuner can import, the child can.
            "PYTHONPATH": os.pathsep.join(filter(None, folders)),
            # What compilers leave behind goes when the child does.
            "TMPDIR": str(self.folder),
        }

    def call(
        self,
        function: Callable[[*Arguments], Result],
        *arguments: *Arguments,
        timeout: float | None,
    ) -> Result:
        """Returns or raises what the function does. The child is gone after a ChildDiedError."""
        self._output.truncate(self._output.seek(0))
        try:
            self._connection.send_bytes(cloudpickle.dumps((function, arguments)))
            if not self._connection.poll(timeout):
                self.stop()
                hang = ChildTimeoutError(f"No answer in {timeout:g} s.\n{self.output()}".strip())
                hang.seconds = timeout
                raise hang
            result, error = cloudpickle.loads(self._connection.recv_bytes())
        except (EOFError, OSError):
            self.stop()
            raise self._death() from None
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]

    def output(self) -> str:
        """The end of what the child has printed since the last call began."""
        descriptor = self._output.fileno()
        start = max(os.fstat(descriptor).st_size - _OUTPUT_TAIL_BYTES, 0)
        return os.pread(descriptor, _OUTPUT_TAIL_BYTES, start).decode(errors="replace").strip()

    def _death(self) -> ChildDiedError:
        code = self._process.returncode
        how = f"died of {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        if -code in (signal.SIGKILL, signal.SIGTERM):
            killed = ChildKilledError(
                f"A process of tiletune's {how}, which is sent from outside, "
                "as a rule because the host is out of memory."
            )
            if kills_for_memory() == self._kills_for_memory:
                killed.as_crash = f"The process {how}.\n{self.output()}".strip()
            return killed
        if shortage := disk_shortage(self.folder.parent):
            return ChildKilledError(f"A process of tiletune's {how}. {shortage}")
        return ChildDiedError(f"The process {how}.\n{self.output()}".strip())

    def stop(self) -> None:
        """Kills the child and all that it started. Another thread may be inside `call`."""
        with self._stopping:
            if self._watchdog.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._watchdog.pid, signal.SIGKILL)
                self._watchdog.communicate()
                self._process.wait()
                shutil.rmtree(self.folder, ignore_errors=True)

    def close(self) -> None:
        self.stop()
        self._connection.close()
        self._output.close()

    def __exit__(self, *_: object) -> None:
        self.close()
