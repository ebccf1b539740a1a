"""Searches of Triton's matmul over its whole grid of configs, at several sizes."""

import itertools
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from benchmarks.helion_peer import helion_run
from benchmarks.kernel_tuner_peer import STRATEGIES, kernel_tuner_run
from benchmarks.printing import print_table
from benchmarks.tables import Table, read_tables, search, seeds_of
from tiletune.sampling.proposer import Leads, Proposer

_TRIALS = (16, 25, 50, 100)
_PEER_TRIALS = (25, 50, 100)
_COSTED_TRIALS = 25
# Helion's own opening, of 100 random configs, would use up every budget here.
_HELIONS_OPENINGS = (10, 30)
_NAMES = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "num_stages", "num_warps")
# The configs of the matmul in Triton's tutorial.
_TUTORIAL = [
    dict(zip(_NAMES, values, strict=True), GROUP_SIZE_M=8)
    for values in [
        *[(128, 256, 64, 3, 8), (64, 256, 32, 4, 4), (128, 128, 32, 4, 4), (128, 64, 32, 4, 4)],
        *[(64, 128, 32, 4, 4), (128, 32, 32, 4, 4), (64, 32, 32, 5, 2), (32, 64, 32, 5, 2)],
        *[(128, 256, 128, 3, 8), (256, 128, 128, 3, 8), (256, 64, 128, 4, 4), (64, 256, 128, 4, 4)],
        *[(128, 128, 128, 4, 4), (128, 64, 64, 4, 4), (64, 128, 64, 4, 4), (128, 32, 64, 4, 4)],
    ]
]


def _ours(table: Table, seed: int, start: Iterable[dict] = (), **options: str) -> list[int]:
    start = list(start)
    proposer = Proposer(table.legal, seed=seed, leads=Leads(starts=len(start)), **options)
    for config in start:
        proposer.tell(table.trial(config))
    rows = itertools.chain(map(table.row, start), search(table, proposer))
    return list(itertools.islice(rows, max(_TRIALS)))


def _searches() -> dict[str, Callable[[Table, int], dict[int, list[int]]]]:
    """Each gives its rows by the number of trials."""

    def cut(table: Table, seed: int, **options: object) -> dict[int, list[int]]:
        rows = _ours(table, seed, **options)
        return {count: rows[:count] for count in _TRIALS}

    def peer(table: Table, seed: int, strategy: str) -> dict[int, list[int]]:
        return {count: kernel_tuner_run(table, strategy, seed, count) for count in _PEER_TRIALS}

    def helion(table: Table, seed: int, opening: int) -> dict[int, list[int]]:
        rows = helion_run(table, opening, seed, max(_TRIALS))
        return {count: rows[:count] for count in _TRIALS}

    return {
        "tiletune, cold": cut,
        "tiletune, from the tutorial's 16": partial(cut, start=_TUTORIAL),
        "random": partial(cut, sampler="random"),
        **{f"Helion, opening of {n}": partial(helion, opening=n) for n in _HELIONS_OPENINGS},
        **{f"Kernel Tuner {name}": partial(peer, strategy=name) for name in STRATEGIES},
    }


def report_triton(arguments: Namespace) -> None:
    tables = read_tables(arguments, "triton-timings/grid")

    def rows() -> Iterator[list[object]]:
        for name, run in _searches().items():
            if arguments.only.lower() not in name.lower():
                continue
            runs = [
                (table, run(table, seed))
                for number, table in enumerate(tables)
                for seed in seeds_of(arguments, 20 if "Helion" in name else 40, table=number)
            ]
            scores = {n: [t.scores[found[n]].max() for t, found in runs] for n in runs[0][1]}
            first = [(table, found[_COSTED_TRIALS]) for table, found in runs]
            yield [
                name,
                *(f"{np.mean(scores[n]):.3f}" if n in scores else "" for n in _TRIALS),
                f"{max(np.std(each) for each in scores.values()) / np.sqrt(len(runs)):.3f}",
                f"{np.mean([table.compile_ms[each].sum() for table, each in first]) / 1000:.0f}",
                f"{np.mean([np.isinf(table.times_ms[each]).sum() for table, each in first]):.1f}",
            ]

    costs = [f"compile seconds in {_COSTED_TRIALS}", f"failures in {_COSTED_TRIALS}"]
    print_table(["trials", *_TRIALS, "largest standard error", *costs], rows())
