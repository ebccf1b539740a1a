"""Tunes the precision in which an array is stored, under a bound on the error."""

import numpy as np

import tiletune

source = """
#define LOAD_half(array, i) vload_half(i, array)
#define LOAD_float(array, i) array[i]
#define LOAD_double(array, i) array[i]
#define PASTE(a, b) a##b
#define LOAD(type) PASTE(LOAD_, type)

__kernel void cube(__global float *y, __global const storage *x) {
  const float value = LOAD(storage)(x, get_global_id(0));
  y[get_global_id(0)] = value * value * value;
}"""
types = {"double": np.float64, "float": np.float32, "half": np.float16}
x = np.random.default_rng(0).random(1 << 16)
kernel = tiletune.Kernel(
    "cube",
    source,
    parameters={"storage": list(types), "block_size_x": [64]},
    size=x.size,
    arguments={"y": np.empty(x.size, np.float32), "x": lambda storage: x.astype(types[storage])},
    outputs=["y"],
    # This is of the exact inputs, so that their rounding counts as error.
    expected={"y": x**3},
    rules={"accurate": "error < 1e-5"},
)
result = tiletune.tune(kernel)
print(result)
for trial in result.trials:
    print(trial.config["storage"], trial.status, trial.metrics.get("error", trial.log))
