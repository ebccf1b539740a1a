"""tiletune and Kernel Tuner on the CPU device: the same kernel, space and wall time.

Each tuner has a new process and empty caches, and its clock starts before it is imported. Ours runs
first, and the peer then gets as long as that took, start-up and finals included. So this module
imports tiletune's parts only inside functions.
"""

import random
import statistics
import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import tiletune
from benchmarks.printing import print_table

_SEARCH_SECONDS = 25
_STRATEGY = "genetic_algorithm"
_STENCIL = Path(__file__).resolve().parents[2] / "examples" / "stencil" / "stencil.cl"
_SIZE = 512
_MULTIPLY = """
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
_GRID = (2048, 1024)


@dataclass(frozen=True, kw_only=True)
class _Job:
    """`arrays` takes a seed, and gives the arguments and what the first must hold afterwards."""

    name: str
    source: str
    size: tuple[int, int]
    parameters: dict[str, list[int]]
    rules: list[str]
    arrays: Callable[[int], tuple[list, np.ndarray]]
    atol: float
    default: dict[str, int] = field(default_factory=dict)

    def data(self, seed: int) -> tuple[list, list[np.ndarray | None]]:
        arguments, answer = self.arrays(seed)
        return arguments, [answer.astype(np.float32), *[None] * (len(arguments) - 1)]

    def kernel(self, seed: int) -> "tiletune.Kernel":
        arguments, answer = self.data(seed)
        return tiletune.Kernel(
            self.name,
            self.source,
            parameters=self.parameters,
            rules=self.rules,
            size=self.size,
            grid_divisors=["block_size_x * tile_x", "block_size_y * tile_y"],
            arguments=arguments,
            expected=answer,
            atol=self.atol,
            default=self.default,
        )


def _matrices(seed: int) -> tuple[list, np.ndarray]:
    a, b = np.random.default_rng(seed).random((2, _SIZE, _SIZE), np.float32)
    return [np.zeros_like(a), a, b], a.astype(float) @ b


def _heat(seed: int) -> tuple[list, np.ndarray]:
    heat, rate = np.random.default_rng(seed).random(_GRID[::-1], np.float32), np.float32(0.2)
    after = heat.astype(float)
    around = after[1:-1, :-2] + after[1:-1, 2:] + after[:-2, 1:-1] + after[2:, 1:-1]
    after[1:-1, 1:-1] += rate * (around - 4 * after[1:-1, 1:-1])
    return [np.zeros_like(heat), heat, *map(np.int32, _GRID), rate], after


_JOBS = [
    _Job(
        name="multiply",
        source=_MULTIPLY,
        size=(_SIZE, _SIZE),
        parameters={
            "block_size_x": [1, 2, 4, 8, 16, 32],
            "block_size_y": [1, 2, 4, 8, 16, 32],
            "tile_x": [1, 2, 4, 8, 16, 32, 64],
            "tile_y": [1, 2, 4, 8],
            "tile_k": [1, 2, 4],
        },
        rules=[f"block_size_x * tile_x <= {_SIZE}", "tile_x * tile_y <= 256"],
        arrays=_matrices,
        atol=1e-2,
    ),
    # The README's example, with the space of its job file.
    _Job(
        name="stencil",
        source=_STENCIL.read_text(),
        size=_GRID,
        parameters={
            "block_size_x": [2**i for i in range(9)],
            "block_size_y": [1, 2, 4, 8, 16],
            "tile_x": [1, 2, 4, 8, 16, 64],
            "tile_y": [1, 2, 4, 8],
        },
        rules=[
            "8 <= block_size_x * block_size_y <= 1024",
            f"block_size_x * tile_x <= {_GRID[0]}",
        ],
        arrays=_heat,
        atol=1e-5,
        default={"block_size_x": 16, "block_size_y": 16},
    ),
]


def _settings(job: _Job, seed: int) -> dict:
    return {"backend": "opencl", "seed": seed, "db": f"{job.name}-{seed}.db"}


def _tiletune(job: _Job, seed: int) -> tuple[dict, int, float]:
    start = time.perf_counter()
    result = tiletune.tune(job.kernel(seed), time=_SEARCH_SECONDS, **_settings(job, seed))
    return result.best.config, result.measured, time.perf_counter() - start


def _kernel_tuner(job: _Job, seed: int, seconds: float) -> tuple[dict, int, float]:
    from tiletune.backends.opencl import devices

    # PoCL needs the same help on a new CPU, whoever calls it. This also gives it an empty cache.
    devices.context(devices.find_devices()[0])
    random.seed(seed)
    np.random.seed(seed)
    start = time.perf_counter()
    from kernel_tuner import tune_kernel

    arguments, answer = job.data(seed)
    left = seconds - (time.perf_counter() - start)
    with warnings.catch_warnings(action="ignore"):
        results, _ = tune_kernel(
            *(job.name, job.source, job.size, arguments, job.parameters),
            grid_div_x=["block_size_x", "tile_x"],
            grid_div_y=["block_size_y", "tile_y"],
            restrictions=job.rules,
            answer=answer,
            atol=job.atol,
            strategy=_STRATEGY,
            strategy_options={"time_limit": left, "max_fevals": 10_000},
            quiet=True,
        )
    timed = [each for each in results if isinstance(each.get("time"), float)]
    best = min(timed, key=lambda each: each["time"])
    distinct = {tuple(each[name] for name in job.parameters) for each in results}
    return {name: best[name] for name in job.parameters}, len(distinct), time.perf_counter() - start


def _contest(job: _Job, seed: int) -> list[float]:
    from tiletune.backends import load_backend
    from tiletune.execution.child import Child
    from tiletune.search.planning import plan_tasks, read_request

    tiletune.cache(clear=True)
    with Child() as child:
        ours, trials, seconds = child.call(_tiletune, job, seed, timeout=600)
    request = read_request(job.kernel(seed), [], None, None, _settings(job, seed))
    with plan_tasks(*request) as ((task,),):
        # The peer's threads are pinned as ours are, which makes its launches faster and steadier.
        with Child(load_backend("opencl").runner_environment(task.devices.device)) as child:
            theirs, their_trials, their_seconds = child.call(
                _kernel_tuner, job, seed, seconds, timeout=600
            )
        our_slowdown, their_slowdown = task.measure([ours, theirs])
    pace = (trials / seconds) / (their_trials / their_seconds)
    return [seconds, their_seconds, trials, their_trials, pace, their_slowdown / our_slowdown]


def report_live(arguments: Namespace) -> None:
    from benchmarks.tables import seeds_of

    rows = []
    for job in (each for each in _JOBS if arguments.only in each.name):
        found = {f"seed {seed}": _contest(job, seed) for seed in seeds_of(arguments, 3)}
        columns = zip(*found.values(), strict=True)
        found["geometric mean"] = [*map(statistics.geometric_mean, columns)]
        for label, row in found.items():
            figures = [*(f"{each:.1f}" for each in row[:2]), *(f"{each:.0f}" for each in row[2:4])]
            rows.append([job.name, label, *figures, *(f"{each:.2f}" for each in row[4:])])
    header = ["seconds", "peer's", "trials", "peer's", "our pace / peer's"]
    print(f"CPU times. The peer is Kernel Tuner's {_STRATEGY}.\n")
    print_table(["kernel", "", *header, "peer's winner's time / ours"], rows)
