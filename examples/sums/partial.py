"""Tunes a reduction whose output depends on the config. Give `cu` as the argument for CUDA."""

import sys
from pathlib import Path

import numpy as np

import tiletune

x = np.random.default_rng(0).random(100_000, np.float32)


def adds_up(sums, x, blocks):
    return np.isclose(sums[:blocks].sum(dtype=np.float64), x.sum(dtype=np.float64), rtol=1e-6)


kernel = tiletune.Kernel(
    "partial_sums",
    Path(__file__).with_name(f"sum.{sys.argv[1] if sys.argv[1:] else 'cl'}"),
    parameters={"block_size_x": [64, 256], "blocks": [4, 32]},
    grid="blocks",
    arguments={"sums": np.empty(32, np.float32), "x": x, "n": np.int32(x.size)},
    outputs=["sums"],
    verify=adds_up,
    metrics={"GB/s": lambda time_ms: x.nbytes / time_ms / 1e6},
)
print(tiletune.tune(kernel))
