"""The words that other tuners, and people, have for how a trial ended."""

import re
from functools import lru_cache

from tiletune.common.errors import unknown
from tiletune.spaces.outcomes import Status

T4_WORDS = {
    Status.OK: "correct",
    Status.COMPILE_FAILED: "compile",
    Status.RUNTIME_FAILED: "runtime",
    Status.TIMEOUT: "timeout",
    Status.WRONG_RESULT: "correctness",
}
# None is a config that broke a constraint: it was never tried, and is no result.
_OTHER_WORDS: dict[Status | None, str] = {
    Status.OK: "pass passed success",
    Status.COMPILE_FAILED: "CompilationFailedConfig CompilationFailed compile_error",
    Status.RUNTIME_FAILED: "RuntimeFailedConfig ErrorConfig ComputationFailed DeviceLimitsExceeded "
    "runtime_error fail failed error crash crashed",
    Status.TIMEOUT: "timed_out",
    Status.WRONG_RESULT: "ValidationFailed wrong incorrect mismatch",
    None: "InvalidConfig constraints",
}


@lru_cache(maxsize=256)
def _spelled(word: str) -> str:
    return re.sub(r"[\s_-]", "", word).lower()


_STATUSES: dict[str, Status | None] = {
    **{_spelled(status): status for status in Status},
    **{word: status for status, word in T4_WORDS.items()},
    **{_spelled(w): status for status, words in _OTHER_WORDS.items() for w in words.split()},
}


def is_status(word: object) -> bool:
    return isinstance(word, str) and not word[:1].isdigit() and _spelled(word) in _STATUSES


def read_status(word: object) -> Status | None:
    if not is_status(word):
        raise unknown("status", word, Status)
    return _STATUSES[_spelled(str(word))]
