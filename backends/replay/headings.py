"""Says what each column of a recorded table holds, from its heading."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tiletune.backends.replay.names import (
    PARAMETER_PREFIX,
    may_name_the_time,
    names_a_measured_time,
    names_a_time,
    split_name,
    unit_in_name,
)
from tiletune.common.errors import InputError
from tiletune.common.spreadsheet import read_text_cell

RESULT_COLUMNS = ("time_ms", "status", "compile_ms", "bench_ms")
PROBLEM_COLUMNS = ("workload", "shape", "dtype", "options", "device", "backend")
NOTE_COLUMNS = ("device_kind", "log")
EXPORTED_COLUMNS = (*RESULT_COLUMNS, *PROBLEM_COLUMNS, *NOTE_COLUMNS)
# An export ends with this column where it holds one problem more than once for one device.
SETUP_COLUMN = "setup"
# And before that with this one, where it holds a user's kernel. Elsewhere it may be a parameter.
VARIANT_COLUMN = "variant"
# These follow, where a run's objective is not the time, and where a setup's results are unchecked.
OBJECTIVE_COLUMN, CHECKED_COLUMN = "objective", "checked_against"
# Last comes a column for each metric. `tiletune trials --csv` also has resources and options.
METRIC_PREFIX, RESOURCE_PREFIX, OPTION_PREFIX = "metrics.", "resources.", "options."
TIME_ROLES = ("time_ms", "compile_ms", "bench_ms")
MAX_COLUMNS = 1000

# These are the roles of a column, besides the names above.
PARAMETER, NOTE, UNIT, VERDICT, UNNAMED = "parameter", "note", "unit", "verdict", "unnamed"
# A note, unless it holds only whole numbers: `tile_s` and `power` may also be parameters.
MEASURED = "measured"

_COSTS = {
    "compile_ms": {"compile", "compilation", "build"},
    "bench_ms": {"bench", "benchmark", "measure"},
}
_ROLES = {
    **{name: name for name in EXPORTED_COLUMNS},
    **dict.fromkeys(("invalidity", "__error__"), "status"),
    **dict.fromkeys(("unit", "units", "time_unit", "timeunit"), UNIT),
    **dict.fromkeys(("correct", "correctness", "valid", "passed", "verified"), VERDICT),
    **dict.fromkeys(("ok", "pass", "success", "is_correct", "is_valid"), VERDICT),
}
# Wherever such a column stands, it is no parameter.
_ALWAYS_NOTE = re.compile(
    r"(.*_)?([gt]?flop(s|/s|s/s|s/w|/j)|[kmgt]i?b(/s|ps)|speed_?up|throughput|bandwidth)(_.*)?"
    r"|timestamp|date|notes?|comments?|remarks?"
)
_MEASURED = re.compile(r"times|(.*_)?(time|std|stdev|stddev|energy|power|error)(_.*)?")


@dataclass(frozen=True)
class Column:
    """`unit` is the power of ten in milliseconds that the heading gives, if it gives one."""

    heading: str
    name: str
    role: str
    unit: int | None = None


def is_export(cells: list[str]) -> bool:
    """Whether this is the header of tiletune's own export, which is read to the letter."""
    return tuple(_without_optional(cells)[-len(EXPORTED_COLUMNS) :]) == EXPORTED_COLUMNS


def _without_optional(cells: list[str]) -> list[str]:
    cells = list(cells)
    while cells and read_text_cell(cells[-1]).startswith(METRIC_PREFIX):
        cells.pop()
    for name in (CHECKED_COLUMN, OBJECTIVE_COLUMN, SETUP_COLUMN, VARIANT_COLUMN):
        cells = cells[:-1] if cells[-1:] == [name] else cells
    return cells


def is_listing(headings: Sequence[str]) -> bool:
    """Whether this is the header of `tiletune trials --csv`."""
    return "source_hash" in headings and any(h.startswith(PARAMETER_PREFIX) for h in headings)


def exported_heading(parameter: str) -> str:
    is_reserved = parameter.lower() in (*EXPORTED_COLUMNS, "time", "")
    # At the start of the file, a byte-order mark would be taken for the encoding's.
    needs_prefix = is_reserved or parameter.startswith((PARAMETER_PREFIX, "\ufeff"))
    return PARAMETER_PREFIX + parameter if needs_prefix else parameter


def place_of(role: str, columns: Sequence[Column]) -> int | None:
    return next((place for place, each in enumerate(columns) if each.role == role), None)


