"""Settles what headings leave open in a recorded table: which rows and columns hold configs."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tiletune.backends.replay.headings import (
    MEASURED,
    NOTE,
    PARAMETER,
    PARAMETER_PREFIX,
    PROBLEM_COLUMNS,
    UNIT,
    UNNAMED,
    VERDICT,
    Column,
)
from tiletune.backends.replay.statuses import is_status, is_verdict
from tiletune.backends.replay.table_numbers import MISSING, split_unit
from tiletune.backends.replay.units import find_unit
from tiletune.common.errors import InputError
from tiletune.common.numerals import readings
from tiletune.common.spreadsheet import SPREADSHEET_ERROR, SUMMARY_LABEL

log = logging.getLogger("tiletune")

Rows = list[tuple[int, list[str]]]
ROW_NUMBER = "row number"

_MAYBE_PARAMETERS = ("ok", "pass", "valid")
_COUNTER = re.compile(r"index|idx|id|no\.?|nr\.?|row|trial|run", re.IGNORECASE)
_DIRECTIVE = re.compile(r"#\s*(pragma|define|include|if|ifdef|ifndef|undef)\b")


def place_of(role: str, columns: Sequence[Column]) -> int | None:
    return next((place for place, each in enumerate(columns) if each.role == role), None)


def result_rows(rows: Rows, columns: Sequence[Column], origin: str, *, is_export: bool) -> Rows:
    """Leaves out the comments, and gives every other row a cell for each column."""
    time = place_of("time_ms", columns) or 0
    firsts = {cells[0].strip() for _, cells in rows if not cells[0].startswith("#")}
    is_numeric = bool(firsts) and all(map(readings, firsts)) and columns[0].heading != "#"
    kept = []
    for line, cells in rows:
        if cells[0].startswith("#") and not SPREADSHEET_ERROR.match(cells[0]):
            if not _is_result(cells, time, len(columns), is_export):
                continue
            if not is_export and not _DIRECTIVE.match(cells[0]):
                if is_numeric or time == 0:
                    log.info("In %s, line %d is taken for a comment.", origin, line)
                    continue
                _refuse_possible_comment(line, cells[0], firsts)
        if len(cells) <= time:
            raise InputError(f"line {line} ends before its time")
        if len(cells) != len(columns):
            _refuse_values(line, cells[len(columns) :])
            cells = (cells + [""] * len(columns))[: len(columns)]
        kept.append((line, cells))
    return kept


def _refuse_possible_comment(line: int, cell: str, other_values: set[str]) -> None:
    if cell.startswith("# ") or cell[1:].strip() in other_values:
        raise InputError(
            f"line {line}: {cell!r} may start a comment or be a value. Remove the line, or put ' "
            "before the value"
        )


def _is_result(cells: list[str], time: int, width: int, is_export: bool) -> bool:
    if len(cells) <= time or "".join(cells[width:]).strip():
        return False
    cell = cells[time].lstrip("# ")
    has_status = any(map(is_status, cells))
    return is_export or has_status or bool(readings(split_unit(cell)[0]))


def _refuse_values(line: int, cells: Iterable[str]) -> None:
    for cell in filter(str.strip, cells):
        raise InputError(f"line {line} has a value in a column without a heading: {cell[:80]!r}")


def settle_columns(columns: Sequence[Column], rows: Rows, *, is_export: bool) -> list[Column]:
    """The columns with their final roles, given what they hold."""
    time = place_of("time_ms", columns) or 0
    settled = [_settled(each, place, columns, rows) for place, each in enumerate(columns)]
    if is_export:
        return settled
    unmarked = [
        place
        for place, each in enumerate(settled)
        if each.role == PARAMETER and not each.heading.startswith(PARAMETER_PREFIX)
    ]
    counters = [place for place in unmarked if _is_counter(settled[place], place, rows)]
    after_time = [place for place in unmarked if place > time]
    # Such columns are notes, unless it takes them to tell the rows apart.
    for places, role in ((counters, ROW_NUMBER), (after_time, NOTE)):
        if places and _tell_rows_apart(settled, places, rows):
            settled = [replace(c, role=role) if n in places else c for n, c in enumerate(settled)]
    _refuse_summaries(settled, rows)
    return settled


def _settled(column: Column, place: int, columns: Sequence[Column], rows: Rows) -> Column:
    if column.role not in (UNNAMED, UNIT, VERDICT, MEASURED):
        return column
    values = {cells[place].strip() for _, cells in rows}
    if column.role == UNNAMED:
        is_leading = all(each.role == UNNAMED for each in columns[:place])
        if is_leading and all(re.fullmatch(r"#?\d+", value) for value in values):
            return replace(column, role=ROW_NUMBER)
        for line, cells in rows:
            _refuse_values(line, [cells[place]])
        return column
    filled = [value for value in values if value.lower() not in MISSING]
    is_after_time = place > (place_of("time_ms", columns) or 0)
    if column.role == MEASURED:
        return replace(column, role=PARAMETER if all(map(str.isdecimal, values)) else NOTE)
    if column.role == UNIT:
        has_units = any(find_unit(value) is not None for value in filled)
        fits = has_units or (is_after_time and not any(map(readings, filled)))
    else:
        fits = any(map(is_verdict, filled)) and not any(re.match("[2-9]", v) for v in filled)
        if column.name in _MAYBE_PARAMETERS and not is_after_time:
            fits = fits and _tell_rows_apart(columns, [place], rows)
    return column if fits and filled else replace(column, name=column.heading, role=PARAMETER)


def _is_counter(column: Column, place: int, rows: Rows) -> bool:
    if not _COUNTER.fullmatch(column.name):
        return False
    values = {cells[place].strip() for _, cells in rows}
    return any(values == set(map(str, range(first, first + len(rows)))) for first in (0, 1))


def _tell_rows_apart(columns: Sequence[Column], without: Sequence[int], rows: Rows) -> bool:
    parameters = [n for n, c in enumerate(columns) if c.role == PARAMETER and n not in without]
    places = parameters + [n for n, each in enumerate(columns) if each.role in PROBLEM_COLUMNS]
    distinct = {tuple(cells) for _, cells in rows}
    return bool(parameters) and len({tuple(c[n] for n in places) for c in distinct}) == len(
        distinct
    )


def _refuse_summaries(columns: Sequence[Column], rows: Rows) -> None:
    """A last row such as `Total,12.5` would pass for a config whose value is text."""
    place = place_of(PARAMETER, columns)
    if place is None:
        return
    labels = [(line, cells[place].strip()) for line, cells in rows]
    summaries = [(line, label) for line, label in labels[-3:] if SUMMARY_LABEL.fullmatch(label)]
    others = {label for _, label in labels} - {label for _, label in summaries}
    if summaries and others and all(map(readings, others)):
        line, label = summaries[0]
        raise InputError(
            f"line {line}: {label!r} seems to start a summary of the rows above. Remove the line, "
            "or put ' before the value"
        )
