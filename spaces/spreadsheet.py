"""Values as cells of a CSV file, such that text stays text in a spreadsheet and comes back."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence

from tiletune.spaces.config import Value

_INTEGER = re.compile(r"[+-]?\d{1,18}")
_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_BOOLEANS = {"true": True, "false": False}
# A spreadsheet would run a cell that starts like this as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_TEXT_MARK = "'"


def read_cell(cell: str) -> Value:
    if cell.startswith(_TEXT_MARK):
        return cell[1:]
    text = cell.strip()
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return _BOOLEANS.get(text.lower(), text)


def _cell(value: object) -> object:
    if isinstance(value, str) and (value.startswith(_FORMULA_STARTS) or read_cell(value) != value):
        return _TEXT_MARK + value
    return value


def csv_text(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, headings))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()
