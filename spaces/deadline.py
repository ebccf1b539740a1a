"""Bounds the processor time that goes into applying rules, however slow a rule is."""

import time
from collections.abc import Callable

import numpy as np

from tiletune.spaces.dtypes import Array

# The first moments of some work say too little about how long it will take.
WARM_UP_SHARE = 1 / 30
_MAX_ROWS = 1 << 24
_QUICK_SECONDS = 0.02
_GROWTH = 16


class OutOfTimeError(Exception):
    """Its argument is the name of the rule that was being applied."""


class Deadline:
    """Counts this thread's processor time, so that a busy machine does not change a result."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._wall_start, self._start = time.monotonic(), time.thread_time()

    @property
    def has_passed(self) -> bool:
        return self.has_spent(self.seconds)

    def has_spent(self, seconds: float) -> bool:
        # The wall clock is never behind, and is much cheaper to read.
        if time.monotonic() - self._wall_start <= seconds:
            return False
        return time.thread_time() - self._start > seconds


class Pacer:
    """Gives a rule its rows in slices, which grow for as long as the rule is quick."""

    def __init__(self, rule_name: str, deadline: Deadline) -> None:
        self._rule_name, self._deadline = rule_name, deadline
        self._rows, self._is_warm = 1, False

    def apply(self, evaluate: Callable[[slice], Array], count: int) -> Array:
        """Raises OutOfTimeError as soon as the rows that are left would pass the deadline."""
        parts, done = [], 0
        this_call = Deadline(self._deadline.seconds)
        while done < count:
            began = time.monotonic()
            parts.append(evaluate(slice(done, done + self._rows)))
            done += len(parts[-1])
            if not self._is_warm:
                # A rule's first call may import or compile something, and predicts nothing.
                self._is_warm, this_call = True, Deadline(self._deadline.seconds)
            if time.monotonic() - began < _QUICK_SECONDS:
                self._rows = min(self._rows * _GROWTH, _MAX_ROWS)
            allowed = this_call.seconds * max(done / count, WARM_UP_SHARE)
            if self._deadline.has_passed or (done < count and this_call.has_spent(allowed)):
                raise OutOfTimeError(self._rule_name)
        return np.concatenate(parts) if len(parts) > 1 else parts[0]
