"""What the release tuned into released/results.db.gz, as its users would have written it."""

import numpy as np

import tiletune

_SOURCE = """
__kernel void shift(__global T *y, __global const T *x, const T by) {
  y[get_global_id(0)] = x[get_global_id(0)] + by;
}"""


def shift_kernel(**fields):
    x = np.arange(256, dtype=np.int32)
    usual = {
        "parameters": {"block_size_x": [16, 32]},
        "defines": {"T": "int"},
        "size": x.size,
        "grid": [lambda block_size_x: 256 // block_size_x],
        "arguments": {"y": np.zeros_like(x), "x": x, "by": 3},
        "outputs": ["y"],
        "reference": lambda x, by: x + by,
    }
    return tiletune.Kernel(fields.pop("name", "shift"), _SOURCE, **usual | fields)


def shift_by_default_argument(threads, size=512):
    """`size` only names the problem, since the grid is given."""
    grid = [lambda block_size_x, threads=threads: threads // block_size_x]
    return shift_kernel(size=size, grid=grid)


def _request(*shapes, backend="opencl", **more):
    return {"shapes": shapes, "backend": backend, "budget": 2 * len(shapes or [1]), **more}


WORKLOADS = {
    "reduction": ("reduction", _request("16x512", "64x512", "256x512")),
    "matmul": ("matmul", _request("32x32x32")),
    "scatter": ("scatter", _request("64x32")),
    "relayout": ("relayout", _request("64x32")),
    "iree": ("matmul", _request("32x32x32", backend="iree")),
    "job": ("job.toml", _request()),
    "kernel": (shift_kernel(), _request()),
    "default_argument": (shift_by_default_argument(256), _request()),
    "no_reference": (shift_kernel(reference=None, size=128), _request()),
}
