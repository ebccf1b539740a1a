"""Says when further gain is unlikely. It reads only the times, so it serves any sampler."""

import math

# A smaller improvement is within the noise of a timing.
_MIN_GAIN = 0.01
_TRIALS_PER_DOUBLING = 5


class StoppingRule:
    """Converged after a run of trials without gain.

    The run is longer in a larger space, and at least half the trials that the last gain took.
    """

    def __init__(self, legal_count: int) -> None:
        self._patience = _TRIALS_PER_DOUBLING * math.log2(legal_count + 1)
        self._best = math.inf
        self._trials = self._last_gain = 0

    def record(self, time_ms: float | None) -> None:
        self._trials += 1
        if time_ms is not None and time_ms < self._best * (1 - _MIN_GAIN):
            self._best, self._last_gain = time_ms, self._trials

    def converged(self) -> bool:
        idle = self._trials - self._last_gain
        return self._last_gain > 0 and idle >= max(self._patience, self._last_gain / 2)
