"""Reads a recorded table: a column for each parameter, one for the time, and any others."""

import json
import logging
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import cache, partial
from pathlib import Path

from tiletune.backends.replay import headings, recording
from tiletune.backends.replay.correctness import approves, passes_check, refuse_failure_in
from tiletune.backends.replay.headings import CHECK, NOTE, PARAMETER, TIME, TableColumn
from tiletune.backends.replay.metrics import BOOKKEEPING, finite_number, in_base_unit
from tiletune.backends.replay.recording import NO_HINTS, Recording, Row, TableHints, describe_notes
from tiletune.backends.replay.statuses import is_status, read_status
from tiletune.common.errors import InputError, located
from tiletune.common.numerals import COMMA, POINT, decimal_marks, readings, split_unit, without_unit
from tiletune.common.sheets import Sheet, read_sheet
from tiletune.common.spreadsheet import MISSING, SPREADSHEET_ERROR, read_cell
from tiletune.common.units import OTHER_UNIT, find_unit, read_unit, split_name
from tiletune.spaces.config import Value
from tiletune.spaces.outcomes import Status
from tiletune.spaces.shapes import parse_shape
from tiletune.spaces.workload import Problem

log = logging.getLogger("tiletune")

_TIMES = (TIME, "compile_ms", "bench_ms")
_NO_METRIC = (*BOOKKEEPING, TIME, "date|notes?|comments?|remarks?|(.*_)?(id|version)|seed")


def read_table(text: str, path: Path, name: str, hints: TableHints = NO_HINTS) -> list[Recording]:
    """One recording for each problem and device. `name` stands in for those it does not give."""
    with located(str(path)):
        rank = partial(headings.rank_header, time_column=hints.time_column)
        sheet = read_sheet(text, rank, recording.MAX_RESULTS)
        if sheet is None:
            cure = "" if hints.time_column else " Pass --time-column for another name."
            raise InputError(
                f"It has no header with a column {hints.time_column or TIME}. Columns must be "
                f"separated by commas, semicolons, tabs or bars.{cure}"
            )
        headings.join_row_of_units(sheet)
        reader = _RowReader(sheet, hints, text)
        groups: dict[tuple[tuple[str, str], ...], list[Row]] = {}
        for line, cells in sheet.rows:
            with located(f"line {line}"):
                if row := reader.read(cells):
                    label = tuple((name, cells[n].removeprefix("'")) for name, n in reader.labels)
                    groups.setdefault(label, []).append(row)
        found = [_recording(dict(label), rows, path, name) for label, rows in groups.items()]
    if (others := [e.heading for e in reader.having(CHECK, NOTE)]) and not reader.is_ours:
        log.info("In %s, these are checks, metrics or notes: %s.", path, ", ".join(others))
    # Under one name, the results of one backend would make those of another stale.
    keys = [(str(each.problem), each.variant, each.device_name) for each in found]
    counts = Counter(keys)
    for place, given in enumerate(map(dict, groups)):
        how = ", ".join(filter(None, map(given.get, ("backend", "setup"))))
        if how and counts[keys[place]] > 1:
            found[place] = replace(found[place], device_name=f"{keys[place][2]} ({how})")
    return found


