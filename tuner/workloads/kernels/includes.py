"""Gathers a kernel with the headers that it includes, so that it builds on any machine.

Headers get plain names, and the directives are rewritten to match, since compilers differ in how
they follow relative ones. The compiler then reads nothing but what is gathered here.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tiletune.common.errors import InputError
from tiletune.common.user_files import read_bytes
from tiletune.spaces.workload import KernelSource, SourceFile
from tiletune.workloads.kernels.computed_includes import Vocabulary
from tiletune.workloads.kernels.include_flags import split_flags

MAX_SOURCE_MIB = 16
MAX_HEADERS = 2000
_LITERAL_INCLUDE = re.compile(
    r"(?P<lead>^[ \t]*#[ \t]*include(?:_next)?[ \t]*|\b__has_include[ \t]*\([ \t]*)"
    r'(?P<bracket>["<])(?P<name>[^">\n]+)[">]',
    re.MULTILINE,
)
_REST_OF_LINE = r"((?:\\\n|.)*)"
_COMPUTED_INCLUDE = re.compile(rf'(?m)^[ \t]*#[ \t]*include\b(?![ \t]*["<]){_REST_OF_LINE}')
_COMPUTED_TEST = re.compile(r'\b__has_include[ \t]*\((?![ \t]*["<])(.*)')
_DEFINE = re.compile(rf"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+){_REST_OF_LINE}")
# What `compile` writes beside the headers.
_TAKEN_NAMES = ("kernel.cu", "kernel.cl", "kernel.hip")
_INCLUDER = "TILETUNE_INCLUDER"
# A byte that is not UTF-8 does no harm in a comment, and keeps its value in a string.
_OCTAL_ESCAPES = {0xDC00 + byte: f"\\{byte:o}" for byte in range(0x80, 0x100)}


@dataclass(eq=False)
class _File:
    """`path` is None for the kernel's own text. `name` is what the compiler knows a header as."""

    path: Path | None
    folder: Path
    text: str
    name: str = ""


def gather_source(
    source: str | Path,
    flags: Iterable[str],
    include_dirs: Iterable[Path],
    base: Path,
    macros: Mapping[str, Iterable[object]] | None = None,
) -> KernelSource:
    """`source` is a file, or the text itself. Folders that flags name are relative to `base`.

    `macros` has the values of the parameters and defines, which may name a header.
    """
    split = split_flags(flags)
    folders = [base / folder for folder in (*include_dirs, *split.folders)]
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"There is no include folder {folder}.")
    if isinstance(source, Path):
        kernel, filename = _File(None, source.parent, read_source(source)), source.name
    else:
        kernel, filename = _File(None, base, source.replace("\r\n", "\n")), "kernel"
    if lines := "".join(f'#include "{name}"\n' for name in split.pre_includes):
        kernel.text = f"{lines}#line 1\n{kernel.text}"
    given = [(n, v) for n, values in (macros or {}).items() for v in values if isinstance(v, str)]
    tree = _Tree(kernel, folders, [*given, *split.macros])
    return KernelSource(
        text=tree.rewritten(kernel),
        filename=filename,
        headers=tree.headers(),
        flags=tuple(split.others),
        files=tuple(source_file(each, kernel.folder) for each in (source, *tree.paths)),
        pre_includes=lines,
    )


def source_file(source: str | Path, folder: Path) -> SourceFile:
    """A file is named by its path from `folder`, so that the name is the same in any checkout."""
    if isinstance(source, str):
        data = source.encode(errors="surrogateescape")
        return SourceFile("<text>", hashlib.sha256(data).hexdigest())
    digest = hashlib.sha256(read_bytes(source, max_mib=MAX_SOURCE_MIB)).hexdigest()
    name = os.path.relpath(source.parent.resolve() / source.name, folder.resolve())
    return SourceFile(name, digest, source)


def read_source(path: Path) -> str:
    text = read_bytes(path, max_mib=MAX_SOURCE_MIB).decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text.translate(_OCTAL_ESCAPES).replace("\r\n", "\n")


