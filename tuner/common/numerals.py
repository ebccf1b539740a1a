"""Numbers as people and spreadsheets write them: `1,234.5`, `1.234,5`, `1 234,5` or `1.5 ms`."""

import re
from collections.abc import Iterable

POINT, COMMA = ".", ","
# Both marks allow spaces of several widths between groups, and Swiss spreadsheets' apostrophes.
_GROUPS = r"[1-9]\d{0,2}([%s \u00a0\u2009\u202f'\u2019])(?:\d{3}\2)*\d{3}"
_WHOLE = {POINT: _GROUPS % COMMA + r"|[1-9]\d?(?:,\d\d)+,\d{3}", COMMA: _GROUPS % POINT}
_PATTERNS = {
    m: re.compile(rf"(?a)(?=[+-]?[{m}]?\d)([+-]?(?:{whole}|\d*))([{m}]\d*)?([eE][+-]?\d+)?")
    for m, whole in _WHOLE.items()
}
# Most numbers are like this, and need no closer look.
_PLAINLY_DECIMAL = re.compile(r"\d+\.(?!\d{3}$)\d+", re.ASCII)


def readings(text: str) -> dict[str, str]:
    """The number in Python's spelling, under each decimal mark with which the text is one."""
    if _PLAINLY_DECIMAL.fullmatch(text):
        return {POINT: text}
    found = {}
    for mark, pattern in _PATTERNS.items():
        if match := pattern.fullmatch(text.strip()):
            whole, grouping, fraction, exponent = match.groups("")
            # Nobody groups the digits of a number that has an exponent.
            if not (grouping and exponent):
                found[mark] = re.sub(r"[^\d+-]", "", whole) + fraction.replace(mark, ".") + exponent
    return found


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The marks that some number proves: `987.5` and `1,234,567` prove the point, `1,234` none."""
    found = (readings(split_unit(text)[0]) for text in texts)
    return {mark for marks in found if len(marks) == 1 for mark in marks}


def split_unit(cell: str) -> tuple[str, str]:
    match = re.fullmatch(r"'?(.*[\d.,])\s*([^\W\d]+|%)", cell)
    return (match[1], match[2]) if match else (cell.removeprefix("'"), "")


def without_unit(cell: str, heading: str) -> str:
    """Only a unit that the heading names is dropped, since another may be a factor, as in 4K."""
    number, unit = split_unit(cell)
    is_named = unit and unit in re.split(r"[\W_]", heading)[1:] and not cell.startswith("'")
    return number if is_named else cell.removeprefix("'")
