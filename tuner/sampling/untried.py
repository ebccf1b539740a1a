"""The legal configs that are neither measured nor in flight."""

import numpy as np

from tiletune.spaces.codes import Code
from tiletune.spaces.enumeration import LegalSet


class Untried:
    def __init__(self, legal: LegalSet, *, seed: int, shuffle: bool = True) -> None:
        self.legal = legal
        self._rng = np.random.default_rng(seed)
        self._order = self._rng.permutation(len(legal)) if shuffle else np.arange(len(legal))
        self._cursor = 0
        self._free = np.ones(len(legal), dtype=bool)

    def take(self, code: Code) -> bool:
        """Marks a config as tried. Returns whether it is legal."""
        row = self.legal.index.rows([code])[0]
        if row >= 0:
            self._free[row] = False
        return bool(row >= 0)

    def first(self) -> Code | None:
        """The next in order, or None if none is left."""
        while self._cursor < len(self._order):
            row = self._order[self._cursor]
            if self._free[row]:
                return tuple(self.legal.codes[row].tolist())
            self._cursor += 1
        return None

    def nearest(self, code: Code) -> Code:
        """The config itself if it is legal and untried, else one that differs least from it."""
        row = self.legal.index.rows([code])[0]
        if row >= 0 and self._free[row]:
            return code
        distance = np.where(self._free, 0, np.inf)
        for parameter, column, position in zip(
            self.legal.space.parameters, self.legal.codes.T, code, strict=True
        ):
            distance += abs(np.arange(len(parameter.values)) - position)[column] / len(
                parameter.values
            )
        row = self._rng.choice(np.flatnonzero(distance == distance.min()))
        return tuple(self.legal.codes[row].tolist())
