"""Whole searches, as a user runs them."""

import tempfile
from typing import Any

import numpy as np

import tiletune
from benchmarks.printing import gain
from gpu_checks.correctness import KERNELS, find_device
from gpu_checks.problems import Problem
from gpu_checks.running import report
from tiletune.common.errors import NoResultError
from tiletune.spaces.outcomes import TIME_LABELS

# Too many registers, or a config that IREE ignores, is part of any search.
_HARMLESS = ("ok", "compile_failed", "not_applied")


def tune_strictly(workload: Any, name: str, **settings: Any) -> tiletune.TuneResult:
    """Every legal config of these kernels should be right, so any that is not fails the check."""
    result = tiletune.tune(workload, **settings)
    faults = [each for each in result.trials if each.status not in _HARMLESS]
    for trial in faults:
        print(f"{trial.status} {trial.config}\n{trial.log}")
    if not (result.best and result.speedup):
        raise NoResultError(result.failure or "The default config fails.")
    report(
        f"{name}: {result.best.time_ms:.4g} ms ({TIME_LABELS[result.setup.device_kind]}) after "
        f"{len(result.trials)} trials; over the default, {gain(result.speedup, result.interval)}"
    )
    if faults:
        raise NoResultError(f"{len(faults)} configs were wrong, crashed or hung.")
    return result


def tune_problem(problem: list, **settings: Any) -> None:
    chosen = Problem(*problem)
    tune_strictly(chosen.make(), str(chosen), **settings)


def tune_user_kernel(library: str, device: str, **settings: Any) -> None:
    found = find_device(device)
    if found.kind == "gpu":
        tune_strictly(_row_sums(library, 4096), f"row_sums, {library}", device=device, **settings)
        return
    with tempfile.TemporaryDirectory() as folder:
        tiletune.compile(_row_sums(library, 4), folder, target=found.target.name)
    report(f"row_sums, {library}: only compiled, for {found.target.name}")
    tune_strictly(_row_sums("no_library", 4), "row_sums, no library", device=device, **settings)


def tune_tensor_maps(kernel: str, device: str, **settings: Any) -> None:
    """The tiles overhang both edges, and some are swizzled."""
    width, height = (4100, 4099) if find_device(device).kind == "gpu" else (36, 11)
    x = np.random.default_rng(0).random((height, width), np.float32)
    tile = {"box": ["tile_x", "tile_y"], "swizzle": "swizzle"}
    described = tiletune.Kernel(
        kernel,
        KERNELS / "add_columns.cu",
        parameters={"tile_x": [32, 8, 16, 64], "tile_y": [8, 64], "swizzle": [128, 0, 32, 64]},
        rules=["swizzle == 0 or swizzle == 4 * tile_x"],
        size=(width, height),
        workgroup=128,
        grid_divisors=tile["box"],
        arguments={
            "scale": 2.0,
            "y": tiletune.TensorMap(np.empty_like(x), **tile),
            "x": tiletune.TensorMap(x, **tile),
        },
        outputs=["y"],
        reference=lambda scale, x: scale * x + np.arange(width),
    )
    tune_strictly(described, kernel, device=device, **settings)


def _row_sums(library: str, row_count: int) -> tiletune.Kernel:
    rows = np.random.default_rng(0).random((row_count, 4099), np.float32)
    return tiletune.Kernel(
        "row_sums",
        KERNELS / "row_sums.cu",
        parameters={"block_size_x": [128, 32, 64, 256, 512], "unroll_count": [1, 4, 8]},
        defines={f"USE_{library.upper()}": 1},
        flags=["-O3", "-std=c++17"],
        size=row_count,
        grid=[row_count],
        arguments={"sums": np.zeros(row_count, np.float32), "rows": rows, "columns": rows.shape[1]},
        outputs=["sums"],
        reference=lambda rows: rows.sum(axis=1, dtype=np.float64),
    )
