"""The errors that tiletune raises on purpose."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import ParamSpec, TypeVar

from tiletune.common.passwords import without_passwords

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class TiletuneError(Exception):
    """A failure whose message is all that the user needs.

    Messages repeat what the user gave, which may be a database's URL in the wrong place.
    """

    def __init__(self, *args: object) -> None:
        super().__init__(*(without_passwords(e) if isinstance(e, str) else e for e in args))


class InputError(TiletuneError, ValueError):
    """An argument or a file is wrong."""


class BaselineError(InputError):
    """With no reference, the default config gives the answer, and it fails. `cause` says how."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.args = (
            "With no reference, the default config's output is the right answer, but the default "
            f"fails. Give a reference, or another default.\n{cause}",
        )

    def __reduce__(self) -> tuple[type["BaselineError"], tuple[str]]:
        return BaselineError, (self.cause,)


class UnavailableError(TiletuneError):
    """A driver, device or package is missing. The message gives the cure."""


class MachineError(UnavailableError):
    """The device is busy or lost, or memory or disk ran out. No candidate is to blame.

    The work is tried again in a new process, and nothing is stored against the config.
    """


class StorageError(TiletuneError):
    """The database or a file cannot be read or written."""


class NoResultError(TiletuneError):
    """The request was valid, and nothing satisfies it."""


@contextmanager
def located(where: str) -> Iterator[None]:
    """Starts the message of an InputError with the file or the key that it is about."""
    try:
        yield
    except InputError as error:
        if where and not str(error).startswith(where):
            error.args = (without_passwords(f"{where}: {error}"),)
        raise


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones, with the likely spelling."""
    names = [str(each) for each in known]
    close = get_close_matches(str(name).lower(), names, n=1)
    suggestion = f" Did you mean {close[0]!r}?" if close else ""
    choices = f"Choose from: {', '.join(names)}." if names else "None is accepted here."
    return InputError(f"Unknown {kind} {name!r}.{suggestion} {choices}")


def choose(kind: str, name: object, known: Iterable[str]) -> str:
    """The known name that the user meant, whatever its letter case."""
    names = list(known)
    for candidate in names:
        if candidate.lower() == str(name).strip().lower():
            return candidate
    raise unknown(kind, name, names)


def suggests_keywords(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Makes a misspelt keyword an InputError with the likely spelling, and not a TypeError."""
    known = inspect.signature(function).parameters

    @functools.wraps(function)
    def checked(*positional: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        for name in keywords.keys() - known.keys():
            raise unknown("setting", name, known)
        return function(*positional, **keywords)

    return checked
