"""Selectors as one Python module without dependencies."""

from functools import partial

from tiletune.exports.request import Export, ExportRequest
from tiletune.exports.selectors import render_code, term_code
from tiletune.spaces.symbols import Term

_PATTERNS = {"if": "({1} if {0} else {2})"} | {f: f + "({}, {})" for f in ("min", "max", "gcd")}


def render(request: ExportRequest) -> Export:
    code = partial(term_code, patterns=_PATTERNS)

    def integer(term: Term) -> str:
        """A comparison gives a bool, which a #define line would spell True."""
        return code(term) if isinstance(term, int) else f"int({code(term)})"

    return render_code(request, "defaults.py.jinja", code=code, integer=integer, literal=ascii)