def read_header(cells: list[str]) -> list[Column]:
    if len(cells) > MAX_COLUMNS:
        raise InputError(f"a table has at most {MAX_COLUMNS:,} columns")
    columns = _exported_columns(cells) if is_export(cells) else _columns(cells)
    keys = (
        f"{each.role} {each.name}" if each.role == PARAMETER else each.role
        for each in columns
        if each.role not in (NOTE, MEASURED, UNNAMED, VERDICT, "status")
    )
    for key, count in Counter(keys).items():
        if count > 1:
            raise InputError(f"the header has the column {key.removeprefix('parameter ')!r} twice")
    return columns


def _exported_columns(cells: list[str]) -> list[Column]:
    first_fixed = len(_without_optional(cells)) - len(EXPORTED_COLUMNS)
    names = map(read_text_cell, cells[:first_fixed])
    fixed = map(read_text_cell, cells[first_fixed:])
    return [
        *(Column(n, n.removeprefix(PARAMETER_PREFIX), PARAMETER if n else UNNAMED) for n in names),
        *(Column(n, n, NOTE if n.startswith(METRIC_PREFIX) else n, unit=0) for n in fixed),
    ]


def _columns(cells: list[str]) -> list[Column]:
    headings = [read_text_cell(cell) for cell in cells]
    # NumPy writes its header as a comment.
    headings[0] = re.sub(r"^#+ *(?=\w)", "", headings[0])
    # Parameters are macros, whose case matters, unless the whole header was given another one.
    recased = any(
        all(heading == recase(heading) for heading in headings)
        for recase in (str.upper, str.title, str.capitalize)
    )
    columns = []
    for heading in headings:
        name = re.sub(r"\s+", "_", heading)
        columns.append(_column(heading, name.lower() if recased or name != heading else name))
    time = _time_place(headings)
    columns[time] = Column(headings[time], "time_ms", "time_ms", unit_in_name(headings[time]))
    listing = is_listing(headings)
    for place, each in enumerate(columns):
        unit = unit_in_name(each.heading)
        if each.role in _COSTS and each.heading != each.role and each.role in headings:
            columns[place] = replace(each, role=NOTE)
        elif listing and each.heading in (VARIANT_COLUMN, CHECKED_COLUMN):
            columns[place] = replace(each, role=each.heading)
        elif each.role == PARAMETER and not each.heading.startswith(PARAMETER_PREFIX):
            if listing or names_a_measured_time(each.heading):
                columns[place] = replace(each, role=NOTE)
            elif place > time and (unit is not None or _MEASURED.fullmatch(each.name.lower())):
                columns[place] = replace(each, role=MEASURED)
    return columns


def _column(heading: str, name: str) -> Column:
    if name.startswith(PARAMETER_PREFIX):
        return Column(heading, name.removeprefix(PARAMETER_PREFIX), PARAMETER)
    if heading.startswith((METRIC_PREFIX, RESOURCE_PREFIX)):
        return Column(heading, name, NOTE)
    if re.fullmatch(r"|#|unnamed:_\d+(\.\d+)?", name.lower()):
        return Column(heading, name, UNNAMED)
    if role := _ROLES.get(name.lower()):
        return Column(heading, name.lower(), role, unit=0)
    words, unit = split_name(heading)
    for role, stems in _COSTS.items():
        if len(words - {"time"}) == 1 and words & stems and (unit is not None or "time" in words):
            return Column(heading, role, role, unit)
    is_note = _ALWAYS_NOTE.fullmatch(re.sub(r"[()\[\]]", "", name.lower()))
    return Column(heading, name, NOTE if is_note else PARAMETER)


def _time_place(headings: list[str]) -> int:
    """A column that is called just the time is preferred to one such as `min_ms` or `latency`."""
    is_time = names_a_time if any(map(names_a_time, headings)) else may_name_the_time
    found = {place: split_name(each) for place, each in enumerate(headings) if is_time(each)}
    called_time = [place for place, (words, _) in found.items() if words == {"time"}]
    in_milliseconds = [place for place in called_time if not found[place][1]]
    with_unit = [place for place, (_, unit) in found.items() if unit is not None]
    first, *others = in_milliseconds or called_time or with_unit or found
    if others:
        listed = " and ".join(repr(headings[place]) for place in (first, *others))
        raise InputError(f"the columns {listed} could each be the time. Name only one of them time")
    return first
