"""Settles what headings leave open in a recorded table: which rows and columns hold configs."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tiletune.backends.replay.correctness import Check, check_named, holds_pass_and_fail
from tiletune.backends.replay.headings import (
    MEASURED,
    NOTE,
    PARAMETER,
    PROBLEM_COLUMNS,
    UNIT,
    UNNAMED,
    VERDICT,
    Column,
    place_of,
)
from tiletune.backends.replay.names import PARAMETER_PREFIX, unit_in_name, words_of
from tiletune.backends.replay.statuses import is_status
from tiletune.backends.replay.table_numbers import MISSING, split_unit
from tiletune.backends.replay.table_text import Rows
from tiletune.backends.replay.unit_remarks import states_only_a_unit
from tiletune.backends.replay.units import UNIT_WORDS, find_unit
from tiletune.common.errors import InputError
from tiletune.common.numerals import readings
from tiletune.common.spreadsheet import SPREADSHEET_ERROR

log = logging.getLogger("tiletune")

ROW_NUMBER = "row number"

_MAYBE_PARAMETERS = ("ok", "pass", "valid")
_UNIT_HEADING_WORDS = {*UNIT_WORDS, "time", "of", "measure", "measurement", "scale"}
# A column of fractions under such a name was measured, wherever it stands.
_METRIC = re.compile(
    r"(.* )?(std|stdev|stddev|variance|sem|iqr|err|error|diff|occupancy|utili[sz]ation|efficiency"
    r"|energy( m?j)?|power m?w|temp(erature)? c|baseline|p\d\d)( pct| percent)?"
)
_COUNTER = re.compile(r"index|idx|id|no\.?|nr\.?|row|trial|run", re.IGNORECASE)
_DIRECTIVE = re.compile(r"#\s*(pragma|define|include|if|ifdef|ifndef|undef)\b")


def result_rows(rows: Rows, columns: Sequence[Column], origin: str, *, is_export: bool) -> Rows:
    """Leaves out the comments, and gives every other row a cell for each column."""
    time = place_of("time_ms", columns) or 0
    firsts = {cells[0].strip() for _, cells in rows if not cells[0].startswith("#")}
    is_numeric = bool(firsts) and all(map(readings, firsts)) and columns[0].heading != "#"
    kept = []
    for line, cells in rows:
        has_time = len(cells) > time and cells[time][:1].isdigit()
        if not is_export and not has_time and states_only_a_unit(" ".join(cells)):
            continue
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
    values = {
        place: {cell.strip() for cell in {cells[place] for _, cells in rows}}
        for place, each in enumerate(columns)
        if each.role in (PARAMETER, MEASURED, VERDICT)
        and not each.heading.startswith(PARAMETER_PREFIX)
    }
    for place, held in values.items():
        name = " ".join(words_of(columns[place].heading))
        if _is_unit_column(place, columns, _filled(held)):
            settled[place] = replace(settled[place], role=UNIT)
        elif _METRIC.fullmatch(name) and _has_fractions(held):
            settled[place] = replace(settled[place], role=NOTE)
    for place, held in values.items():
        if _is_check_column(place, settled, rows, _filled(held)):
            settled[place] = replace(settled[place], role=VERDICT)
        elif settled[place].role == VERDICT:
            settled[place] = replace(settled[place], name=columns[place].heading, role=PARAMETER)
    unmarked = [place for place in values if settled[place].role == PARAMETER]
    counters = [place for place in unmarked if _is_counter(settled[place], place, rows)]
    durations = [
        place
        for place in unmarked
        if unit_in_name(settled[place].heading) is not None and _has_fractions(values[place])
    ]
    after_time = [place for place in unmarked if place > time]
    # Such columns are parameters only if the rows cannot be told apart without them.
    for places, role in ((counters, ROW_NUMBER), (durations, NOTE), (after_time, NOTE)):
        if places and _tell_rows_apart(settled, places, rows):
            settled = [replace(c, role=role) if n in places else c for n, c in enumerate(settled)]
    return settled


def _filled(values: set[str]) -> set[str]:
    return {value for value in values if value.lower() not in MISSING}


def _has_fractions(values: set[str]) -> bool:
    """Whether all are numbers, and not all of them whole."""
    numbers = [value.rstrip("% ") for value in _filled(values)]
    return all(map(readings, numbers)) and not all(map(str.isdecimal, _filled(values)))


def _settled(column: Column, place: int, columns: Sequence[Column], rows: Rows) -> Column:
    if column.role not in (UNNAMED, UNIT, MEASURED):
        return column
    values = {cells[place].strip() for _, cells in rows}
    if column.role == UNNAMED:
        is_leading = all(each.role == UNNAMED for each in columns[:place])
        if is_leading and all(re.fullmatch(r"#?\d+", value) for value in values):
            return replace(column, role=ROW_NUMBER)
        for line, cells in rows:
            _refuse_values(line, [cells[place]])
        return column
    if column.role == MEASURED:
        return replace(column, role=PARAMETER if all(map(str.isdecimal, values)) else NOTE)
    if _holds_units(place, columns, _filled(values)):
        return column
    return replace(column, name=column.heading, role=PARAMETER)


def _holds_units(place: int, columns: Sequence[Column], values: set[str]) -> bool:
    """For a column that is named like a unit. Any text after the time is meant as its unit."""
    is_after_time = place > (place_of("time_ms", columns) or 0)
    is_text = bool(values) and not any(map(readings, values))
    return (is_after_time and is_text) or any(find_unit(value) is not None for value in values)


def _is_unit_column(place: int, columns: Sequence[Column], values: set[str]) -> bool:
    """Whether the column gives the unit of the time, by its heading or by its values alone."""
    words = set(words_of(columns[place].heading))
    if words & UNIT_WORDS and words <= _UNIT_HEADING_WORDS:
        return _holds_units(place, columns, values)
    time = place_of("time_ms", columns) or 0
    # In `compile_unit` beside `compile_time`, the unit is that of the other column.
    is_for_another = any(
        (words - _UNIT_HEADING_WORDS).intersection(words_of(each.heading))
        for other, each in enumerate(columns)
        if other not in (place, time)
    )
    # A parameter may hold just s, for single precision.
    is_letter = values <= {"s", "S"} and place != time + 1
    are_units = bool(values) and all(find_unit(value) is not None for value in values)
    return are_units and columns[time].unit is None and not is_for_another and not is_letter


def _is_check_column(place: int, columns: Sequence[Column], rows: Rows, values: set[str]) -> bool:
    """Whether the column says if each config computed the right answer."""
    column, check = columns[place], check_named(columns[place].heading)
    if check is None:
        check = Check(may_be_a_setting=True)
        if not holds_pass_and_fail(values):
            return False
    outcomes = set(map(check.passed, values))
    if not check.counts_failures and any(re.match("[2-9]", value) for value in values):
        return False
    if not check.may_be_a_setting:
        # Words that are not understood must be refused later, and not ignored.
        return bool(outcomes - {None}) or (len(values) > 1 and not any(map(readings, values)))
    if column.role == VERDICT:
        is_after_time = place > (place_of("time_ms", columns) or 0)
        is_certain = is_after_time or column.name not in _MAYBE_PARAMETERS
        return bool(outcomes - {None}) and (is_certain or _tell_rows_apart(columns, [place], rows))
    # A column `check` that is 0 throughout is a setting that was left off.
    has_outcomes = None not in outcomes and (True in outcomes or not values <= {"0", "1"})
    return bool(values) and has_outcomes and _tell_rows_apart(columns, [place], rows)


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
