"""Reads a recorded table: a column for each parameter, then time_ms, status and the costs."""

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from tiletune.backends.replay import headings
from tiletune.backends.replay.headings import NOTE, PARAMETER, UNIT, VERDICT, Column
from tiletune.backends.replay.recording import Recording, Row, describe_notes
from tiletune.backends.replay.statuses import is_status, read_status, read_verdict, tells_of_failure
from tiletune.backends.replay.table_layout import Rows, place_of, result_rows, settle_columns
from tiletune.backends.replay.table_numbers import (
    MISSING,
    NumberStyle,
    ParameterReader,
    read_milliseconds,
    split_unit,
)
from tiletune.backends.replay.table_text import TableText, split_table
from tiletune.backends.replay.units import find_unit, read_unit
from tiletune.common.errors import InputError
from tiletune.common.numerals import decimal_marks
from tiletune.common.spreadsheet import read_cell, read_text_cell
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Status
from tiletune.spaces.shapes import parse_shape
from tiletune.spaces.workload import Problem

log = logging.getLogger("tiletune")

_TIMES = ("time_ms", "compile_ms", "bench_ms")
_GROUPING = (*headings.PROBLEM_COLUMNS, headings.VARIANT_COLUMN, headings.SETUP_COLUMN)
# `tiletune trials --csv` has a column for each option.
_OPTION_PREFIX = "options."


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
    _require_unit(columns, rows, table.title)
    if notes := [each.heading for each in columns if each.role == NOTE]:
        log.info(
            "In %s, these columns are kept as notes, and are no parameters: %s.",
            path,
            ", ".join(notes),
        )
    reader = _RowReader(columns, rows, table.separator, is_export=is_export)
    grouping = [
        place
        for place, each in enumerate(columns)
        if each.role in _GROUPING or (each.role == NOTE and each.name.startswith(_OPTION_PREFIX))
    ]
    groups: dict[tuple[str, ...], tuple[int, list[Row]]] = {}
    for line, cells in rows:
        try:
            if row := reader.read(cells):
                key = tuple(read_text_cell(cells[place]) for place in grouping)
                groups.setdefault(key, (line, []))[1].append(row)
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None
    labels = [dict(zip((columns[n].name for n in grouping), key, strict=True)) for key in groups]
    recordings = [
        _recording(label, line, found, path, name)
        for label, (line, found) in zip(labels, groups.values(), strict=True)
    ]
    return _named_apart(recordings, labels)


def _require_unit(columns: Sequence[Column], rows: Rows, title: Sequence[str]) -> None:
    """Only a column that is called just `time` is in milliseconds without saying so."""
    place = place_of("time_ms", columns) or 0
    time = columns[place]
    if time.unit is not None or place_of(UNIT, columns) is not None:
        return
    is_plain = time.heading.lower() == "time"
    cells = [(line, *split_unit(each[place])) for line, each in rows]
    words = [*re.findall(r"[^\W\d]{2,}", " ".join(title)), *{unit for _, _, unit in cells}]
    other_units = [word for word in words if find_unit(word) and word not in ("US", "second")]
    for line, number, unit in cells:
        if (other_units or not is_plain) and not unit and re.match(r"[\d.]", number):
            mention = f", and the file speaks of {other_units[0]!r}" if other_units else ""
            raise InputError(
                f"line {line}: {time.heading} is {number!r} without a unit{mention}. Name the "
                "column time_s, time_ms, time_us or time_ns"
            )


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
            for role in _TIMES
            for place in self._places.get(role, ())
        }
        style = NumberStyle(separator, set().union(*map(decimal_marks, times.values())))
        self._marks = {place: style.decimal_mark(texts) for place, texts in times.items()}
        self._parameters = []
        for place in self._places.get(PARAMETER, ()):
            distinct = list({cells[place] for _, cells in rows})
            read = ParameterReader(distinct, style, is_export=is_export).read
            self._parameters.append(
                (place, columns[place].name, cache(partial(self._cell, place, read)))
            )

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
        own_log = "".join(read_text_cell(cell) for _, cell in self._cells("log", cells))
        return Row(
            config=self._config(cells),
            status=status,
            time_ms=self._milliseconds("time_ms", cells) if status is Status.OK else None,
            build_ms=self._milliseconds("compile_ms", cells),
            measure_ms=self._milliseconds("bench_ms", cells),
            log=own_log or describe_notes(notes),
        )

    def _status(self, cells: list[str]) -> Status | None:
        time = cells[self._places["time_ms"][0]]
        words = [cell for _, cell in self._cells("status", cells)] + [time] * is_status(time)
        for status in map(read_status, words):
            if status is not Status.OK:
                return status
        if not words and time.strip().lower() in MISSING and VERDICT not in self._places:
            # pandas writes Kernel Tuner's errors as empty cells.
            if any(each.name == "__error__" for each in self._columns):
                return Status.RUNTIME_FAILED
            raise InputError(f"the time is {time!r}. If the config failed, write failed there")
        verdicts = [
            read_verdict(self._columns[n].heading, cells[n]) for n in self._places.get(VERDICT, ())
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
        if column.startswith(_OPTION_PREFIX) and text:
            options[column.removeprefix(_OPTION_PREFIX)] = read_cell(text)
    return Recording(
        problem=Problem(label.get("workload") or name, shape, label.get("dtype", ""), options),
        variant=label.get(headings.VARIANT_COLUMN, ""),
        device_name=label.get("device") or name,
        rows=rows,
        origin=str(path),
        tool="recorded table",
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
