"""Runs Helion's default search on a table. It has no rules, so the table must be a full grid."""

import contextlib
import itertools
import logging
import math
from functools import partial

import joblib
import torch
from helion.autotuner import EnumFragment, IntegerFragment, LFBOTreeSearch, PowerOfTwoFragment
from helion.autotuner.benchmark_provider import BenchmarkProvider, BenchmarkResult
from helion.autotuner.external import _ExternalKernelAdapter, create_user_config_spec

from benchmarks.tables import Table


class _SpentError(Exception):
    """Ends a search, since Helion's budgets are in seconds and generations."""


class _TableProvider(BenchmarkProvider):
    mutated_arg_indices = ()

    def __init__(self, table: Table, rows: dict[int, None], budget: int, **_: object) -> None:
        self._table, self._rows, self._budget = table, rows, budget

    def benchmark(self, configs: list, **_: object) -> list[BenchmarkResult]:
        return [self._result(each) for each in configs]

    def _result(self, config: dict) -> BenchmarkResult:
        row = self._table.row(config)
        self._rows[row] = None
        if len(self._rows) == self._budget:
            raise _SpentError
        time_ms = float(self._table.times_ms[row])
        status = "ok" if math.isfinite(time_ms) else "error"
        return BenchmarkResult(config, lambda: None, time_ms, status, None)

    def setup(self) -> None: ...

    def cleanup(self) -> None: ...


class _Search(LFBOTreeSearch):
    """A table gives the same time again, so nothing is timed twice."""

    def rebenchmark(self, *_: object, **__: object) -> None: ...

    def _finalize(self) -> object:
        raise _SpentError


def _fragment(values: list[int]) -> object:
    """Helion tries its defaults first. The middle of each range is a good start in these tables."""
    low, high, middle = values[0], values[-1], values[(len(values) - 1) // 2]
    if len(values) > 1 and values == list(range(low, high + 1)):
        return IntegerFragment(low, high, middle)
    if len(values) > 1 and values == [2**n for n in range(low.bit_length() - 1, high.bit_length())]:
        return PowerOfTwoFragment(low, high, middle)
    return EnumFragment(tuple(values))


def helion_run(table: Table, opening: int, seed: int, budget: int) -> list[int]:
    """Distinct rows. When a search ends, another starts; what was measured costs it nothing."""
    tunables = {each.name: _fragment(sorted(each.values)) for each in table.legal.space.parameters}
    rows: dict[int, None] = {}
    seeds = itertools.count(seed, 1_000_000)
    while len(rows) < budget:
        kernel = _ExternalKernelAdapter(
            create_user_config_spec(tunables),
            compile_fn=None,
            args=(),
            device=torch.device("cpu"),
            autotune_random_seed=next(seeds),
            autotune_log_level=logging.ERROR,
            autotune_progress_bar=False,
        )
        search = _Search(kernel, (), initial_population=opening)
        search._benchmark_provider_cls = partial(_TableProvider, table, rows, budget)
        # Its forests are so small that threads only slow them down.
        with contextlib.suppress(_SpentError), joblib.parallel_config("sequential"):
            search.autotune()
    return list(rows)
