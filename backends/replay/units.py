"""Units of time, as files spell them."""

from tiletune.common.errors import InputError

# A unit is its power of ten in milliseconds. "miliseconds" is Kernel Tuner's spelling.
_SPELLINGS = {
    3: "s sec secs second seconds",
    0: "ms msec msecs millis millisec millisecond milliseconds miliseconds",
    -3: "us \u03bcs usec usecs \u03bcsec micros microsec microsecond microseconds",
    -6: "ns nsec nsecs nanos nanosec nanosecond nanoseconds",
}
SECONDS = 3
# A heading or a key with one of these words gives a unit.
UNIT_WORDS = frozenset(("unit", "units", "uom", "timeunit", "timeunits"))
_EXPONENTS = {word: exponent for exponent, words in _SPELLINGS.items() for word in words.split()}


def find_unit(word: str) -> int | None:
    """The unit's power of ten in milliseconds, or None if the word is no unit of time."""
    # Case folding also turns the micro sign into the Greek letter.
    return _EXPONENTS.get(word.strip().strip("()[]").casefold())


def read_unit(word: str) -> int:
    if (exponent := find_unit(word)) is None:
        raise InputError(f"{word!r} is no unit of time. Use s, ms, us or ns")
    return exponent


def milliseconds_in(word: str) -> float:
    return float(10 ** read_unit(word))
