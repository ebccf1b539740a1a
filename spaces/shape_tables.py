"""Reads a file of shapes: a table with a column for each dimension, or a shape on each line."""

import itertools
import logging
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from tiletune.common.errors import InputError, located
from tiletune.common.numerals import COMMA, POINT, decimal_marks, readings, without_unit
from tiletune.common.sheets import (
    BLANK,
    MARKUP,
    SEPARATORS,
    Sheet,
    numbered_lines,
    read_sheet,
    split_cells,
)
from tiletune.common.spreadsheet import SPREADSHEET_ERROR
from tiletune.common.user_files import read_text

log = logging.getLogger("tiletune")

# Each names all the dimensions of a shape, in the shape's order. A file may have them in any.
_ORDERS = (
    *("rows columns", "batch rows columns", "m n k", "batch m n k", "x y", "x y z"),
    *("batch h w c f", "n h w c f", "batch queries keys depth"),
    *(" ".join("012345678"[first:end]) for first in (0, 1) for end in range(first + 2, 10)),
)
# People disagree on the order of these, so they count only where written in a usual one.
_AS_WRITTEN = ("m n", "h w", "h w c", "c h w", "n c h w", "n h w c", "batch c h w", "batch h w c")
_DIMENSIONS = frozenset(" ".join(_ORDERS).split())
_SYNONYMS = {
    "rows": "row nrow nrows numrows",
    "columns": "column col cols ncol ncols numcols numcolumns",
    "batch": "b bs batches batchsize batchcount",
    "depth": "headdim headdimension",
    "shape": "shapes size sizes problemsize dims dimensions",
} | {word[0]: word for word in ("height", "width", "channels", "filters")}
_NAMES = {word: name for name, words in _SYNONYMS.items() for word in words.split()}
# Whole numbers under these names are known to be no extents.
_NOTE = re.compile(
    r"#.*|index|idx|id|no|nr|number|line|layer|name|label|model|shape|notes?|comments?"
    r"|count|calls|weight|frequency|repeats?|.*(time|flops?|bytes).*"
)
_TIMES = r" ?[x\u00d7] ?"
# Words, which neither start with a number nor end as a labelled shape does.
_TITLE = re.compile(r"(?!\W*\d)(?!.*(\d *[x\u00d7 ]|[,;|\t]) *\d+\W*$)(.*[^\W\d_]{2}|\D*$)")
_COMMENT_AT_END = re.compile(r'(?<=\d) *#(?![\d"])[^"\r\n]*+(?=\r|$)')
_CURE = "Name each dimension where it stands, as in a header columns,rows or m,k,n or dim1,dim0."


def read_shape_file(path: Path) -> list[tuple[int, str]]:
    """The line of each shape, and its text, such as `64..512x8`."""
    text = re.sub(" +", " ", read_text(path, max_mib=1).replace("\ufeff", "").lower())
    with located(str(path)):
        lines = [(n, _COMMENT_AT_END.sub("", line)) for n, line in numbered_lines(text, 2000)]
        sheet = read_sheet("".join(line for _, line in lines), _rank_header, 100_000)
        lines = [(number, line) for number, line in lines if not BLANK.fullmatch(line)]
        shapes = _table(sheet, lines) if sheet and not _heads_a_list(sheet) else _list(lines)
        found = [(number, "x".join(shape)) for number, shape in shapes]
    if not found:
        raise InputError(f"{path} holds no shape. Write one a line, such as 128x4096.")
    return found


def _name(heading: str) -> str:
    """The usual name for a heading: `n_cols` is `columns`, and `dim 0` is `0`."""
    if heading.startswith("#") and not re.match(r"# ?(of )?(row|col)", heading):
        return heading
    word = re.sub(r"^# ?of |\(.*\)|\[.*\]|[\W_]", "", heading)
    word = re.sub(r"^(size|dim)(?=[a-z\d]$)|(?<=^[a-z])(size|dim)$|^d(?=\d$)", "", word)
    return _NAMES.get(word, word)


def _order(names: list[str]) -> list[int]:
    """The places of the dimensions, in a shape's order. Empty if the names are not understood."""
    found = [name for name in names if name in _DIMENSIONS]
    orders = [each.split() for each in _ORDERS if sorted(each.split()) == sorted(found)]
    orders += [found] if " ".join(found) in _AS_WRITTEN else []
    orders += [["shape"]] if names.count("shape") == 1 else []
    orders += [found] if len(found) == 1 and found[0].isalpha() else []
    return list(map(names.index, orders[0])) if orders else []


