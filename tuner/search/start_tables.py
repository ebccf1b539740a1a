"""Reads a table of starting configs: a column for each parameter."""

import re
from collections.abc import Iterator

from tiletune.common.errors import InputError
from tiletune.common.numerals import without_unit
from tiletune.common.sheets import NO_HEADING, read_sheet
from tiletune.spaces.config import Config


def _rank_header(cells: list[str]) -> int | None:
    """One name alone may also be a title, and so may words."""
    names = [_name(cell) for cell in cells if cell and not NO_HEADING.fullmatch(cell)]
    if not names or not all(re.fullmatch(r"[^\W\d][\w./]*", name) for name in names):
        return None
    has_gaps = ",," in ",".join(cells).strip(",")
    return 2 * (len(names) == 1 or has_gaps) + (not set(names) <= set(cells))


def _name(heading: str) -> str:
    return re.sub(r"\s+", "_", re.sub(r"\s*[(\[].*[)\]]$", "", heading))


def read_start_table(text: str, max_rows: int) -> Iterator[Config]:
    """The values stay text: only the space knows their types."""
    if (sheet := read_sheet(text, _rank_header, max_rows)) is None:
        return
    names = [re.sub(r"(?i)^(note|comment|remark)s?$", "", _name(each)) for each in sheet.header]
    # `best --csv` and `trials --csv` name their parameters so, among other columns.
    if any(name.lower().startswith("config.") for name in names):
        names = [name[7:] if name.lower().startswith("config.") else "" for name in names]
    else:
        sheet.refuse_summary_rows()
    sheet.refuse_values_without_heading(harmless=r"\D*")
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"It has two columns named {repeated[0]!r}.")
    for _, cells in sheet.rows:
        given = zip(names, cells, sheet.header, strict=True)
        yield {n: without_unit(cell, heading) for n, cell, heading in given if n and cell}
