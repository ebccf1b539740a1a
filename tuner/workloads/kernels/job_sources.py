"""A job's source: text, files, or what a function makes of each config."""

import json
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiletune.common.errors import InputError, located
from tiletune.spaces.workload import KernelSource
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.includes import gather_source, read_source, source_file


class Sources:
    """`given` has the source and the flags, or functions that give them. `macros` may name headers.

    In a job from a file, its `origin`, all text is taken for a path.
    """

    def __init__(
        self,
        given: Any,
        names: Collection[str],
        macros: Mapping[str, Iterable[object]],
        origin: Path | None,
    ) -> None:
        self._given = [
            Formula(each, names, where) if callable(each) else each
            for where, each in (("source", given.source), ("flags", given.flags))
        ]
        self.formulas = [each for each in self._given if isinstance(each, Formula)]
        self._folders = list(map(Path, given.include_dirs))
        self._base = origin.parent if origin else Path()
        self._macros, self._may_be_text = macros, not origin

    def at(self, values: Mapping[str, Any]) -> KernelSource:
        source, flags = (e.value(values) if isinstance(e, Formula) else e for e in self._given)
        flags = [flags] if isinstance(flags, str) else flags or ()
        if not isinstance(flags, Iterable) or not all(isinstance(e, str) for e in list(flags)):
            raise InputError(f"flags is text or a list of it, and not {flags!r:.80}.")
        with located("source"):
            parts = list(map(self._text_or_path, _listed(source)))
            folders = [each.parent.absolute() for each in parts if isinstance(each, Path)]
            if len(parts) == 1:
                return gather_source(parts[0], flags, self._folders, self._base, self._macros)
            home = folders[0] if folders else self._base
            folders = list(dict.fromkeys([*folders, *self._folders]))
            joined = gather_source(_joined(parts), flags, folders, self._base, self._macros)
            headers = (each.path for each in joined.files if each.path)
            files = (source_file(each, home) for each in (*parts, *headers))
            return replace(joined, files=tuple({each[:2]: each for each in files}.values()))

    def _text_or_path(self, given: Any) -> str | Path:
        if not isinstance(given, str | os.PathLike):
            raise InputError(f"Expected text, a path or a list of them, and got {given!r:.80}.")
        if isinstance(given, str) and self._may_be_text and re.search("[\n{]", given):
            return given
        return self._base / given


def _listed(source: Any) -> list[Any]:
    return list(source) if isinstance(source, list | tuple) and source else [source]


def _joined(parts: Sequence[str | Path]) -> str:
    """In their order, less the files that one of the others includes."""
    texts = [read_source(each) if isinstance(each, Path) else each for each in parts]
    lines = re.findall(r'(?m)^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)', "\n".join(texts))
    included = {Path(each).name for each in lines}
    names = (e.name if isinstance(e, Path) else f"source {n}" for n, e in enumerate(parts, 1))
    pairs = zip(names, texts, strict=True)
    return "".join(f"#line 1 {json.dumps(n)}\n{text}\n" for n, text in pairs if n not in included)
