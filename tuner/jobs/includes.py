"""Gathers a kernel with the headers that it includes, so that it builds on any machine."""

import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from tiletune.spaces.errors import InputError
from tiletune.spaces.user_files import read_text
from tiletune.spaces.workload import KernelSource

MAX_SOURCE_MIB = 16
MAX_HEADERS = 2000
_INCLUDE = re.compile(r'^([ \t]*#[ \t]*include[ \t]*)["<]([^">\n]+)[">]', re.MULTILINE)
# What `compile` writes beside the headers.
_TAKEN_NAMES = ("kernel.cu", "kernel.cl")


def gather_source(
    source: str | Path, flags: Iterable[str], include_dirs: Iterable[Path], base: Path
) -> KernelSource:
    """`source` is a file, or the text itself. Folders that flags name are relative to `base`."""
    others, named = _split_flags(flags)
    folders = [base / folder for folder in (*include_dirs, *named)]
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"There is no include folder {folder}.")
    names: dict[Path, str] = {}
    waiting: list[Path] = []

    def flattened(text: str, folder: Path) -> str:
        """Headers get plain names, since compilers differ in how they follow relative ones."""

        def rename(match: re.Match[str]) -> str:
            found = (each / match[2] for each in (folder, *folders))
            path = next((each.resolve() for each in found if each.is_file()), None)
            if path is None:
                # The compiler's own, or one that it will report.
                return match[0]
            if path not in names:
                is_taken = path.name in (*names.values(), *_TAKEN_NAMES)
                names[path] = f"{len(names)}_{path.name}" if is_taken else path.name
                waiting.append(path)
            return f'{match[1]}"{names[path]}"'

        return _INCLUDE.sub(rename, text.replace("\r\n", "\n"))

    if isinstance(source, Path):
        text, filename = flattened(_read(source), source.parent), source.name
    else:
        text, filename = flattened(source, base), "kernel"
    headers = {}
    for path in waiting:
        if len(waiting) > MAX_HEADERS:
            raise InputError(f"A kernel includes at most {MAX_HEADERS:,} headers.")
        headers[names[path]] = flattened(_read(path), path.parent)
    return KernelSource(text=text, filename=filename, headers=headers, flags=tuple(others))


def _read(path: Path) -> str:
    return read_text(path, max_mib=MAX_SOURCE_MIB)


def _split_flags(flags: Iterable[str]) -> tuple[Sequence[str], Sequence[Path]]:
    """The flags that the compiler gets, and the folders of those that are -I."""
    try:
        words = iter([word for flag in flags for word in shlex.split(flag)])
    except ValueError as error:
        raise InputError(f"Cannot split the compiler flags into words: {error}.") from None
    others, folders = [], []
    for word in words:
        if word.startswith("-I"):
            folders.append(Path(word[2:] or next(words, "")))
        else:
            others.append(word + next(words, "") if word in ("-D", "-U") else word)
    return others, folders
