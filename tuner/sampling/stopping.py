"""Says when further gain is unlikely. It reads only the costs, so it serves any sampler."""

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
        self._to_beat = math.inf
        self._trials = self._last_gain = 0

    def record(self, cost: float | None) -> None:
        """Lower is better, and None is a failure."""
        self._trials += 1
        if cost is not None and cost < self._to_beat:
            self._to_beat, self._last_gain = cost - _MIN_GAIN * abs(cost), self._trials

    def converged(self) -> bool:
        idle = self._trials - self._last_gain
        return self._last_gain > 0 and idle >= max(self._patience, self._last_gain / 2)
