"""Decides the unit of a recorded table's times where their heading does not give it."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tiletune.backends.replay.headings import NOTE, TIME_ROLES, UNIT, Column, place_of
from tiletune.backends.replay.names import names_a_measured_time, unit_in_name
from tiletune.backends.replay.table_numbers import rough_number, split_unit
from tiletune.backends.replay.table_text import Rows, TableText
from tiletune.backends.replay.unit_remarks import (
    Remark,
    StatedUnit,
    agreed_unit,
    other_unit_mentioned,
    stated_units,
)
from tiletune.backends.replay.units import find_unit
from tiletune.common.errors import InputError

log = logging.getLogger("tiletune")

_CURE = "Name the column time_s, time_ms, time_us or time_ns"
# Two timings of one kernel are within this factor of each other. Two units are 1,000 apart.
_SAME_MAGNITUDE = 10


def settle_units(
    columns: Sequence[Column], rows: Rows, table: TableText, origin: str
) -> list[Column]:
    """Applies a note such as `all times in us`, and refuses a time whose unit is in doubt.

    `rows` are the table's results. Its other rows are comments.
    """
    place = place_of("time_ms", columns) or 0
    time = columns[place]
    title = [Remark(f"line {line}", text) for line, text in enumerate(table.title, start=1)]
    results = {line for line, _ in rows}
    comments = [
        Remark(f"line {line}", ", ".join(filter(None, cells)))
        for line, cells in table.rows
        if line not in results
    ]
    if time.unit is None:
        comments += _headings_of_empty_columns(columns, rows)
    notes = list(_text_notes(columns, rows))
    # A note in a row may be about that row alone, unless it says "all".
    general_notes = [each for each in notes if re.search(r"(?i)\ball\b", each.text)]
    stated = agreed_unit(stated_units([*title, *comments, *general_notes]))
    if stated and time.unit not in (None, stated.exponent):
        raise InputError(
            f"{stated.where} gives the unit {stated.word!r}, and the heading {time.heading!r} "
            "gives another. Remove the one that is wrong"
        )
    bare = _first_time_without_unit(columns, rows)
    if bare and (doubt := _doubt(columns, rows, stated, title, [*comments, *notes])) is not None:
        line, number = bare
        raise InputError(
            f"line {line}: {time.heading} is {number!r} without a unit{doubt}. {_CURE}"
        )
    if not stated:
        return list(columns)
    if bare:
        log.info("In %s, times are read in %s, as %s says.", origin, stated.word, stated.where)
    return [
        replace(each, unit=stated.exponent)
        if each.role in TIME_ROLES and each.unit is None
        else each
        for each in columns
    ]


def _headings_of_empty_columns(columns: Sequence[Column], rows: Rows) -> list[Remark]:
    """A remark that was typed beside a spreadsheet's header is saved as one more heading."""
    return [
        Remark("the header", each.heading)
        for place, each in enumerate(columns)
        if each.role == NOTE and not any(cells[place].strip() for _, cells in rows)
    ]


def _text_notes(columns: Sequence[Column], rows: Rows) -> Iterator[Remark]:
    for place, each in enumerate(columns):
        if each.role == NOTE:
            first_lines = {cells[place]: line for line, cells in reversed(rows)}
            # Every unit of time has an s in it.
            texts = (text for text in first_lines if "s" in text or "S" in text)
            yield from (Remark(f"line {first_lines[text]}", text) for text in texts)


def _first_time_without_unit(columns: Sequence[Column], rows: Rows) -> tuple[int, str] | None:
    place = place_of("time_ms", columns) or 0
    if columns[place].unit is not None or place_of(UNIT, columns) is not None:
        return None
    for line, cells in rows:
        number, unit = split_unit(cells[place])
        if not unit and re.match(r"[\d.]", number):
            return line, number
    return None


def _doubt(
    columns: Sequence[Column],
    rows: Rows,
    stated: StatedUnit | None,
    title: Sequence[Remark],
    remarks: Sequence[Remark],
) -> str | None:
    """None if the unit is certain. Otherwise the evidence against it, which may be empty."""
    place = place_of("time_ms", columns) or 0
    exponent = stated.exponent if stated else 0
    mention = other_unit_mentioned(title, exponent, counts_quantities=not stated)
    if mention := mention or other_unit_mentioned(remarks, exponent):
        return f", and {mention}"
    if stated:
        return None
    for line, cells in rows:
        if find_unit(unit := split_unit(cells[place])[1]):
            return f", and line {line} has one in {unit!r}"
    for other, each in enumerate(columns):
        unit_differs = names_a_measured_time(each.heading) and unit_in_name(each.heading)
        if each.role == NOTE and unit_differs and not _agree(rows, place, other, each.heading):
            return f", and the column {each.heading!r} is in another unit than milliseconds"
    # Kernel Tuner's `time` is in milliseconds. No other heading has such a convention.
    return None if columns[place].heading.lower() == "time" else ""


def _agree(rows: Rows, time: int, other: int, heading: str) -> bool:
    """Whether the time, read as milliseconds, is of the same magnitude as the other column."""
    scale = 10.0 ** (unit_in_name(heading) or 0)
    for _, cells in rows:
        first, second = rough_number(cells[time]), rough_number(cells[other])
        if first and second:
            return 1 / _SAME_MAGNITUDE < second * scale / first < _SAME_MAGNITUDE
    return True
