"""Kernels and tables that several tests tune."""

import itertools
import math

import numpy as np

import tiletune
from tiletune.common.spreadsheet import csv_text

SIZE = 256
# What each `mode` of TRAPS does, and the status that it must get.
MODES = {
    0: "ok",  # right, and slow
    1: "runtime_failed",  # a wild store
    2: "timeout",
    3: "compile_failed",
    4: "wrong_result",  # one element is off
    5: "wrong_result",  # one element is never written
    6: "wrong_result",  # a store past the end
    7: "wrong_result",  # a store to the input
    8: "compile_failed",  # the compiler itself crashes
    9: "ok",  # right, and fast
}
TRAPS = """
__kernel void twice(__global float *out, __global float *in, const int n) {
  const int i = get_global_id(0);
  volatile int spin = mode == 0 ? 20000 : 0;
  while (spin > 0 || mode == 2) spin = (spin - 1) & 0xffff;
#if mode == 3
  this is not OpenCL;
#elif mode == 8
#pragma clang __debug crash
#endif
  if (mode == 1) out[i + ((long)n << 36)] = 1;
  if (mode != 5 || i != 7) out[i] = 2 * in[i] + (mode == 4 && i == 7);
  if (mode == 6 && i == 0) out[n] = 1;
  if (mode == 7 && i == 0) in[0] = 99;
}
"""


def trap_kernel(modes, **fields):
    data = np.arange(SIZE, dtype=np.float32)
    usual = {
        "parameters": {"mode": list(modes), "block_size_x": [32]},
        "size": SIZE,
        "arguments": {"out": np.zeros_like(data), "in_": data, "n": SIZE},
        "outputs": ["out"],
        "reference": lambda in_: 2 * in_,
    }
    return tiletune.Kernel("twice", fields.pop("source", TRAPS), **usual | fields)


def bowl_time(x, y, scale=1.0):
    """Lowest, at `scale`, for x=8 and y=3."""
    return scale * (1 + math.log2(x / 8) ** 2 / 4 + (y - 3) ** 2 / 8)


def write_table(path, *, scale=1.0, device=None, xs=(1, 2, 4, 8, 16, 32), ys=range(8)):
    """A recorded table whose rows with y=7 failed."""
    extra = {"workload": "bowl", "device": device} if device else {}
    rows = [
        (x, y, *((None, "runtime_failed") if y == 7 else (bowl_time(x, y, scale), "ok")))
        for x, y in itertools.product(xs, ys)
    ]
    headings = ["x", "y", "time_ms", "status", *extra]
    path.write_text(csv_text(headings, ((*row, *extra.values()) for row in rows)))
    return path
