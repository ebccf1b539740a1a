"""Selectors as one Python module without dependencies."""

from functools import partial

from tiletune.exports.request import Export, ExportRequest
from tiletune.exports.selectors import render_code, term_code

_PATTERNS = {"if": "({1} if {0} else {2})"} | {f: f + "({}, {})" for f in ("min", "max", "gcd")}


def render(request: ExportRequest) -> Export:
    code = partial(term_code, patterns=_PATTERNS)
    return render_code(request, "defaults.py.jinja", code=code, literal=ascii)
