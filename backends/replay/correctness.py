"""Recognises the outcome of a correctness check, such as a column `allclose` that holds False."""

import re
from functools import lru_cache

from tiletune.backends.replay.statuses import is_status, read_status
from tiletune.common.errors import InputError
from tiletune.common.spreadsheet import MISSING, read_cell
from tiletune.common.units import words_of

_PASS = re.compile(r"(?i)ok|pass(ed)?|correct|match|success|[\u2713\u2714\u2705]|:\w+_check_mark:")
_FAIL = re.compile(r"(?i)fail(ed)?|wrong|incorrect|mismatch|[\u2717\u2718\u274c]|:x:")
# Spreadsheets translate TRUE and FALSE, and their users yes and no.
_TRUE = re.compile(r"(?i)true|yes|wahr|vrai|verdadero|vero|waar|ja|oui|s[\u00ed\u00ec]")
_FALSE = re.compile(r"(?i)false|no|falsch|faux|falso|onwaar|nein|non|nee")
_SURE_NAMES = {"correct", "correctness", "verified", "validated", "passed", "allclose", "matches"}
# These may also name a setting, as `pass` and `check` do.
_OTHER_NAMES = re.compile(
    "ok|pass|valid|success(ful)?|match(ed)?|(is)?close|equals?|same|accurate|check(ed)?"
    "|verification|validation|tolerance"
)
_FAILURES = re.compile("fail(ed|ures)?|wrong|incorrect|invalid|mismatch(es)?|errors|nans?|diverged")
_FILLER = re.compile(
    "is|has|all|as|to|with|within|vs|num|n|count|tests?|outputs?|results?|answer|numerics|accuracy"
    "|ref|reference|golden|expected|baseline|cpu|torch|np|numpy"
)
_FAILURE = re.compile(
    r"(?i)(?<!no )(?<!not )\b(fail(s|ed|ure)?|wrong|incorrect|invalid|mismatch|crash(es|ed)?|error"
    r"|timeout|timed out)\b"
)


@lru_cache(maxsize=4096)
def passes_check(name: str, text: str) -> bool | None:
    """None unless the name is like `allclose`, `Valid?` or `has_nan`, and the text an outcome."""
    words = {word for word in words_of(name) if not _FILLER.fullmatch(word)}
    failures = set(filter(_FAILURES.fullmatch, words))
    is_named = words & _SURE_NAMES or all(map(_OTHER_NAMES.fullmatch, words))
    if not words or not (failures == words if failures else is_named):
        return None
    if _PASS.fullmatch(text) or _FAIL.fullmatch(text):
        return bool(_PASS.fullmatch(text))
    counts_failures = bool(failures) or "not" in words
    if counts_failures and re.fullmatch(r"\d*", text):
        return not text.strip("0")
    if _TRUE.fullmatch(text) or text.lower() in ("1", "1.0", "t", "y"):
        return not counts_failures
    is_false = _FALSE.fullmatch(text) or text.lower() in ("0", "0.0", "f", "n")
    return counts_failures if is_false else None


def is_check_column(heading: str, cells: set[str], *, is_after_time: bool) -> bool:
    """Pass and fail make one under any heading, and so does a check's name over any words."""
    outcomes = {passes_check(heading, cell) for cell in cells}
    is_sure = bool(cells) and "_".join(words_of(heading)).removeprefix("is_") in _SURE_NAMES
    has_numbers = any(cell[0].isdigit() and passes_check(heading, cell) is None for cell in cells)
    if cells <= {"0", "1"} and outcomes == {False} and not is_sure:
        raise InputError(f"{heading} fails every row. Name it correct, or config.{heading}.")
    has_both = any(map(_PASS.fullmatch, cells)) and any(map(_FAIL.fullmatch, cells))
    is_named = is_after_time and bool(cells and passes_check(heading, "yes"))
    return is_sure or (not has_numbers and (has_both or is_named or bool(outcomes - {None})))


def approves(cell: str) -> bool:
    return bool(_TRUE.fullmatch(cell) or _PASS.fullmatch(cell))


def refuse_failure_in(heading: str, cell: str, others_approve: bool, has_status: bool) -> None:
    """A row that failed must not become the best because its note was not read."""
    name, is_word = heading.lower(), isinstance(read_cell(cell), str)
    is_remark = is_word and cell.lower() not in (*MISSING, "no") and not approves(cell)
    is_message = is_remark and ("err" in name or others_approve)
    is_flag = name in ("error", "failed", "wrong") and cell.lower() in ("1", "true")
    is_code = name in ("rc", "ret", "exit") and cell.lower() not in (*MISSING, "0", "0.0")
    is_failure = _FAILURE.search(cell) or (is_status(cell) and read_status(cell) != "ok")
    is_false = others_approve and _FALSE.fullmatch(cell)
    if is_false or (not has_status and (is_message or is_flag or is_code or is_failure)):
        raise InputError(
            f"{heading} is {cell[:80]!r}, which may mean that the config failed. If so, write "
            "failed as its time, or name a column of true and false correct. If not, name the "
            "column config.NAME, or remove it."
        )