def _rank_header(cells: list[str]) -> int | None:
    # pandas numbers the columns that were given no names.
    has_numbers = any(map(readings, cells)) and not re.fullmatch(r",?0,1(,\d)*", ",".join(cells))
    is_comment = re.match(r"#+ *\w", cells[0]) and _name(cells[0]) not in _DIMENSIONS
    order = _order(list(map(_name, cells))) if any(cells[1:]) else []
    return None if is_comment or has_numbers or not order else int(len(order) == 1)


def _heads_a_list(sheet: Sheet) -> bool:
    """A header such as `m,k,n` may also stand over lines such as `128x512x256`."""
    rows = ("|".join(cells).strip("|") for _, cells in sheet.rows)
    are_whole = all(re.fullmatch(rf"\d+({_TIMES}\d+)+", row) for row in rows)
    return are_whole and "shape" not in map(_name, sheet.header)


def _table(sheet: Sheet, lines: list[tuple[int, str]]) -> Iterator[tuple[int, list[str]]]:
    names = list(map(_name, sheet.header))
    order = _order(names)
    sheet.refuse_summary_rows(choices=("op", "operation", "reduction"))
    sheet.refuse_values_without_heading(harmless=r"|.*[^\d,. ].*")
    for place, name in enumerate(names):
        if name and place not in order:
            log.info("The column %r is no part of a shape.", sheet.header[place])
            numbers = (c for c in sheet.columns[place] if re.fullmatch(r"[\d, ]*\d(\.0)?", c))
            if not _NOTE.fullmatch(name) and any(numbers):
                raise InputError(f"Column {name!r} may be a dimension. If not, put # before it.")
    marks = decimal_marks(cell for place in order for cell in sheet.columns[place])
    is_one_cell, inner = names[order[0]] == "shape", _dimension_words(sheet.header[order[0]])
    if is_one_cell and sheet.rows and not inner:
        _refuse_order_in_prose(lines, sheet.rows[0][0])
    shapes = []
    for line, cells in sheet.rows:
        with located(f"line {line}"):
            given = [without_unit(cells[place], sheet.header[place]) for place in order]
            if not any(map(readings, cells)) and _rank_header(cells) is not None:
                raise InputError("This is another header. Give each table a --shape of its own.")
            given = _in_order(_in_one_cell(given[0]), inner) if is_one_cell else given
            shapes.append([_extent(cell, sheet.separator, marks) for cell in given])
            yield line, shapes[-1]
    # A row of totals needs a column for its label, in whichever language, or for none.
    if len(shapes) > 2 and 1 < len(order) < sum(map(bool, names)):
        columns = [[int(e) if e.isdecimal() else 0 for e in c] for c in zip(*shapes, strict=True)]
        if all(0 < last == sum(above) for *above, last in columns):
            raise InputError(f"line {line} is the sum of those above. Remove it, or move it up.")


def _list(lines: list[tuple[int, str]]) -> Iterator[tuple[int, list[str]]]:
    """Words above the shapes, such as `# k x m x n` or `name rows cols`, give their order."""
    names, title, has_shapes = list[str](), "", False
    indents = {re.sub(r"[^,;\s].*|\s", "", line) for _, line in lines if re.match(r"\W*\d", line)}
    for number, line in lines:
        with located(f"line {number}"):
            if SPREADSHEET_ERROR.search(line) or (len(indents) > 1 and line[0] in ",;"):
                raise InputError("A cell has no number.")
            is_label = names and _NOTE.fullmatch(names[0]) and re.match(r"\W*#\d", line)
            if words := _dimension_words(line):
                names = words
            elif re.match(r'[\s"]*#(?!"? *[,;\t|]"?\w)', line) and not is_label:
                continue
            elif _TITLE.match(line) and not has_shapes:
                log.info("Line %d is skipped as a title: %r.", number, title := line.strip())
            else:
                cells, separator = _cells(line)
                if separator and not (has_shapes or names) and _cells(title)[1]:
                    raise InputError(f"The header {title!r} is not understood. {_CURE}")
                if not (has_shapes or names):
                    _refuse_order_in_prose(lines, number)
                has_shapes = True
                yield number, [_extent(cell, separator) for cell in _in_order(cells, names)]


