"""Where the drop-in keeps results. If the user's database fails, a temporary one takes over."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from tiletune.db.engines import Location
from tiletune.triton.notices import warn_once

# By the value of TILETUNE_DB. Each folder goes when the process ends.
_substitutes: dict[str | None, TemporaryDirectory[str]] = {}


def location() -> Location:
    """None stands for the user's."""
    folder = _substitutes.get(os.environ.get("TILETUNE_DB"))
    return Path(folder.name, "tiletune.db") if folder else None


def give_up(error: Exception) -> None:
    named = os.environ.get("TILETUNE_DB")
    warn_once(("database", named), f"{error}\nResults are kept only until this process ends.")
    if named not in _substitutes:
        _substitutes[named] = TemporaryDirectory(prefix="tiletune-", ignore_cleanup_errors=True)
