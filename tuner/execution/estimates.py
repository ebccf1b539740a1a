"""The typical time of a kernel, from launches timed by a clock that ticks."""

from collections.abc import Sequence

import numpy as np

# GPU event timers advance in steps of up to about a microsecond.
_LARGEST_TICK_MS = 0.0011
_FENCE_IN_DEVIATIONS = 5.0


def typical_time(samples: Sequence[float]) -> float:
    """The mean of the samples that are not outliers, in milliseconds.

    A median snaps to a tick of the clock. A mean does not, because a kernel that lies between two
    ticks reads as either of them in just the right proportion.
    """
    times = np.asarray(samples, dtype=float)
    median = np.median(times)
    offsets = times - median
    fence = _FENCE_IN_DEVIATIONS * np.median(np.abs(offsets)) + _LARGEST_TICK_MS
    return float(median + offsets[np.abs(offsets) <= fence].mean())
