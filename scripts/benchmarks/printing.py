"""Prints results as Markdown tables."""

import itertools
import statistics
from collections.abc import Iterable, Sequence


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def gain(speedup: float, interval: Sequence[float] | None) -> str:
    if interval is None:
        return "no gain"
    low, high = interval
    verdict = "no gain above 1% proven" if speedup == 1 else f"{speedup:.2f}x"
    return f"{verdict} ({low:.3f} to {high:.3f})"


def median_and_range(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.1f} ({min(values):.1f} to {max(values):.1f})"
