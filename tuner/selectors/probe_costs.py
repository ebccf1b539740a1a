"""Says whether a kernel's data at a large shape can be made, before any of it is.

An array or a reference may grow as any power of an extent, and only running them shows which. So
they are run at smaller shapes on the way there, and their growth is carried forward.
"""

import math
import time
import tracemalloc
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from tiletune.backends.memory import host_bytes
from tiletune.spaces.dtypes import Array
from tiletune.spaces.shapes import Shape

# Seconds and bytes that are always allowed; and otherwise this many times the largest shape's.
_ALWAYS_ALLOWED = (5.0, 2**29)
_TIMES_THE_LARGEST = 16
_SHARE_OF_HOST = 1 / 4
# An extent up to this many times a tuned one is no great step. Each rung is a step of `_RUNG`.
_NEAR, _RUNG = 1.75, 4


class ProbeCosts:
    """`make` makes the inputs and the expected outputs at a shape."""

    def __init__(self, tuned: Sequence[Shape], make: Callable[[Shape], object]) -> None:
        self._tuned, self._make = tuned, make
        self._measured: dict[Shape, Array] = {}

    def _far_axes(self, shape: Shape) -> list[int]:
        return min(
            (
                [axis for axis, extent in enumerate(shape) if extent > _NEAR * each[axis] + 32]
                for each in self._tuned
            ),
            key=len,
        )

    def is_large(self, shape: Shape) -> bool:
        return bool(self._far_axes(shape))

    def allows(self, shape: Shape) -> bool:
        if not (far := self._far_axes(shape)):
            return True
        # Powers of two are the extents that a user's code is likeliest to take.
        top = [1 << (extent.bit_length() - 1) for extent in shape]
        least = min(each[axis] for each in self._tuned for axis in far)
        count = max(math.ceil(math.log(max(top[axis] for axis in far) / least, _RUNG)), 2)
        known: list[Array] = []
        for below in range(count, 0, -1):
            rung = (max(top[e] // _RUNG**below, 1) if e in far else n for e, n in enumerate(shape))
            if len(known) >= 2 and not self._bears(known, 1):
                return False
            # The user's own code may raise anything at a size that it did not expect.
            with suppress(Exception):
                known.append(self._cost(tuple(rung)))
        last_step = 1 + math.log(max(shape[axis] / top[axis] for axis in far), _RUNG)
        return len(known) >= 2 and self._bears(known, last_step)

    def _bears(self, known: Sequence[Array], rungs: float) -> bool:
        cost = known[-1] * np.maximum(known[-1] / known[-2], _RUNG) ** rungs
        is_allowed = (cost <= _ALWAYS_ALLOWED).all() or (cost <= self._limits).all()
        return bool(is_allowed and cost[1] <= _SHARE_OF_HOST * host_bytes())

    @cached_property
    def _limits(self) -> Array:
        largest = self._cost(max(self._tuned, key=math.prod))
        return np.asarray(np.maximum(_TIMES_THE_LARGEST * largest, _ALWAYS_ALLOWED))

    def _cost(self, shape: Shape) -> Array:
        """Seconds and bytes. NumPy tells `tracemalloc` of its arrays."""
        if shape not in self._measured:
            was_tracing = tracemalloc.is_tracing()
            tracemalloc.start()
            tracemalloc.reset_peak()
            start, before = time.process_time(), tracemalloc.get_traced_memory()[0]
            try:
                self._make(shape)
                peak = tracemalloc.get_traced_memory()[1] - before
            finally:
                if not was_tracing:
                    tracemalloc.stop()
            self._measured[shape] = np.array([time.process_time() - start + 1e-3, peak + 1])
        return self._measured[shape]
