"""tiletune and Kernel Tuner on the CPU device: one kernel, one space, the same wall time."""

import random
import statistics
import time
import warnings
from argparse import Namespace

import numpy as np

import tiletune
from benchmarks.printing import print_table
from benchmarks.tables import seeds_of
from tiletune.execution.child import Child
from tiletune.search.planning import plan_tasks, read_request

_SECONDS = 30
_SECONDS_BESIDE_THE_SEARCH = 6
_SIZE = 512
_STRATEGY = "genetic_algorithm"
_SOURCE = """
__kernel void multiply(__global float *restrict c, __global const float *restrict a,
                       __global const float *restrict b) {
  const int column = get_global_id(0) * tile_x, row = get_global_id(1) * tile_y;
  float sums[tile_y][tile_x] = {{0}};
  for (int first = 0; first < SIZE; first += tile_k) {
    #pragma unroll
    for (int k = first; k < first + tile_k; ++k)
      #pragma unroll
      for (int y = 0; y < tile_y; ++y)
        for (int x = 0; x < tile_x; ++x)
          sums[y][x] += a[(row + y) * SIZE + k] * b[k * SIZE + column + x];
  }
  for (int y = 0; y < tile_y; ++y)
    for (int x = 0; x < tile_x; ++x) c[(row + y) * SIZE + column + x] = sums[y][x];
}
""".replace("SIZE", str(_SIZE))
_PARAMETERS = {
    "block_size_x": [1, 2, 4, 8, 16, 32],
    "block_size_y": [1, 2, 4, 8, 16, 32],
    "tile_x": [1, 2, 4, 8, 16, 32, 64],
    "tile_y": [1, 2, 4, 8],
    "tile_k": [1, 2, 4],
}
_RULES = [f"block_size_x * tile_x <= {_SIZE}", "tile_x * tile_y <= 256"]


def _arrays(seed: int) -> tuple[list[np.ndarray], list[np.ndarray | None]]:
    a, b = np.random.default_rng(seed).random((2, _SIZE, _SIZE), np.float32)
    return [np.zeros_like(a), a, b], [(a.astype(float) @ b).astype(np.float32), None, None]


def _kernel_tuner(seed: int) -> tuple[dict, int, float]:
    from kernel_tuner import tune_kernel

    from tiletune.backends.opencl import devices

    # PoCL needs the same help on a new CPU, whoever calls it.
    devices.context(devices.find_devices()[0])
    random.seed(seed)
    np.random.seed(seed)
    arguments, answer = _arrays(seed)
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        results, _ = tune_kernel(
            *("multiply", _SOURCE, (_SIZE, _SIZE), arguments, _PARAMETERS),
            grid_div_x=["block_size_x", "tile_x"],
            grid_div_y=["block_size_y", "tile_y"],
            restrictions=_RULES,
            answer=answer,
            atol=1e-2,
            strategy=_STRATEGY,
            strategy_options={"time_limit": _SECONDS, "max_fevals": 10_000},
            quiet=True,
        )
    best = min((e for e in results if isinstance(e.get("time"), float)), key=lambda e: e["time"])
    distinct = {tuple(each[name] for name in _PARAMETERS) for each in results}
    return {name: best[name] for name in _PARAMETERS}, len(distinct), time.perf_counter() - start


def _contest(seed: int) -> list[float]:
    arguments, answer = _arrays(seed)
    kernel = tiletune.Kernel(
        "multiply",
        _SOURCE,
        parameters=_PARAMETERS,
        rules=_RULES,
        size=(_SIZE, _SIZE),
        grid_divisors=["block_size_x * tile_x", "block_size_y * tile_y"],
        arguments=arguments,
        expected=answer,
        atol=1e-2,
    )
    settings = {"backend": "opencl", "seed": seed, "db": f"{seed}.db"}
    start = time.perf_counter()
    # Finding the device and the finals count towards the same wall time.
    ours = tiletune.tune(kernel, time=_SECONDS - _SECONDS_BESIDE_THE_SEARCH, **settings)
    seconds = time.perf_counter() - start
    with Child({"PYOPENCL_NO_CACHE": "1"}) as child:
        theirs, their_trials, their_seconds = child.call(_kernel_tuner, seed, timeout=600)
    with plan_tasks(*read_request(kernel, [], None, None, settings)) as ((study,),):
        our_slowdown, their_slowdown = study.measure([ours.best.config, theirs])
    rates = (ours.measured / seconds, their_trials / their_seconds)
    return [seconds, their_seconds, *rates, their_slowdown / our_slowdown]


def report_live(arguments: Namespace) -> None:
    rows = []
    for seed in seeds_of(arguments, 5):
        tiletune.cache(clear=True)
        rows.append(_contest(seed))
    means = [statistics.geometric_mean(column) for column in zip(*rows, strict=True)]
    header = ["seconds", "peer's", "trials/s", "peer's", "peer's winner's time / ours"]
    print(
        f"CPU times. The peer is Kernel Tuner's {_STRATEGY}. The last row is the geometric mean.\n"
    )
    print_table(header, ([f"{each:.2f}" for each in row] for row in [*rows, means]))
