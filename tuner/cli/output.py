"""Results go to stdout, and everything else to stderr."""

import json
import sys
from collections.abc import Iterable, Sequence


def clear_line() -> None:
    """Removes a live progress line."""
    if sys.stderr.isatty():
        print("\x1b[2K", end="", file=sys.stderr, flush=True)


def notify(message: str) -> None:
    clear_line()
    print(message, file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Never wraps or cuts a cell, so that a config can be copied and a row can be grepped."""
    lines = [list(headings), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def _cell(value: object) -> str:
    if value is None:
        return "-"
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    # Names come from users' files, and must not reach the terminal as control codes.
    return text if text.isprintable() else repr(text)[1:-1]
