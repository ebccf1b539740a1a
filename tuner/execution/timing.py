"""How often to launch a candidate during the search."""

import math
import statistics
from collections.abc import Callable

from tiletune.execution.estimates import (
    LARGEST_TICK_MS,
    clock_tick,
    launches_to_resolve,
    typical_time,
)

# A candidate is dropped when its fastest launch is this many times the best time, after one
# launch and after more.
_HOPELESS_AT_ONCE = 3.0
_HOPELESS = 1.5
# One interruption can make a launch shorter than this look hopeless, and another launch is cheap.
_SHORT_MS = 1.0
_MIN_LAUNCHES_WHEN_SHORT = 3
_MIN_LAUNCHES = 5
_MAX_LAUNCHES = 40
MIN_LAUNCHES_WHEN_SLOW = 3
_ENOUGH_MS = 200.0
_RELATIVE_ERROR = 0.01
# The standard deviation of normal noise, in median absolute deviations.
_SIGMA_IN_DEVIATIONS = 1.4826


def collect_samples(launch: Callable[[], float], best_ms: float | None) -> list[float]:
    """Launches until the typical time is known well enough to rank the candidate."""
    samples = [launch()]
    while not _enough(samples, best_ms):
        # Judging the samples takes longer than a short kernel, so it is not done after each.
        samples += [launch() for _ in range(1 + len(samples) // _MAX_LAUNCHES * _MIN_LAUNCHES)]
    return samples


def _enough(samples: list[float], best_ms: float | None) -> bool:
    count = len(samples)
    if best_ms is not None and _is_hopeless(samples, best_ms):
        return True
    if count >= MIN_LAUNCHES_WHEN_SLOW and sum(samples) > _ENOUGH_MS:
        return True
    if count < _MIN_LAUNCHES:
        return False
    if count >= _MAX_LAUNCHES and count >= launches_to_resolve(samples, _RELATIVE_ERROR):
        return True
    typical = typical_time(samples)
    # Far behind the best, a rough time ranks a candidate as well as an exact one.
    lag = typical - best_ms if best_ms else 0.0
    return _standard_error(samples, typical) <= max(_RELATIVE_ERROR * typical, lag / 4)


def _is_hopeless(samples: list[float], best_ms: float) -> bool:
    if len(samples) < _MIN_LAUNCHES_WHEN_SHORT and min(samples) < _SHORT_MS:
        return False
    factor = _HOPELESS_AT_ONCE if len(samples) == 1 else _HOPELESS
    return min(samples) > max(factor * best_ms, best_ms + LARGEST_TICK_MS)


def _standard_error(samples: list[float], typical: float) -> float:
    count, tick = len(samples), clock_tick(samples)
    noise = _SIGMA_IN_DEVIATIONS * statistics.median(abs(each - typical) for each in samples)
    # Where most launches read the same tick, their median deviation hides the others.
    ticking = tick / 2 if max(samples) > min(samples) else tick / math.sqrt(count)
    return max(noise, ticking) / math.sqrt(count)
