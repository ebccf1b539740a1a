"""Which token counts an entry of an engine's file serves. The engines take the nearest key."""

from collections.abc import Collection, Sequence
from itertools import pairwise

# The keys of the files that the engines ship.
USUAL_COUNTS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)
MAX_TOKENS = 2**14
# A file is written for, and tried at, every count up to this one.
LAST_COUNT = 2 * MAX_TOKENS + 1


def served_counts(tokens: int) -> range:
    """Those nearer to it than to any usual count. Beyond these, from half of it to twice it.

    A tie goes to the smaller, since that comes first in a file.
    """
    below = max((each for each in USUAL_COUNTS if each < tokens), default=0)
    above = min((each for each in USUAL_COUNTS if each > tokens), default=3 * tokens)
    first = (below + tokens) // 2 if tokens <= USUAL_COUNTS[-1] else max(below, tokens // 2)
    return range(first + 1 if below else 1, (tokens + above) // 2 + 1)


def timed_counts(tokens: int) -> tuple[int, ...]:
    """A trial runs a batch of each, which checks and times both ends of an entry's range."""
    served = served_counts(tokens)
    return served[0], tokens, tokens, served[-1]


def serving_entry(count: int, tuned: dict[int, range]) -> int | None:
    """The nearest of the tuned counts that was checked for this one."""
    able = (each for each, served in tuned.items() if count in served)
    return min(able, key=lambda each: (abs(each - count), each), default=None)


def keys_for(wanted: Sequence[object], preferred: Collection[int]) -> list[int]:
    """Keys with which the nearest one gives `wanted[count - 1]` at every count.

    They are the `preferred` ones, and a pair around each change that those would misplace.
    """
    keys = {1, *preferred}
    for count, (here, after) in enumerate(pairwise(wanted), 1):
        if here != after:
            below = max(each for each in keys if each <= count)
            above = min((each for each in keys if each > count), default=len(wanted) + count)
            is_own = all(each == after for each in wanted[count:above]) and above <= len(wanted)
            if not (is_own and (below + above) // 2 == count):
                keys |= {count, count + 1}
    return sorted(keys)
