"""The words that other tuners have for how a trial ended."""

from tiletune.spaces.errors import unknown
from tiletune.spaces.outcomes import Status

T4_WORDS = {
    Status.OK: "correct",
    Status.COMPILE_FAILED: "compile",
    Status.RUNTIME_FAILED: "runtime",
    Status.TIMEOUT: "timeout",
    Status.WRONG_RESULT: "correctness",
}
# None is a config that broke a constraint: it was never tried, and is no result.
_STATUSES: dict[str, Status | None] = {
    **{status.value: status for status in Status},
    **{word: status for status, word in T4_WORDS.items()},
    "compilationfailedconfig": Status.COMPILE_FAILED,
    "runtimefailedconfig": Status.RUNTIME_FAILED,
    "errorconfig": Status.RUNTIME_FAILED,
    "invalidconfig": None,
    "constraints": None,
}


def is_status(word: object) -> bool:
    return str(word).strip().lower() in _STATUSES


def read_status(word: object) -> Status | None:
    if not is_status(word):
        raise unknown("status", word, Status)
    return _STATUSES[str(word).strip().lower()]
