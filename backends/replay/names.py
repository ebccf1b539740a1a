"""Tells from the name of a column or a measurement whether it holds a time, and in which unit."""

import re
from functools import lru_cache

from tiletune.backends.replay.units import SECONDS, find_unit

# Marks a parameter whose name could be taken for something else.
PARAMETER_PREFIX = "config."

_TIME_WORDS = {"time", "runtime", "duration", "latency", "elapsed", "walltime"}
_QUALIFIERS = {
    *("kernel", "gpu", "device", "exec", "execution", "run", "total", "wall", "real", "measured"),
    *("mean", "median", "avg", "average", "best", "min", "t"),
}
# A name with one of these is the kernel's time only if the file has no better candidate.
_WEAK_QUALIFIERS = {
    *("clock", "wallclock", "cpu", "host", "cuda", "event", "timing", "p50"),
    *("per", "iter", "iteration", "call", "launch", "op"),
}
# With a unit of time, these name a statistic of the samples, or a time to compare against.
_OTHER_TIMES = re.compile(
    r"std|stdev|stddev|sd|sem|var|iqr|mad|ci\d*|err|error|jitter|max|worst|[pq]\d+"
    r"|baseline|base|ref|reference|default|cublas|cudnn|torch|eager"
)


def words_of(name: str) -> list[str]:
    """`kernelTimeUs` and `Kernel time in us` both give kernel, time and us."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    spaced = re.sub(r"(?i)\btime(?=[mun]s\b)", "time ", spaced)
    return [word for word in re.findall(r"[^\W_]+", spaced.casefold()) if word != "in"]


def split_name(name: str) -> tuple[set[str], int | None]:
    """The words other than the unit, and the unit as a power of ten in milliseconds."""
    words = words_of(name)
    if words and (unit := find_unit(words[-1])) is not None:
        return set(words[:-1]), unit
    # A unit comes earlier only beside words about timing, as in `us/iter`. `ns_tile` has none.
    for word in words:
        others = set(words) - {word}
        is_about_timing = all(map(_is_about_timing, others))
        if len(word) > 1 and is_about_timing and (unit := find_unit(word)) is not None:
            return others, unit
    return set(words), None


def _is_about_timing(word: str) -> bool:
    is_qualifier = word in _QUALIFIERS or word in _WEAK_QUALIFIERS
    return is_qualifier or word in _TIME_WORDS or bool(_OTHER_TIMES.fullmatch(word))


def unit_in_name(name: str) -> int | None:
    return split_name(name)[1]


@lru_cache(maxsize=256)
def may_name_the_time(name: str) -> bool:
    """Also true of less usual names, such as `wall clock (us)`, `cpu_time` and `us/iter`."""
    if name.startswith(PARAMETER_PREFIX) or len(name) > 60:
        return False
    words, unit = split_name(name)
    if not words:
        return unit is not None and len(name) > 1
    is_time = unit is not None or bool(words & _TIME_WORDS)
    return is_time and words <= _TIME_WORDS | _QUALIFIERS | _WEAK_QUALIFIERS


@lru_cache(maxsize=256)
def names_a_time(name: str) -> bool:
    """True of the usual names, such as `time`, `Time (us)`, `runtime_ns` and `median ms`."""
    if not may_name_the_time(name):
        return False
    words, unit = split_name(name)
    ends_in_unit = find_unit(words_of(name)[-1]) is not None
    return not words & _WEAK_QUALIFIERS and (unit is None or ends_in_unit)


def names_a_measured_time(name: str) -> bool:
    """True of `min_us`, `std_ms` and `baseline (s)`, but not of a setting such as `sleep_ns`."""
    words, unit = split_name(name)
    if unit is None or not words:
        return False
    if unit == SECONDS and not words & _TIME_WORDS and re.search(r"(/|per.)s", name.lower()):
        return False
    return all(map(_is_about_timing, words))
