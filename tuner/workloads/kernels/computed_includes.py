"""Finds the files that `#include MACRO` may name, for any config.

No preprocessor is run, since the name may depend on the config and on the compiler's own macros.
But a preprocessor can only paste together the words that it is given. So a file counts if its path
can be spelt with digits and the words of the macros that the directive uses.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_WORD = re.compile(r"\w+")
_LITERAL = re.compile(r'["<]([^"<>\n]+)[">]')


class Vocabulary:
    """`macros` are pairs of a name and one of the texts that it may stand for."""

    def __init__(self, operands: Iterable[str], macros: Iterable[tuple[str, str]]) -> None:
        self._words: set[str] = set()
        self.literals: set[str] = set()
        unused, texts = list(macros), list(operands)
        while texts:
            for text in texts:
                self._words.update(_WORD.findall(text))
                self.literals.update(_LITERAL.findall(text))
            # The name of a macro may be pasted together too.
            used = {name for name in dict(unused) if self._can_spell(name)}
            texts = [text for name, text in unused if name in used]
            unused = [(name, text) for name, text in unused if name not in used]

    def _can_spell(self, word: str) -> bool:
        ends = [0]
        for end in range(1, len(word) + 1):
            if any(word[at:end] in self._words or word[at:end].isdigit() for at in ends):
                ends.append(end)
        return ends[-1] == len(word)

    def names_in(self, folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
        """The relative paths of the files under a folder that can be spelt."""
        entries = []
        with suppress(OSError):
            entries = sorted(folder.iterdir())
        for entry in entries:
            if not all(map(self._can_spell, _WORD.findall(entry.name))):
                continue
            if entry.is_file():
                # A name of digits alone is some numbered output, and no header.
                if re.search(r"[^\W\d]", entry.name):
                    yield entry.name
            elif entry.resolve() not in above:
                inner = self.names_in(entry, (*above, entry.resolve()))
                yield from (f"{entry.name}/{name}" for name in inner)
