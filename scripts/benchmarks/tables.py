"""Exhaustively measured spaces, and searches of them. A search is a sequence of row numbers."""

import itertools
import math
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from tiletune.backends.replay.reading import load
from tiletune.db.records import Trial
from tiletune.sampling.proposer import Prior, Proposer
from tiletune.spaces.enumeration import LegalSet, enumerate_legal
from tiletune.spaces.outcomes import Status

BUDGET = 200
COUNTS = (25, 50, 100)


@dataclass(frozen=True, eq=False)
class Table:
    """`times_ms` is infinite where a config failed."""

    name: str
    legal: LegalSet
    times_ms: np.ndarray
    compile_ms: np.ndarray
    bench_ms: np.ndarray

    @property
    def kernel(self) -> str:
        return self.name.rpartition("-")[0]

    @cached_property
    def scores(self) -> np.ndarray:
        return self.times_ms.min() / self.times_ms

    @cached_property
    def rows(self) -> dict[tuple, int]:
        """By the parameters' values."""
        pairs = zip(self.legal.space.parameters, self.legal.codes.T, strict=True)
        columns = [each.column[codes].tolist() for each, codes in pairs]
        return {values: row for row, values in enumerate(zip(*columns, strict=True))}

    def row(self, config: dict) -> int:
        return self.rows[tuple(config[name] for name in self.legal.space.names)]

    def time_ms(self, row: int) -> float | None:
        return float(self.times_ms[row]) if math.isfinite(self.times_ms[row]) else None

    def trial(self, config: dict) -> Trial:
        row = self.row(config)
        costs = {"build_ms": self.compile_ms[row], "measure_ms": self.bench_ms[row]}
        return replace(trial_of(config, self.time_ms(row)), **costs)


def data_paths(arguments: Namespace, folder: str = "recorded") -> list[Path]:
    paths = sorted(arguments.data.glob(f"{folder}/*.csv.gz"))
    if not paths:
        print(f"Skipped: no recorded tables in {arguments.data / folder}; give --data.")
        raise SystemExit
    return paths


def read_tables(arguments: Namespace, folder: str = "recorded") -> list[Table]:
    return [_read_table(path) for path in data_paths(arguments, folder)]


def seeds_of(arguments: Namespace, usual: int, *, table: int = 0) -> range:
    """Tables of one space would all get the same opening from one seed, so each has its own."""
    count = arguments.seeds or usual
    return range(arguments.first_seed + table * count, arguments.first_seed + (table + 1) * count)


def _read_table(path: Path) -> Table:
    (recording,) = load(path)
    legal = enumerate_legal(recording.space)
    rows = [recording.by_key[recording.key(legal.config(row))] for row in range(len(legal))]
    return Table(
        recording.device_name,
        legal,
        np.array([row.time_ms or math.inf for row in rows]),
        np.array([row.build_ms or 0 for row in rows]),
        np.array([row.measure_ms or 0 for row in rows]),
    )


def search(table: Table, proposer: Proposer, *, in_flight: int = 1) -> Iterator[int]:
    """Yields each row once its time is told. Times arrive in the order of asking."""
    proposals = iter(proposer.ask, None)
    waiting = list(itertools.islice(proposals, in_flight))
    while waiting:
        config = waiting.pop(0)
        row = table.row(config)
        proposer.tell(table.trial(config))
        yield row
        waiting += itertools.islice(proposals, 1)


def score_curve(table: Table, rows: Iterable[int]) -> np.ndarray:
    """The best score after each trial. The optimum ends a search, since nothing can follow it."""
    scores = np.zeros(BUDGET)
    for trial, row in enumerate(itertools.islice(rows, BUDGET)):
        scores[trial] = table.scores[row]
        if scores[trial] == 1:
            break
    return np.maximum.accumulate(scores)


def scores_at_counts(table: Table, proposer: Proposer) -> np.ndarray:
    rows = itertools.islice(search(table, proposer), max(COUNTS))
    return score_curve(table, rows)[np.subtract(COUNTS, 1)]


def as_prior(table: Table, rows: Sequence[int]) -> Prior:
    return Prior([table.legal.config(row) for row in rows], [table.time_ms(row) for row in rows])


def related(table: Table, tables: Iterable[Table]) -> list[Table]:
    """The same kernel on the other GPUs."""
    return [other for other in tables if other.kernel == table.kernel and other is not table]


def trial_of(config: dict, time_ms: float | None) -> Trial:
    status = Status.OK if time_ms is not None else Status.RUNTIME_FAILED
    return Trial(config=config, status=status, time_ms=time_ms)
