"""Prints what a `Watcher` noted."""

from collections import Counter

from libraries.watching import Row, Watcher

HEADINGS = ("library", "kernel", "configs", "statuses", "answer", "warnings", "seconds")


def _counts(statuses: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in sorted(statuses.items())) or "-"


def _cells(row: Row, failures: dict[str, str]) -> tuple[object, ...]:
    answer = "WRONG" if row.operations & failures.keys() else "right"
    statuses, seconds = _counts(row.statuses()), f"{row.seconds:.1f}"
    return row.library, row.kernel, row.configs, statuses, answer, len(row.warnings), seconds


def print_table(watcher: Watcher) -> None:
    lines = [HEADINGS, *(_cells(row, watcher.failures) for row in watcher.rows.values())]
    widths = [max(len(str(cell)) for cell in column) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, "<<><<>>", widths, strict=True)
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells))


def print_details(watcher: Watcher) -> None:
    for row in watcher.rows.values():
        for warning in row.warnings:
            print(f"warning, {row.kernel}: {warning}")
        for trial in row.false_alarms():
            reason = trial.log.strip().rpartition("\n")[2]
            print(f"FALSE ALARM, {row.kernel}: {dict(trial.config)} is {trial.status}. {reason}")
        for trial in row.misses():
            print(f"missed, {row.kernel}: {dict(trial.config)} is wrong, and is stored as ok.")
    for operation, reason in watcher.failures.items():
        print(f"WRONG ANSWER, {operation}: {reason}")


def print_totals(watcher: Watcher, seconds: float) -> None:
    rows = watcher.rows.values()
    print(
        f"{sum(row.configs > 1 for row in rows)} kernels,",
        f"{sum(bool(row.trials) for row in rows)} with trials,",
        f"{sum(row.configs for row in rows)} configs, {seconds:.0f} s.",
        f"Trials: {_counts(sum((row.statuses() for row in rows), Counter()))}.",
    )
    print(
        f"{len(watcher.failures)} wrong answers,",
        f"{sum(len(row.false_alarms()) for row in rows)} false alarms,",
        f"{sum(len(row.misses()) for row in rows)} wrong configs missed,",
        f"{sum(len(row.warnings) for row in rows)} warnings.",
    )
