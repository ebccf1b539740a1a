"""Reads the times and the parameters of a recorded table, whose numbers may be in any style."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from tiletune.backends.replay.units import read_unit
from tiletune.common.errors import InputError
from tiletune.common.numerals import COMMA, POINT, decimal_marks, readings
from tiletune.common.spreadsheet import SPREADSHEET_ERROR, read_cell, read_text_cell
from tiletune.spaces.config import Value

MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\u2013", "\u2014"))
_WITH_UNIT = re.compile(r"(.*[\d.,])\s*([^\W\d]+)")
_PLAIN_INTEGER = re.compile(r"[+-]?\d+")


def split_unit(cell: str) -> tuple[str, str]:
    """`1.5 ms` as its number and its unit."""
    text = read_text_cell(cell)
    match = _WITH_UNIT.fullmatch(text) if text[-1:].isalpha() else None
    return (match[1], match[2]) if match else (text, "")


def rough_number(cell: str) -> float | None:
    """The number, with any mark in doubt read as decimal. For comparisons, never for results."""
    return min(map(float, readings(split_unit(cell)[0]).values()), default=None)


@dataclass(frozen=True)
class NumberStyle:
    """`proven` holds the decimal marks that the times prove, and `hinted` those of the notes."""

    separator: str
    proven: set[str]
    hinted: set[str]

    def decimal_mark(self, column: Sequence[str]) -> str | None:
        """How to read `1,234` or `1.234` in this column. None if nothing tells."""
        marks = decimal_marks(column) or self.proven
        if marks:
            return min(marks) if len(marks) == 1 else None
        used = {mark for mark in (POINT, COMMA) if any(mark in cell for cell in column)}
        if self.separator != ";":
            return POINT if COMMA not in used else None
        # Both marks are usual between semicolons. A column that gives every number three
        # decimals is believed, but 1.234 beside 987 may well be the larger.
        is_uniform = len(used) == 1 and not any(map(_PLAIN_INTEGER.fullmatch, column))
        is_contradicted = bool(self.hinted) and not used & self.hinted
        return min(used) if is_uniform and not is_contradicted else None

    def is_guess(self, column: Sequence[str]) -> bool:
        """Whether `decimal_mark` picks a mark for this column that no number in the file proves."""
        is_proven = decimal_marks(column) or self.proven or len(self.hinted) == 1
        return self.separator == ";" and not is_proven and self.decimal_mark(column) is not None


def plain_number(text: str, mark: str | None) -> str | None:
    """The number in Python's spelling, or None if the text is no number."""
    found = readings(text)
    if len(set(found.values())) < 2:
        return next(iter(found.values()), None)
    if mark is None:
        raise InputError(
            f"{text!r}, which may be {found[POINT]} or {found[COMMA]}. Write numbers with a "
            "decimal point and without a separator of thousands, separated by commas"
        )
    return found[mark]


def read_milliseconds(cell: str, unit: int, mark: str | None) -> float | None:
    """A unit in the cell takes the place of the column's. An error reads on from "time is"."""
    if cell.strip().lower() in MISSING:
        return None
    text, own_unit = split_unit(cell)
    number = plain_number(text, mark)
    if number is None or len(number) > 400:
        raise InputError(f"{cell[:80]!r}, which is not a plain number")
    try:
        exponent = read_unit(own_unit) if own_unit else unit
    except InputError as error:
        raise InputError(f"{cell!r}: {error}") from None
    value = float(number)
    return float(Decimal(repr(value)).scaleb(exponent)) if exponent else value


class ParameterReader:
    """Reads one column's values. `128,256` is a list, unless the column is one of numbers."""

    def __init__(self, cells: Sequence[str], style: NumberStyle, *, is_export: bool) -> None:
        texts = [cell.strip() for cell in cells if cell.strip()]
        self._is_export = is_export
        # A spreadsheet may write 16 as 16.0, and a macro cares. So does pandas, in a column of
        # an export that has gaps.
        self._keeps_floats = is_export and len(texts) == len(cells)
        numbers = [text for text in texts if readings(text)]
        self._has_numbers = bool(numbers)
        has_lists = style.separator == COMMA or style.proven == {POINT}
        if COMMA not in style.proven and has_lists:
            is_count = len(numbers) == len(texts) and any(
                COMMA not in text or ",0" in text or POINT in text for text in numbers
            )
            self._is_numeric = is_count and all(POINT in readings(text) for text in numbers)
        else:
            self._is_numeric = True
        self._mark = style.decimal_mark(numbers) if self._is_numeric else POINT

    def read(self, cell: str) -> Value:
        """An error reads on from "tile is"."""
        value = read_cell(cell)
        if self._is_export:
            if self._keeps_floats or cell.endswith("e0"):
                return value
        elif SPREADSHEET_ERROR.fullmatch(cell.strip()) or (
            self._has_numbers and cell.strip().lower() in ("nan", "n/a")
        ):
            raise InputError(
                f"{cell!r}, which stands for a missing value. If it is text, put ' before it"
            )
        elif re.fullmatch(r"'[^']+'", cell):
            # These quotes are those of a character in C, and no mark of text.
            return cell
        elif self._is_numeric and (number := plain_number(cell, self._mark)):
            value = read_cell(number)
        is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
        return int(value) if is_whole else value
