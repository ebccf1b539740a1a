"""Reads a recorded table: a column for each parameter, then time_ms, status and the costs."""

import csv
import io
import json
import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from tiletune.backends.replay.recording import Recording, Row
from tiletune.backends.replay.statuses import is_status, read_status
from tiletune.spaces.config import Config, Value
from tiletune.spaces.errors import InputError
from tiletune.spaces.outcomes import Status
from tiletune.spaces.shapes import parse_shape
from tiletune.spaces.spreadsheet import read_cell
from tiletune.spaces.workload import Problem

log = logging.getLogger("tiletune")

RESULT_COLUMNS = ("time_ms", "status", "compile_ms", "bench_ms")
PROBLEM_COLUMNS = ("workload", "shape", "dtype", "options", "device", "backend")
NOTE_COLUMNS = ("device_kind", "log")
# Marks a parameter whose name is also that of one of the columns above.
PARAMETER_PREFIX = "config."
RESERVED_NAMES = frozenset((*RESULT_COLUMNS, *PROBLEM_COLUMNS, *NOTE_COLUMNS, "time"))

_TIME_HEADING = re.compile(r"time([ _-]?\(?ms\)?)?", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+(e[+-]?\d+)?", re.IGNORECASE)
_MISSING = ("", "na", "n/a", "nan", "null", "none", "-")
_MAX_TITLE_LINES = 100


def read_table(text: str, path: Path, name: str) -> list[Recording]:
    """One recording for each problem and device. `name` stands in for those it does not give."""
    groups: dict[tuple[str, ...], list[Row]] = {}
    line = 0
    try:
        records = list(_records(text))
        notes = _note_columns([cells for _, cells, _ in records])
        if notes:
            log.info(
                "In %s, these columns are not taken for parameters: %s.", path, ", ".join(notes)
            )
        for line, cells, decimal_comma in records:  # noqa: B007
            if row := _row({n: c for n, c in cells.items() if n not in notes}, decimal_comma):
                key = tuple(str(read_cell(cells.get(column, ""))) for column in PROBLEM_COLUMNS)
                groups.setdefault(key, []).append(row)
        line = 0
        return [_recording(key, rows, path, name) for key, rows in groups.items()]
    except (InputError, csv.Error) as error:
        place = f", line {line}" if line and not str(error).startswith("line") else ""
        raise InputError(f"{path}{place}: {str(error).rstrip('.')}.") from None


def _note_columns(rows: list[dict[str, str]]) -> list[str]:
    """Those after the time, such as GFLOP/s, unless it takes them to tell the rows apart."""
    headings = list(dict.fromkeys(name for cells in rows for name in cells)) or ["time_ms"]
    after = [name for name in headings[headings.index("time_ms") :] if name not in RESERVED_NAMES]
    telling = [n for n in headings if n in PROBLEM_COLUMNS or n not in (*after, *RESERVED_NAMES)]
    is_enough = after and telling and len({tuple(map(r.get, telling)) for r in rows}) == len(rows)
    return after if is_enough else []


def _recording(key: tuple[str, ...], rows: list[Row], path: Path, name: str) -> Recording:
    workload, shape, dtype, options, device, _ = key
    try:
        parsed = dict(json.loads(options or "{}"))
    except (ValueError, TypeError):
        raise InputError(f"the options {options!r} are not a JSON object") from None
    return Recording(
        problem=Problem(workload or name, parse_shape(shape) if shape else (), dtype, parsed),
        device_name=device or name,
        rows=rows,
        origin=str(path),
        tool="recorded table",
    )


def _records(text: str) -> Iterator[tuple[int, dict[str, str], bool]]:
    """Each row's line and cells by heading, and whether a comma in a number is its point."""
    separator, skipped, headings = _find_header(text)
    lines = io.StringIO(text, newline="")
    for _ in range(skipped):
        lines.readline()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    header = next(reader)
    for cells in reader:
        if any(map(str.strip, cells)) and cells != header and not cells[0].startswith("#"):
            line = skipped + reader.line_num
            pairs = list(zip(headings, cells, strict=False))
            unnamed = [cell for heading, cell in pairs if not heading] + cells[len(headings) :]
            if any(map(str.strip, unnamed)):
                raise InputError(f"line {line} has a value in a column without a heading")
            if "time_ms" not in headings[: len(cells)]:
                raise InputError(f"line {line} ends before its time")
            yield line, {heading: cell for heading, cell in pairs if heading}, separator != ","


def _find_header(text: str) -> tuple[str, int, list[str]]:
    """The header is the first line with a time column, and shows the separator."""
    lines = io.StringIO(text, newline="")
    for number, line in zip(range(_MAX_TITLE_LINES), lines, strict=False):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [str(read_cell(cell)) for cell in cells]
            if len(names) > 1 and any(map(_TIME_HEADING.fullmatch, names)):
                return separator, number, _headings(names)
    raise InputError("no header with a column time_ms was found")


def _headings(names: list[str]) -> list[str]:
    # Parameters are macros, whose case matters, unless the whole header was given another one.
    recased = any(
        all(name == recase(name) for name in names)
        for recase in (str.upper, str.title, str.capitalize)
    )
    headings = []
    for name in names:
        spelled = re.sub(r"\s+", "_", name)
        lowered = "time_ms" if _TIME_HEADING.fullmatch(name) else spelled.lower()
        headings.append(
            lowered if recased or spelled != name or lowered in RESERVED_NAMES else spelled
        )
    for heading, count in Counter(filter(None, headings)).items():
        if count > 1:
            raise InputError(f"the header has the column {heading!r} twice")
    return headings


def _value(cell: str, decimal_comma: bool) -> Value:
    is_number = decimal_comma and _DECIMAL_COMMA.fullmatch(cell.strip())
    return read_cell(cell.replace(",", ".") if is_number else cell)


def _milliseconds(cells: Mapping[str, str], column: str, decimal_comma: bool) -> float | None:
    cell = cells.get(column, "")
    if cell.strip().lower() in _MISSING:
        return None
    value = _value(cell, decimal_comma)
    if isinstance(value, str | bool):
        raise InputError(f"{column} is {cell!r}, which is not a plain number")
    return float(value)


def _row(cells: Mapping[str, str], decimal_comma: bool) -> Row | None:
    time = cells["time_ms"]
    word = cells.get("status", "").strip() or (time if is_status(time) else Status.OK)
    status = read_status(word)
    if status is None:
        return None
    config: Config = {}
    for heading, cell in cells.items():
        if heading in RESERVED_NAMES:
            continue
        if cell.strip():
            value = _value(cell, decimal_comma)
            # A spreadsheet may write 16 as 16.0, and a macro cares.
            whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
            config[heading.removeprefix(PARAMETER_PREFIX)] = int(value) if whole else value
        elif "workload" not in cells:
            raise InputError(f"the parameter {heading} has no value")
    return Row(
        config=config,
        status=status,
        time_ms=_milliseconds(cells, "time_ms", decimal_comma) if status is Status.OK else None,
        build_ms=_milliseconds(cells, "compile_ms", decimal_comma),
        measure_ms=_milliseconds(cells, "bench_ms", decimal_comma),
        log=str(read_cell(cells.get("log", ""))),
    )
