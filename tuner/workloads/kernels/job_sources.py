"""A job's source: text, files, or what a function makes of each config."""

import json
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tiletune.common.errors import InputError, located
from tiletune.spaces.workload import KernelSource
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.includes import gather_source, read_source


@dataclass(frozen=True, kw_only=True)
class Sources:
    """`source` and `flags` are as the user gave them, or formulas that give such values.

    Text is taken for a path unless `may_be_text`. `macros` may name headers.
    """

    source: Any
    flags: Any
    include_dirs: Sequence[Path]
    base: Path
    macros: Mapping[str, Iterable[object]]
    may_be_text: bool

    @classmethod
    def of(
        cls,
        given: Any,
        names: Collection[str],
        macros: Mapping[str, Iterable[object]],
        origin: Path | None,
    ) -> "Sources":
        return cls(
            source=Formula(given.source, names, "source")
            if callable(given.source)
            else given.source,
            flags=Formula(given.flags, names, "flags") if callable(given.flags) else given.flags,
            include_dirs=list(map(Path, given.include_dirs)),
            base=origin.parent if origin else Path(),
            macros=macros,
            may_be_text=not origin,
        )

    @property
    def formulas(self) -> list[Formula]:
        return [each for each in (self.source, self.flags) if isinstance(each, Formula)]

    def at(self, values: Mapping[str, Any]) -> KernelSource:
        source, flags = (
            each.value(values) if isinstance(each, Formula) else each
            for each in (self.source, self.flags)
        )
        flags = [flags] if isinstance(flags, str) else flags or ()
        if not isinstance(flags, Iterable) or not all(isinstance(e, str) for e in list(flags)):
            raise InputError(f"flags is text or a list of it, and not {flags!r:.80}.")
        with located("source"):
            parts = list(map(self._text_or_path, _listed(source)))
            folders = [each.parent.absolute() for each in parts if isinstance(each, Path)]
            if len(parts) == 1:
                return gather_source(parts[0], flags, self.include_dirs, self.base, self.macros)
            folders = list(dict.fromkeys([*folders, *self.include_dirs]))
            return gather_source(_joined(parts), flags, folders, self.base, self.macros)

    def _text_or_path(self, given: Any) -> str | Path:
        if not isinstance(given, str | os.PathLike):
            raise InputError(f"Expected text, a path or a list of them, and got {given!r:.80}.")
        if isinstance(given, str) and self.may_be_text and re.search("[\n{]", given):
            return given
        return self.base / given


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
