"""Refuses a row such as `Total,12.5` in a recorded table, which would pass for a config."""

import math
import re
import statistics
from collections.abc import Sequence

from tiletune.backends.replay.headings import Column, place_of
from tiletune.backends.replay.table_numbers import rough_number
from tiletune.backends.replay.table_text import Rows
from tiletune.common.errors import InputError
from tiletune.common.numerals import readings
from tiletune.common.spreadsheet import SUMMARY_LABEL, TOTAL_LABEL

# In a column that chooses a reduction, `mean` or `Average` is one more choice.
_REDUCTION = re.compile(r"sum|prod|product|(arg|a)?(min|max)|mean|average|avg|median", re.I)
_EXTREME = re.compile(r"(Min|Max|Minimum|Maximum|MIN|MAX|Best|Worst):?")
_STATISTICS = (sum, statistics.fmean, statistics.median, statistics.geometric_mean, min, max)


def refuse_summary_rows(columns: Sequence[Column], rows: Rows) -> None:
    time = place_of("time_ms", columns) or 0
    for place in range(len(columns)):
        distinct = {cells[place] for _, cells in rows} if place != time else ()
        labels = {cell for cell in distinct if _is_label(cell.strip())}
        if labels and (row := _first_summary(rows, place, time, labels)):
            line, cells = row
            raise InputError(
                f"line {line}: {cells[place].strip()!r} seems to start a summary of the rows "
                "above. Remove the line, or put ' before the value"
            )


def _is_label(cell: str) -> bool:
    return bool(SUMMARY_LABEL.fullmatch(cell) or _EXTREME.fullmatch(cell))


def _first_summary(
    rows: Rows, place: int, time: int, labels: set[str]
) -> tuple[int, list[str]] | None:
    cells = [each[place] for _, each in rows]
    first = next(index for index, cell in enumerate(cells) if cell in labels)
    others = {cell.strip() for cell in set(cells) - labels}
    is_numeric = bool(others) and all(map(readings, others))
    is_reduction = first == 0 or any(map(_REDUCTION.fullmatch, (*others, *cells[:first])))
    footer = len(cells)
    while footer and cells[footer - 1] in labels:
        footer -= 1
    for index in sorted(map(cells.index, labels)):
        label = cells[index].strip()
        is_total, is_extreme = TOTAL_LABEL.fullmatch(label), _EXTREME.fullmatch(label)
        # A parameter's value usually comes in several rows, and a summary's label in one.
        is_footer = index >= footer and cells.count(cells[index]) == 1
        if is_numeric and index >= max(footer, len(cells) - 3) and not is_extreme:
            return rows[index]
        if index < 2 or (is_reduction and not is_total):
            continue
        is_caption = is_total or not (label.islower() or is_extreme or label.lower() == "sum")
        above = [row for _, row in rows[:index] if row[place] not in labels]
        if (is_footer and is_caption) or _summarises(rows[index][1], above, time):
            return rows[index]
    return None


def _summarises(row: list[str], above: list[list[str]], time: int) -> bool:
    """Whether the row's time is a statistic of those above it, to the digits that it shows."""
    numbers = (rough_number(cells[time]) for cells in above)
    times = [each for each in numbers if each and 0 < each < math.inf]
    own = rough_number(row[time])
    if own is None or len(times) < 2:
        return False
    last_digit = 10.0 ** -len(re.sub(r"^[^.,]*.?|\D.*", "", row[time]))
    return any(abs(each(times) - own) <= last_digit / 2 for each in _STATISTICS)
