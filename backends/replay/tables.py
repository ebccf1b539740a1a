"""Reads a recorded table: a column for each parameter, then time_ms, status and the costs."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from tiletune.backends.replay import headings
from tiletune.backends.replay.correctness import Check, check_named, truth_of_word
from tiletune.backends.replay.headings import (
    NOTE,
    OPTION_PREFIX,
    PARAMETER,
    TIME_ROLES,
    UNIT,
    VERDICT,
    Column,
)
from tiletune.backends.replay.recording import Recording, Row, describe_notes
from tiletune.backends.replay.statuses import is_status, read_status, tells_of_failure
from tiletune.backends.replay.summary_rows import refuse_summary_rows
from tiletune.backends.replay.table_layout import result_rows, settle_columns
from tiletune.backends.replay.table_metrics import number_columns
from tiletune.backends.replay.table_numbers import (
    MISSING,
    NumberStyle,
    ParameterReader,
    read_milliseconds,
    split_unit,
)
from tiletune.backends.replay.table_text import Rows, TableText, split_table
from tiletune.backends.replay.table_units import settle_units
from tiletune.backends.replay.units import read_unit
from tiletune.common.errors import InputError
from tiletune.common.numerals import decimal_marks, readings
from tiletune.common.spreadsheet import read_cell, read_text_cell
from tiletune.spaces.config import Config
from tiletune.spaces.objective import TIME_METRIC
from tiletune.spaces.outcomes import Status
from tiletune.spaces.shapes import parse_shape
from tiletune.spaces.workload import Problem

log = logging.getLogger("tiletune")

_GROUPING = (
    *(*headings.PROBLEM_COLUMNS, headings.VARIANT_COLUMN, headings.SETUP_COLUMN),
    *(headings.OBJECTIVE_COLUMN, headings.CHECKED_COLUMN),
)


def read_table(text: str, path: Path, name: str) -> list[Recording]:
    """One recording for each problem and device. `name` stands in for those it does not give."""
    try:
        return _recordings(split_table(text), path, name)
    except InputError as error:
        comma = "," if str(error).startswith("line ") else ":"
        raise InputError(f"{path}{comma} {str(error).rstrip('.')}.") from None


def _recordings(table: TableText, path: Path, name: str) -> list[Recording]:
    is_export = headings.is_export(table.header)
    columns = headings.read_header(table.header)
    rows = result_rows(table.rows, columns, str(path), is_export=is_export)
    columns = settle_columns(columns, rows, is_export=is_export)
    if not is_export:
        refuse_summary_rows(columns, rows)
        columns = settle_units(columns, rows, table, str(path))
    if checks := [each.heading for each in columns if each.role == VERDICT]:
        log.info(
            "In %s, these columns are read as correctness checks: %s.", path, ", ".join(checks)
        )
    reader = _RowReader(columns, rows, table.separator, is_export=is_export)
    for kind, places in (("metrics", reader.number_places), ("notes", reader.note_places)):
        if places and not is_export:
            listed = ", ".join(columns[place].heading for place in places)
            log.info(
                "In %s, these columns are kept as %s, and are no parameters: %s.",
                *(path, kind, listed),
            )
    grouping = [
        place
        for place, each in enumerate(columns)
        if each.role in _GROUPING or (each.role == NOTE and each.name.startswith(OPTION_PREFIX))
    ]
    groups: dict[tuple[str, ...], tuple[int, list[Row]]] = {}
    fastest: dict[tuple[str, ...], tuple[float, int, list[str]]] = {}
    for line, cells in rows:
        try:
            if row := reader.read(cells):
                key = tuple(read_text_cell(cells[place]) for place in grouping)
                groups.setdefault(key, (line, []))[1].append(row)
                if row.time_ms and (key not in fastest or row.time_ms < fastest[key][0]):
                    fastest[key] = (row.time_ms, line, cells)
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None
    _refuse_doubtful_winners(columns, rows, [(line, cells) for _, line, cells in fastest.values()])
    reader.warn_of_guesses(rows, path)
    labels = [dict(zip((columns[n].name for n in grouping), key, strict=True)) for key in groups]
    recordings = [
        _recording(label, line, found, path, name)
        for label, (line, found) in zip(labels, groups.values(), strict=True)
    ]
    return _named_apart(recordings, labels)


class _RowReader:
    def __init__(
        self, columns: Sequence[Column], rows: Rows, separator: str, *, is_export: bool
    ) -> None:
        self._columns = columns
        self._places: dict[str, list[int]] = {}
        for place, each in enumerate(columns):
            self._places.setdefault(each.role, []).append(place)
        times = {
            place: list({split_unit(cells[place])[0] for _, cells in rows})
            for role in TIME_ROLES
            for place in self._places.get(role, ())
        }
        proven = set().union(*map(decimal_marks, times.values()))
        hinted = set() if proven else _marks_in_notes(self._places.get(NOTE, ()), rows)
        style = NumberStyle(separator, proven, hinted)
        self._guessed = [place for place, texts in times.items() if style.is_guess(texts)]
        self._marks = {place: style.decimal_mark(texts) for place, texts in times.items()}
        self._numbers = number_columns(columns, rows, style)
        self.number_places = [each.place for each in self._numbers]
        self.note_places = [n for n in self._places.get(NOTE, ()) if n not in self.number_places]
        self._guessed += [
            each.place
            for each in self._numbers
            if style.is_guess([split_unit(cell)[0] for cell in each.values])
        ]
        self._parameters = []
        for place in self._places.get(PARAMETER, ()):
            distinct = list({cells[place] for _, cells in rows})
            if style.is_guess([cell for cell in distinct if readings(cell)]):
                self._guessed.append(place)
            read = ParameterReader(distinct, style, is_export=is_export).read
            self._parameters.append(
                (place, columns[place].name, cache(partial(self._cell, place, read)))
            )

    def warn_of_guesses(self, rows: Rows, path: Path) -> None:
        """Names the first cell of each column whose decimal mark had to be guessed."""
        for place in self._guessed:
            for line, cells in rows:
                numbers = set(readings(split_unit(cells[place])[0]).values())
                if len(numbers) > 1:
                    log.warning(
                        "In %s, line %d: %s is %r, which is read as %s but may be %s. If so, "
                        "save the file without separators of thousands.",
                        *(path, line, self._columns[place].heading, cells[place]),
                        *sorted(numbers, key=lambda number: abs(float(number))),
                    )
                    break

    def _cell(self, place: int, read: Callable[[str], Any], cell: str) -> Any:
        try:
            return read(cell)
        except InputError as error:
            raise InputError(f"{self._columns[place].heading} is {error}") from None

    def _cells(self, role: str, cells: list[str]) -> list[tuple[str, str]]:
        """The heading and the text of each cell of this role that is not empty."""
        places = self._places.get(role, ())
        return [(self._columns[n].heading, cells[n]) for n in places if cells[n].strip()]

    def read(self, cells: list[str]) -> Row | None:
        """None for a config that was never tried."""
        status = self._status(cells)
        if status is None:
            return None
        notes = {heading: read_text_cell(cell) for heading, cell in self._cells(NOTE, cells)}
        if status is Status.OK and not self._cells("status", cells):
            _refuse_failure_in(notes)
        metrics, resources = {}, {}
        for each in self._numbers:
            if (number := each.values.get(cells[each.place])) is not None:
                notes.pop(self._columns[each.place].heading, None)
                if each.is_resource:
                    resources[each.name] = int(number)
                else:
                    metrics[each.name] = number
        own_log = "".join(read_text_cell(cell) for _, cell in self._cells("log", cells))
        return Row(
            config=self._config(cells),
            status=status,
            time_ms=self._milliseconds("time_ms", cells) if status is Status.OK else None,
            metrics=metrics,
            resources=resources,
            build_ms=self._milliseconds("compile_ms", cells),
            measure_ms=self._milliseconds("bench_ms", cells),
            log=own_log or describe_notes(notes),
        )

    def _status(self, cells: list[str]) -> Status | None:
        time = cells[self._places["time_ms"][0]]
        words = [cell for _, cell in self._cells("status", cells)]
        if is_status(time):
            words.append(time)
        for status in map(read_status, words):
            if status is not Status.OK:
                return status
        if not words and time.strip().lower() in MISSING and VERDICT not in self._places:
            # pandas writes Kernel Tuner's errors as empty cells.
            if any(each.name == "__error__" for each in self._columns):
                return Status.RUNTIME_FAILED
            raise InputError(f"the time is {time!r}. If the config failed, write failed there")
        verdicts = [
            _passed(self._columns[n].heading, cells[n]) for n in self._places.get(VERDICT, ())
        ]
        return Status.OK if all(verdicts) else Status.WRONG_RESULT

    def _config(self, cells: list[str]) -> Config:
        config: Config = {}
        for place, name, read in self._parameters:
            if cells[place].strip():
                config[name] = read(cells[place])
            elif "workload" not in self._places:
                raise InputError(f"the parameter {name} has no value")
        return config

    def _milliseconds(self, role: str, cells: list[str]) -> float | None:
        if role not in self._places:
            return None
        (place,) = self._places[role]
        unit = self._columns[place].unit
        if role == "time_ms":
            for heading, word in self._cells(UNIT, cells):
                if unit not in (None, read_unit(word)):
                    raise InputError(f"{heading} is {word!r}, and the time's heading disagrees")
                unit = read_unit(word)
            if unit is None and UNIT in self._places and not split_unit(cells[place])[1]:
                raise InputError("the time has no unit")
        read = partial(read_milliseconds, unit=unit or 0, mark=self._marks[place])
        found: float | None = self._cell(place, read, cells[place])
        return found


def _marks_in_notes(places: Sequence[int], rows: Rows) -> set[str]:
    """A column with one value is left out, since it may be a version such as 12.4."""
    columns = ({cells[place] for _, cells in rows} for place in places)
    return set().union(*(decimal_marks(each) for each in columns if len(each) > 1))


def _passed(heading: str, cell: str) -> bool:
    passed = (check_named(heading) or Check()).passed(cell)
    if passed is None:
        raise InputError(f"{heading} is {cell!r}, which is neither true nor false")
    return passed


def _refuse_doubtful_winners(columns: Sequence[Column], rows: Rows, winners: Rows) -> None:
    """A note that is true in some rows may be a correctness check under a name we do not know."""
    for place, each in enumerate(columns):
        # `tiletune trials --csv` has true and false in columns that are known to be no checks.
        if each.role != NOTE or each.name.startswith(OPTION_PREFIX) or each.name == "stale":
            continue
        doubtful = [row for row in winners if truth_of_word(row[1][place].strip()) is False]
        if doubtful and any(truth_of_word(cells[place].strip()) for _, cells in rows):
            line, cells = doubtful[0]
            raise InputError(
                f"line {line}: {each.heading} is {cells[place]!r} in the fastest row. If that "
                "means a wrong result, name the column correct. If not, remove the column, or "
                f"name it config.{each.name} to make it a parameter"
            )


def _refuse_failure_in(notes: dict[str, str]) -> None:
    """A row that failed must not become the best because its note was not read."""
    for heading, text in notes.items():
        is_message = "err" in heading.lower() and isinstance(read_cell(text), str)
        is_flag = heading.lower() in ("error", "failed", "wrong") and text.lower() in ("1", "true")
        if (
            tells_of_failure(text)
            or is_flag
            or (is_message and text.lower() not in (*MISSING, "no", "ok"))
        ):
            raise InputError(
                f"{heading} is {text[:80]!r}, which may mean that the config failed. Add a column "
                "status"
            )


def _recording(
    label: dict[str, str], line: int, rows: list[Row], path: Path, name: str
) -> Recording:
    try:
        options = dict(json.loads(label.get("options") or "{}"))
        shape = parse_shape(label["shape"].removesuffix(".0")) if label.get("shape") else ()
    except InputError as error:
        raise InputError(f"line {line}: {error}") from None
    except (ValueError, TypeError, RecursionError):
        raise InputError(
            f"line {line}: the options {label['options']!r} are not a JSON object"
        ) from None
    for column, text in label.items():
        if column.startswith(OPTION_PREFIX) and text:
            options[column.removeprefix(OPTION_PREFIX)] = read_cell(text)
    is_unchecked = label.get(headings.CHECKED_COLUMN) == "unchecked"
    return Recording(
        problem=Problem(label.get("workload") or name, shape, label.get("dtype", ""), options),
        variant=label.get(headings.VARIANT_COLUMN, ""),
        device_name=label.get("device") or name,
        rows=rows,
        origin=str(path),
        tool="recorded table",
        checked_against="unchecked" if is_unchecked else "recording",
        stated_objective=label.get(headings.OBJECTIVE_COLUMN) or TIME_METRIC,
    )


def _named_apart(recordings: list[Recording], labels: list[dict[str, str]]) -> list[Recording]:
    """Under one name, the results of one backend would make those of another stale."""
    keys = [(str(each.problem), each.variant, each.device_name) for each in recordings]
    counts = Counter(keys)
    named = []
    for each, key, label in zip(recordings, keys, labels, strict=True):
        how = ", ".join(filter(None, map(label.get, ("backend", headings.SETUP_COLUMN))))
        is_shared = counts[key] > 1 and how
        named.append(
            replace(each, device_name=f"{each.device_name} ({how})") if is_shared else each
        )
    return named
