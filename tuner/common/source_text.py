"""What a compiler sees of a C or C++ source: its tokens, line by line."""

import re
from collections.abc import Sequence

# A number comes before a character literal, because of digit separators such as 1'000.
_PIECES = re.compile(
    r"""
    (?P<kept> \d(?:'?\w)* | [A-Za-z_]\w* | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' )
    | (?: [ \t]+ | //[^\n]* | /\*.*?\*/ )+
    """,
    re.VERBOSE | re.DOTALL,
)
_LINE_BREAKS = re.compile(r" ?\n[ \n]*")
# With these, layout has a meaning or compilers disagree on where a comment ends: line numbers, raw
# strings, trigraphs, a space after a backslash, and a lone carriage return.
_LAYOUT_MATTERS = re.compile(r'__LINE__|__builtin_LINE|\b(?:u8|[uUL])?R"|\?\?/|\\[ \t]+\n|\r')


def without_comments(texts: Sequence[str]) -> list[str]:
    """The files of one build, less comments, indentation and blank lines where that is safe."""
    if any(map(_LAYOUT_MATTERS.search, texts)):
        return list(texts)
    spaced = (_PIECES.sub(_kept, text.replace("\\\n", "")) for text in texts)
    return [_LINE_BREAKS.sub("\n", text).strip() for text in spaced]


def _kept(piece: re.Match[str]) -> str:
    return piece["kept"] or " "
