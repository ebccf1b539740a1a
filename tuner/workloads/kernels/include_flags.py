"""Takes the flags that name folders of headers out of a kernel's compiler flags."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tiletune.common.errors import InputError

_FOLDER = re.compile(r"(?:-I|-isystem|-iquote|--include-path|--system-include)=?(.*)", re.DOTALL)
_PRE_INCLUDE = re.compile(r"(?:-include|--pre-include)(?:=(.*))?", re.DOTALL)


@dataclass
class SplitFlags:
    """`others` are for the compiler. `pre_includes` are read before the source."""

    others: list[str] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    pre_includes: list[str] = field(default_factory=list)

    @property
    def macros(self) -> list[tuple[str, str]]:
        found = (re.fullmatch(r"(?:-D|--define-macro=)?(\w+)(.*)", each) for each in self.others)
        return [(each[1], each[2]) for each in found if each]


def split_flags(flags: Iterable[str]) -> SplitFlags:
    try:
        words = iter([word for flag in flags for word in shlex.split(flag)])
    except ValueError as error:
        raise InputError(f"Cannot split the compiler flags into words: {error}.") from None
    split = SplitFlags()
    for word in words:
        if folder := _FOLDER.fullmatch(word):
            split.folders.append(Path(folder[1] or next(words, "")))
        elif header := _PRE_INCLUDE.fullmatch(word):
            split.pre_includes.append(header[1] or next(words, ""))
        else:
            split.others.append(word + next(words, "") if word in ("-D", "-U") else word)
    return split
