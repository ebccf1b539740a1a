"""Splits the text of a recorded table into its title, its header and its rows."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tiletune.backends.replay.headings import is_export
from tiletune.backends.replay.names import may_name_the_time, names_a_time, unit_in_name
from tiletune.backends.replay.recording import require_few_results
from tiletune.backends.replay.statuses import is_status
from tiletune.backends.replay.units import find_unit
from tiletune.common.errors import InputError
from tiletune.common.numerals import readings
from tiletune.common.spreadsheet import read_text_cell

# Each row has the number of the line that it starts on, and its cells.
Rows = list[tuple[int, list[str]]]

MAX_TITLE_LINES = 100
_SEPARATORS = ",;\t|"
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_MARKDOWN_RULE = re.compile(r"[ :]*---[ :-]*")


@dataclass(frozen=True)
class TableText:
    separator: str
    title: list[str]
    header: list[str]
    rows: Rows


def split_table(text: str) -> TableText:
    separator, title = _find_header(text)
    records = _records(text, separator, skipped=len(title))
    _, header = next(records)
    # A table that was joined from several files repeats its header, and a byte-order mark.
    repeats = (header, [f"\ufeff{header[0]}", *header[1:]])
    rows = []
    for line, cells in records:
        if "".join(cells).strip() and cells not in repeats and not _is_rule(cells):
            rows.append((line, cells))
            require_few_results(len(rows), len(header))
    for number, line_text in enumerate(title, start=1):
        cells = _cells(line_text, separator)
        if len(cells) == len(header) and all(map(readings, cells)):
            raise InputError(f"line {number} holds numbers, and stands above the header")
    if rows and not is_export(header) and _gives_units(header, rows[0][1]):
        units = map(_unit_in, [*rows.pop(0)[1], *[""] * len(header)])
        header = [_with_unit(*pair) for pair in zip(header, units, strict=False)]
    return TableText(separator, title, header, rows)


def _unit_in(cell: str) -> str:
    word = cell.strip("()[] ")
    return "" if find_unit(word) is None else word


def _gives_units(header: list[str], cells: list[str]) -> bool:
    pairs = zip(header, cells, strict=False)
    has_unit = any(may_name_the_time(heading) and _unit_in(cell) for heading, cell in pairs)
    return has_unit and not any(map(readings, cells))


def _with_unit(heading: str, unit: str) -> str:
    if not unit or unit_in_name(heading) == find_unit(unit):
        return heading
    if unit_in_name(heading) is not None:
        raise InputError(f"the column {heading!r} has the unit {unit!r} below it")
    return f"{heading} ({unit})"


def _is_rule(cells: list[str]) -> bool:
    """Markdown has these around a table, and below its header."""
    if cells[0].startswith("```") and len(cells) == 1:
        return True
    return "---" in cells[-1] + cells[len(cells) // 2] and all(
        _MARKDOWN_RULE.fullmatch(cell) for cell in cells if cell
    )


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in _LINE.finditer(text))


def _records(text: str, separator: str, *, skipped: int) -> Iterator[tuple[int, list[str]]]:
    # The empty line that is added ends up in a cell only if a quote was never closed.
    lines = itertools.chain(itertools.islice(_lines(text), skipped, None), ["\n"])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    pending, line = None, skipped + 1
    try:
        for cells in reader:
            if pending:
                yield pending
            pending, line = (line, cells), skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line} cannot be read, or leaves a quote open: {error}") from None
    if pending and pending[1]:
        raise InputError(f"line {pending[0]} opens a quote that is never closed")


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _header_separator(line: str, is_time: Callable[[str], bool]) -> str | None:
    """The separator under which the line has a time column, and no number."""
    for separator in _SEPARATORS:
        cells = [read_text_cell(cell) for cell in _cells(line, separator)]
        names = [re.sub(r"^#+ *", "", cell) for cell in cells if cell]
        if len(names) > 1 and any(map(is_time, names)) and not any(map(readings, names)):
            return separator
    return None


def _find_header(text: str) -> tuple[str, list[str]]:
    """The separator, and the lines above the header."""
    # In an export, a parameter's name may hold a line break.
    if is_export(next(_records(text, ",", skipped=0), (0, []))[1] if ",log" in text else []):
        return ",", []
    lines = list(itertools.islice(_lines(text), MAX_TITLE_LINES))
    found = _header_among(lines, names_a_time) or _header_among(lines, may_name_the_time)
    if found is None:
        raise InputError(f"no header with a column time_ms was found{_hint(lines)}")
    return found[0], lines[: found[1]]


def _header_among(lines: list[str], is_time: Callable[[str], bool]) -> tuple[str, int] | None:
    """The separator, and the header's index in `lines`."""
    found = None
    for place, line in enumerate(lines):
        separator = _header_separator(line, is_time)
        is_comment = line.startswith("#")
        # A title such as "Kernel, time" is followed by the real header, and not by a result.
        if found and separator:
            is_result = any(is_status(cell) or _unit_in(cell) for cell in _cells(line, separator))
            if is_result or (is_comment and not lines[found[1]].startswith("#")):
                break
        if separator:
            found = separator, place
        elif found and not is_comment and line.strip(_SEPARATORS + " \r\n"):
            break
    return found


def _hint(lines: list[str]) -> str:
    for number, line in enumerate(lines, start=1):
        for cell in re.split(f"[{_SEPARATORS}]", line[:10_000]):
            if len(cell) < 80 and ("time" in cell.lower() or unit_in_name(cell) is not None):
                return (
                    f". On line {number}, {cell.strip()!r} is not understood: name the column "
                    "time_s, time_ms, time_us or time_ns, and separate columns by commas"
                )
    return ""
