"""Scores on tables of five different kernels, table by table, beside Kernel Tuner's strategies."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.kernel_tuner_peer import STRATEGIES, kernel_tuner_run
from benchmarks.printing import print_table
from benchmarks.tables import COUNTS, Table, read_tables, scores_at_counts, seeds_of
from tiletune.sampling.proposer import Proposer


def _ours(table: Table, seed: int, **options: str) -> np.ndarray:
    return scores_at_counts(table, Proposer(table.legal, seed=seed, **options))


def _peer(table: Table, seed: int, strategy: str) -> list[float]:
    return [table.scores[kernel_tuner_run(table, strategy, seed, n)].max() for n in COUNTS]


def _cell(scores: np.ndarray) -> str:
    return " ".join(f"{each:.3f}" for each in scores)


def report_more(arguments: Namespace) -> None:
    tables = read_tables(arguments, "recorded-more")
    searches = {"tiletune": _ours, "random": partial(_ours, sampler="random")}
    searches |= {f"Kernel Tuner {name}": partial(_peer, strategy=name) for name in STRATEGIES}

    def rows() -> Iterator[list[str]]:
        for name, run in searches.items():
            if arguments.only.lower() not in name.lower():
                continue
            count = 100 if name == "tiletune" else 25
            scores = np.array(
                [
                    [run(table, seed) for seed in seeds_of(arguments, count, table=number)]
                    for number, table in enumerate(tables)
                ]
            )
            errors = scores.std(axis=1, ddof=1).max(axis=1) / np.sqrt(scores.shape[1])
            of_mean = np.linalg.norm(errors) / len(tables)
            means = [*scores.mean(axis=1), scores.mean(axis=(0, 1))]
            yield [name, *map(_cell, means), f"{errors.max():.3f}, {of_mean:.3f}"]

    print(f"Scores at {COUNTS} trials.\n")
    errors = "largest standard error of a table, and of the mean"
    print_table(["", *(each.name for each in tables), "mean", errors], rows())
