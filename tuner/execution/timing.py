"""How often to launch a candidate during the search."""

import math
import statistics
from collections.abc import Callable

# A candidate is dropped when its fastest launch is this many times the best time, after one
# launch and after more.
_HOPELESS_AT_ONCE = 3.0
_HOPELESS = 1.5
_MIN_LAUNCHES = 5
_MAX_LAUNCHES = 40
MIN_LAUNCHES_WHEN_SLOW = 3
_ENOUGH_MS = 200.0
_RELATIVE_ERROR = 0.01
# The standard error of a median, in median absolute deviations, for normal noise.
_MEDIAN_ERROR = 1.2533 * 1.4826


def collect_samples(launch: Callable[[], float], best_ms: float | None) -> list[float]:
    """Launches until the median is known well enough to rank the candidate."""
    samples = [launch()]
    while not _enough(samples, best_ms):
        samples.append(launch())
    return samples


def _enough(samples: list[float], best_ms: float | None) -> bool:
    count = len(samples)
    hopeless = _HOPELESS_AT_ONCE if count == 1 else _HOPELESS
    if best_ms is not None and min(samples) > hopeless * best_ms:
        return True
    if count >= _MAX_LAUNCHES or (count >= MIN_LAUNCHES_WHEN_SLOW and sum(samples) > _ENOUGH_MS):
        return True
    if count < _MIN_LAUNCHES:
        return False
    median = statistics.median(samples)
    deviation = statistics.median(abs(sample - median) for sample in samples)
    error = _MEDIAN_ERROR * deviation / math.sqrt(count)
    # Far behind the best, a rough time ranks a candidate as well as an exact one.
    lag = median - best_ms if best_ms else 0.0
    return error <= max(_RELATIVE_ERROR * median, lag / 4)
