"""Adds the cause and the cure to a compiler's log."""

import re
from collections.abc import Mapping


def advised(log: str, advice: Mapping[str, str]) -> str:
    """`advice` is by a pattern in the log."""
    found = " ".join(text for pattern, text in advice.items() if re.search(pattern, log))
    return f"{log}\n\n{found}" if found else log
