"""Reads the -D and -U flags of a kernel."""

import re
from collections.abc import Iterator, Sequence

from tiletune.backends.interface import Program
from tiletune.common.errors import InputError

_LONG_NAMES = {"--define-macro": "-D", "--undefine-macro": "-U"}
_MACRO_FLAG = re.compile(r"(-D|-U|--define-macro|--undefine-macro)=?(.+)", re.DOTALL)
# As in nvcc, a comma does not end an item if it is in double quotes or after a backslash.
_LIST_ITEM = re.compile(r'(?:"(?:\\.|[^"\\])*"|\\,|[^,])+')
_DEFINITION = re.compile(r"[A-Za-z_]\w*(\([^()]*\))?(=.*)?", re.DOTALL)
_ESCAPED_COMMA = re.compile(r'("(?:\\.|[^"\\])*")|\\,')


def split_macro_lists(flags: Sequence[str]) -> list[str]:
    """Turns nvcc's `-DA=1,B=2` into `-DA=1 -DB=2`. Other flags are returned as they are."""
    return [each for flag in _with_values(flags) for each in _split(flag)]


def has_macro_lists(flags: Sequence[str]) -> bool:
    return any(_split(flag) != [flag] for flag in _with_values(flags))


def _with_values(flags: Sequence[str]) -> Iterator[str]:
    """Joins a -D or -U flag with a value that is given as the next word."""
    words = iter(flags)
    for word in words:
        short = _LONG_NAMES.get(word, word)
        yield short + next(words, "") if short in ("-D", "-U") else word


def _split(flag: str) -> list[str]:
    found = _MACRO_FLAG.fullmatch(flag)
    if not found or "," not in flag:
        return [flag]
    listed = _LIST_ITEM.findall(found[2])
    items = [_ESCAPED_COMMA.sub(lambda match: match[1] or ",", each) for each in listed]
    # nvcc fails on `-DSHAPE=4,8`, so it can only be meant as one macro.
    if not all(map(_DEFINITION.fullmatch, items)):
        return [flag]
    return [_LONG_NAMES.get(found[1], found[1]) + each for each in items]


def flags_by_macro(flags: Sequence[str]) -> dict[str, str]:
    """The flag that defines or undefines each macro."""
    found = filter(None, map(_MACRO_FLAG.fullmatch, _with_values(flags)))
    return {re.split(r"\W", each[2])[0]: each[0] for each in found}


def refuse_flags_for_parameters(flags: Sequence[str], program: Program) -> None:
    """A parameter's #define would replace the flag's, with no more than a warning in the log."""
    for name, flag in flags_by_macro(flags).items():
        if any(each.name == name for each in program.space.parameters):
            raise InputError(
                f"The flag {flag} sets {name}, which is a tunable parameter. Remove the flag. To "
                f"fix {name}, give the parameter just that one value."
            )
