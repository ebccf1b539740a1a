"""What tiletune itself costs: a trial, a start, a lookup, and queries of a large database."""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from argparse import Namespace
from pathlib import Path

import numpy as np

import tiletune
from benchmarks.printing import median_and_range, print_table
from benchmarks.tables import data_paths
from tiletune.db.database import Database
from tiletune.db.imports import add_imported
from tiletune.db.records import Setup, Trial
from tiletune.spaces.outcomes import Status
from tiletune.spaces.targets import TARGETS
from tiletune.spaces.workload import Problem


def _command_seconds(*arguments: str) -> float:
    command = [sys.executable, "-m", "tiletune", *arguments]

    def run() -> None:
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    return statistics.median(timeit.repeat(run, number=1, repeat=5))


def _trial_ms(python: str, table: Path, sampler: str, mode: str) -> float:
    command = [python, Path(__file__).with_name("trial_cost.py"), table, sampler, mode]
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"TILETUNE_CACHE": folder}
        # Without cached bytecode, every child process would compile tiletune's source again.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        return float(subprocess.check_output(command, cwd=folder, env=environment))


def report_overhead(arguments: Namespace) -> None:
    table = data_paths(arguments)[0]
    columns = {
        "bare Optuna": (sys.executable, "optuna"),
        "in one process": (sys.executable, "inline"),
        "through child processes": (sys.executable, "children"),
    }
    if arguments.other:
        columns["the other version, through child processes"] = (str(arguments.other), "children")
    rows = []
    for sampler in ("random", "gp"):
        in_turns = [
            [_trial_ms(python, table, sampler, mode) for python, mode in columns.values()]
            for _ in range(arguments.seeds or 5)
        ]
        rows.append([sampler, *map(median_and_range, zip(*in_turns, strict=True))])
    print(f"Milliseconds a trial on {table.name}: median (range).\n")
    print_table(["sampler", *columns], rows)
    print(f"tiletune --help takes {_command_seconds('--help'):.2f} s.")
    export = next((Path(__file__).parents[2] / "tests/db/fixtures").glob("*.export.json"))
    select = tiletune.load_defaults(export).select
    shapes = np.random.default_rng(0).integers(1, 10_000, (20_000, 2)).tolist()
    seconds = timeit.timeit(
        lambda: [select("reduction", s, target="cpu") for s in shapes], number=1
    )
    print(f"A lookup of a default takes {1e6 * seconds / len(shapes):.1f} microseconds.")


def _fill_database(setups: int, trials: int) -> None:
    rng = np.random.default_rng(0)
    names = ("subgroup_count", "rows_per_workgroup", "partial_reduction", "vector_width")
    configs = itertools.islice(itertools.product([2**n for n in range(6)], repeat=4), trials)
    configs = [dict(zip(names, each, strict=True)) for each in configs]
    with Database("tiletune.db", create=True) as database:
        for number in range(setups):
            setup = Setup(
                problem=Problem("reduction", (1 + number // 4, 4096), "f32"),
                device=f"invented {number % 4}",
                device_kind="imported",
                target=TARGETS["sm_90"],
                **dict.fromkeys(("backend", "driver", "compiler", "source_hash", "timing"), "none"),
            )
            times = rng.uniform(1, 9, trials).round(6).tolist()
            results = [
                Trial(config=config, status=Status.OK, time_ms=each, samples_ms=[each] * 7)
                if each > 1.008
                else Trial(config=config, status=Status.TIMEOUT, log="No answer.")
                for config, each in zip(configs, times, strict=True)
            ]
            add_imported(database, [(setup, results)])


def report_queries(_: Namespace) -> None:
    _fill_database(1000, 1000)
    rare = "subgroup_count=2,rows_per_workgroup=4,partial_reduction=8,vector_width=16"
    queries = [
        ("best", {}),
        ("best", {"shape": "100x4096"}),
        ("best", {"config": "vector_width=4"}),
        ("trials", {"shape": "100x4096", "device": "2"}),
        ("trials", {"status": "timeout"}),
        ("trials", {"config": rare}),
    ]

    def row(command: str, filters: dict[str, str]) -> list[object]:
        flags = [word for name, value in filters.items() for word in (f"--{name}", value)]
        query = getattr(tiletune, command)
        seconds = statistics.median(timeit.repeat(lambda: query(**filters), number=1, repeat=5))
        whole = _command_seconds(command, *flags)
        return [
            " ".join([command, *flags]),
            len(query(**filters)),
            f"{seconds:.2f}",
            f"{whole:.2f}",
        ]

    print("A million invented trials of 1,000 setups, in SQLite. Median seconds of five.\n")
    print_table(["query", "rows", "API", "whole command"], itertools.starmap(row, queries))
