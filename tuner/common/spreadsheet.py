"""Values as cells of a CSV file, such that text stays text in a spreadsheet and comes back."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace

Cell = bool | int | float | str

_INTEGER = re.compile(r"[+-]?\d{1,400}")
_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_BOOLEANS = {"true": True, "false": False}
# A spreadsheet would run a cell that starts like this as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\u2013", "\u2014"))
SPREADSHEET_ERROR = re.compile(r"#(div/0!|n/a|name\?|null!|num!|ref!|value!)", re.IGNORECASE)
_TEXT_MARK = "'"


def read_cell(cell: str) -> Cell:
    if cell.startswith(_TEXT_MARK):
        return cell[1:]
    text = cell.strip()
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return _BOOLEANS.get(text.lower(), text)


@dataclass(frozen=True)
class Verbatim:
    """A cell that is written as it is."""

    text: str


EMPTY_TEXT = Verbatim(_TEXT_MARK)


def _cell(value: object) -> object:
    if isinstance(value, Verbatim):
        return value.text
    if isinstance(value, str) and (value.startswith(_FORMULA_STARTS) or read_cell(value) != value):
        return _TEXT_MARK + value
    return value


def csv_text(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines: list[str] = []
    # The writer quotes only the line breaks that its terminator holds, so it is given both.
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n")
    writer.writerow(map(_cell, headings))
    writer.writerows(map(_cell, row) for row in rows)
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)
