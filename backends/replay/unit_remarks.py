"""Finds the unit of time in a file's free text: its title, comments, footer or metadata."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from tiletune.backends.replay.units import find_unit, read_unit
from tiletune.common.errors import InputError, located

_SUBJECT = re.compile(
    r"all|(run)?times?|timings?|latency|latencies|durations?|values?|results?|measurements?"
    r"|numbers?|(time)?units?|uom"
)
_FILLER = re.compile(
    r"note|nb|the|kernel|gpu|execution|is|are|were|given|measured|reported|shown|expressed|in|of"
    r"|above|below|here"
)
_UNSUPPORTED_UNIT = re.compile(r"cycles|clocks|ticks|minutes|hours|ps|picoseconds")
_CLAUSE_END = re.compile(r"[,;()]|\. | - ")
# Leaves out the s of GB/s, it's and kernel(s).
_WORD = re.compile(r"(?<![^\W_]|[/'\u2019])(?!(?<=\w\()s\))[^\W\d_]+(?![^\W_])")
# These are also everyday words, so they count as units only in a text about times.
_EVERYDAY_WORDS = ("us", "s", "second")
_ABOUT_TIMES = re.compile(r"tim(e|ing)|unit|latenc|duration|(\bin |[(\[])(us|s)\b|^\W*\w+\W*$")


@dataclass(frozen=True)
class Remark:
    """A piece of free text. `where` is its line or its key, for messages."""

    where: str
    text: str


@dataclass(frozen=True)
class StatedUnit:
    """`exponent` is the unit's power of ten in milliseconds."""

    where: str
    word: str
    exponent: int


def states_only_a_unit(text: str) -> bool:
    """Whether the text is no more than a statement such as `All times are in us.`"""
    return bool(_unit_word(text, needs_subject=False))


def _unit_word(text: str, *, needs_subject: bool) -> str | None:
    *words, last = re.findall(r"[^\W_]+", text.casefold()) or [""]
    if find_unit(last) is None and not _UNSUPPORTED_UNIT.fullmatch(last):
        return None
    others = [word for word in words if not _SUBJECT.fullmatch(word)]
    lacks_subject = needs_subject and len(others) == len(words)
    return last if all(map(_FILLER.fullmatch, others)) and not lacks_subject else None


def stated_units(remarks: Iterable[Remark]) -> list[StatedUnit]:
    """The units of statements such as `times in us` and `unit: ns`, which leave no doubt."""
    found = []
    for remark in remarks:
        clauses = (_unit_word(each, needs_subject=True) for each in _CLAUSE_END.split(remark.text))
        for word in filter(None, (_unit_word(remark.text, needs_subject=False), *clauses)):
            with located(remark.where):
                found.append(StatedUnit(remark.where, word, read_unit(word)))
    return found


def agreed_unit(units: Iterable[StatedUnit]) -> StatedUnit | None:
    """The first of the units. Raises InputError if another differs from it."""
    first = None
    for each in units:
        first = first or each
        if each.exponent != first.exponent:
            raise InputError(
                f"{each.where} gives the unit {each.word!r}, and {first.where} gives "
                f"{first.word!r}. Remove the one that is wrong"
            )
    return first


def other_unit_mentioned(
    remarks: Iterable[Remark], exponent: int, *, counts_quantities: bool = False
) -> str | None:
    """Describes the first mention of a unit other than this one, for a message.

    A quantity such as `took 30 seconds` is a mention only if `counts_quantities` is set.
    """
    for remark in remarks:
        is_about_times = bool(_ABOUT_TIMES.search(remark.text.lower()))
        for match in _WORD.finditer(remark.text):
            word = match[0]
            if find_unit(word) in (None, exponent):
                continue
            if re.search(r"\d ?$", remark.text[max(match.start() - 2, 0) : match.start()]):
                counts = counts_quantities and word != "s"
            else:
                counts = is_about_times or word.lower() not in _EVERYDAY_WORDS
            if counts:
                return f"{remark.where} mentions {word!r}"
    return None