def _in_order(cells: list[str], names: list[str]) -> list[str]:
    if (order := _order(names)) == list(range(len(names))):
        return cells
    if len(cells) != len(names):
        raise InputError(f"The header names {len(names)} values. {_CURE}")
    return [cells[place] for place in order]


def _refuse_order_in_prose(lines: list[tuple[int, str]], end: int) -> None:
    """`# shapes are m, k, n` gives their order, and `# sorted by m, k, n` does not."""
    for line in (line for number, line in lines if number < end):
        words = re.split(r"\W+(?:x\W+)?|x(?=[mnk](?:x|\b))", line)
        names = (_name(word) for word in words if word.isidentifier())
        for _, run in itertools.groupby(names, _DIMENSIONS.__contains__):
            if (order := _order(list(run))) != sorted(order):
                raise InputError(f"{line.strip()!r} may give the dimensions' order. {_CURE}")


def _dimension_words(line: str) -> list[str]:
    """The names in a line of only dimensions and notes, or in one such as `shape (m, k, n)`."""
    line = re.sub(r"^.*\bshapes? ?[(\[](.*)[)\]]\W*$", r"\1", line)
    for pattern in (f"[{SEPARATORS}]", _TIMES, r"\s+"):
        names = list(filter(None, map(_name, re.split(pattern, line.strip().lstrip('#" ')))))
        others = [name for name in names if name not in _DIMENSIONS]
        is_known = len(names) - len(others) > 1 and all(map(_NOTE.fullmatch, others))
        if is_known and re.search("[a-wyz]", line):
            if len(_order(names)) < 2:
                raise InputError(f"The header {line.strip()!r} is not understood. {_CURE}")
            return names
    return []


def _cells(line: str) -> tuple[list[str], str]:
    """The extents in a line, and the separator between them, if it has one."""
    bare = re.sub(r"\s?([,;|])\s*", r"\1", line.replace('""', "")).strip(SEPARATORS + " \r\n")
    bare = re.sub(r'^"?[(\[](.*)[)\]]"?$', r"\1", re.sub(r"[,;|\s]#.*", "", bare))
    separators = [each for each in SEPARATORS if each in re.sub('"[^"]*"', "", bare)]
    if len(separators) > 1 or (separators and re.search(rf"\d{_TIMES}\d", bare)):
        raise InputError(f"{bare!r} mixes separators. Write numbers in plain digits.")
    if separators:
        return split_cells([bare], separators[0]), separators[0]
    return _in_one_cell(MARKUP.sub(r"\g<text>", bare.replace('"', ""))), ""


def _in_one_cell(text: str) -> list[str]:
    """`128x256`, `128 256` or `(128, 256)`. `128,256` may be one number, and is left whole."""
    if re.search(rf"\d{_TIMES}\d|\.\.", text):
        return re.split(_TIMES, text)
    if re.fullmatch(r"\d{1,3}(,[1-9]\d\d)+", text):
        raise InputError(f"{text!r} may be one number or several. Write it without commas.")
    return re.findall(r"^\d{1,3}(?:,\d{3})+$|[^\s,()\[\]]+", text) or [""]


def _extent(cell: str, separator: str, marks: Collection[str] = ()) -> str:
    """A whole number in plain digits, or a range."""
    if ".." in cell or (cell.isdecimal() and not re.fullmatch(r"0\d\d", cell)):
        return cell
    found = {mark: float(each) for mark, each in readings(cell).items() if cell[0] != "0"}
    whole = {mark: int(number) for mark, number in found.items() if number.is_integer()}
    # Only between semicolons may a comma be decimal, and between commas no point groups digits.
    if (separator != ";" and len(whole) > 1 and COMMA in cell) or separator in ("", COMMA):
        whole = {POINT: whole[POINT]} if POINT in whole else {}
    digits = {str(n) for mark, n in whole.items() if len(whole) == 1 or not marks or mark in marks}
    # A spreadsheet saves 4096 as it shows it, which may be 4.10E+03.
    shown = len(re.sub(r"e.*|\D", "", cell)) if re.search(r"[.,]\d*e", cell) else 20
    if len(digits) != 1 or len(min(digits)) > shown:
        raise InputError(f"{cell!r} is not surely an extent. Use plain digits, or # for a remark.")
    return min(digits)
