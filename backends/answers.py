"""Holds the outputs of many launches against one expected answer."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from tiletune.backends.interface import CandidateError, PlainCheckError, wrong_result
from tiletune.spaces.bounds import Bounds, bounds_of
from tiletune.spaces.draws import Run, draw_spreads
from tiletune.spaces.dtypes import Array
from tiletune.spaces.outcomes import Mismatch, Status
from tiletune.spaces.verification import Drawn, Expected, as_bytes


def checksum(array: Array) -> int:
    return zlib.crc32(as_bytes(array).data)


class ExpectedOutput:
    """Most launches repeat an earlier output bit for bit, and need no second comparison.

    Under the plain check, the output that was last refused is kept. Once the answer is settled,
    that very output is judged again, so a kernel that is wrong now and then gets no second chance.
    """

    def __init__(self, name: str, expected: Expected, dtype: np.dtype[Any]) -> None:
        self.name, self.expected, self._dtype = name, expected, dtype
        self._right_checksums: set[int] = set()
        self.refused: Array | None = None

    @cached_property
    def poison(self) -> Array:
        return self.expected.poison(self._dtype)

    @cached_property
    def bounds(self) -> Bounds | None:
        return bounds_of(self.expected, self._dtype)

    def _compare(self, output: Array) -> Mismatch | None:
        return self.expected.compare(self.name, output)

    def fault(self, output_checksum: int, read: Callable[[], Array]) -> CandidateError | None:
        if output_checksum in self._right_checksums:
            return None
        output = read()
        if (mismatch := self._compare(output)) is None:
            self._right_checksums.add(output_checksum)
            return None
        if self.expected.tolerance is None:
            return wrong_result(mismatch)
        self.refused = output
        return PlainCheckError(Status.WRONG_RESULT, str(mismatch), mismatch=mismatch)

    def settle(self, drawn: Drawn | None) -> None:
        self.expected = self.expected.settled(drawn)
        vars(self).pop("bounds", None)

    def judge_again(self) -> Mismatch | None:
        refused, self.refused = self.refused, None
        if refused is None:
            return None
        self.settle(None)
        return self._compare(refused)


def settle_by_draws(
    answers: Mapping[str, ExpectedOutput], run: Run, inputs: Mapping[str, Array]
) -> None:
    """Learns the whole tolerance from a trusted build, if the plain check has refused an output."""
    plain = {n: e.expected.tolerance for n, e in answers.items() if e.expected.tolerance}
    if any(answers[name].refused is not None for name in plain):
        for name, drawn in draw_spreads(run, inputs, plain).items():
            answers[name].settle(drawn)


def judge_again(answers: Iterable[ExpectedOutput]) -> None:
    for mismatch in filter(None, [each.judge_again() for each in answers]):
        raise wrong_result(mismatch)
