"""A simulation of the time until a config within 95% of the optimum has been measured.

Both tuners pay each config's recorded compile time. Neither pays for its own computing.
"""

import heapq
import statistics
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator

from benchmarks.kernel_tuner_peer import STRATEGIES, kernel_tuner_search
from benchmarks.printing import print_table
from benchmarks.scores import cold_priors
from benchmarks.tables import Table, read_tables, seeds_of
from tiletune.execution.timing import collect_samples
from tiletune.sampling.proposer import Leads, Proposer

_TARGET = 0.95
_WORKERS = 8
# Kernel Tuner's default `iterations`.
_PEER_LAUNCHES = 7
# A strategy starts afresh after its budget. Only these two plan their search by it.
_PEERS = {name: (name, 200) for name in STRATEGIES} | {
    f"{name}, runs of 50": (name, 50) for name in ("simulated_annealing", "adaptive_tabu_greywolf")
}

# The milliseconds on the device, given a table, a row and the best time so far.
DeviceCost = Callable[[Table, int, float | None], float]


def _recorded(table: Table, row: int, best_ms: float | None) -> float:
    return table.bench_ms[row]


def _peer_launches(table: Table, row: int, best_ms: float | None) -> float:
    return _PEER_LAUNCHES * (table.time_ms(row) or 0)


def _adaptive_launches(table: Table, row: int, best_ms: float | None) -> float:
    """tiletune's own policy on times without noise, and one launch for the check of the output."""
    time_ms = table.time_ms(row)
    return time_ms + sum(collect_samples(lambda: time_ms, best_ms)) if time_ms else 0


def _serial_ms(table: Table, rows: Iterable[int], cost: DeviceCost) -> float:
    return sum(table.compile_ms[row] + cost(table, row, None) for row in rows)


def _pipelined_ms(table: Table, proposer: Proposer, cost: DeviceCost) -> float:
    """As in the search loop: a config in flight for each worker, and one for the device."""
    workers, builds = [0.0] * _WORKERS, []
    now, best_ms = 0.0, None
    while True:
        while len(builds) <= _WORKERS and (config := proposer.ask()):
            row = table.row(config)
            built_at = max(now, heapq.heappop(workers)) + table.compile_ms[row]
            heapq.heappush(workers, built_at)
            heapq.heappush(builds, (built_at, row, config))
        built_at, row, config = heapq.heappop(builds)
        now = max(now, built_at) + cost(table, row, best_ms)
        if table.scores[row] >= _TARGET:
            return now
        proposer.tell(table.trial(config))
        best_ms = min(filter(None, [best_ms, table.time_ms(row)]), default=None)


def _until_target(table: Table, rows: Iterable[int]) -> Iterator[int]:
    for row in rows:
        yield row
        if table.scores[row] >= _TARGET:
            return


def report_time(arguments: Namespace) -> None:
    tables, seeds = read_tables(arguments), seeds_of(arguments, 10)
    peers = {
        (table, name): [
            list(_until_target(table, kernel_tuner_search(table, strategy, seed, budget)))
            for seed in seeds
        ]
        for table in tables
        for name, (strategy, budget) in _PEERS.items()
    }

    def mean_seconds(table: Table, our_cost: DeviceCost, peer_cost: DeviceCost) -> list[float]:
        cold = [Proposer(table.legal, seed=seed) for seed in seeds]
        leads = {seed: Leads(priors=cold_priors(table, tables, seed)) for seed in seeds}
        warm = [Proposer(table.legal, seed=seed, leads=leads[seed]) for seed in seeds]
        runs = [[_pipelined_ms(table, each, our_cost) for each in kind] for kind in (cold, warm)]
        runs += [[_serial_ms(table, r, peer_cost) for r in peers[table, s]] for s in _PEERS]
        return [statistics.mean(each) / 1000 for each in runs]

    for title, costs in {
        "Both pay the recorded timing cost": (_recorded, _recorded),
        "Each launches as often as it does by default": (_adaptive_launches, _peer_launches),
    }.items():
        print(f"Simulated seconds to {_TARGET:.0%} of the optimum, mean over seeds. {title}.\n")
        seconds = {table.name: mean_seconds(table, *costs) for table in tables}
        columns = list(zip(*seconds.values(), strict=True))
        seconds["geometric mean"] = [statistics.geometric_mean(each) for each in columns]
        seconds["total"] = [sum(each) for each in columns]
        print_table(
            ["table", "tiletune", "tiletune, warm", *_PEERS, "best peer / tiletune"],
            [
                [name, *(f"{each:.1f}" for each in row), f"{min(row[2:]) / row[0]:.1f}"]
                for name, row in seconds.items()
            ],
        )
