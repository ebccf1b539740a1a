"""Reads a file of shapes: one a line, as `128x256` or as a table's columns."""

import csv
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from tiletune.common.errors import InputError, located
from tiletune.common.numerals import COMMA, POINT, decimal_marks, readings
from tiletune.common.spreadsheet import SPREADSHEET_ERROR, SUMMARY_LABEL, TOTAL_LABEL
from tiletune.common.user_files import read_text
from tiletune.spaces.shape_headers import column_name, dimension_columns, is_dimension, is_note

log = logging.getLogger("tiletune")

MAX_FILE_MIB = 1
MAX_LINES = 100_000
MAX_LINE_CHARACTERS = 2000
_MAX_TITLE_LINES = 100
_SEPARATORS = ";\t|,"
_SPACES = r"\s+"
_TIMES = r"\s*[x\u00d7]\s*"
_SHAPE_LIKE = re.compile(r"-?\d[\d.+*x\u00d7]*")
# This is how pandas names columns that were given no names.
_NUMBERED_HEADER = re.compile(r"\W?0(\W\d)+")
_BLANK = re.compile(r'[\s,;|"]*|[\s|:]*---[\s|:-]*|```\w*')
_OPEN_QUOTE = re.compile(r'(^|[,;\t|]) *"([^"]|"")*$')
_WHOLE_NUMBER = re.compile(r"[\d, ]*\d(\.0)?")


@dataclass(frozen=True)
class _Header:
    """`order` holds the places of the dimensions. The other columns are notes."""

    names: list[str]
    order: list[int]
    separator: str
    is_comment: bool


def read_shape_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yields where each shape stands, and its text, such as `64..512x8`."""
    lines = _lines(path)
    headers = [(n, _header(text, is_first=n == 1)) for n, text in lines[:_MAX_TITLE_LINES]]
    header_at = next((number for number, each in headers if each and not each.is_comment), 0)
    marks = decimal_marks(cell for _, text in lines for cell in _split(text, _separator(text)))
    margin = min((_empty_cells(text) for _, text in lines if not _is_title(text)), default=0)
    has_numbered_rows = any(re.match(r"\s*\d+[\s,;|]", text) for _, text in lines)
    header, has_shapes = None, False
    titles: list[tuple[int, str]] = []
    for number, text in lines:
        where = f"{path}, line {number}"
        if found := _header(text, is_first=number == 1):
            header = _adopt(found, header, path)
        elif not has_shapes and not header and _is_commented_header(text):
            titles.append((number, text))
        elif _is_comment(where, text, header, has_numbered_rows=has_numbered_rows):
            if _label_of_row(text, header):
                log.info("In %s is skipped as a comment: %r.", where, text.strip())
        elif (number < header_at and not _is_numbers(text)) or (
            not has_shapes and (not header or header.is_comment) and _is_title(text)
        ):
            titles.append((number, text))
        else:
            with located(where):
                if number < header_at:
                    raise InputError("Numbers stand above the header. If it is a title, add a #.")
                extents = _extents(text, header, marks, margin)
            if titles and not has_shapes and (not header or header.is_comment):
                _refuse_if_header(f"{path}, line {titles[-1][0]}", titles[-1][1], extents)
            while titles:
                _skip_title(path, *titles.pop(0), extents)
            has_shapes = True
            yield where, "x".join(extents)


def _lines(path: Path) -> list[tuple[int, str]]:
    """Without empty rows and the rules of Markdown. A quoted cell may span lines."""
    # Files that were joined have a byte-order mark at each seam.
    texts = read_text(path, max_mib=MAX_FILE_MIB).replace("\ufeff", "").lower().splitlines()
    if len(texts) > MAX_LINES:
        raise InputError(f"{path} is too long: a file of shapes has at most {MAX_LINES:,} lines.")
    lines: list[tuple[int, str]] = []
    is_open = False
    for number, text in enumerate(texts, start=1):
        if is_open:
            number, start = lines.pop()
            text = f"{start} {text}"
        if len(text) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{path}, line {number}: a line has at most {MAX_LINE_CHARACTERS:,} characters."
            )
        if not _BLANK.fullmatch(text):
            lines.append((number, text))
            is_open = (
                text.count('"') % 2 == 1
                and not text.startswith("#")
                and bool(_OPEN_QUOTE.search(text))
            )
    if is_open:
        raise InputError(f"{path}, line {lines[-1][0]}: a quote is never closed.")
    return lines


def _separators(text: str) -> list[str]:
    """Those between the line's values, and not within quotes or at its ends."""
    bare = re.sub(r'"[^"]*"', "0", text).strip(_SEPARATORS + " ")
    return [each for each in _SEPARATORS if each in re.sub(r"\s*([,;|])\s*", r"\1", bare)]


