"""Compares one output with what it should be, on the device."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from tiletune.backends.triton.pieces import Index, as_bits, numbers, pieces
from tiletune.backends.triton.tensors import float_name
from tiletune.spaces import tolerance
from tiletune.spaces.mismatches import mismatch_in, of_whole_output
from tiletune.spaces.outcomes import Mismatch
from tiletune.spaces.tolerance import Precision

# By size: a NaN that no arithmetic gives, in each float type. As an integer it is rare.
_POISON = {1: 0x7F, 2: 0x7FD5, 4: 0x7FD5A5A5, 8: 0x7FFDA5A5A5A5A5A5}


def on_host(like: Any, kind: type[np.generic]) -> Any:
    """Zeros in the host's memory, where they take no room from the user's job."""
    return torch.from_numpy(np.zeros(tuple(like.shape), kind))


@dataclass(kw_only=True)
class Output:
    """`now` and `start` are views of the copies, and `expected` is the answer.

    `allowed` and `unwritten` lie on the host. The first is known once the inputs have been moved,
    and the second marks what the baseline leaves alone, if it leaves anything.
    """

    name: str
    now: Any
    start: Any
    expected: Any
    precision: Precision
    atol: float | None
    rtol: float | None
    allowed: Any = None
    unwritten: Any = None
    is_poisoned: bool = False

    @property
    def poison(self) -> int:
        return _POISON[self.now.itemsize]

    @property
    def is_integer(self) -> bool:
        return not float_name(self.now.dtype)

    @property
    def is_overridden(self) -> bool:
        return (self.atol, self.rtol) != (None, None)

    def allowance(self, index: Index, expected: Any) -> Any:
        if self.is_overridden:
            return tolerance.overridden(expected, self.atol, self.rtol)
        if self.allowed is not None:
            return self.allowed[index].to(expected).reshape(-1)
        return tolerance.allowance(expected, None, self.precision, is_integer=self.is_integer)

    def holds_poison(self, elements: Any) -> Any:
        return (as_bits(elements) == self.poison).reshape(-1) & self.is_poisoned

    def written_answers(self) -> Iterator[Any]:
        for index, _ in pieces(self.expected):
            yield numbers(self.expected[index])[~self.holds_poison(self.expected[index])]

    def is_idle(self) -> bool:
        """Whether a kernel that did nothing would pass."""
        for index, _ in pieces(self.expected):
            expected = numbers(self.expected[index])
            before, allowed = numbers(self.start[index]), self.allowance(index, expected)
            if (tolerance.distance(before, expected) > allowed).any():
                return False
        return True

    def mismatch(self) -> Mismatch | None:
        found, counts = [], Counter[str]()
        for index, before in pieces(self.now):
            differs = (as_bits(self.now[index]) != as_bits(self.expected[index])).reshape(-1)
            if not differs.any():
                continue
            got, expected = numbers(self.now[index]), numbers(self.expected[index])
            apart, allowed = tolerance.distance(got, expected), self.allowance(index, expected)
            # Large integers that differ may be equal as floats.
            apart = apart.maximum(differs.to(apart)) if self.is_integer else apart
            if piece := mismatch_in(self.name, got, expected, allowed, start=before, apart=apart):
                found.append(piece)
                counts += self._symptoms(index, apart > allowed, got, expected)
        whole = of_whole_output(found, tuple(self.now.shape))
        return whole and self._diagnosed(whole, counts)

    def _symptoms(self, index: Index, wrong: Any, got: Any, expected: Any) -> Counter[str]:
        start, unwritten = as_bits(self.start[index]), self.holds_poison(self.now[index])
        # Minus infinity is as often a mask that the other config forgot.
        failed, baseline_failed = ~(got < math.inf), ~(expected < math.inf)
        if self.unwritten is not None:
            baseline_failed |= self.unwritten[index].to(got.device).reshape(-1)
        masks = {
            "unwritten": unwritten,
            "not_finite": failed,
            "baseline_fails": baseline_failed & ~failed & ~unwritten,
            "idle": (as_bits(self.now[index]) == start).reshape(-1),
            "baseline_idle": (as_bits(self.expected[index]) == start).reshape(-1),
        }
        return Counter({name: int((mask & wrong).sum()) for name, mask in masks.items()})

    def _diagnosed(self, mismatch: Mismatch, counts: Counter[str]) -> Mismatch:
        # A byte can equal the poison by chance.
        is_unwritten = counts["unwritten"] > (mismatch.count // 8 if self.now.itemsize == 1 else 0)
        if is_unwritten or counts["not_finite"]:
            if counts["baseline_fails"]:
                return replace(mismatch, kind="values")
            return replace(mismatch, kind="unwritten" if is_unwritten else "not_finite")
        mismatch = replace(mismatch, kind="values")
        if counts["baseline_fails"]:
            return replace(mismatch, evidence="baseline_fails")
        if not self.is_poisoned and counts["idle"] == mismatch.count:
            return replace(mismatch, evidence="idle")
        if not self.is_poisoned and counts["baseline_idle"] == mismatch.count:
            return replace(mismatch, evidence="baseline_idle")
        return mismatch
