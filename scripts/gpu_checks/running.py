"""Runs each check in a process of its own, so that a fault or a hang costs only that check."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import psutil

SCRIPTS = Path(__file__).resolve().parents[1]
# A line that a check prints after this word is repeated in the summary.
RESULT = "RESULT "
PASSED, FAILED, OUT_OF_TIME = "passed", "FAILED", "OUT OF TIME"
_SHOWN_LINES = 12


@dataclass(frozen=True)
class Check:
    """With `must_print`, it passes by printing that and failing, as a planted bug should."""

    name: str
    command: Sequence[str]
    seconds: float = 120
    environment: Mapping[str, str] = field(default_factory=dict)
    must_print: str | None = None


@dataclass(frozen=True)
class Part:
    """`skipped` says why checks are missing. Only checks that time nothing have several `jobs`."""

    checks: Sequence[Check] = ()
    jobs: int = 1
    skipped: str = ""


@dataclass
class Outcome:
    part: str
    skipped: str
    counts: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)

    def summary(self) -> list[str]:
        counts = [f"{count} {verdict}" for verdict, count in self.counts.items()]
        state = ", ".join([*counts, *filter(None, [self.skipped and f"skipped: {self.skipped}"])])
        details = [f"  {each}" for each in (*self.results, *self.failures)]
        return [f"{self.part}: {state or 'nothing to run'}", *details]


class Log:
    """Every line reaches the file at once, since the machine may be taken away."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._writing = threading.Lock()
        self.keep(f"\n{datetime.now().astimezone():%F %T %Z}: {shlex.join(sys.argv)}")

    def keep(self, *lines: str) -> None:
        with self._writing, self.path.open("a", encoding="utf-8") as file:
            print(*lines, sep="\n", file=file)

    def say(self, *lines: str) -> None:
        self.keep(*lines)
        print("\n".join(lines), flush=True)


def calling(function: Callable[..., None], **arguments: object) -> list[str]:
    """The command that calls a function of this package."""
    module = function.__module__.rpartition(".")[2]
    return [sys.executable, "-m", "gpu_checks", module, function.__name__, json.dumps(arguments)]


def report(line: str) -> None:
    print(RESULT + line, flush=True)


def run_part(name: str, part: Part, only: str, seconds: float, log: Log) -> Outcome:
    log.say(f"\n{name}")
    deadline = time.monotonic() + seconds
    outcome = Outcome(name, part.skipped)
    checks = [each for each in part.checks if only in each.name]
    threads = ThreadPoolExecutor(part.jobs)
    try:
        finished = threads.map(lambda check: _run_logged(check, deadline, log), checks)
        for check, (verdict, lines) in zip(checks, finished, strict=True):
            outcome.counts[verdict] += 1
            outcome.results += [e.removeprefix(RESULT) for e in lines if e.startswith(RESULT)]
            if verdict != PASSED:
                outcome.failures.append(f"{verdict} {check.name}")
    finally:
        threads.shutdown(cancel_futures=True)
    return outcome


def _run_logged(check: Check, deadline: float, log: Log) -> tuple[str, list[str]]:
    start = time.monotonic()
    verdict, output = _run(check, min(check.seconds, deadline - start))
    lines = output.splitlines()
    log.keep(f"$ {shlex.join(check.command)}", *lines)
    shown = [] if verdict == PASSED else [f"    {each}" for each in lines[-_SHOWN_LINES:]]
    log.say(f"  {verdict} {check.name} ({time.monotonic() - start:.0f} s)", *shown)
    return verdict, lines


def _run(check: Check, seconds: float) -> tuple[str, str]:
    if seconds <= 0:
        return OUT_OF_TIME, ""
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(SCRIPTS)]))
    with subprocess.Popen(
        check.command,
        env={**os.environ, "PYTHONPATH": path, "PYTHONUNBUFFERED": "1", **check.environment},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        try:
            output, _ = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            _kill_with_children(process.pid)
            return OUT_OF_TIME, process.communicate()[0]
    if check.must_print is None:
        return FAILED if process.returncode else PASSED, output
    if process.returncode and check.must_print in output:
        return PASSED, output
    return FAILED, f"{output}\nThe planted bug was not found, so this tool proves nothing here."


def _kill_with_children(pid: int) -> None:
    """Under a sanitizer, the process that hangs is the tool's child."""
    with contextlib.suppress(psutil.Error):
        parent = psutil.Process(pid)
        for each in (*parent.children(recursive=True), parent):
            with contextlib.suppress(psutil.Error):
                each.kill()
