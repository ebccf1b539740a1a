"""The score after each number of trials: the optimum's time over the best time found."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.kernel_tuner_peer import STRATEGIES, kernel_tuner_run
from benchmarks.printing import print_table
from benchmarks.tables import (
    BUDGET,
    Table,
    as_prior,
    read_tables,
    related,
    score_curve,
    search,
    seeds_of,
)
from tiletune.sampling.proposer import Leads, Prior, Proposer

_TRIALS = (10, 25, 50, 100, 200)
_COLD_SEEDS = 40


@cache
def _cold(table: Table, seed: int) -> tuple[list[int], int]:
    """A search's rows, and after how many of them it had converged."""
    proposer = Proposer(table.legal, seed=seed)
    rows, converged_at = [], 0
    for row in search(table, proposer):
        rows.append(row)
        if not converged_at and proposer.converged():
            converged_at = len(rows)
        if converged_at and len(rows) >= BUDGET:
            break
    return rows, converged_at or len(rows)


def cold_priors(table: Table, tables: list[Table], seed: int) -> list[Prior]:
    """Each other table's search has one of that table's own seeds, so it is made only once."""
    others = related(table, tables)
    seeds = (seed + 20 * (tables.index(each) - tables.index(table)) for each in others)
    return [
        as_prior(each, _cold(each, s)[0][:BUDGET]) for each, s in zip(others, seeds, strict=True)
    ]


def _searches(tables: list[Table]) -> dict[str, Callable[..., Iterable[int]]]:
    def ours(table: Table, *, in_flight: int = 1, **options: object) -> Iterator[int]:
        return search(table, Proposer(table.legal, **options), in_flight=in_flight)

    def warm(table: Table, seed: int, distort: Callable = list) -> Iterator[int]:
        priors = cold_priors(table, tables, seed)
        priors = [replace(each, times_ms=distort(each.times_ms)) for each in priors]
        return ours(table, seed=seed, leads=Leads(priors=priors))

    def shuffled(table: Table, seed: int) -> Iterator[int]:
        return warm(table, seed, np.random.default_rng(seed).permutation)

    def inverted(times: list[float | None]) -> list[float | None]:
        return [time and 1 / time for time in times]

    return {
        "tiletune, cold": lambda table, seed: _cold(table, seed)[0],
        "tiletune, warm": warm,
        "tiletune, shuffled sources": shuffled,
        "tiletune, inverted sources": partial(warm, distort=inverted),
        "tiletune, 16 in flight": partial(ours, in_flight=16),
        "random": partial(ours, sampler="random"),
        "Optuna TPE": partial(ours, sampler="tpe"),
    }


def _peer_curve(table: Table, seed: int, strategy: str) -> np.ndarray:
    """Each count of trials has a run of its own. The curve is NaN between them."""
    curve = np.full(BUDGET, np.nan)
    for count in _TRIALS:
        curve[count - 1] = table.scores[kernel_tuner_run(table, strategy, seed, count)].max()
    return curve


def _curves(tables: list[Table]) -> dict[str, Callable[[Table, int], np.ndarray]]:
    def curve(table: Table, seed: int, run: Callable[..., Iterable[int]]) -> np.ndarray:
        return score_curve(table, run(table, seed=seed))

    ours = {name: partial(curve, run=run) for name, run in _searches(tables).items()}
    return ours | {f"Kernel Tuner {e}": partial(_peer_curve, strategy=e) for e in STRATEGIES}


def _summary(curves: np.ndarray) -> list[str]:
    """`curves` is by table, seed and trial. Seeds are the only source of error."""
    picked = curves[:, :, np.subtract(_TRIALS, 1)].mean(axis=0)
    errors = picked.std(axis=0, ddof=1) / np.sqrt(len(picked))
    return [*(f"{mean:.3f}" for mean in picked.mean(axis=0)), f"{errors.max():.3f}"]


def _plot(curves: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    axes = figure.subplots()
    for name, each in curves.items():
        if "sources" not in name:
            style = "-" if name.startswith("tiletune") else "--"
            mean = each.mean(axis=(0, 1))
            known = np.flatnonzero(~np.isnan(mean))
            axes.plot(known + 1, mean[known], style, label=name)
    axes.set(xscale="log", xlim=(5, BUDGET), ylim=(0.6, 1.005))
    axes.set(xlabel="trials", ylabel="optimum's time / best time found")
    axes.set_title("Replayed searches of recorded GPU data")
    axes.set_xticks([5, *_TRIALS], map(str, [5, *_TRIALS]))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right", fontsize="small")
    figure.savefig(path, dpi=100)


def report_scores(arguments: Namespace) -> None:
    tables = read_tables(arguments)
    curves: dict[str, np.ndarray] = {}

    def rows() -> Iterator[list[str]]:
        for name, curve in _curves(tables).items():
            if arguments.only.lower() in name.lower():
                # The peers are slow to run.
                count = 20 if name.startswith(("tiletune", "random")) else 10
                count = _COLD_SEEDS if name == "tiletune, cold" else count
                curves[name] = np.array(
                    [
                        [curve(table, seed) for seed in seeds_of(arguments, count, table=number)]
                        for number, table in enumerate(tables)
                    ]
                )
                yield [name, *_summary(curves[name])]

    print_table(["trials", *_TRIALS, "largest standard error"], rows())
    print_table(
        ["score at 50 trials", *curves],
        [
            [table.name, *(f"{each[i, :, 49].mean():.3f}" for each in curves.values())]
            for i, table in enumerate(tables)
        ],
    )
    if "tiletune, cold" in curves:
        _report_stopping(tables, arguments)
    if arguments.plot:
        _plot(curves, arguments.plot)


def _report_stopping(tables: list[Table], arguments: Namespace) -> None:
    trials, scores = [], []
    pairs = (
        (t, s) for n, t in enumerate(tables) for s in seeds_of(arguments, _COLD_SEEDS, table=n)
    )
    for table, seed in pairs:
        rows, converged_at = _cold(table, seed)
        trials.append(converged_at)
        scores.append(table.scores[rows[:converged_at]].max())
    print(
        f"Stopping at convergence: {np.mean(trials):.0f} trials on average "
        f"({min(trials)} to {max(trials)}), score {np.mean(scores):.3f}; "
        f"{np.mean(np.array(scores) >= 0.95):.0%} of the searches are within 5% of the optimum."
    )
