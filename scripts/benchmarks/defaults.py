"""Sweeps shapes on this machine's device, fits defaults, and judges them on held-out shapes."""

import itertools
import time
from argparse import Namespace

import numpy as np

import tiletune
from benchmarks.printing import print_table

# The shapes, and the trials for each.
_SWEEPS = {
    "reduction": (
        [*itertools.product((16, 50, 128, 400, 1024, 3000), (256, 1000, 4096, 10_000))],
        20,
    ),
    "matmul": ([*itertools.product((64, 128, 250, 512), (128, 384), (200, 512))], 16),
}


def _row(name: str) -> list[object]:
    shapes, trials = _SWEEPS[name]
    start = time.perf_counter()
    tiletune.sweep(name, shapes=shapes, budget=trials * len(shapes))
    (selector,) = tiletune.fit_defaults(name)
    minutes = (time.perf_counter() - start) / 60
    # The finals and the table each timed winner against default. They differ only by noise.
    finals = np.log([each.verdict.speedup for each in tiletune.best(name)])
    drift = np.exp(finals.mean()) / selector.quality.default.geometric_mean
    widths = [each.verdict.interval for each in tiletune.best(name) if each.verdict.interval]
    noise = np.median([np.sqrt(high / low) - 1 for low, high in widths])
    shares = [
        f"{1 / each.geometric_mean:.1%} (worst {1 / each.worst:.0%})" if each else "none"
        for _, each in selector.quality
    ]
    sizes = f"{len(shapes)} x {trials}"
    return [
        name,
        sizes,
        len(selector.configs),
        *shares,
        f"{noise:.1%}",
        f"{drift:.3f}",
        f"{minutes:.0f}",
    ]


def report_defaults(arguments: Namespace) -> None:
    print("Speed on held-out shapes, as a share of each shape's own winner's.\n")
    header = ["operation", "shapes x trials", "configs", "selector", "built-in default"]
    header += ["best single config", "noise of a ratio", "finals / table", "minutes"]
    print_table(header, (_row(name) for name in _SWEEPS if arguments.only in name))