def _separator(text: str) -> str:
    return next(iter(_separators(text)), _SPACES)


def _split(text: str, separator: str) -> list[str]:
    """The cells, up to the last that is not empty."""
    if separator in (_SPACES, _TIMES):
        return re.split(separator, text.replace('"', "").strip().strip(_SEPARATORS + " "))
    cells = [
        c.strip() for c in next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    ]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _words(text: str) -> list[str]:
    return re.findall(r'[^\s,;|"()\[\]]+', text.partition("#")[0])


def _is_numbers(text: str) -> bool:
    return all(map(_SHAPE_LIKE.fullmatch, _words(text)))


def _header(text: str, *, is_first: bool) -> _Header | None:
    """None unless the line names the dimensions of a shape."""
    is_numbered = is_first and _NUMBERED_HEADER.fullmatch(text)
    if not is_numbered and not re.search("[a-wyz]", text):
        return None
    # NumPy writes its header as a comment.
    bare = re.sub(r"^\s*#+ *(?=\w)", "", text)
    separator = _separator(bare)
    for each in (_SPACES, _TIMES) if separator == _SPACES else (separator,):
        cells = _split(bare, each)
        names = list(map(column_name, cells))
        order = dimension_columns(names)
        if not is_numbered and any(map(_SHAPE_LIKE.fullmatch, cells)):
            continue
        is_prose = separator == _SPACES or bare != text
        is_complete = len(order) > 1 and all(n in order or is_note(c) for n, c in enumerate(names))
        if order and len(names) > 1 and (is_complete or not is_prose):
            return _Header(names, order, _SPACES if each == _TIMES else each, bare != text)
    return None


def _adopt(found: _Header, current: _Header | None, path: Path) -> _Header | None:
    if found.is_comment and current and not current.is_comment:
        return current
    unused = [name for place, name in enumerate(found.names) if name and place not in found.order]
    if unused and found != current:
        log.info("In %s, these columns are no part of a shape: %s.", path, ", ".join(unused))
    return found


def _is_comment(where: str, text: str, header: _Header | None, *, has_numbered_rows: bool) -> bool:
    """A line that starts with # is a comment, unless it is a row with a label such as `#1 proj`."""
    bare = text.lstrip(' \t"')
    if not bare.startswith("#") or SPREADSHEET_ERROR.match(bare):
        return False
    if header and header.names[0] == "#" and re.match(r"#\d", bare):
        return False
    label = _label_of_row(text, header)
    is_quoted = text.lstrip().startswith('"')
    if not label or (label.startswith(("# ", "##")) and not is_quoted):
        return True
    has_header = header is not None and not header.is_comment
    if _SHAPE_LIKE.fullmatch(label[1:]) and (has_numbered_rows or not has_header):
        # Among rows that start with a plain number, this one has been commented out.
        return True
    if has_header and (is_quoted or re.match(r"#\d", label)):
        return False
    if not has_header and not re.match(r"#\d", label):
        return True
    raise InputError(
        f"{where}: {label!r} may start a comment or be a label. For a comment, put a space after "
        "the #. For a label, put it in quotes, and give the table a header."
    )


def _label_of_row(text: str, header: _Header | None) -> str | None:
    """The first cell, if it is no dimension and the line has a number for each dimension."""
    if header and not header.is_comment:
        cells, order = _split(text, header.separator), header.order
    else:
        cells = _split(text, _separator(text))
        order = list(range(1, len(cells))) if _separators(text) else []
    if not order or 0 in order or max(order) >= len(cells):
        return None
    return cells[0] if all(re.match(r"[(\[]?\d", cells[place]) for place in order) else None


