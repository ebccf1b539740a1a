"""Numbers as people and spreadsheets write them: `1,234.5`, `1.234,5` or `1 234,5`."""

import re
from collections.abc import Iterable

POINT, COMMA = ".", ","
# Spaces of several widths, and the apostrophes of Swiss spreadsheets.
_NEUTRAL_GROUPING = " \u00a0\u2009\u202f'\u2019"


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    # The groups of two are India's.
    grouped = rf"[1-9]\d{{0,2}}([{grouping}])(?:\d{{3}}\2)*\d{{3}}"
    if COMMA in grouping:
        grouped += r"|[1-9]\d?(?:,\d\d)+,\d{3}"
    whole, fraction = rf"([+-]?(?:{grouped}|\d*))", rf"(?:[{decimal}](\d*))?"
    return re.compile(rf"(?=[+-]?[{decimal}]?\d){whole}{fraction}([eE][+-]?\d+)?", re.ASCII)


# Most numbers are like this, and need no closer look.
_PLAINLY_DECIMAL = re.compile(r"\d+\.(?!\d{3}$)\d+", re.ASCII)
_PATTERNS = {
    POINT: _pattern(POINT, COMMA + _NEUTRAL_GROUPING),
    COMMA: _pattern(COMMA, POINT + _NEUTRAL_GROUPING),
}


def readings(text: str) -> dict[str, str]:
    """The number in Python's spelling, under each decimal mark with which the text is one."""
    if _PLAINLY_DECIMAL.fullmatch(text):
        return {POINT: text}
    found = {}
    for mark, pattern in _PATTERNS.items():
        if match := pattern.fullmatch(text.strip()):
            whole, grouping, fraction, exponent = match.groups()
            digits = whole.replace(grouping or COMMA, "")
            found[mark] = digits + ("" if fraction is None else f".{fraction}") + (exponent or "")
    # Nobody groups the digits of a number that has an exponent.
    if len(set(found.values())) > 1 and "e" in text.lower():
        return {mark: number for mark, number in found.items() if mark in text}
    return found


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The marks that some number proves: `987.5` and `1,234,567` prove the point, `1,234` none."""
    marks: set[str] = set()
    for text in texts:
        if len(found := readings(text)) == 1:
            marks |= found.keys()
    return marks
