"""A simulation: a real Dask cluster whose replayed devices take each row's recorded time."""

import statistics
import time
from argparse import Namespace
from dataclasses import replace

from distributed import Client, LocalCluster

import tiletune
from benchmarks.printing import print_table
from benchmarks.tables import data_paths
from tiletune.backends.replay.reading import load
from tiletune.backends.replay.recording import Recording

_WORKERS = 16
_BUDGET = 200


def _recorded_seconds(recording: Recording, result: tiletune.TuneResult) -> float:
    rows = [recording.by_key[recording.key(each.config)] for each in result.trials]
    return sum((each.build_ms or 0) + (each.measure_ms or 0) for each in rows) / 1e3


def _search(recording: Recording, seed: int) -> tuple[tiletune.TuneResult, float]:
    """The result, and the seconds from the call to its last trial."""
    local = {"host": "127.0.0.1", "dashboard_address": None, "processes": False, "protocol": "tcp"}
    shape = {"n_workers": _WORKERS, "threads_per_worker": 1, "resources": {"device": 1}}
    stamps = []
    with LocalCluster(**local, **shape) as cluster, Client(cluster) as client:
        start = time.perf_counter()
        result = tiletune.tune(
            replace(recording, paced=True),
            budget=_BUDGET,
            seed=seed,
            cluster=client,
            db=f"{time.time_ns()}.db",
            progress=lambda _: stamps.append(time.perf_counter()),
        )
    return result, stamps[-1] - start


def report_scaling(arguments: Namespace) -> None:
    rows = []
    for path in data_paths(arguments):
        (recording,) = load(path)
        optimum, seed = (
            min(row.time_ms for row in recording.rows if row.time_ms),
            arguments.first_seed,
        )
        serial = tiletune.tune(recording, budget=_BUDGET, seed=seed, db=f"{path.name}.db")
        # One worker is credited with no overhead at all, so it need not be waited for.
        one = _BUDGET / _recorded_seconds(recording, serial)
        spread, seconds = _search(recording, seed)
        rate, busy = _BUDGET / seconds, _recorded_seconds(recording, spread) / seconds
        rows.append(
            [
                recording.device_name,
                one,
                rate,
                rate / one,
                busy,
                optimum / serial.best.time_ms,
                optimum / spread.best.time_ms,
            ]
        )
    means = ["mean", *(statistics.mean(column) for column in [*zip(*rows, strict=True)][1:])]
    header = ["table", "trials/s, 1 worker", f"{_WORKERS} workers", "ratio", "busy workers"]
    print("Simulated.\n")
    print_table(
        [*header, "score, serial", f"score, {_WORKERS} workers"],
        ([name, *(f"{each:.3f}" for each in values)] for name, *values in [*rows, means]),
    )