def _is_commented_header(text: str) -> bool:
    """Such as `#,inner,outer`, whose first column numbers the rows, or `# width height`."""
    names = [column_name(word) for word in _words(text.lstrip("# "))]
    is_dimensions = text.startswith("#") and len(names) > 1 and all(map(is_dimension, names))
    return is_dimensions or bool(re.match(r'"?#"? *[,;\t|] *"?[a-z]', text))


def _is_title(text: str) -> bool:
    """False for a line that may be a mistyped shape, so that it is refused and not skipped."""
    words = _words(text)
    numbers = list(filter(_SHAPE_LIKE.fullmatch, words))
    if SPREADSHEET_ERROR.search(text):
        return False
    if text.lstrip(' "-')[:1].isdigit():
        is_year = re.match(r'[ "]*20\d\d(-\d\d)* +[a-z]{3}', text)
        return bool(is_year) and len(numbers) <= 1 and not _separators(text)
    if _separators(text) and any(map(_SHAPE_LIKE.fullmatch, _split(text, _separator(text)))):
        return False
    is_labelled_shape = len(words) == 2 and re.search(_TIMES, "".join(numbers))
    return not is_labelled_shape and 2 * len(numbers) <= len(words)


def _skip_title(path: Path, number: int, text: str, extents: list[str]) -> None:
    """Reports the title, or refuses it if it is within a typo of a shape, as `l28x256` is."""
    where = f"{path}, line {number}"
    parts = [part for word in _words(text) for part in re.split(_TIMES, word)]
    letters = [len(re.findall(r"[^\W\d]", part)) for part in parts]
    is_near_miss = re.search(r"\d", "".join(parts)) and max(letters) <= 1
    # Above shapes of several dimensions, one word such as A100 is a name.
    has_one_dimension = len(extents) == 1 and not re.search(_TIMES, extents[0])
    if is_near_miss and (len(parts) > 1 or has_one_dimension):
        raise InputError(
            f"{where}: {text.partition('#')[0].strip()!r} looks like a mistyped shape. If it is a "
            "title, start it with #."
        )
    log.info("In %s is skipped as a title: %r.", where, text.strip())


def _refuse_if_header(where: str, text: str, extents: list[str]) -> None:
    """A line of text with a word for each dimension may give them in any order."""
    bare = re.sub(r"^#+ *(?=\w)", "", text)
    separator, rank = _separator(bare), len(re.split(_TIMES, "x".join(extents)))
    for each in (_SPACES, _TIMES) if separator == _SPACES else (separator,):
        cells = _split(bare, each)
        names = [column_name(cell) for cell in cells if cell]
        has_dimension = any(map(is_dimension, names))
        is_table = separator != _SPACES and len(extents) > 1
        fits = rank > 1 and rank in (len(names), len(cells))
        if (fits and (has_dimension or is_table)) or (has_dimension and is_table):
            raise InputError(
                f"{where}: The header {text.strip()!r} is not understood. Name the dimensions as "
                "rows,columns or m,n,k or dim0,dim1. To take the columns in their order, remove "
                "the line."
            )


def _empty_cells(text: str) -> int:
    """How many the line starts with."""
    return len(re.findall("[,;]", text[: len(text) - len(text.lstrip(",; "))]))


def _extents(text: str, header: _Header | None, marks: set[str], margin: int) -> list[str]:
    """`margin` is the number of columns at the left that are empty throughout."""
    if header and not header.is_comment:
        return _named_extents(text, header, marks)
    if SPREADSHEET_ERROR.search(text) or _empty_cells(text) > margin:
        raise InputError(f"{text.strip()!r} has a cell without a number.")
    extents = _unnamed_extents(text, marks)
    cells = re.split(_TIMES, "x".join(extents))
    is_named = header and len(cells) == len(header.names)
    return [cells[place] for place in header.order] if header and is_named else extents


def _unnamed_extents(text: str, marks: set[str]) -> list[str]:
    bare = text.partition("#")[0].strip().strip(_SEPARATORS + " ")
    if listed := re.fullmatch(r'"?[(\[](.*)[)\]]"?', bare):
        bare = listed[1]
    separators = _separators(bare)
    if len(separators) > 1 or (separators and re.search(_TIMES, bare)):
        raise InputError(
            f"{bare!r} mixes separators. Use one, and write numbers without a separator of "
            "thousands, or give the table a header."
        )
    if not separators:
        return [_whole_shape(bare.replace('"', ""), marks)]
    return [_extent(cell, separators[0], marks) for cell in _split(bare, separators[0])]


