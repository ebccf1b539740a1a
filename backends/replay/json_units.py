"""Finds the unit of time in a JSON object, however its key is spelled and wherever it is nested."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tiletune.common.errors import InputError, located
from tiletune.common.units import OTHER_UNIT, find_unit, names_a_time, read_unit, words_of

_MAX_DEPTH = 6
_UNIT_WORDS = {"unit", "units", "uom", "timeunit", "timeunits"}
# A path made only of these words and of unit words can only be about the kernel's time.
_ABOUT_THE_TIME = {
    *("metadata", "meta", "info", "of", "measure", "measurement", "measurements", "metrics"),
    *("time", "times", "timer", "timing", "runtime", "runtimes", "value", "objective"),
}
_ABOUT_OTHER_TIMES = {"compile", "compilation", "build", "timeout", "budget", "limit", "timestamp"}


def find_scale(fields: Mapping[str, Any], skip: Collection[str] = ()) -> float | None:
    """Milliseconds per unit, if a key gives the unit. `skip` holds paths to leave out."""
    found = {}
    for path, text in _texts(fields, skip):
        words = set(words_of(path))
        is_about_the_time = all(map(names_a_time, words - _UNIT_WORDS - _ABOUT_THE_TIME))
        if words & _UNIT_WORDS and (find_unit(text) is not None or is_about_the_time):
            with located(path):
                found[read_unit(text)] = f"{path} gives the unit {text!r}"
    if len(found) > 1:
        raise InputError(f"{', and '.join(found.values())}. Remove the one that is wrong")
    return float(10 ** min(found)) if found else None


def assume_milliseconds(fields: Mapping[str, Any], skip: Collection[str] = ()) -> float:
    """The scale of times without a unit. Free text casts doubt on it, and gives no other."""
    for path, text in _texts(fields, skip):
        if word := OTHER_UNIT.search(text):
            raise InputError(
                f"the times have no unit, and {path} mentions {word[0]!r}. Give the unit in a key "
                '"timeunit"'
            )
    return 1.0


def _texts(
    value: Any, skip: Collection[str], path: str = "", depth: int = 0
) -> Iterator[tuple[str, str]]:
    """Every string that may be about the kernel's time, with its path, such as `metadata.units`."""
    if isinstance(value, str):
        if value.strip() and not _ABOUT_OTHER_TIMES.intersection(words_of(path)):
            yield path, value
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
