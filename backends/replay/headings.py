"""Says what each column of a recorded table holds."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tiletune.backends.replay.correctness import is_check_column
from tiletune.backends.replay.statuses import is_status
from tiletune.common.errors import InputError, choose, located
from tiletune.common.numerals import readings
from tiletune.common.sheets import VERBATIM, Sheet
from tiletune.common.spreadsheet import MISSING
from tiletune.common.units import find_unit, names_a_time, split_name, words_of

TIME = "time_ms"
_PROBLEM = ("workload", "shape", "dtype", "options", "device", "backend")
EXPORTED_COLUMNS = (TIME, "status", "compile_ms", "bench_ms", *_PROBLEM, "device_kind", "log")
# An export has these next, where it needs them, and then its metrics.
_OPTIONAL = ("variant", "setup", "objective", "checked_against")
LABEL = re.compile("|".join((*_PROBLEM, *_OPTIONAL, r"options\..*")))
# These are the roles of a column, besides the names above. A note of numbers becomes a metric.
PARAMETER, NOTE, UNIT, CHECK, COUNTER = "parameter", "note", "unit", "check", "row number"
EXIT_CODE = "exit code"
_STATUS = ("__error__", "invalidity")
_COSTS = {"compile_ms": "compile|compilation|build", "bench_ms": "bench|benchmark|measure"}
_EXIT_CODE = re.compile(r"(exit|ret(urn)?|err(or)?) ?(code|status)")
_COUNTER = re.compile(r"(?i)#? ?(index|idx|id|no\.?|nr\.?|row|trial|run)")
_UNIT = re.compile(r"(time ?)?(units?|uom)( of .*)?")
_NOTE = re.compile(
    r"(.*_)?([gt]?flop(s|/s|s/s|s/w|/j)|[kmgt]i?b(/s|ps)|speed_?up|throughput|bandwidth)(_.*)?"
    r"|timestamp|date|notes?|comments?|remarks?|(metrics|resources)\..*"
)
# Unless they hold only whole numbers, these were measured: anywhere, or after the time.
_MEASURED = re.compile(
    r"(.* )?(std|stdev|stddev|variance|sem|iqr|err|error|diff|occupancy|utili[sz]ation|efficiency"
    r"|energy( m?j)?|power m?w|temp(erature)? c|baseline|p\d\d|[mun]?s)( pct| percent)?"
)
_MEASURED_AFTER = re.compile(r"times|(.*_)?(time|std|stdev|stddev|energy|power|error)(_.*)?")


@dataclass(eq=False)
class TableColumn:
    """`cells` are the different ones, each with its first line."""

    place: int
    heading: str
    cells: dict[str, int]
    name: str
    role: str

    def read(self, read_cell: Callable[[str], Any]) -> dict[str, Any]:
        found = {}
        for cell, line in self.cells.items():
            with located(f"line {line}: {self.heading} is {cell[:80]!r}"):
                found[cell] = read_cell(cell)
        return found


def is_export(header: list[str]) -> bool:
    """Whether this is the header of our own export, which is read to the letter."""
    names = [cell.removeprefix("'") for cell in header]
    while names and (names[-1] in ("", *_OPTIONAL) or names[-1].startswith("metrics.")):
        names.pop()
    return tuple(names[-len(EXPORTED_COLUMNS) :]) == EXPORTED_COLUMNS


def is_listing(header: list[str]) -> bool:
    """Whether this is the header of `tiletune trials --csv`."""
    return {"source_hash", TIME} <= set(header) and any("config." in each for each in header)


def rank_header(cells: list[str], time_column: str | None) -> int | None:
    """`time` may be in a title or a comment, `runtime` may be a status, and `ms` a unit."""
    names = [cell.lstrip("'# ") for cell in cells if cell.strip("-")]
    if is_export(cells) or (time_column and time_column.lower() in map(str.lower, names)):
        return VERBATIM if is_export(cells) else 0
    times = list(filter(names_a_time, names))
    if len(names) < 2 or not times or any(map(readings, names)):
        return None
    if all(is_status(each) or find_unit(each) is not None for each in times):
        return 4
    has_unit = any(split_name(each)[1] is not None for each in times)
    return 3 if re.match(r"#+ *\w", cells[0]) else 1 if has_unit else 2


def join_row_of_units(sheet: Sheet) -> None:
    first = sheet.rows[0][1] if sheet.rows else []
    units = {n: cell.strip("()[]") for n, cell in enumerate(first) if find_unit(cell) is not None}
    joined = {n: f"{sheet.header[n]} ({unit})" for n, unit in units.items()}
    if any(map(names_a_time, joined.values())) and not any(map(readings, first)):
        sheet.header = [joined.get(place, heading) for place, heading in enumerate(sheet.header)]
        del sheet.rows[0]


def read_columns(sheet: Sheet, time_column: str | None) -> list[TableColumn]:
    headings = names = [cell.removeprefix("'") for cell in sheet.header]
    if is_listing(headings):
        options = (name for name in names if name.startswith("options."))
        known = (*EXPORTED_COLUMNS, "variant", "checked_against", *options)
        roles = [n if n in known else PARAMETER if n.startswith("config.") else NOTE for n in names]
    elif is_export(sheet.header):
        count = names.index(TIME)
        roles = [PARAMETER] * count + [NOTE if "." in name else name for name in names[count:]]
    else:
        # NumPy writes its header as a comment.
        headings[0] = re.sub(r"^#+ *(?=\w)", "", headings[0])
        roles = _roles(headings, sheet, time_column)
        # Parameters are macros, whose case matters, unless the whole header was given another.
        cases = (str.upper, str.title, str.capitalize)
        is_recased = any(headings == list(map(recase, headings)) for recase in cases)
        names = ["_".join(e.lower().split()) if is_recased or " " in e else e for e in headings]
    columns = [
        TableColumn(n, heading, sheet.columns[n], names[n].removeprefix("config."), roles[n])
        for n, heading in enumerate(headings)
        if heading and roles[n] != COUNTER
    ]
    if PARAMETER not in roles:
        raise InputError("No column is a parameter. Name each that is one config.NAME.")
    single = (each for each in columns if each.role not in (NOTE, CHECK, EXIT_CODE, "status"))
    keys = Counter((e.role, e.name if e.role == PARAMETER else e.role) for e in single)
    notes = {each.heading for each in columns if each.role == NOTE}
    repeated = [e.heading for e in columns if e.role in (PARAMETER, TIME) and e.heading in notes]
    for name in repeated + [name for (_, name), count in keys.items() if count > 1]:
        cure = "Put tables that stand side by side below one another, or else rename one column."
        raise InputError(f"The header has the column {name!r} twice. {cure}")
    return columns


def _time_place(headings: list[str], given: str | None) -> int:
    """A column that is called just the time is preferred to one such as `min_ms` or `latency`."""
    if given:
        return headings.index(choose("time column", given, filter(None, headings)))
    found = list(filter(names_a_time, dict.fromkeys(headings)))
    called_time = [each for each in found if split_name(each)[0] == {"time"}]
    first, *others = [e for e in called_time if not split_name(e)[1]] or called_time or found
    if others:
        raise InputError(f"{first!r} and {others[0]!r} could each be the time. Pass --time-column.")
    return headings.index(first)


def _roles(headings: list[str], sheet: Sheet, time_column: str | None) -> list[str]:
    roles, time = {}, _time_place(headings, time_column)
    for place, (heading, cells) in enumerate(zip(headings, sheet.columns, strict=True)):
        is_counter = place != time and _numbers_the_rows(sheet, place)
        role = COUNTER if is_counter else _role(heading, cells, is_after_time=place > time)
        if role in _PROBLEM and role != "options" and "" in cells and len(cells) > 1:
            raise InputError(f"line {cells['']} has no {heading}. Fill it in, or write ' for none.")
        is_other_time = time_column and names_a_time(heading) and split_name(heading)[0]
        if is_other_time or (role in _COSTS and role != heading and role in headings):
            role = NOTE
        roles[place] = role
    roles[time] = TIME
    # Columns after the time are parameters only if it takes them to tell the rows apart.
    given = [n for n, role in roles.items() if role == PARAMETER]
    after = [n for n in given if n > time and not headings[n].lower().startswith("config.")]
    keys = [n for n, role in roles.items() if role in (PARAMETER, *_PROBLEM) and n not in after]
    rows = {tuple(cells) for _, cells in sheet.rows} if after else set()
    if after != given and len({tuple(row[n] for n in keys) for row in rows}) == len(rows):
        roles |= {n: headings[n] if headings[n].startswith("options.") else NOTE for n in after}
    return list(roles.values())


def _numbers_the_rows(sheet: Sheet, place: int) -> bool:
    """pandas' `index` survives a sort, and R's `X` repeats the names of the rows."""
    heading, cells, rows = sheet.header[place], sheet.columns[place].keys(), len(sheet.rows)
    is_first = not any(sheet.header[:place])
    if len(cells) != rows or not all(map(str.isdecimal, cells)):
        return False
    if (is_first and heading == "index") or (heading == "X" and is_first and place > 0):
        return heading == "index" or cells == sheet.columns[0].keys()
    counts = any(cells == set(map(str, range(first, first + rows))) for first in (0, 1))
    if counts and is_first and rows > 1 and heading in ("X", "rank", "Rank"):
        raise InputError(f"{heading} may number the rows. Remove it, or name it config.{heading}.")
    return counts and bool(_COUNTER.fullmatch(heading))


def _role(heading: str, column: dict[str, int], *, is_after_time: bool) -> str:
    name, words = "_".join(heading.lower().split()), " ".join(words_of(heading))
    cells = {cell for cell in column if cell.lower() not in MISSING}
    others, unit = split_name(heading)
    if not name or name.startswith("config."):
        return PARAMETER if name else COUNTER
    if name in (*EXPORTED_COLUMNS[1:], *_STATUS):
        return "status" if name in _STATUS else name
    for role, stems in _COSTS.items():
        if re.fullmatch(stems, " ".join(others - {"time"})) and " " in words:
            return role
    is_timing = unit is not None and others and names_a_time(heading, or_statistic=True)
    if is_timing or _NOTE.fullmatch(re.sub(r"[()\[\]]", "", name)):
        return NOTE
    if _UNIT.fullmatch(words) and any(find_unit(cell) is not None for cell in cells):
        return UNIT
    if _EXIT_CODE.fullmatch(words) and all(map(readings, cells)):
        return EXIT_CODE
    if is_check_column(heading, cells, is_after_time=is_after_time):
        return CHECK
    is_measured = _MEASURED.fullmatch(words) and all(readings(c.rstrip("% ")) for c in cells)
    is_result = is_after_time and (unit is not None or _MEASURED_AFTER.fullmatch(name))
    if (is_measured or is_result) and not all(map(str.isdecimal, column if is_result else cells)):
        return NOTE
    return PARAMETER