def _named_extents(text: str, header: _Header, marks: set[str]) -> list[str]:
    if header.separator == _SPACES or (not _separators(text) and len(header.order) > 1):
        # A # at the very start belongs to the row's label.
        bare = re.sub(r"(?<=.)#.*", "", text.strip()).strip()
        cells = re.split(rf"(?<=\d){_TIMES}(?=\d)|\s+", bare)
    else:
        cells = _split(text, header.separator)
    for place, cell in enumerate(cells):
        if place in header.order and "#" in cell:
            cells[place:] = [cell.partition("#")[0].strip()]
        elif place >= len(header.names) and cell.startswith("#"):
            break
        elif place not in header.order:
            _require_note(cell, place, header.names)
    for place in header.order:
        if place >= len(cells) or not cells[place]:
            raise InputError(f"The column {header.names[place]!r} has no value.")
    if header.names[header.order[0]] == "shape":
        return [_whole_shape(cells[header.order[0]], marks)]
    return [_extent(cells[place], header.separator, marks) for place in header.order]


def _require_note(cell: str, place: int, names: list[str]) -> None:
    """A whole number that is passed over could be a dimension, or the end of one."""
    name = names[place] if place < len(names) else ""
    # Past the first column, `sum` and `mean` are more likely to name an operation.
    if (SUMMARY_LABEL if place == 0 else TOTAL_LABEL).fullmatch(cell):
        raise InputError(f"{cell!r} seems to start a summary of the rows above. Remove the line.")
    is_row_number = place == 0 and not name
    if _WHOLE_NUMBER.fullmatch(cell) and not is_row_number and not is_note(name):
        raise InputError(
            f"The column {name!r}, which holds {cell!r}, is not understood. Remove it, or start "
            "its heading with # if it is a note."
            if name
            else f"{cell!r} is in a column without a heading. Write numbers without a separator "
            "of thousands, or put them in quotes."
        )


def _whole_shape(text: str, marks: set[str]) -> str:
    """A shape in one cell: `128x256`, `128 256` or `(128, 256)`."""
    if re.search(_TIMES, text):
        return "x".join(_extent(each, "", marks) for each in re.split(_TIMES, text))
    if re.fullmatch(r"\d{1,3}(,\d{3})+", text):
        if not re.search(",0", text):
            raise InputError(f"{text!r} may be one number or several. Write it without commas.")
        return _extent(text, "", marks)
    if ".." in text:
        return text
    return "x".join(_extent(each, "", marks) for each in re.findall(r"[^\s,()\[\]]+", text))


def _extent(cell: str, separator: str, marks: set[str]) -> str:
    """A whole number in plain digits. Anything else is left for the reader of shapes to judge."""
    if re.fullmatch(r"0\d\d", cell):
        raise InputError(f"{cell!r} starts with 0. Write numbers without a separator of thousands.")
    numbers = {mark: Decimal(each) for mark, each in readings(cell[:40]).items()}
    if len(cell) > 40 or any(abs(number.adjusted()) > 20 for number in numbers.values()):
        return cell
    whole = {mark: int(number) for mark, number in numbers.items() if number % 1 == 0}
    if separator in ("", COMMA) and POINT in cell:
        # Where commas separate, the point does not group digits.
        whole.pop(COMMA, None)
    if len(set(whole.values())) > 1:
        # Only a number such as 4,000 or 4.000 gets here.
        known = (
            marks if len(marks) == 1 else {POINT} if COMMA in cell and separator != ";" else None
        )
        if not known:
            raise InputError(
                f"{cell!r} may be {min(whole.values())} or {max(whole.values())}. Write it in "
                "plain digits."
            )
        return str(whole[min(known)])
    if not whole:
        return cell
    digits = str(min(whole.values()))
    # A spreadsheet saves 4096 as it shows it, which may be 4.10E+03.
    if re.search(r"[.,]\d*e", cell) and len(re.sub(r"e.*|\D", "", cell)) < len(digits):
        raise InputError(f"{cell!r} may have been rounded. Write it in plain digits.")
    return digits
