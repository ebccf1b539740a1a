"""Reads the configs that a user wants tried first, as they were typed or saved."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tiletune.common.errors import InputError, located
from tiletune.common.sheets import BLANK, numbered_lines
from tiletune.common.user_files import parse_json, read_text
from tiletune.search.start_tables import read_start_table
from tiletune.spaces.config import Config, Value, parse_assignments

MAX_STARTS = 1000
MAX_FILE_MIB = 16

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
    if path.suffix.lower() == ".json" or re.match(r"\s*(\{|\[\s*[\[\]{])", text):
        document = parse_json(text, path)
        is_export = isinstance(document, dict) and document.get("format") == "tiletune"
        document = document.get("winners", []) if is_export else document
        found: Iterator[Config] = map(
            _config, document if isinstance(document, list) else [document]
        )
    elif re.search(r"(?im)^ *(?!sep=)\w+ *=", text):
        found = _assignments(text)
    else:
        found = read_start_table(text, MAX_STARTS)
    with located(str(path)):
        configs = list(itertools.islice(found, MAX_STARTS + 1))
    if not configs:
        raise InputError(
            f"{path} holds no config. It needs a header of the parameters' names above their "
            "values, or lines such as a=1,b=2."
        )
    return configs


def _assignments(text: str) -> Iterator[Config]:
    for number, line in numbered_lines(text):
        if number > 100 * MAX_STARTS:
            raise InputError(f"A list of configs has at most {100 * MAX_STARTS:,} lines.")
        if not (BLANK.fullmatch(line) or line.lstrip().startswith("#")):
            with located(f"line {number}"):
                yield dict(parse_assignments(line.partition(" #")[0]))
