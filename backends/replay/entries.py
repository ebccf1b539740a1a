"""What the readers of JSON results share: entries that fail by name, and a file's objective."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from tiletune.backends.replay.correctness import passes_check
from tiletune.common.errors import InputError
from tiletune.spaces.objective import TIME_METRIC

log = logging.getLogger("tiletune")

Read = TypeVar("Read")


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


def fails_a_check(fields: Mapping[str, object]) -> bool:
    """Whether a result has a field such as `"allclose": false`."""
    return any(passes_check(name, str(v)[:20].strip()) is False for name, v in fields.items())


def first_objective(names: Sequence[str], path: Path) -> str:
    """A file that was tuned for several objectives at once is ranked by the first."""
    if len(names) > 1:
        log.info("%s has the objectives %s. The first is its own here.", path, ", ".join(names))
    return names[0] if names else TIME_METRIC
