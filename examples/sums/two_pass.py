"""Tunes two launches as one, and uses the winner. Give `cu` as the argument for CUDA."""

import sys
from pathlib import Path

import numpy as np

import tiletune

x = np.random.default_rng(0).random(100_000, np.float32)
kernel = tiletune.Kernel(
    "two_pass_sum",
    Path(__file__).with_name(f"sum.{sys.argv[1] if sys.argv[1:] else 'cl'}"),
    parameters={"block_size_x": [64, 256], "blocks": [4, 32]},
    arguments={
        "total": np.empty(1, np.float32),
        "sums": tiletune.Scratch("4 * blocks"),
        "x": x,
        "n": np.int32(x.size),
        "count": lambda blocks: np.int32(blocks),
    },
    steps=[
        tiletune.Step("partial_sums", ["sums", "x", "n"], grid="blocks"),
        tiletune.Step("partial_sums", ["total", "sums", "count"], grid=1),
    ],
    outputs=["total"],
    reference=lambda x: x.sum(dtype=np.float64),
)
result = tiletune.tune(kernel)
print(result)
print("total:   ", tiletune.launch(kernel, result.best.config)["total"][0])
