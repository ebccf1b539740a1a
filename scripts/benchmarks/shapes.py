"""Sweeps and defaults, replayed on tables of one kernel at many shapes."""

import csv
import gzip
import statistics
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tiletune
from benchmarks.printing import print_table
from benchmarks.tables import data_paths, seeds_of
from tiletune.backends.replay.reading import load
from tiletune.backends.replay.recording import Recording

_SHAPES = 150
_TRIALS_A_SHAPE = (3, 6)
_SHORTLIST = 3


@dataclass(frozen=True)
class _Split:
    """`path` is a table of the shapes that may be seen."""

    path: Path
    seen: Sequence[Recording]
    unseen: Sequence[Recording]


def _splits(source: Path, number: int, seeds: range) -> Iterator[_Split]:
    """Each table gets other seeds."""
    recordings = load(source)
    with gzip.open(source, "rt") as file:
        header, *rows = csv.reader(file)
    for seed in seeds:
        order = np.random.default_rng([seed, number]).permutation(len(recordings))
        seen, unseen = ([recordings[i] for i in part] for part in np.split(order, [_SHAPES]))
        shapes = {"x".join(map(str, each.problem.shape)) for each in seen}
        path = Path(f"table{number}-{seed}.csv")
        with path.open("w", newline="") as file:
            kept = (row for row in rows if row[header.index("shape")] in shapes)
            csv.writer(file).writerows([header, *kept])
        yield _Split(path, seen, unseen)


def score(recording: Recording, configs: Sequence[dict]) -> float:
    """The true optimum's time over that of the best of these configs."""
    times = (recording.by_key[recording.key(each)].time_ms for each in configs)
    return min(row.time_ms for row in recording.rows if row.time_ms) / min(filter(None, times))


def _sweep_scores(split: _Split, trials: int, db: str) -> list[float]:
    results = tiletune.sweep(split.path, budget=trials * _SHAPES, db=db)
    assert sum(each.measured for each in results) <= trials * _SHAPES
    by_shape = {each.problem.shape: each for each in split.seen}
    return [score(by_shape[e.setup.problem.shape], [e.best.config]) for e in results]


def _unseen_scores(split: _Split, db: str) -> tuple[list[float], list[float], float]:
    """Of the one config and of the shortlist, through an export. Also the seconds of the fit."""
    started = time.perf_counter()
    (selector,) = tiletune.fit_defaults(db=db)
    seconds = time.perf_counter() - started
    tiletune.export("defaults.json", db=db)
    defaults = tiletune.load_defaults("defaults.json")
    lists = [
        [e.config for e in defaults.shortlist(selector.workload, each.problem.shape, _SHORTLIST)]
        for each in split.unseen
    ]
    pairs = list(zip(split.unseen, lists, strict=True))
    return [score(r, c[:1]) for r, c in pairs], [score(r, c) for r, c in pairs], seconds


def summary(scores: Sequence[float]) -> str:
    return f"{statistics.geometric_mean(scores):.3f} ({np.percentile(scores, 5):.2f})"


def _print(scores: dict[str, dict[str, list[float]]]) -> None:
    """The last column weighs the tables alike."""
    print("Geometric mean of the optimum's time over the chosen config's (5th percentile).\n")
    rows = []
    for name, by_table in scores.items():
        mean = statistics.geometric_mean(map(statistics.geometric_mean, by_table.values()))
        low = statistics.mean(np.percentile(each, 5) for each in by_table.values())
        rows.append([name, *map(summary, by_table.values()), f"{mean:.3f} ({low:.2f})"])
    print_table(["", *next(iter(scores.values())), "all"], rows)


def _tables(arguments: Namespace) -> Iterator[tuple[str, _Split]]:
    for number, path in enumerate(data_paths(arguments, "triton-timings/shapes")):
        name = path.name.partition("-a100")[0]
        if arguments.only in name:
            yield from ((name, each) for each in _splits(path, number, seeds_of(arguments, 3)))


def report_sweeps(arguments: Namespace) -> None:
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, split in _tables(arguments):
        for trials in _TRIALS_A_SHAPE:
            found = _sweep_scores(split, trials, f"{split.path.stem}-{trials}.db")
            scores[f"{trials} trials a shape"][name] += found
    _print(scores)


def report_defaults(arguments: Namespace) -> None:
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    seconds = defaultdict(list)
    for name, split in _tables(arguments):
        imported, swept = (f"{split.path.stem}-{each}.db" for each in ("imported", "swept"))
        tiletune.import_results(split.path, db=imported)
        _sweep_scores(split, _TRIALS_A_SHAPE[0], swept)
        for source, db in (("imported", imported), ("swept", swept)):
            first, listed, fit_seconds = _unseen_scores(split, db)
            scores[f"{source}: the one config"][name] += first
            scores[f"{source}: the best of a list of {_SHORTLIST}"][name] += listed
            seconds[source].append(fit_seconds)
    _print(scores)
    for source, each in seconds.items():
        print(f"Fitting {_SHAPES} {source} shapes: {statistics.median(each):.1f} s, as a median.")