class _RowReader:
    def __init__(self, sheet: Sheet, hints: TableHints, text: str) -> None:
        self._sheet, self._is_export = sheet, headings.is_export(sheet.header)
        self.is_ours = self._is_export or headings.is_listing(sheet.header)
        if not self.is_ours:
            sheet.refuse_summary_rows()
        sheet.refuse_values_without_heading()
        columns = headings.read_columns(sheet, hints.time_column)
        self.having = cache(lambda *roles: [each for each in columns if each.role in roles])
        self.labels = [(e.role, e.place) for e in columns if headings.LABEL.fullmatch(e.role)]
        self._marks = {each: decimal_marks(each.cells) for each in columns}
        proven = {mark for each in self.having(*_TIMES) for mark in self._marks[each]}
        # A file has one decimal mark. In a note, `1.212,5` proves it, but `16,8` may be a list.
        notes = [cell for each in self.having(NOTE) for cell in each.cells if COMMA in cell]
        proven = proven or decimal_marks(cell for cell in notes if POINT in cell)
        self._proven = {hints.decimal} if hints.decimal else proven
        self._expects_point = sheet.separator != ";" and COMMA not in decimal_marks(notes)
        self._may_group = set(filter(self._may_group_digits, self.having(PARAMETER, *_TIMES)))
        # These headings name units of their own, which say nothing of the time's.
        for each in self.having(PARAMETER, *_TIMES[1:]):
            text = text.replace(each.heading, "", 1) if OTHER_UNIT.search(each.heading) else text
        text = "" if self.is_ours else text
        self._units = {each: _unit_of(each, hints.unit, text) for each in self.having(*_TIMES)}
        self._values = {each: self._parameter(each) for each in self.having(PARAMETER)}
        self._flags = {each for each in self.having(NOTE) if any(map(approves, each.cells))}
        self._metrics = {each: self._numbers(each) for each in self.having(NOTE)}

    def _may_group_digits(self, column: TableColumn) -> bool:
        """Beside `950`, `1.234` may be whole. Programs write such CSV too, but not with `1.500`."""
        is_padded = any(re.search(r"\.\d\d0$", cell) for cell in column.cells)
        has_whole = any(cell.strip("0").isdecimal() for cell in column.cells)
        return has_whole and (is_padded or self._sheet.separator != COMMA)

    def _number(self, column: TableColumn, text: str) -> str | None:
        """In Python's spelling. `1,234` follows the other numbers of its column, or the times."""
        found = readings(text)
        if len(set(found.values())) < 2:
            return next(iter(found.values()), None)
        # Programs write a decimal point, but between semicolons both marks are usual.
        is_usual = POINT in text and self._expects_point and column not in self._may_group
        usual = {POINT} if is_usual else set()
        if len(marks := self._marks[column] or self._proven or usual) != 1:
            raise InputError(f"It may be {' or '.join(found.values())}. Pass --decimal '.' or ','.")
        return found[min(marks)]

    def _parameter(self, column: TableColumn) -> dict[str, Value]:
        """The value of each cell. `128,256` is a list, unless the column is one of numbers."""
        cells = list(filter(None, column.cells))
        has_lists = COMMA not in self._proven and (self._sheet.separator == COMMA or self._proven)
        has_plain = any(re.search(r"^[^, ]*$|[, ]0|\.", cell) for cell in cells)
        is_numeric = not has_lists or (has_plain and all(POINT in readings(c) for c in cells))
        has_numbers = any(map(readings, cells))

        def read(cell: str) -> Value:
            if self._is_export:
                # pandas writes 16 as 16.0 in a column with gaps, so there a float ends in e0.
                is_exact = "" not in column.cells or cell.endswith("e0")
                return read_cell(cell) if is_exact else _whole_if_so(read_cell(cell))
            has_unit = without_unit(cell, column.heading) != cell.removeprefix("'")
            is_stray = has_numbers and _is_stray(cell, column, self._sheet.rows[-1][0])
            if SPREADSHEET_ERROR.fullmatch(cell) or has_unit or is_stray:
                raise InputError("That is no plain number. Remove a total, or put ' before text.")
            number = self._number(column, cell) if is_numeric else None
            if number and " " in cell and not has_plain:
                raise InputError("Write one number without spaces, or put ' before a list.")
            # The quotes of a character in C are no mark of text.
            is_character = re.fullmatch(r"'[^']+'", cell)
            return cell if is_character else _whole_if_so(read_cell(number or cell))

        return column.read(read)

    def _numbers(self, column: TableColumn) -> dict[str, float | None]:
        """Empty for a column of notes. Numbers may carry a unit, such as J or %, if all do."""
        units = set()

        def read(cell: str) -> float | None:
            # Kernel Tuner writes the cause of a failure in place of the objective's value.
            if cell.lower().lstrip("+-") in (*MISSING, "inf", "infinity") or is_status(cell):
                return None
            text, unit = split_unit(cell)
            units.add(re.sub(r"^.(?=[JW]$)", "", unit))
            if (number := finite_number(self._number(column, text))) is None or len(units) > 1:
                raise InputError("That is not a plain number.")
            return in_base_unit(number, unit)

        if column.heading.startswith(("metrics.", "resources.")):
            return column.read(read)
        is_note = any(re.fullmatch(each, column.name.lower()) for each in _NO_METRIC)
        with suppress(InputError):
            return {} if self.is_ours or is_note else column.read(read)
        return {}

    def read(self, cells: list[str]) -> Row | None:
        """None for a config that was never tried."""
        if (status := self._status(cells)) is None:
            return None
        notes, metrics, resources = {}, {}, {}
        for column in (each for each in self._metrics if cells[each.place]):
            cell, heading = cells[column.place], column.heading
            if (number := self._metrics[column].get(cell)) is None:
                notes[heading] = cell.removeprefix("'")
            elif heading.startswith("resources."):
                resources[heading.removeprefix("resources.")] = int(number)
            else:
                metrics[heading.removeprefix("metrics.")] = number
        config = {e.name: v[cells[e.place]] for e, v in self._values.items() if cells[e.place]}
        if len(config) < len(self._values) and not self.having("workload"):
            raise InputError(
                "A parameter has no value. Give it one, such as `none`. "
                "If the line is a remark, start it with #."
            )
        own_log = "".join(cells[each.place].removeprefix("'") for each in self.having("log"))
        return Row(
            config=config,
            status=status,
            time_ms=self._milliseconds(TIME, cells) if status is Status.OK else None,
            metrics=metrics,
            resources=resources,
            build_ms=self._milliseconds("compile_ms", cells),
            measure_ms=self._milliseconds("bench_ms", cells),
            log=own_log or describe_notes(notes),
        )

    def _status(self, cells: list[str]) -> Status | None:
        time = cells[self.having(TIME)[0].place]
        words = [cells[each.place] for each in self.having("status") if cells[each.place]]
        if self.is_ours and not words:
            raise InputError("It has no status. If it sums up other rows, remove it.")
        for status in map(read_status, words + [time] * is_status(time)):
            if status is not Status.OK:
                return status
        if failure := self._failure(cells):
            return failure
        if not words and time.lower() in MISSING:
            # pandas writes Kernel Tuner's errors as empty cells.
            if "__error__" in self._sheet.header:
                return Status.RUNTIME_FAILED
            raise InputError(f"The time is {time!r}. Write failed there, or # before a remark.")
        for each in () if self.is_ours else self.having(NOTE):
            refuse_failure_in(each.heading, cells[each.place], each in self._flags, bool(words))
        return Status.OK

    def _failure(self, cells: list[str]) -> Status | None:
        for code in (cells[each.place] for each in self.having(headings.EXIT_CODE)):
            if code.lower() not in MISSING and read_cell(code) != 0:
                return Status.RUNTIME_FAILED
        for each in self.having(CHECK):
            cell = cells[each.place]
            passed = passes_check(each.heading, cell)
            if passed is None and (passed := passes_check("correct", cell)) is None:
                cure = "Write true or false, or name a column that is no check config.NAME."
                raise InputError(f"{each.heading} is {cell!r}. {cure}")
            if not passed:
                return Status.WRONG_RESULT
        return None

    def _milliseconds(self, role: str, cells: list[str]) -> float | None:
        column = next(iter(self.having(role)), None)
        if column is None or (cell := cells[column.place]).lower() in MISSING:
            return None
        text, word = split_unit(cell)
        beside = "".join(cells[each.place] for each in self.having(headings.UNIT) if role == TIME)
        with located(f"{column.heading} is {cell[:80]!r}"):
            if (number := self._number(column, text)) is None:
                raise InputError(
                    "That is no number. Give one number, or `failed` if the config failed. "
                    "If the line is a remark, start it with #."
                )
            if beside and split_name(column.heading)[1] not in (None, read_unit(beside)):
                raise InputError(f"Its heading disagrees with the unit {beside!r} in its row.")
            unit = read_unit(word or beside) if word or beside else self._units[column]
            if unit is None:
                raise InputError("Its unit is in doubt. Pass --unit, or --time-column for another.")
        return float(Decimal(repr(float(number))).scaleb(unit)) if unit else float(number)


