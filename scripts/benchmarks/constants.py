"""Chooses the sampler's constants without one family of kernels, and scores them on that family.

Each search of a first round draws every constant from a few levels. One regression then gives the
effect of all the levels at once, from far fewer searches than a test of each would take.
"""

import math
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from unittest import mock

import numpy as np

from benchmarks.printing import print_table
from benchmarks.tables import COUNTS, Table, read_tables, score_curve, seeds_of
from tiletune.sampling.guided_search import GuidedSearch
from tiletune.sampling.limits import Expense
from tiletune.sampling.threads import single_threaded
from tiletune.sampling.untried import Untried

_LEVELS = {
    "guided_search._OPENING": (3, 5, 9),
    "guided_search._OPENING_POWER_OF_TWO": (1.5, 3.0, 6.0),
    "guided_search._OPENING_MIDDLE": (0.4, 1.2, 2.4),
    "guided_search._POWER_OF_TWO_SCORE": (0.0, 0.2, 0.4),
    "guided_search._CAUTION": (0.0, 0.5, 1.0),
    "guided_search._WORTH_POWER": (1.0, 2.0, 4.0),
    "guided_search._REFINING_FROM": (10, 25, 50),
    "guided_search._REFINING_EVERY": (2, 3, 6),
    "guided_search._MARGIN": (0.0, 0.4, 0.8),
    "features._MEAN_DISTANCE": (1.1, 2.25, 4.5),
    "features._DERIVED_WEIGHT": (0.2, 0.4, 0.8),
    "features._LABEL_WEIGHT": (0.04, 0.08, 0.16),
    "features._SLOPE_SIGMA": (0.5, 1.1, 2.2),
    "features._MIDDLE_SIGMA": (0.03, 0.07, 0.14),
    "features._VOLUME_SIGMA": (0.0, 0.22, 0.44),
    "covariance._NOISE_MEDIAN": (0.003, 0.01, 0.03),
}
# By the start of a table's name. Two of them time the same convolution, and two a matmul.
_FAMILIES = {
    "conv": "convolution",
    "dedispersion": "dedispersion",
    "gemm": "matmul",
    "matmul": "matmul",
    "moe": "mixture of experts",
    "hotspot": "hotspot",
    "pnpoly": "point in polygon",
}
_FIRST_ROUND, _SECOND_ROUND = 150, 50


def _family(table: Table) -> str:
    return next(family for start, family in _FAMILIES.items() if table.name.startswith(start))


def _rows(table: Table, seed: int) -> Iterator[int]:
    """Without an Optuna study, which would take most of the time."""
    search = GuidedSearch(Untried(table.legal, seed=seed), seed=seed)
    for _ in range(max(COUNTS)):
        code = search.ask()
        row = int(table.legal.index.rows([code])[0])
        expense = Expense.of(table.compile_ms[row], table.bench_ms[row], {})
        search.tell(code, table.time_ms(row) or math.nan, expense)
        yield row


def _scores(table: Table, seed: int, levels: np.ndarray) -> np.ndarray:
    with ExitStack() as stack, single_threaded():
        for (name, values), level in zip(_LEVELS.items(), levels, strict=True):
            stack.enter_context(mock.patch(f"tiletune.sampling.{name}", values[level]))
        return score_curve(table, _rows(table, seed))[np.subtract(COUNTS, 1)]


def _first_round(table: Table, seeds: range) -> tuple[np.ndarray, np.ndarray]:
    """For each search, which levels it had, and its mean score less that of the table."""
    drawn = np.random.default_rng([seeds.start, 1]).integers(3, size=(len(seeds), len(_LEVELS)))
    scores = np.array([_scores(table, *each).mean() for each in zip(seeds, drawn, strict=True)])
    had = np.eye(3)[drawn].reshape(len(seeds), -1)
    return had - had.mean(axis=0), scores - scores.mean()


def _effects(rounds: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    had, scores = map(np.concatenate, zip(*rounds, strict=True))
    return np.linalg.lstsq(had, scores, rcond=1e-6)[0].reshape(-1, 3)


def report_constants(arguments: Namespace) -> None:
    folders = ("recorded", "recorded-more", "triton-timings/grid")
    tables = [table for each in folders for table in read_tables(arguments, each)]
    rounds = {
        table: _first_round(table, seeds_of(arguments, _FIRST_ROUND, table=number))
        for number, table in enumerate(tables)
    }
    print("What each level adds to the mean score, on all families.\n")
    print_table(
        ["constant", "low", "middle", "high"],
        (
            [name, *(f"{value}: {effect:+.3f}" for value, effect in zip(values, row, strict=True))]
            for (name, values), row in zip(
                _LEVELS.items(), _effects([*rounds.values()]), strict=True
            )
        ),
    )

    def left_out(number: int, table: Table) -> np.ndarray:
        others = [each for other, each in rounds.items() if _family(other) != _family(table)]
        levels, first = _effects(others).argmax(axis=1), 1_000_000 * (number + 1)
        seeds = range(first, first + (arguments.seeds or _SECOND_ROUND))
        return np.array([_scores(table, seed, levels) for seed in seeds])

    scores = {table: left_out(number, table) for number, table in enumerate(tables)}
    groups = {name: [e for e in tables if _family(e) == name] for name in _FAMILIES.values()}
    groups |= {"the eight tables": tables[:8], "five more": tables[8:13], "Triton": tables[13:]}

    def row(name: str, members: list[Table]) -> list[object]:
        means = np.mean([scores[each] for each in members], axis=0)
        error = means.std(axis=0, ddof=1).max() / math.sqrt(len(means))
        return [name, len(members), *(f"{each:.3f}" for each in (*means.mean(axis=0), error))]

    print("Each table's scores, with the constants that are best on the other families.\n")
    header = ["", "tables", *COUNTS, "largest standard error"]
    print_table(header, (row(*each) for each in (groups | {"all": tables}).items()))
