"""Results go to stdout, and everything else to stderr."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from tiletune.common.display import printable as printable
from tiletune.common.display import text_table

Record = TypeVar("Record")
# table, json or csv
Style = str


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
    print(text_table(headings, rows))


def print_records(
    records: Sequence[Record],
    style: Style,
    as_json: Callable[[Record], dict[str, Any]],
    headings: Sequence[str],
    as_row: Callable[[Record], Sequence[object]],
) -> None:
    if style == "json":
        print_json(list(map(as_json, records)))
    elif style == "csv":
        from tiletune.common.spreadsheet import csv_text

        flat = [_flattened(as_json(record)) for record in records]
        columns = list(dict.fromkeys(name for each in flat for name in each))
        print(csv_text(columns, (list(map(each.get, columns)) for each in flat)), end="")
    else:
        print_table(headings, map(as_row, records))


def _flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat |= _flattened(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = json.dumps(value) if isinstance(value, list | tuple) else value
    return flat
