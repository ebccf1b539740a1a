"""The one reader of tables. It finds the header and the rows, and each use says what they mean."""

import csv
import itertools
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from tiletune.common.errors import InputError
from tiletune.common.spreadsheet import SPREADSHEET_ERROR

SEPARATORS = ",;\t|"
MAX_COLUMNS, MAX_CELLS, MAX_TITLE_LINES = 1000, 30_000_000, 100
MAX_HEADING_CHARACTERS, MAX_LINE_CHARACTERS = 1000, 1_000_000
# An empty row, or a rule or a fence of Markdown.
BLANK = re.compile(r'(?:[\s,;|:-]|"")*+|```\w*\s*')
# pandas and R write their row numbers under these.
NO_HEADING = re.compile(r"(?i)#|unnamed: \d+(\.\d+)?|\.\.\.\d+")
# Markdown's emphasis and code, around a whole cell.
MARKUP = re.compile(r"^(\*{0,3})(`?)(?P<text>.+?)\2\1$")
# R's write.table quotes the row's number but not its other numbers, and gives it no heading.
_R_ROW = re.compile(r'"\d+"([,;\t ])("[^"]*"\1)*[^"]')
_NUMBERS = re.compile(r'[\s,;|"]*\d[\s,;|"\d.e+x-]*')
_HOLDS_NUMBER = re.compile(r'(?!#)(.*[,;\t|])? *"?[\d.]')
_TOTAL = r"(\w+ )?(sub-?)?totals?|overall|summary|summe|gesamt\w*"
_MEAN = r"sum|(geo\w* ?)?mean|average|avg\.?|median|mittelwert|moyenne"
_REDUCTION = re.compile(rf"{_MEAN}|prod(uct)?|(arg|a)?(min|max)", re.IGNORECASE)
# The header is the first line of the lowest rank above the data. None is for other lines.
HeaderRank = Callable[[list[str]], int | None]
VERBATIM = -1


@dataclass
class Sheet:
    """Each row has the number of its line, and a cell for each heading."""

    separator: str
    header: list[str]
    rows: list[tuple[int, list[str]]]

    @cached_property
    def columns(self) -> list[dict[str, int]]:
        """The different cells of each column, with the line on which each first stands."""
        columns: list[dict[str, int]] = [{} for _ in self.header]
        for line, cells in self.rows:
            for column, cell in zip(columns, cells, strict=True):
                column.setdefault(cell, line)
        return columns

    def refuse_values_without_heading(self, harmless: str = "") -> None:
        """Row numbers at the left need no heading, nor do cells that match `harmless`."""
        for place in (n for n, heading in enumerate(self.header) if not heading):
            allowed = re.compile(harmless if any(self.header[:place]) else rf"{harmless}|#?\d*")
            for cell in itertools.filterfalse(allowed.fullmatch, self.columns[place]):
                raise InputError(
                    f"line {self.columns[place][cell]} has a value in a column without a heading: "
                    f"{cell[:80]!r}. Name the column, or put a number with a comma in quotes."
                )

    def refuse_summary_rows(self, choices: Collection[str] = ()) -> None:
        """`mean` is a value in a column of reductions, and under a heading among `choices`."""
        for heading, column in zip(self.header, self.columns, strict=True):
            # In a column with gaps, `best` is a note on a row.
            words = f"{_TOTAL}|{_MEAN}" + ("" if "" in column else "|(min|max)(imum)?|best|worst")
            is_one_case = len({cell.islower() for cell in column}) == 1
            are_reductions = is_one_case and all(map(_REDUCTION.fullmatch, column))
            if are_reductions or heading in choices or heading.startswith("config."):
                words = _TOTAL
            label = re.compile(rf"({words})( times?| of all| ?\(.*\))?[ :]*", re.IGNORECASE)
            for cell in filter(label.fullmatch, column):
                raise InputError(
                    f"line {column[cell]}: {cell!r} seems to start a summary of other rows. "
                    "Remove the line, or put ' before a value that is meant."
                )


def numbered_lines(text: str, longest: int = MAX_LINE_CHARACTERS) -> Iterator[tuple[int, str]]:
    for number, match in enumerate(re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text), start=1):
        if match.end() - match.start() > longest:
            raise InputError(f"line {number}: A line has at most {longest:,} characters.")
        yield number, match[0]


