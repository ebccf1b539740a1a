"""Holds the outputs of many launches against one expected answer."""

import zlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from tiletune.spaces.bounds import Bounds, bounds_of
from tiletune.spaces.dtypes import Array
from tiletune.spaces.verification import Expected, as_bytes


def checksum(array: Array) -> int:
    return zlib.crc32(as_bytes(array).data)


class Answer:
    """Most launches repeat an earlier output bit for bit, and need no second comparison."""

    def __init__(self, expected: Expected, dtype: np.dtype[Any]) -> None:
        self.expected = expected
        self._dtype = dtype
        self._right_checksums: set[int] = set()

    @cached_property
    def poison(self) -> Array:
        return self.expected.poison(self._dtype)

    @cached_property
    def bounds(self) -> Bounds | None:
        return bounds_of(self.expected, self._dtype)

    def mismatch(self, output_checksum: int, read_output: Callable[[], Array]) -> str | None:
        if output_checksum in self._right_checksums:
            return None
        mismatch = self.expected.mismatch(read_output())
        if mismatch is None:
            self._right_checksums.add(output_checksum)
        return mismatch