def _unit_of(column: TableColumn, given: str | None, text: str) -> int | None:
    """That of the numbers without their own. Other words in the file cast doubt, and give none."""
    unit = split_name(column.heading)[1]
    stated = [given] if given else re.findall(r"(?:[Tt]imes (?:are )?in|[Uu]nits?:) (\w+)", text)
    for word in stated if column.role == TIME and unit is not None else ():
        if find_unit(word) not in (None, unit):
            raise InputError(f"The unit {word!r} disagrees with the heading {column.heading!r}.")
    if given or unit is not None:
        return read_unit(given) if given and unit is None else unit
    # Kernel Tuner's `time` and its costs are in milliseconds. Other names have no such convention.
    is_usual = column.role != TIME or column.heading.lower() == "time"
    return 0 if is_usual and not OTHER_UNIT.search(text) else None


def _is_stray(cell: str, column: TableColumn, last_line: int) -> bool:
    """Among numbers, `auto` is a value. `1K` and `NaN` are none, nor is a word under them all."""
    is_value = re.fullmatch(r"|None|\d+([, ]+\d+)+", cell) or readings(cell)
    is_text = not is_value and read_cell(cell) == cell
    is_odd = is_text and (column.cells[cell] == last_line or not cell[0].isalpha())
    return cell.lower() in ("nan", "n/a") or (is_odd and not column.heading.startswith("config."))


def _whole_if_so(value: Value) -> Value:
    """A spreadsheet may write 16 as 16.0, and a macro cares."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value


def _recording(label: dict[str, str], rows: list[Row], path: Path, name: str) -> Recording:
    try:
        options = dict(json.loads(label.get("options") or "{}"))
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"The options {label['options']!r} are not a JSON object.") from None
    for column in (name for name in label if name.startswith("options.") and label[name]):
        options[column.removeprefix("options.")] = read_cell(label[column])
    shape = parse_shape(label["shape"].removesuffix(".0")) if label.get("shape") else ()
    return Recording(
        problem=Problem(label.get("workload") or name, shape, label.get("dtype", ""), options),
        variant=label.get("variant", ""),
        device_name=label.get("device") or name,
        rows=rows,
        origin=str(path),
        tool="recorded table",
        checked_against="unchecked" if label.get("checked_against") == "unchecked" else "recording",
        stated_objective=label.get("objective") or TIME,
    )
