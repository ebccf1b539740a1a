"""What the readers of JSON results share: entries that fail by name, and a file's objective."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from pydantic import ValidationError

from tiletune.backends.replay.names import names_a_time
from tiletune.backends.replay.recording import Row
from tiletune.common.errors import InputError
from tiletune.spaces.config import format_config

Read = TypeVar("Read")

_MORE_IS_BETTER = re.compile(r"flop|/s|throughput|bandwidth|speed|fitness", re.IGNORECASE)
_LESS_IS_BETTER = re.compile(r"energy|power|cost|loss|time|duration", re.IGNORECASE)


def cause_of(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")
    return str(error).rstrip(".")


def read_entries(
    entries: Iterable[tuple[str, Any]], read: Callable[[Any], Read | None]
) -> list[Read]:
    """Each entry comes with its label. `read` gives None for a config that was never tried."""
    found = []
    for label, entry in entries:
        try:
            found.append(read(entry))
        except (InputError, ValidationError) as error:
            raise InputError(f"{label}: {cause_of(error)}") from None
    return [each for each in found if each is not None]


def require_time_agrees(objective: str, scored: Sequence[tuple[Row, Any]]) -> None:
    """The fastest config is called the best, so it must be the best by the file's objective too."""
    passed = [(row.time_ms, row, score) for row, score in scored if row.time_ms]
    if names_a_time(objective) or not passed:
        return
    _, fastest, its_score = min(passed, key=lambda each: each[0])
    scores = [score for _, _, score in passed if isinstance(score, int | float)]
    if len(scores) < len(passed):
        reason = "which some results lack"
    elif _MORE_IS_BETTER.search(objective) or _LESS_IS_BETTER.search(objective):
        if its_score == (max if _MORE_IS_BETTER.search(objective) else min)(scores):
            return
        reason = f"by which the fastest config, {format_config(fastest.config)}, is not the best"
    else:
        reason = "and it does not say whether more or less is better"
    raise InputError(
        f"its objective is {objective!r}, {reason}. tiletune ranks by time only: to import the "
        "times, change the file's objective to 'time'"
    )
