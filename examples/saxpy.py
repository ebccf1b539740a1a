"""Tunes a templated CUDA kernel that updates an array in place."""

import numpy as np

import tiletune

source = """
template <int kItems>
__global__ void saxpy(float* y, const float* x, float a, int n) {
  int first = blockIdx.x * blockDim.x * kItems + threadIdx.x;
  for (int item = 0, i = first; item < kItems && i < n; ++item, i += blockDim.x) y[i] += a * x[i];
}
"""
x, y = np.random.default_rng(0).random((2, 100_000), np.float32)
kernel = tiletune.Kernel(
    "saxpy<items>",
    source,
    parameters={"block_size_x": [256, 64, 1024], "items": [1, 2, 4, 8]},
    rules=[lambda block_size_x, items: block_size_x * items <= 4096],
    size=x.size,
    grid_divisors=["block_size_x * items"],
    arguments={"y": y, "x": x, "a": np.float32(2), "n": np.int32(x.size)},
    in_place=["y"],
    reference=lambda y, x, a: y + a * x.astype(np.float64),
)
result = tiletune.tune(kernel, budget=4)
print(result.setup, result.best, sep="\n")
