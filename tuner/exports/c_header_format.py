"""Selectors as a header for C99 and C++."""

import re
from functools import partial

from tiletune.exports.request import Export, ExportRequest
from tiletune.exports.selectors import render_code, term_code
from tiletune.spaces.config import Value, format_config

_PATTERNS = {
    "and": "({} && {})",
    "or": "({} || {})",
    "if": "(0 != {} ? {} : {})",
    **{name: f"tiletune_{name}_({{}}, {{}})" for name in ("min", "max", "gcd")},
    **{
        name: f"tiletune_{function}_({{}}, {{}}, &bad)"
        for name, function in zip(
            ("+", "-", "*", "//", "%"), ("add", "sub", "mul", "div", "mod"), strict=True
        )
    },
}


def render(request: ExportRequest) -> Export:
    return render_code(
        request,
        "defaults.h.jinja",
        code=partial(term_code, patterns=_PATTERNS),
        literal=_string,
        comment=lambda text: re.sub(r"[^ -~]|[*?\\]", "_", text),
        number=_number,
        spelled=format_config,
    )


def _string(value: Value) -> str:
    """Octal escapes, since a hexadecimal one would swallow the digits after it."""
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda match: b"\\%03o" % match[0][0], str(value).encode())
    return f'"{escaped.decode()}"'


def _number(value: Value) -> str:
    return "0, 0.0" if isinstance(value, str) else f"{int(value)}, {float(value)!r}"