def split_cells(lines: Iterable[str], separator: str) -> list[str]:
    """The cells of the first row, which takes more lines while a quote is open."""
    try:
        cells = next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise InputError(f"A cell is too long, or leaves a quote open: {error}.") from None
    if separator == "|":
        cells = [MARKUP.sub(r"\g<text>", cell.strip()) for cell in cells]
    # Most cells repeat others, and then take no memory of their own.
    return [cell if cell.startswith("'") else sys.intern(cell.strip()) for cell in cells]


def read_sheet(text: str, rank: HeaderRank, max_rows: int) -> Sheet | None:
    """None if no line is a header. Under one of the rank VERBATIM, no line is a comment."""
    top = [line for _, line in itertools.islice(numbered_lines(text), MAX_TITLE_LINES)]
    if (found := _find_header(top, rank)) is None:
        return None
    place, separator = found
    for number in (n for n, line in enumerate(top[:place], start=1) if _NUMBERS.fullmatch(line)):
        raise InputError(f"line {number} holds numbers above the header. Start a title with #.")
    lines = itertools.islice(numbered_lines(text), place, None)
    header, rows = split_cells(_row_lines(*next(lines), lines), separator), []
    comments = rank(header) != VERBATIM
    # Files that were joined repeat the header, and may have a byte-order mark before it.
    repeats, width, last = (header, [f"\ufeff{header[0]}", *header[1:]]), len(header), ""
    for count, (number, line) in enumerate(lines):
        if not BLANK.fullmatch(line) and not (comments and line.startswith(("# ", "##"))):
            cells = split_cells(_row_lines(number, line, lines), separator)
            rows += [] if cells in repeats else [(number, cells)]
            width, last = max(width, len(cells)), line
        is_long = len(rows) > max_rows or count > 3 * max_rows
        if is_long or width > MAX_COLUMNS or len(rows) * width > MAX_CELLS:
            raise InputError(
                f"This table may have at most {max_rows:,} rows among {3 * max_rows:,} lines, "
                f"{MAX_COLUMNS:,} columns, and {MAX_CELLS:,} cells."
            )
    if all(len(cells) == len(header) + 1 for _, cells in rows) and _R_ROW.match(last):
        header.insert(0, "")
    for cells in (header, *(cells for _, cells in rows)):
        cells += [""] * (width - len(cells))
    if comments:
        rows = list(_without_comments(rows, header))
        header = ["" if NO_HEADING.fullmatch(each) else each for each in header]
    return Sheet(separator, header, rows)


def _find_header(lines: list[str], rank: HeaderRank) -> tuple[int, str] | None:
    """The header's place among the lines, and the separator that gives it the most cells."""
    found: list[tuple[int, int, int, str]] = []
    for place, line in enumerate(lines):
        # Spaces separate only headings in quotes, as R writes them.
        for separator in " " if re.fullmatch(r'("[^"]+" )+"[^"]+"\s*', line) else SEPARATORS:
            cells = split_cells(lines[place:], separator)
            if len(cells) > MAX_COLUMNS and not found:
                raise InputError(f"line {place + 1}: A table has at most {MAX_COLUMNS:,} columns.")
            is_plausible = any(cells) and max(map(len, cells)) <= MAX_HEADING_CHARACTERS
            if is_plausible and (its_rank := rank(cells[:MAX_COLUMNS])) is not None:
                found.append((its_rank, place, -len(cells), separator))
        if found and _HOLDS_NUMBER.match(line):
            break
    return (min(found)[1], min(found)[3]) if found else None


def _row_lines(number: int, first: str, others: Iterator[tuple[int, str]]) -> Iterator[str]:
    yield first
    yield from (line for _, line in itertools.islice(others, 10_000))
    raise InputError(f"line {number} opens a quote that is never closed.")


def _without_comments(
    rows: list[tuple[int, list[str]]], header: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """`#64` among numbers is a comment. `#1 proj` among labels is a value, as is `#pragma`."""
    firsts = {cells[0] for _, cells in rows if not cells[0].startswith("#") and header[0] != "#"}
    numbers = {cell for cell in firsts if re.match(r"[(\[]?[\d.]", cell)}
    value = re.compile(r"(?!#)|#(pragma|define|include|if|undef)\b" + ("" if numbers else r"|#\d"))
    for line, (first, *others) in rows:
        is_remark = first.startswith("#") and len(header) > 1 and not any(others)
        if SPREADSHEET_ERROR.match(first) or (value.match(first) and not is_remark):
            yield line, [first, *others]
        elif any(others) and not (numbers and numbers == firsts):
            raise InputError(
                f"line {line}: {first!r} may start a comment or be a value. Put a space after the "
                "# of a comment, or ' before a value."
            )
