"""Reads the configs that a user wants tried first, as they were typed or saved."""

import csv
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tiletune.common.errors import InputError, located
from tiletune.common.user_files import parse_json, read_text
from tiletune.spaces.config import Config, Value, parse_assignments

MAX_STARTS = 1000
MAX_FILE_MIB = 16
_SEPARATORS = ",;\t"
_NAME = re.compile(r"[^\W\d][\w.]*")
# An empty row, a comment, or the fence around a block of Markdown.
_NO_CONFIG = re.compile(r'[\s,;"]*$|\s*(#|```)')

StartLike = Mapping[str, Value] | str | os.PathLike[str]


def read_starts(given: StartLike | Sequence[StartLike]) -> list[Config]:
    """Each item is a mapping, text such as `a=1,b=2`, or a file with or without `@`."""
    is_one = isinstance(given, Mapping | str | os.PathLike) or not isinstance(given, Iterable)
    items: Any = [given] if is_one else given
    configs: list[Config] = []
    for item in items:
        is_text = isinstance(item, str) and "=" in item and not item.startswith("@")
        if is_text and not Path(str(item)[:200]).is_file():
            configs.append(dict(parse_assignments(str(item))))
        elif item and isinstance(item, str | os.PathLike):
            configs += _read_file(Path(os.fspath(item).removeprefix("@")))
        else:
            configs.append(_config(item))
        if len(configs) > MAX_STARTS:
            raise InputError(f"A search starts from at most {MAX_STARTS:,} configs.")
    return [each for place, each in enumerate(configs) if each not in configs[:place]]


def _config(item: Any) -> Config:
    """`best --json` and `trials --json` print each config under the key `config`."""
    if isinstance(item, Mapping) and isinstance(item.get("config"), Mapping):
        item = item["config"]
    if not (isinstance(item, Mapping) and item):
        raise InputError(f"A config gives values by their names, and {item!r:.80} does not.")
    config = {str(k): v.item() if isinstance(v, np.generic) else v for k, v in item.items()}
    for name, value in config.items():
        if not isinstance(value, bool | int | float | str):
            raise InputError(f"{name} is {value!r:.80}, which is neither a number nor text.")
    return config


def _read_file(path: Path) -> list[Config]:
    text = read_text(path, max_mib=MAX_FILE_MIB)
    if path.suffix.lower() == ".json" or text.lstrip().startswith(("[", "{")):
        document = parse_json(text, path)
        is_export = isinstance(document, dict) and document.get("format") == "tiletune"
        document = document.get("winners", []) if is_export else document
        with located(str(path)):
            configs = list(map(_config, document if isinstance(document, list) else [document]))
    else:
        numbered = enumerate(text.splitlines(), 1)
        lines = {number: line for number, line in numbered if not _NO_CONFIG.match(line)}
        is_listed = not lines or any(re.match(r"\s*\w+\s*=", each) for each in lines.values())
        with located(str(path)):
            configs = list(_assignments(lines) if is_listed else _table(lines))
    if not configs:
        raise InputError(f"{path} holds no config.")
    return configs


def _assignments(lines: Mapping[int, str]) -> Iterator[Config]:
    for number, line in lines.items():
        with located(f"line {number}"):
            yield dict(parse_assignments(line.partition(" #")[0]))


def _table(lines: Mapping[int, str]) -> Iterator[Config]:
    """The header is the first line that has a name for each of the last line's values."""
    separator = max(_SEPARATORS, key=[*lines.values()][-1].count)
    try:
        reader = csv.reader(lines.values(), delimiter=separator, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in reader]
    except csv.Error as error:
        raise InputError(f"it cannot be read as a table: {error}") from None
    # A data frame's first column is its index, which has no name.
    used = {place for place, cell in enumerate(rows[-1]) if cell and place} or {0}
    headers = (
        start
        for start, row in enumerate(rows)
        if all(place < len(row) and _NAME.fullmatch(row[place]) for place in used)
    )
    if (start := next(headers, None)) is None or len(rows) != len(lines):
        raise InputError("it needs a header of the parameters' names, or lines such as a=1,b=2")
    header = rows[start]
    # `best --csv` and `trials --csv` name their parameters so, among other columns.
    if any(name.startswith("config.") for name in header):
        header = [name[7:] if name.startswith("config.") else "" for name in header]
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"it has two columns named {repeated[0]!r}")
    for number, row in list(zip(lines, rows, strict=True))[start + 1 :]:
        if any(row[len(header) :]):
            raise InputError(f"line {number} has more values than the header has names")
        if row != rows[start]:
            yield {name: cell for name, cell in zip(header, row, strict=False) if name and cell}
