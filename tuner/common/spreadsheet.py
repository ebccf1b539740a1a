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
SPREADSHEET_ERROR = re.compile(r"#(div/0!|n/a|name\?|null!|num!|ref!|value!)", re.IGNORECASE)
# Labels of a row that sums up the others, such as `Grand Total` or `Average (3 runs):`.
_TOTAL = r"(\w+ )?(sub-?)?totals?|overall|summary"
_STATISTIC = r"sum|(geo\w* ?)?mean|average|avg\.?|median"
_LABEL_END = r"( times?| of all| ?\(.*\))? ?:?"
TOTAL_LABEL = re.compile(f"({_TOTAL}){_LABEL_END}", re.IGNORECASE)
SUMMARY_LABEL = re.compile(f"({_TOTAL}|{_STATISTIC}){_LABEL_END}", re.IGNORECASE)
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


def read_text_cell(cell: str) -> str:
    """A cell that is text, whatever it looks like."""
    return cell[1:] if cell.startswith(_TEXT_MARK) else cell.strip()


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
