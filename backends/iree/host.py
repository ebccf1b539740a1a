"""Names this machine's CPU, because binaries and times for the `cpu` target hold only on it."""

import platform
import re
from functools import cache
from pathlib import Path

from tiletune.common.hashing import fingerprint

_CPU_INFO = Path("/proc/cpuinfo")


@cache
def _cpu_fact(key_pattern: str) -> str:
    text = _CPU_INFO.read_text(encoding="utf-8") if _CPU_INFO.exists() else ""
    fact = re.search(rf"^(?:{key_pattern})\s*: (.+)", text, re.MULTILINE)
    return fact[1] if fact else platform.processor() or platform.machine()


def host_cpu_name() -> str:
    return _cpu_fact("model name")


def host_cpu_identity() -> str:
    """Virtual machines give different CPUs one name, so this adds a hash of the features."""
    return f"{host_cpu_name()} {fingerprint(_cpu_fact('flags|Features'))[:8]}"
