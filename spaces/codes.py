"""Configs as rows of small integers: each value's position among its parameter's values."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from tiletune.spaces.config import Config, Value
from tiletune.spaces.dtypes import Array
from tiletune.spaces.space import Space

Code = tuple[int, ...]


def code_dtype(space: Space) -> np.dtype[Any]:
    """The narrowest signed type, so that differences of codes do not wrap."""
    return np.min_scalar_type(-max((len(each.values) for each in space.parameters), default=0) - 1)


class Codec:
    """Turns the configs of one space into codes, and back."""

    def __init__(self, space: Space) -> None:
        self._parameters, self._implied = space.parameters, space.implied
        self._positions = [
            (each.name, {value: position for position, value in enumerate(each.values)})
            for each in space.parameters
        ]

    def encode(self, config: Mapping[str, Value]) -> Code | None:
        """None if a parameter is missing or has an unlisted value."""
        config = {**self._implied, **config} if self._implied else config
        try:
            return tuple(positions[config[name]] for name, positions in self._positions)
        except KeyError:
            return None

    def decode(self, code: Iterable[int]) -> Config:
        pairs = zip(self._parameters, code, strict=True)
        return {each.name: each.values[position] for each, position in pairs}


@cache
def _multipliers(count: int) -> Array:
    return np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)


def hash_rows(codes: Array) -> Array:
    """One 64-bit number a row. A row's position in the product would overflow in a large space."""
    multipliers = _multipliers(codes.shape[1])
    return np.asarray(np.einsum("ij,j", codes, multipliers, dtype=np.uint64, casting="unsafe"))


def distinct_rows(codes: Array) -> Array:
    """Drops the repeats of a row, and keeps the order."""
    return codes[np.sort(np.unique(hash_rows(codes), return_index=True)[1])]


class CodeIndex:
    """Finds rows by their codes, in 16 bytes a row."""

    def __init__(self, codes: Array) -> None:
        self._codes = codes
        hashes = hash_rows(codes)
        self._order = np.argsort(hashes)
        self._hashes = hashes[self._order]

    def rows(self, codes: Array | Sequence[Code]) -> Array:
        """The row of each code, or -1."""
        wanted = np.reshape(codes, (len(codes), self._codes.shape[1]))
        if not len(self._codes):
            return np.full(len(wanted), -1)
        rows = self._order.take(self._hashes.searchsorted(hash_rows(wanted)), mode="clip")
        return np.where((self._codes[rows] == wanted).all(axis=1), rows, -1)
