"""Takes the flags that name headers, or folders of headers, out of a kernel's compiler flags."""

import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tiletune.common.errors import InputError

_FOLDER = re.compile(r"(-I|-isystem|-iquote|--include-path|--system-include)=?(.*)", re.DOTALL)
_LONG_NAMES = {"--include-path": "-I", "--system-include": "-isystem"}
_PRE_INCLUDE = re.compile(r"(?:-include|--pre-include)(?:=(.*))?", re.DOTALL)
_FOR_HOST_COMPILER = ("-Xcompiler", "--compiler-options")


@dataclass
class SplitFlags:
    """`others` are for the compiler. `pre_includes` are read before the source.

    `folders` are in the order in which they are searched.
    """

    others: list[str] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    pre_includes: list[str] = field(default_factory=list)

    @property
    def macros(self) -> list[tuple[str, str]]:
        """Each name with its text. nvcc takes a comma as the start of another macro."""
        items = (item for each in self.others for item in dict.fromkeys([each, *each.split(",")]))
        found = (re.fullmatch(r"(?:-D|--define-macro=)?(\w+)(.*)", each) for each in items)
        return [(each[1], each[2]) for each in found if each]


def split_flags(flags: Iterable[str]) -> SplitFlags:
    try:
        words = iter([word for flag in flags for word in shlex.split(flag)])
    except ValueError as error:
        raise InputError(f"Cannot split the compiler flags into words: {error}.") from None
    split = SplitFlags()
    folders: dict[str, list[Path]] = {"-iquote": [], "-I": [], "-isystem": []}
    for word in words:
        if folder := _FOLDER.fullmatch(word):
            kind = _LONG_NAMES.get(folder[1], folder[1])
            folders[kind] += map(Path, _paths(folder[2] or next(words, "")))
        elif header := _PRE_INCLUDE.fullmatch(word):
            split.pre_includes += _paths(header[1] or next(words, ""))
        else:
            split.others.append(word + next(words, "") if word in ("-D", "-U") else word)
            continue
        # In `-Xcompiler -Ilib`, the first word would otherwise take the next flag as its value.
        if split.others and split.others[-1] in _FOR_HOST_COMPILER:
            split.others.pop()
    # As in GCC, which preprocesses for nvcc, a folder given both ways counts as a system folder.
    plain = [each for each in folders["-I"] if each not in folders["-isystem"]]
    split.folders = [*folders["-iquote"], *plain, *folders["-isystem"]]
    return split


def _paths(value: str) -> list[str]:
    """nvcc takes a list between commas. An absolute path that exists may have commas of its own."""
    if Path(value).is_absolute() and os.access(value, os.F_OK):
        return [value]
    return [each.replace("\\,", ",") for each in re.split(r"(?<!\\),", value) if each] or [value]
