"""What the Triton drop-in costs in memory, in transfers, and in reading its database.

It needs PyTorch and TRITON_INTERPRET=1. The times are a CPU's.
"""

import gc
import os
import sqlite3
import statistics
import time
import uuid
from argparse import Namespace
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton
import triton.language as tl
from torch.profiler import ProfilerActivity, profile

import tiletune
from benchmarks.printing import print_table
from tiletune.backends.triton.contents import Staged
from tiletune.backends.triton.devices import INTERPRETER
from tiletune.execution.executor import DeviceGroup, InlineExecutor
from tiletune.execution.runner import UnprotectedRunner
from tiletune.search.settings import Settings
from tiletune.search.task import TuningTask
from tiletune.triton import autotune, staging, workload

_ROUNDS = 30


@triton.jit
def scale(x_ptr, y_ptr, n, BLOCK: tl.constexpr):  # noqa: N803
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + at, 3 * tl.load(x_ptr + at, at < n) + BLOCK // 64, at < n)


def _tuned() -> Any:
    return autotune([triton.Config({"BLOCK": block}) for block in (16, 32)], ["n"])(scale)


def _grid(meta: dict[str, Any]) -> tuple[int]:
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def peak_bytes(dtype: Any, nbytes: int, in_place: bool) -> int:
    """The most that PyTorch holds while a child's work is done, with draws and other inputs.

    PyTorch plays the launches, since the interpreter would take hours and keep arrays of its own.
    """
    x = (9 * torch.randn(nbytes // dtype.itemsize)).to(dtype)
    y = x if in_place else torch.empty_like(x)
    listed = [triton.Config({"BLOCK": block}) for block in (16, 32, 64)]
    call = workload(autotune(listed, ["n"])(scale), x, y, len(x), grid=_grid)

    def play(_: Any, x: Any, y: Any, n: int, *, warmup: bool, **config: Any) -> None:
        if not warmup:
            torch.mul(x, 3, out=y).add_(config["BLOCK"] // 64)

    here = DeviceGroup(
        INTERPRETER, lambda load, _: InlineExecutor(INTERPRETER, load, UnprotectedRunner)
    )
    settings = Settings(db=f"{uuid.uuid4().hex}.db", sampler="exhaustive")
    # What an earlier measurement left would be freed during this one.
    gc.collect()
    with (
        mock.patch.dict(os.environ),
        mock.patch.object(type(scale), "run", play),
        profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler,
    ):
        result = TuningTask(call, here, settings).tune(settings.start_budget())
    assert [each.status for each in result.trials].count("wrong_result") == 1
    events = (e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]")
    return int(np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).max())


def add_sizes(path: Path, sizes: Iterable[int]) -> None:
    """Stores the results of the database's first size again, under each of these."""
    setup = tiletune.runs(db=path)[0].setup
    with closing(sqlite3.connect(path)) as db, db:
        db.row_factory = sqlite3.Row

        def copy(table: str, where: str, **changes: object) -> int:
            for row in db.execute(f"SELECT * FROM {table} WHERE {where} = 1").fetchall():
                values = {
                    name: value for name, value in dict(row, **changes).items() if name != "id"
                }
                names, marks = ", ".join(values), ", ".join("?" * len(values))
                added = db.execute(
                    f"INSERT INTO {table} ({names}) VALUES ({marks})", [*values.values()]
                )
            return added.lastrowid or 0

        for size in sizes:
            other = replace(setup, problem=replace(setup.problem, shape=(size,)))
            setup_id = copy("setups", "id", key=other.key, lineage=other.lineage, shape=str(size))
            run_id = copy("runs", "id", uid=uuid.uuid4().hex, setup_id=setup_id)
            for table in ("trials", "verdicts"):
                copy(table, "run_id", setup_id=setup_id, run_id=run_id)


def _report_memory() -> None:
    nbytes, rows = 64 << 20, []
    for dtype, in_place in ((torch.float16, False), (torch.float16, True), (torch.int8, True)):
        limit, peak = 3 if in_place else 1 + 3, peak_bytes(dtype, nbytes, in_place)
        name = f"{dtype}, {'in place' if in_place else 'one read and one written'}"
        rows.append(
            [name, str(limit), f"{peak / nbytes:.2f}", f"{(peak - limit * nbytes) / 2**20:.1f}"]
        )
    print_table(["arguments of 64 MiB", "copies allowed", "peak", "working space, MiB"], rows)


def _report_transfers() -> None:
    sent: list[int] = []

    def stage(parts: Any) -> Staged:
        sent[-1] += sum(len(memory) for _, memory in parts)
        return Staged(parts)

    weights, kernel = torch.randn(4 << 20), _tuned()
    with mock.patch.object(staging, "Staged", stage):
        for n in (64, 128, 192):
            sent.append(0)
            kernel[_grid](weights, torch.empty(n), n)
    print(f"\nBytes sent to the child for three sizes that share 16 MiB of weights: {sent}\n")


def _report_lookups() -> None:
    """The databases take turns, and each call is made by an autotuner that has met none."""
    seconds: dict[int, list[float]] = {10: [], 10_000: []}
    x, y = torch.randn(101), torch.empty(101)
    for count in seconds:
        os.environ["TILETUNE_DB"] = f"{count}.db"
        _tuned()[_grid](x, y, 101)
        add_sizes(Path(f"{count}.db"), range(1001, 1001 + 2 * (count - 1), 2))
    with mock.patch.object(type(scale), "run", return_value=None):
        for _ in range(_ROUNDS):
            for count, taken in seconds.items():
                os.environ["TILETUNE_DB"] = f"{count}.db"
                # A process opens its database once, and that is not a size's cost.
                for kernel in (_tuned(), _tuned()):
                    start = time.perf_counter()
                    kernel[_grid](x, y, 101)
                taken.append(time.perf_counter() - start)
    rows = [[f"{count:,}", f"{1e3 * statistics.median(e):.1f}"] for count, e in seconds.items()]
    print_table(["sizes in the database", "ms for a stored size"], rows)


def report_footprint(arguments: Namespace) -> None:
    _report_memory()
    _report_transfers()
    _report_lookups()
