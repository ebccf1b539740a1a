"""Runs Kernel Tuner's own strategies on a table, in its simulation mode."""

import copy
import itertools
import json
import random
import tempfile
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
from constraint import FunctionConstraint
from kernel_tuner import tune_kernel
from kernel_tuner.searchspace import Searchspace

from benchmarks.tables import Table

# Its best on these tables and on others.
STRATEGIES = ("genetic_algorithm", "simulated_annealing", "adaptive_tabu_greywolf", "hybrid_vndx")
_FOLDER = tempfile.TemporaryDirectory()
_SPACES: dict[Table, Searchspace] = {}


@cache
def _cache_file(table: Table) -> Path:
    names = table.legal.space.names
    entries = {
        ",".join(map(str, values)): dict(zip(names, values, strict=True))
        | {"time": table.time_ms(row) or "RuntimeFailedConfig"}
        for values, row in table.rows.items()
    }
    header = {"device_name": table.name, "kernel_name": "kernel", "tune_params_keys": names}
    path = Path(_FOLDER.name) / f"{table.name}.json"
    path.write_text(json.dumps(header | {"cache": entries}, indent=""))
    return path


def _run(table: Table, strategy: str, seed: int, budget: int) -> list[int]:
    """Annealing scales its cooling to `max_fevals`, and the grey wolf its own to `budget`."""
    options = {"max_fevals": budget} | ({"budget": budget} if "greywolf" in strategy else {})
    random.seed(seed)
    np.random.seed(seed)
    space, rows = table.legal.space, table.rows

    def listed_once(*arguments: object) -> Searchspace:
        if table not in _SPACES:
            _SPACES[table] = Searchspace(*arguments)
        # A space remembers the neighbours that a run has seen, which would guide the next run.
        configs = (_SPACES[table].list, _SPACES[table].get_list_dict())
        return copy.deepcopy(_SPACES[table], {id(each): each for each in configs})

    with (
        warnings.catch_warnings(action="ignore"),
        mock.patch("kernel_tuner.interface.Searchspace", listed_once),
    ):
        results, _ = tune_kernel(
            "kernel",
            "__global__ void kernel() {}",
            1,
            [],
            {parameter.name: list(parameter.values) for parameter in space.parameters},
            restrictions=[FunctionConstraint(lambda *values: values in rows)],
            strategy=strategy,
            strategy_options=options,
            cache=_cache_file(table),
            simulation_mode=True,
            quiet=True,
        )
    return [table.row(result) for result in results]


def kernel_tuner_search(table: Table, strategy: str, seed: int, budget: int) -> Iterator[int]:
    """Distinct rows. When a run ends, another starts; what was measured before costs it nothing."""
    seen: set[int] = set()
    for restart in itertools.count():
        for row in _run(table, strategy, seed + 1_000_000 * restart, budget):
            if row not in seen:
                seen.add(row)
                yield row
        if len(seen) == len(table.legal):
            return


def kernel_tuner_run(table: Table, strategy: str, seed: int, budget: int) -> list[int]:
    """A run that is planned for just this many trials."""
    return list(itertools.islice(kernel_tuner_search(table, strategy, seed, budget), budget))
