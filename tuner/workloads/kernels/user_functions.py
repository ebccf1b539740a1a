"""Loads a function that a job file names as FILE.py:FUNCTION."""

import runpy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from tiletune.common.errors import InputError, located, unknown


@contextmanager
def reported(given: str, key: str) -> Iterator[None]:
    with located(key):
        try:
            yield
        except InputError:
            raise
        # The user's own code may raise anything.
        except Exception as error:
            raise InputError(f"{given} failed: {type(error).__name__}: {error}") from error


def load_function(folder: Path, given: str, key: str) -> Callable[..., Any]:
    file, _, name = given.rpartition(":")
    with reported(given, key):
        if not file or not (folder / file).is_file():
            raise InputError(
                f"Expected FILE.py:FUNCTION, of a file that exists, and got {given!r}."
            )
        found = runpy.run_path(str(folder / file))
        if not callable(found.get(name)):
            raise unknown("function", name, (n for n, v in found.items() if callable(v)))
        return cast(Callable[..., Any], found[name])
