"""What proposing and enumerating cost on this machine."""

import itertools
import json
import resource
import sys
import time
import timeit
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import tiletune
from benchmarks.printing import print_table
from benchmarks.tables import read_tables, trial_of
from tiletune.sampling.proposer import Proposer
from tiletune.spaces.enumeration import LegalSet, enumerate_legal
from tiletune.spaces.space import Parameter, Rule, Space

_WINDOW = 100


def _digits(count: int) -> tuple[Parameter, ...]:
    return tuple(Parameter(f"p{i}", tuple(range(1, 11))) for i in range(count))


def _sum_rule(positions: range, holds: Callable) -> Rule:
    reads = tuple(f"p{i}" for i in positions)
    return Rule("_".join(reads), "", lambda *columns: holds(sum(columns)), reads)


def _triples(count: int) -> Space:
    """Each rule reads three parameters that are declared far apart, and passes one in ten."""
    rules = [_sum_rule(range(i, 3 * count, count), lambda s: s % 10 == 0) for i in range(count)]
    return Space(_digits(3 * count), tuple(rules))


def _synthetic_time(config: dict) -> float:
    values = np.log2(list(config.values()))
    return 1 + np.square(values - 1.6).sum() + np.sin(3 * values @ np.roll(values, 1)) ** 2


def _trial_costs(legal: LegalSet, measure: Callable, sampler: str, trials: int) -> list[str]:
    proposer = Proposer(legal, sampler=sampler)
    milliseconds = []
    for _ in range(trials):
        start = time.perf_counter()
        config = proposer.ask()
        asked = time.perf_counter()
        time_ms = measure(config)
        measured = time.perf_counter()
        proposer.tell(trial_of(config, time_ms))
        milliseconds.append(1000 * (asked - start + time.perf_counter() - measured))
    means = [np.mean(milliseconds[:end][-_WINDOW:]) for end in (100, 200, trials)]
    return [f"{each:.2f}" for each in (*means, max(milliseconds))]


def report_proposals(arguments: Namespace) -> None:
    trials = 1000
    by_size = sorted(read_tables(arguments), key=lambda table: len(table.legal))
    cases = [
        (table.name, table.legal, lambda config, table=table: table.time_ms(table.row(config)))
        for table in (by_size[0], by_size[-1])
    ]
    cases.append(("synthetic", enumerate_legal(_triples(3)), _synthetic_time))
    print(f"Milliseconds to ask and tell, mean of the {_WINDOW} trials up to each count.\n")
    print_table(
        ["space", "legal configs", "sampler", 100, 200, trials, "slowest trial"],
        (
            [name, f"{legal.count:,}", sampler, *_trial_costs(legal, measure, sampler, trials)]
            for (name, legal, measure), sampler in itertools.product(cases, ("gp", "random"))
        ),
    )


def _beside_kernel_tuner(path: Path) -> list[object]:
    """tiletune's time includes reading the file and finding the default."""
    from kernel_tuner.searchspace import Searchspace

    summary = tiletune.space(path)
    conditions = json.loads(path.read_text())["ConfigurationSpace"]["Conditions"]
    values = {name: list(each) for name, each in summary.parameters.items()}
    builders = (
        lambda: tiletune.space(path).legal,
        lambda: Searchspace(values, [each["Expression"] for each in conditions], 1024).size,
    )
    ours, theirs = np.median([[timeit.timeit(b, number=1) for b in builders] for _ in range(7)], 0)
    assert builders[1]() == summary.legal
    return [path.name, f"{summary.legal:,}", f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.1f}"]


def report_spaces(arguments: Namespace) -> None:
    spaces = {
        "three rules of three parameters": _triples(3),
        "one rule that reads all nine": Space(
            _digits(9), (_sum_rule(range(9), lambda total: total <= 23),)
        ),
        "ten rules of three parameters": _triples(10),
    }

    def rows() -> Iterator[list[str]]:
        for name, space in spaces.items():
            start = time.perf_counter()
            legal = enumerate_legal(space)
            seconds = time.perf_counter() - start
            # The unit is a byte on macOS, and a kibibyte elsewhere.
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            mebibytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
            count = f"{legal.count:,}" if legal.exact else f"about {legal.count:.2e}"
            yield [name, f"{space.total:.0e}", count, f"{seconds:.2f}", f"{mebibytes:.0f}"]

    print_table(["space", "combinations", "legal", "seconds", "peak MiB of the process"], rows())
    files = sorted(arguments.data.glob("formats/*.t1.json"))
    header = ["T1 file", "legal", "seconds", "Kernel Tuner's", "ratio"]
    print_table(header, map(_beside_kernel_tuner, files))
