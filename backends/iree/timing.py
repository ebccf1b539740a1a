"""Chooses how often to repeat a dispatch, so that host overhead is a small part of its time.

The runtime gives Python no device clock, so a launch is timed on the host, and a call costs tens of
microseconds. The compiler can repeat each dispatch within one call, which divides that cost.
"""

import math

from tiletune.backends.iree.calls import FunctionSignature
from tiletune.spaces.targets import Target

_WANTED_SECONDS = 1e-3
_MAX_REPEATS = 128
# Loop iterations per second, and bytes per second. Only the order of magnitude matters.
_CPU_RATES = (1e11, 5e10)
_GPU_RATES = (1e14, 2e12)


def timing_repeats(iterations: int, signature: FunctionSignature, target: Target) -> int:
    """1 for a module that updates a buffer in place, since a repeat would change its result."""
    if signature.with_role("inout"):
        return 1
    iteration_rate, byte_rate = _CPU_RATES if target.family == "cpu" else _GPU_RATES
    moved = sum(buffer.nbytes for buffer in signature.buffers)
    seconds = max(iterations / iteration_rate, moved / byte_rate)
    return min(math.ceil(_WANTED_SECONDS / seconds), _MAX_REPEATS)
