"""Finds and loads what other packages add to tiletune."""

import logging
from collections.abc import Collection, Mapping
from functools import cache
from importlib import metadata
from typing import Any

from tiletune.common.errors import UnavailableError

log = logging.getLogger("tiletune")


@cache
def find_entry_points(group: str, built_in: Collection[str]) -> Mapping[str, metadata.EntryPoint]:
    """By name, in lower case. A package cannot replace what is `built_in`."""
    found: dict[str, metadata.EntryPoint] = {}
    for each in sorted(metadata.entry_points(group=group), key=lambda e: (e.name, e.value)):
        name = each.name.lower()
        if name in built_in or name in found:
            log.warning("Ignored %s: the name %r is taken in %s.", each.value, name, group)
        else:
            found[name] = each
    return found


def load_entry_point(entry_point: metadata.EntryPoint) -> Any:
    try:
        return entry_point.load()
    # Another package's code may raise anything.
    except Exception as error:
        raise UnavailableError(
            f"The plug-in {entry_point.name!r} does not load from {entry_point.value}: {error!r}. "
            "Repair or uninstall its package."
        ) from error
