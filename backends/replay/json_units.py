"""Finds the unit of time in a JSON object, however its key is spelled and wherever it is nested."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tiletune.backends.replay.names import may_name_the_time, words_of
from tiletune.backends.replay.unit_remarks import (
    Remark,
    StatedUnit,
    agreed_unit,
    other_unit_mentioned,
    stated_units,
)
from tiletune.backends.replay.units import UNIT_WORDS, find_unit, read_unit
from tiletune.common.errors import InputError, located

_MAX_DEPTH = 6
# A path made only of these words and of unit words can only be about the kernel's time.
_ABOUT_THE_TIME = {
    *("metadata", "meta", "info", "of", "measure", "measurement", "measurements", "metrics"),
    *("time", "times", "timer", "timing", "runtime", "runtimes", "value", "objective"),
}
_ABOUT_OTHER_TIMES = {"compile", "compilation", "build", "timeout", "budget", "limit", "timestamp"}


def find_scale(
    fields: Mapping[str, Any], *, skip: Collection[str] = (), within: str = ""
) -> float | None:
    """Milliseconds per unit, if the fields state a unit. `within` is their path, for messages."""
    units = []
    for remark in _texts(fields, skip, within):
        words = set(words_of(remark.where))
        if words & _ABOUT_OTHER_TIMES:
            continue
        if not words & UNIT_WORDS:
            # One word alone, such as a country or a name, says nothing about the times.
            units += stated_units([remark] if len(remark.text.split()) > 1 else [])
        elif find_unit(remark.text) is not None or _is_about_the_time(words):
            with located(remark.where):
                units.append(StatedUnit(remark.where, remark.text, read_unit(remark.text)))
    unit = agreed_unit(units)
    return None if unit is None else float(10**unit.exponent)


def refuse_mention_of_unit(fields: Mapping[str, Any], *, skip: Collection[str] = ()) -> None:
    """Times without a unit are read as milliseconds only if nothing suggests another."""
    remarks = (
        each
        for each in _texts(fields, skip, "")
        if not _ABOUT_OTHER_TIMES.intersection(words_of(each.where))
    )
    if mention := other_unit_mentioned(remarks, 0):
        raise InputError(f'the times have no unit, and {mention}. Give it in a key "timeunit"')


def _is_about_the_time(words: set[str]) -> bool:
    return all(map(may_name_the_time, words - UNIT_WORDS - _ABOUT_THE_TIME))


def _texts(value: Any, skip: Collection[str], path: str, depth: int = 0) -> Iterator[Remark]:
    """Every string with its path, such as `metadata.units`. `skip` holds paths to leave out."""
    if isinstance(value, str) and value.strip():
        yield Remark(path, value)
    elif isinstance(value, Mapping) and depth < _MAX_DEPTH:
        for key, each in value.items():
            inner = f"{path}.{key}" if path else key
            if inner not in skip:
                yield from _texts(each, skip, inner, depth + 1)
    elif isinstance(value, list) and depth < _MAX_DEPTH:
        for each in value:
            # An item such as {"name": "energy", "unit": "J"} is known by its name.
            name = each.get("name") if isinstance(each, dict) else None
            yield from _texts(each, skip, f"{path}.{name}" if name else path, depth + 1)