class _Tree:
    """A kernel, and every file that it may include."""

    def __init__(
        self, kernel: _File, folders: Sequence[Path], macros: Sequence[tuple[str, str]]
    ) -> None:
        self._folders, self._macros = folders, macros
        self._files = [kernel]
        self._by_path: dict[Path, _File] = {}
        # The names that are left to the compiler: its own headers, and those it will report.
        self._foreign: set[str] = set()
        # For each name that a macro may give, the header that it is to each including file.
        self._computed: dict[str, dict[_File, _File]] = {}
        scanned = 0
        while scanned < len(self._files):
            for file in self._files[scanned:]:
                self._follow_literal_includes(file)
                scanned += 1
            if scanned == len(self._files):
                self._follow_computed_includes()
        self._name_headers()

    @property
    def paths(self) -> list[Path]:
        return list(self._by_path)

    def _find(self, name: str, folders: Iterable[Path]) -> _File | None:
        found = (folder / name for folder in folders)
        # Path.is_file raises an error for a name that is too long, as any string may be.
        path = next(map(Path.resolve, filter(os.path.isfile, found)), None)
        if path and path not in self._by_path:
            if len(self._by_path) == MAX_HEADERS:
                raise InputError(f"A kernel includes at most {MAX_HEADERS:,} headers.")
            self._by_path[path] = _File(path, path.parent, read_source(path))
            self._files.append(self._by_path[path])
        return self._by_path[path] if path else None

    def _target(self, directive: re.Match[str], file: _File) -> _File | None:
        name, folders = directive["name"], [*self._folders]
        if "include_next" in directive["lead"]:
            holds_file = [(each / name).resolve() == file.path for each in folders]
            folders = folders[holds_file.index(True) + 1 :] if any(holds_file) else folders
        elif directive["bracket"] == '"':
            folders.insert(0, file.folder)
        elif (file.folder / name).resolve() != file.path and f'"{name}"' not in file.text:
            # Angle brackets also find a file's neighbours, unless they are plainly meant not to.
            folders.append(file.folder)
        return self._find(name, folders)

    def _follow_literal_includes(self, file: _File) -> None:
        for directive in _LITERAL_INCLUDE.finditer(file.text):
            if not self._target(directive, file):
                self._foreign.add(directive["name"])

    def _follow_computed_includes(self) -> None:
        operands = {
            file: found
            for file in self._files
            if (found := _COMPUTED_INCLUDE.findall(file.text) + _COMPUTED_TEST.findall(file.text))
        }
        if not operands:
            return
        macros = [*self._macros, *(m for each in self._files for m in _DEFINE.findall(each.text))]
        for file, used in operands.items():
            vocabulary, folders = Vocabulary(used, macros), [file.folder, *self._folders]
            spelt = {name for folder in folders for name in vocabulary.names_in(folder)}
            for name in sorted(spelt | vocabulary.literals):
                if header := self._find(name, folders):
                    self._computed.setdefault(name, {})[file] = header
        for _, text in self._macros:
            for name in filter(_leaves_folder, self._computed):
                if f'"{name}"' in text or f"<{name}>" in text:
                    raise InputError(
                        f"A parameter, define or flag names the header {name}. Add its folder to "
                        "include_dirs, and name it from there."
                    )

    def _name_headers(self) -> None:
        taken = {*_TAKEN_NAMES, *self._foreign}
        for number, (path, file) in enumerate(self._by_path.items()):
            meanings = set(self._computed.get(path.name, {}).values())
            is_free = path.name not in taken and meanings <= {file}
            file.name = path.name if is_free else f"{number}_{path.name}"
            taken.add(file.name)

    def headers(self) -> dict[str, str]:
        gathered = {file.name: self.rewritten(file) for file in self._by_path.values()}
        for name, meanings in self._computed.items():
            if name not in gathered and not _leaves_folder(name):
                gathered[name] = "".join(self._forwarding_lines(meanings))
        return gathered

    def _forwarding_lines(self, meanings: Mapping[_File, _File]) -> Iterator[str]:
        """The header that a macro names cannot be renamed, so a file of that name includes it.

        The include uses angle brackets. With quotes, lib/a.h would find itself when it asked for
        a.h.
        """
        if len(set(meanings.values())) == 1:
            yield f"#include <{next(iter(meanings.values())).name}>\n"
            return
        for number, (includer, header) in enumerate(meanings.items()):
            yield f"#{'elif' if number else 'if'} {_INCLUDER} == {self._files.index(includer)}\n"
            yield f"#include <{header.name}>\n"
        yield "#endif\n"

    def rewritten(self, file: _File) -> str:
        def rename(directive: re.Match[str]) -> str:
            header = self._target(directive, file)
            if not header or (
                "has_include" in directive["lead"] and header.name == directive["name"]
            ):
                return directive[0]
            return f'{directive["lead"].replace("_next", "")}"{header.name}"'

        def mark_includer(directive: re.Match[str]) -> str:
            line = directive.string.count("\n", 0, directive.start()) + 1
            mark = f"#undef {_INCLUDER}\n#define {_INCLUDER} {self._files.index(file)}\n"
            return f"{mark}#line {line}\n{directive[0]}"

        text = _DEFINE.sub(self._rename_in_macro, _LITERAL_INCLUDE.sub(rename, file.text))
        if any(file in each and len(set(each.values())) > 1 for each in self._computed.values()):
            return _COMPUTED_INCLUDE.sub(mark_includer, text)
        return text

    def _rename_in_macro(self, definition: re.Match[str]) -> str:
        text = definition[0]
        for name in filter(_leaves_folder, self._computed):
            plain = f'"{next(iter(self._computed[name].values())).name}"'
            text = text.replace(f'"{name}"', plain).replace(f"<{name}>", plain)
        return text


def _leaves_folder(name: str) -> bool:
    """No header may be written under such a name: it is absolute, or has a `.` or `..` in it."""
    path = PurePosixPath(name)
    return path.is_absolute() or ".." in path.parts or str(path) != name
