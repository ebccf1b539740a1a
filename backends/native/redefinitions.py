"""Refuses a source whose own #define would replace a config's value.

A compiler only warns of that, and not at all if the values are equal or the flags say -w. So each
such line is handed to it as an #error, which it reports only if it reaches that line. A source
that builds all the same gives the very same code.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from tiletune.backends.interface import CandidateError, MisfitError
from tiletune.spaces.outcomes import Status
from tiletune.spaces.workload import KernelSource

_DIRECTIVE = re.compile(r"(?m)^([ \t]*#[ \t]*)(define|undef)([ \t]+(\w+)(.*))")
_LINE = re.compile(r'(?m)^#line (\d+) "(.*)"\r?\n')
_COMMENT = re.compile(r"//.*|/\*.*")
_MARK = "tiletune_redefinition_"


def defined_macros(source: KernelSource) -> set[str]:
    """Those that any line defines, be it in an active branch or not."""
    texts = (source.text, *source.headers.values())
    return {e[4] for text in texts for e in _DIRECTIVE.finditer(text) if e[2] == "define"}


@contextmanager
def refusing_redefinitions(
    source: KernelSource, macros: Mapping[str, str | None]
) -> Iterator[KernelSource]:
    """Gives the source to build. `macros` has the text of each that is fixed for this source.

    A line that repeats that text changes nothing, and one after an #undef is meant to replace it.
    """
    faults: list[str] = []
    # The config's own lines end at the first #line.
    above = _LINE.search(source.text)
    texts = {"": source.text, **source.headers}
    undefined = {
        file: {e[4]: e.start() for e in [*_DIRECTIVE.finditer(text)][::-1] if e[2] == "undef"}
        for file, text in texts.items()
    }

    def marked(file: str) -> str:
        start = above.end() if above and not file else 0

        def mark(line: re.Match[str]) -> str:
            name, at = line[4], line.start()
            if line[2] == "undef" or name not in macros or at < start:
                return line[0]
            if _COMMENT.sub("", line[5]).strip() == macros[name] or any(
                name in each and (other != file or each[name] < at)
                for other, each in undefined.items()
            ):
                return line[0]
            faults.append(
                f"{_place(line.string[:at], file or source.filename)} redefines the parameter "
                f"{name}, so the value that tiletune gives it would be ignored. Put that line "
                f"between `#ifndef {name}` and `#endif`, or remove it."
            )
            return f"{line[1]}error {_MARK}{len(faults) - 1}{line[3]}"

        return _DIRECTIVE.sub(mark, texts[file])

    try:
        yield replace(source, text=marked(""), headers={n: marked(n) for n in source.headers})
    except CandidateError as error:
        if not (reached := re.findall(rf"error.*{_MARK}(\d+)", error.log)):
            raise
        log = "\n".join(dict.fromkeys(faults[int(each)] for each in reached))
        raise MisfitError(Status.COMPILE_FAILED, log) from None


def _place(before: str, file: str) -> str:
    """The file and line that follow this text."""
    first, start = 1, 0
    for each in _LINE.finditer(before):
        first, file, start = int(each[1]), each[2], each.end()
    lines = before.count("\n", start)
    return f"{file}:{first + lines}"
