"""What tuning gains over IREE's own choices, on this machine's device."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import tiletune
from benchmarks.printing import gain, print_table

_BUDGET = 30
_PROBLEMS = [
    ("matmul", "128x1024x1024"),
    ("matmul", "512x512x512"),
    ("matmul", "1x4096x4096"),
    ("convolution", "1x28x28x64x128"),
    ("reduction", "1024x4096"),
]
_MODEL = Path(__file__).parents[2] / "examples/model.mlir"


def _rows() -> Iterator[list[object]]:
    for name, shape in _PROBLEMS:
        result = tiletune.tune(name, shape=shape, backend="iree", budget=_BUDGET, warm_start=False)
        times = (f"{each.time_ms:.3g}" for each in (result.default, result.best))
        yield [result.setup, *times, gain(result.speedup, result.interval)]
    whole = tiletune.tune_model(_MODEL, budget=2 * _BUDGET).whole
    times = (f"{each:.3g}" for each in (whole.default_ms, whole.tuned_ms))
    yield [f"{_MODEL.name}, whole", *times, gain(whole.speedup, whole.interval)]


def report_iree(_: Namespace) -> None:
    print_table(["problem", "IREE's choice, ms", "tuned, ms", "speed-up"], _rows())
