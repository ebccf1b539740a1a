"""What checking outputs costs: in a trial on a large output, and in whole runs."""

import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest import mock

import tiletune
from benchmarks.printing import median_and_range, print_table
from tiletune.execution.isolated_runner import IsolatedRunner

_STENCIL = str(Path(__file__).parents[2] / "examples/stencil/job.toml")
# The workload and the flags of each. A reduction has a small output, and the stencil a large one.
_WHOLE_RUNS = {
    "the README's stencil": (_STENCIL, {}),
    "a 4096x4096 sum, 30 trials": ("reduction", {"shape": "4096x4096", "budget": 30}),
}
# The sums are short, so that the output's size decides what a trial costs.
_LARGE_OUTPUT = ("matmul", "--shape", "4096x4096x8", "--budget", "12", "--sampler", "random")
# The calls to the device's process that only a finalist's checks make.
_CHECKS = ("rehearse", "use_inputs", "verify", "checked_launch")
_TIMED_TRIALS = "SELECT measure_ms, time_ms, samples_ms FROM trials WHERE status = 'ok'"


def _tune_afresh(python: str, arguments: tuple[str, ...]) -> tuple[float, list[tuple]]:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run(
            [python, "-m", "tiletune", "tune", *arguments],
            cwd=folder,
            env=os.environ | {"TILETUNE_CACHE": folder},
            capture_output=True,
            check=True,
        )
        seconds = time.perf_counter() - start
        with closing(sqlite3.connect(Path(folder, "tiletune.db"))) as database:
            return seconds, database.execute(_TIMED_TRIALS).fetchall()


def _idle_ms(python: str) -> float:
    """A trial's time on the device's process, less its timed launches and the first one."""
    return statistics.median(
        measure_ms - sum(json.loads(samples_ms)) - time_ms
        for measure_ms, time_ms, samples_ms in _tune_afresh(python, _LARGE_OUTPUT)[1]
        if measure_ms
    )


def _run_seconds(workload: str, settings: dict, python: str) -> float:
    flags = (f"--{name}={value}" for name, value in settings.items())
    return _tune_afresh(python, (workload, *flags))[0]


def _share_of_checks(workload: str, settings: dict) -> float:
    spent: Counter[str] = Counter()
    send = IsolatedRunner._send

    def timed(self, child, seconds, method, *arguments):
        start = time.perf_counter()
        answer = send(self, child, seconds, method, *arguments)
        spent[method.__name__] += time.perf_counter() - start
        if method.__name__ == "race_launch":
            spent[method.__name__] -= answer / 1e3
        return answer

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, TILETUNE_CACHE=folder),
        mock.patch.object(IsolatedRunner, "_send", timed),
    ):
        start = time.perf_counter()
        tiletune.tune(workload, **settings, db=Path(folder, "run.db"))
        whole = time.perf_counter() - start
    return sum(spent[name] for name in (*_CHECKS, "race_launch")) / whole


def report_checks(arguments: Namespace) -> None:
    runs = range(arguments.seeds or 3)
    pythons = {"this version": sys.executable}
    if arguments.other:
        pythons["the other"] = str(arguments.other)
    rows = []
    for title, measure in (
        ("ms a trial beside its launches, 4096x4096 output", _idle_ms),
        *(
            (f"seconds for {name}", partial(_run_seconds, *run))
            for name, run in _WHOLE_RUNS.items()
        ),
    ):
        in_turns = [[measure(python) for python in pythons.values()] for _ in runs]
        rows.append([title, *(median_and_range(each) for each in zip(*in_turns, strict=True))])
    print_table(["median (range)", *pythons], rows)
    for name, run in _WHOLE_RUNS.items():
        shares = [100 * _share_of_checks(*run) for _ in runs]
        print(f"The finalists' checks take {median_and_range(shares)} percent of {name}.")
