"""How often the finals are right: on simulated clocks, and among equal configs on this device."""

import itertools
import shutil
import time
from argparse import Namespace
from pathlib import Path

import numpy as np

import tiletune
from benchmarks.printing import print_table
from tests.stand_ins.clock import CONFIGS, Machine, score

_TICKS_US = (0, 0.5, 1.024)
# The noise of a launch, and the share of launches that are interrupted.
_DISTURBANCES = ((0.002, 0), (0.01, 0.02), (0.03, 0.05), (0.1, 0.1))
# `variant` changes the binary, so that the configs are not taken for one, and not the work.
_SOURCE = """
__kernel void scale(__global float *y, __global const float *x, const int never) {
  const int i = get_global_id(0);
  y[i] = never == 1000 + variant ? 0.0f : 2.0f * x[i];
}
"""


def _simulated_row(tick_us: float, noise: float, outliers: float, arguments: Namespace) -> list:
    machine = Machine(tick_us=tick_us, noise=noise, drift=bool(outliers), outliers=outliers)
    found = score(machine, arguments.seeds or 400, arguments.first_seed)
    shares = (f"{each:.1%}" for each in (found.covered, found.found, found.false_gains))
    return [tick_us, f"{noise:.1%}", f"{outliers:.0%}", *shares, f"{found.launches:.0f}"]


def report_races(arguments: Namespace) -> None:
    print("Simulated kernels of 3 to 25 us. The device drifts wherever there are outliers.\n")
    header = ["tick (us)", "noise", "outliers", "intervals that hold the truth", "4% gains found"]
    header += ["gains among equals", "launches a race"]
    cases = itertools.product(_TICKS_US, _DISTURBANCES)
    print_table(header, (_simulated_row(tick, *rest, arguments) for tick, rest in cases))


def _equals_row(size: int, runs: int) -> list:
    x = np.random.default_rng(0).random(size, dtype=np.float32)
    kernel = tiletune.Kernel(
        name="scale",
        source=_SOURCE,
        size=size,
        parameters={"block_size_x": [64], "variant": range(CONFIGS)},
        arguments={"y": np.zeros_like(x), "x": x, "never": 0},
        outputs=["y"],
        expected={"y": 2 * x},
    )
    start, results, folder = time.perf_counter(), [], Path(str(size))
    for seed in range(runs):
        folder.mkdir()
        results.append(tiletune.tune(kernel, sampler="random", seed=seed, db=folder / "run.db"))
        shutil.rmtree(folder)
    intervals = np.array([each.interval for each in results])
    return [
        results[0].device,
        f"{np.median([each.default.time_ms for each in results]):.3f}",
        runs,
        sum(each.speedup > 1 for each in results),
        sum(low <= 1 <= high for low, high in intervals),
        f"{np.median(np.sqrt(intervals[:, 1] / intervals[:, 0])) - 1:.1%}",
        f"{(time.perf_counter() - start) / runs:.1f}",
    ]


def report_equals(arguments: Namespace) -> None:
    print(f"Whole runs of `tune` over {CONFIGS} configs that do the same work.\n")
    header = ["device", "ms", "runs", "declared a gain", "intervals that hold 1", "margin"]
    sizes = [size for size in (2**12, 2**17, 2**21) if arguments.only in str(size)]
    print_table(
        [*header, "seconds a run"], (_equals_row(size, arguments.seeds or 24) for size in sizes)
    )
