"""The legal configs that are neither measured nor in flight."""

import numpy as np

from tiletune.spaces.codes import Code
from tiletune.spaces.enumeration import LegalSet, sample_legal


class Untried:
    def __init__(self, legal: LegalSet, *, seed: int, shuffle: bool = True) -> None:
        self._rng = np.random.default_rng(seed)
        self._shuffle = shuffle
        self._taken: set[Code] = set()
        self._start(legal)

    def _start(self, legal: LegalSet) -> None:
        self.legal = legal
        self._order = self._rng.permutation(len(legal)) if self._shuffle else np.arange(len(legal))
        self._cursor = 0
        self._free = np.ones(len(legal), dtype=bool)
        rows = legal.index.rows(list(self._taken))
        self._free[rows[rows >= 0]] = False

    def _locate(self, code: Code) -> tuple[bool, int]:
        """Whether a config is legal, and its row, which it may lack in a sampled space."""
        row = int(self.legal.index.rows([code])[0])
        return row >= 0 or bool(self.legal.allows(np.array([code]))[0]), row

    def take(self, code: Code) -> bool:
        """Marks a config as tried. Returns whether it is legal."""
        if code in self._taken:
            return True
        legal, row = self._locate(code)
        if legal:
            self._taken.add(code)
        if row >= 0:
            self._free[row] = False
        return legal

    def first(self) -> Code | None:
        """The next in order, or None if none is left."""
        code = self._first_listed()
        if code is None and not self.legal.exact:
            self._start(sample_legal(self.legal.space, seed=int(self._rng.integers(2**63))))
            return self._first_listed()
        return code

    def _first_listed(self) -> Code | None:
        while self._cursor < len(self._order):
            row = self._order[self._cursor]
            if self._free[row]:
                return tuple(self.legal.codes[row].tolist())
            self._cursor += 1
        return None

    def nearest(self, code: Code) -> Code:
        """The config itself if it is legal and untried, else one that differs least from it."""
        if code not in self._taken and self._locate(code)[0]:
            return code
        distance = np.where(self._free, 0, np.inf)
        parameters = self.legal.space.parameters
        for parameter, column, position in zip(parameters, self.legal.codes.T, code, strict=True):
            size = len(parameter.values)
            distance += (abs(np.arange(size) - position) / size).take(column)
        row = self._rng.choice(np.flatnonzero(distance == distance.min()))
        return tuple(self.legal.codes[row].tolist())
