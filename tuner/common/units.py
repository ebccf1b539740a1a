"""Units of time, and the names of columns and measurements that hold a time."""

import re
from functools import lru_cache

from tiletune.common.errors import InputError

# A unit is its power of ten in milliseconds. "miliseconds" is Kernel Tuner's spelling.
_SPELLINGS = {
    3: "s sec secs second seconds",
    0: "ms msec msecs millis millisec millisecond milliseconds miliseconds",
    -3: "us \u03bcs usec usecs \u03bcsec micros microsec microsecond microseconds",
    -6: "ns nsec nsecs nanos nanosec nanosecond nanoseconds",
}
_EXPONENTS = {word: exponent for exponent, words in _SPELLINGS.items() for word in words.split()}
_OTHER_WORDS = "|".join(word for word, exponent in _EXPONENTS.items() if exponent and word != "s")
# A word that casts doubt on milliseconds. The s of GB/s, tile_s, it's and kernel(s) is none.
OTHER_UNIT = re.compile(
    rf"(?i)(?<![^\W\d_])({_OTHER_WORDS}|(mi[ck]ro|nano)se[ckg][ou]n\w+|cycles|ticks"
    r"|(?<![/_'\u2019])(?<!\w\()s)(?![\w-])"
)
# A number before the last word scales it, as in `time (10^-6 s)`.
_SCALED = re.compile(r"(?i)(?<![a-wyz\d])[\d\u00b3\u2070-\u2079]+[ x*\u00d7]{0,3}[^\W\d_]+\W*$")
_TIME = {"time", "runtime", "duration", "latency", "elapsed", "walltime"}
RARE_WORDS = {"clock", "wallclock", "cpu", "host", "cuda", "event", "timing", "p50", "per", "op"}
RARE_WORDS |= {"iter", "iteration", "call", "launch"}
_QUALIFIERS = {
    *("kernel", "gpu", "device", "exec", "execution", "run", "total", "wall", "real", "measured"),
    *("mean", "median", "avg", "average", "best", "min", "t", *RARE_WORDS),
}
# These name a statistic of the samples, or a time to compare against.
_STATISTIC = re.compile(
    r"std|stdev|stddev|sd|sem|var|iqr|mad|ci\d*|err|error|jitter|max|worst|[pq]\d+"
    r"|baseline|base|ref|reference|default|cublas|cudnn|torch|eager"
)


def find_unit(word: str) -> int | None:
    """The unit's power of ten in milliseconds, or None if the word is no unit of time."""
    # Case folding also turns the micro sign into the Greek letter.
    return _EXPONENTS.get(word.strip().strip("()[]").casefold())


def read_unit(word: str) -> int:
    if (exponent := find_unit(word)) is None:
        raise InputError(f"{word!r} is no unit of time. Use s, ms, us or ns.")
    return exponent


def words_of(name: str) -> list[str]:
    """`kernelTimeUs` and `Kernel time in us` both give kernel, time and us."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?i:(?<=\btime)(?=[mun]s\b))", " ", name)
    return [word for word in re.findall(r"[^\W_]+", spaced.casefold()) if word != "in"]


def split_name(name: str) -> tuple[set[str], int | None]:
    """The words other than the unit, and the unit. `us/iter` has one, and `ns_tile` has none."""
    words = words_of(name)
    for word in (e for e in reversed(words) if e in _EXPONENTS and not _SCALED.search(name)):
        others = set(words) - {word}
        is_timing = all(map(_STATISTIC.fullmatch, others - _TIME - _QUALIFIERS))
        if word == words[-1] or (is_timing and word != "s"):
            return others, _EXPONENTS[word]
    return set(words), None


@lru_cache(maxsize=256)
def names_a_time(name: str, *, or_statistic: bool = False) -> bool:
    """True of `time`, `median ms` and `us/iter`, and never of a setting such as `sleep_ns`."""
    words, unit = split_name(name[:100])
    is_time = bool(words & _TIME) or (unit is not None and len(name) > 1)
    others = words - _TIME - _QUALIFIERS
    return is_time and all(or_statistic and _STATISTIC.fullmatch(word) for word in others)
