"""Finds and loads what other packages add to tiletune."""

import logging
from collections.abc import Collection, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from tiletune.common.errors import UnavailableError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

log = logging.getLogger("tiletune")


@cache
def find_entry_points(group: str, built_in: Collection[str]) -> Mapping[str, "EntryPoint"]:
    """By name, in lower case. A package cannot replace what is `built_in`."""
    # Importing this adds a tenth to the start of a child process, which seldom needs it.
    from importlib import metadata

    found: dict[str, EntryPoint] = {}
    for each in sorted(metadata.entry_points(group=group), key=lambda e: (e.name, e.value)):
        name = each.name.lower()
        if name in built_in or name in found:
            log.warning("Ignored %s: the name %r is taken in %s.", each.value, name, group)
        else:
            found[name] = each
    return found


def load_entry_point(entry_point: "EntryPoint") -> Any:
    try:
        return entry_point.load()
    # Another package's code may raise anything.
    except Exception as error:
        raise UnavailableError(
            f"The plug-in {entry_point.name!r} does not load from {entry_point.value}: {error!r}. "
            "Repair or uninstall its package."
        ) from error
