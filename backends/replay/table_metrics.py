"""Reads the columns of a recorded table that hold metrics or resources."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tiletune.backends.replay.headings import (
    METRIC_PREFIX,
    NOTE,
    OPTION_PREFIX,
    RESOURCE_PREFIX,
    Column,
    is_listing,
)
from tiletune.backends.replay.metrics import BOOKKEEPING, finite_number, in_base_unit
from tiletune.backends.replay.statuses import is_status
from tiletune.backends.replay.table_numbers import MISSING, NumberStyle, plain_number, split_unit
from tiletune.backends.replay.table_text import Rows
from tiletune.common.errors import InputError
from tiletune.spaces.objective import TIME_METRIC

_NO_MEASUREMENT = re.compile(
    rf"{'|'.join(BOOKKEEPING)}|{TIME_METRIC}|date|notes?|comments?|remarks?|(.*_)?(id|version)|seed"
)
_NOT_FINITE = re.compile(r"[+-]?inf(inity)?")


@dataclass(frozen=True)
class NumberColumn:
    """`values` has the number that each cell stands for, and lacks the cells that hold none."""

    place: int
    name: str
    is_resource: bool
    values: dict[str, float]


def number_columns(columns: Sequence[Column], rows: Rows, style: NumberStyle) -> list[NumberColumn]:
    """The notes that hold only numbers. Raises InputError if one marked as a metric does not."""
    only_marked = is_listing([each.heading for each in columns])
    found = []
    for place, each in enumerate(columns):
        is_resource = each.heading.startswith(RESOURCE_PREFIX)
        is_marked = is_resource or each.heading.startswith(METRIC_PREFIX)
        is_other = each.name.startswith(OPTION_PREFIX) or _NO_MEASUREMENT.fullmatch(
            each.name.lower()
        )
        if each.role != NOTE or (not is_marked and (only_marked or is_other)):
            continue
        try:
            values = _numbers({cells[place]: line for line, cells in reversed(rows)}, each, style)
        except InputError:
            if is_marked:
                raise
            continue
        if values:
            name = each.heading.partition(".")[2] if is_marked else each.heading
            found.append(NumberColumn(place, name, is_resource, values))
    return found


def _numbers(first_lines: dict[str, int], column: Column, style: NumberStyle) -> dict[str, float]:
    """A cell may carry a unit, such as `3.5 J` or `45%`, if all are in the same one."""
    parts = {cell: _split(cell) for cell in first_lines if not _is_gap(cell)}
    mark = style.decimal_mark([text for text, _ in parts.values()])
    units = {re.sub(r"^.(?=[JW]$)", "", unit) for _, unit in parts.values()}
    values = {}
    for cell, (text, unit) in parts.items():
        where = f"line {first_lines[cell]}: {column.heading} is"
        try:
            number = finite_number(plain_number(text, mark))
        except InputError as error:
            raise InputError(f"{where} {error}") from None
        if number is None or (unit and len(units) > 1):
            raise InputError(f"{where} {cell[:80]!r}, which is not a plain number")
        values[cell] = in_base_unit(number, unit)
    return values


def _split(cell: str) -> tuple[str, str]:
    text = cell.strip()
    return (text[:-1].rstrip(), "%") if text.endswith("%") else split_unit(cell)


def _is_gap(cell: str) -> bool:
    """Kernel Tuner writes the cause of a failure in place of the objective's value."""
    word = cell.strip().lower()
    return word in MISSING or bool(_NOT_FINITE.fullmatch(word)) or is_status(word)
