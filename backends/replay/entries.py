"""What the readers of JSON results share: entries that fail by name, and a file's objective."""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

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


def first_objective(names: Sequence[str], path: Path) -> str:
    """A file that was tuned for several objectives at once is ranked by the first."""
    if len(names) > 1:
        log.info("%s has the objectives %s. The first is its own here.", path, ", ".join(names))
    return names[0] if names else TIME_METRIC
