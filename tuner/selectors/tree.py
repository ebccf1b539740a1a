"""Chooses a few configs and a shallow tree from a table of measured slowdowns.

`costs[shape, config]` is the logarithm of a slowdown, and infinite where the config is illegal.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tiletune.selectors.selector import Leaf, Split
from tiletune.spaces.dtypes import Array
from tiletune.spaces.shapes import Shape

_MIN_LEAF_SHAPES = 2
# What the fit charges for a shape that is left without a config.
UNSERVED = math.log(100)
_MAX_LIMITS = 32
_SPLITS_IN_FULL = 6
# Vector loads and whole tiles need an extent to be a multiple of one of these.
_ALIGNMENTS = (2, 4, 8, 16, 32, 64, 128, 256)


class _Cut(NamedTuple):
    """The question of a `Split`, and which rows answer it with yes."""

    axes: list[int]
    modulus: int | None
    limit: int
    is_below: Array


def choose_configs(costs: Array, allowed: Sequence[int], last: int | None, most: int) -> list[int]:
    """Greedily, those that lower the sum of each shape's best cost. `last` is always among them."""
    chosen = [] if last is None else [last]
    best = np.minimum(costs[:, chosen].min(axis=1, initial=np.inf), UNSERVED)
    while len(chosen) < most:
        gains = np.maximum(best[:, None] - costs[:, allowed], 0).sum(axis=0)
        if gains.max(initial=0) <= 0:
            break
        chosen.append(allowed[int(gains.argmax())])
        best = np.minimum(best, costs[:, chosen[-1]])
    return chosen


def leaf_of(tree: Split | Leaf, shape: Shape) -> Leaf:
    while isinstance(tree, Split):
        size = math.prod(shape[axis] for axis in tree.axes)
        is_below = (size % tree.modulus if tree.modulus else size) <= tree.limit
        tree = tree.below if is_below else tree.above
    return tree


def cost_of(order: Sequence[int], costs: Array) -> Array:
    """For each shape, that of the first legal config."""
    ordered = np.column_stack([costs[:, order], np.full(len(costs), np.inf)])
    return np.asarray(ordered[np.arange(len(costs)), np.isfinite(ordered).argmax(axis=1)])


@dataclass(frozen=True)
class TreeFitter:
    """Starts from the best single config, and departs from it only for a gain beyond the noise.

    `doubt` is the size of that noise in one cost. The sum of n costs has sqrt(n) times as much.
    """

    shapes: Sequence[Shape]
    costs: Array
    configs: Sequence[int]
    last_resort: int | None
    doubt: float

    def fit(self, depth: int) -> Split | Leaf:
        return self._grow(np.arange(len(self.shapes)), self._plain_order(), depth)

    def _costs(self, order: Sequence[int], rows: Array | slice = slice(None)) -> Array:
        return np.asarray(np.minimum(cost_of(order, self.costs[rows]), UNSERVED))

    def _plain_order(self) -> list[int]:
        """Each config is the best for the shapes at which those before it are illegal."""
        last = [] if self.last_resort is None else [self.last_resort]
        order: list[int] = []
        while others := [each for each in self.configs if each not in order]:
            # Among equals the last resort comes last, since nothing after it is ever chosen.
            others.sort(key=last.count)
            order.append(min(others, key=lambda each: self._costs([*order, each, *last]).sum()))
        return order

    def _improved(self, rows: Array, order: list[int]) -> tuple[list[int], float]:
        """Moves configs to the front while that pays. Also returns the gain, less the doubt."""
        total = 0.0
        while len(order) > 1:
            before = self._costs(order, rows)
            costs = self.costs[rows][:, order]
            savings = np.where(np.isfinite(costs), before[:, None] - costs, 0)
            gains = savings.sum(axis=0) - self.doubt * np.sqrt(np.count_nonzero(savings, axis=0))
            best = int(gains.argmax())
            if gains[best] <= 0:
                break
            order, total = [order[best], *order[:best], *order[best + 1 :]], total + gains[best]
        return order, total

    def _splits(self, rows: Array) -> Iterator[_Cut]:
        extents = np.array(self.shapes, dtype=float)[rows]
        rank = extents.shape[1]
        groups = [g for size in (1, 2, rank) for g in itertools.combinations(range(rank), size)]
        for axes in dict.fromkeys(groups):
            sizes = extents[:, axes].prod(axis=1)
            distinct, counts = np.unique(sizes, return_counts=True)
            below = counts.cumsum().tolist()
            for gap in range(0, len(distinct) - 1, (len(distinct) - 1) // _MAX_LIMITS + 1):
                if _MIN_LEAF_SHAPES <= below[gap] <= len(rows) - _MIN_LEAF_SHAPES:
                    low, high = distinct[gap : gap + 2].tolist()
                    yield _Cut(list(axes), None, math.isqrt(int(low) * int(high)), sizes <= low)
        for axis, modulus in itertools.product(range(rank), _ALIGNMENTS):
            is_aligned = extents[:, axis] % modulus == 0
            aligned, ragged = extents[is_aligned, axis], extents[~is_aligned, axis]
            # If only the small extents are ragged, the shapes show an effect of size.
            if min(len(aligned), len(ragged)) >= _MIN_LEAF_SHAPES and ragged.max() > aligned.min():
                yield _Cut([axis], modulus, 0, is_aligned)

    def _promising(self, rows: Array, order: list[int]) -> list[_Cut]:
        """The few splits that gain most when just one config moves to the front on each side."""
        splits = list(self._splits(rows))
        if len(splits) <= _SPLITS_IN_FULL or not order:
            return splits
        costs = self.costs[rows][:, order]
        savings = np.where(np.isfinite(costs), self._costs(order, rows)[:, None] - costs, 0)
        is_below = np.array([each.is_below for each in splits], dtype=float)
        gains = sum(
            (side @ savings - self.doubt * np.sqrt(side @ (savings != 0))).max(axis=1).clip(min=0)
            for side in (is_below, 1 - is_below)
        )
        return [splits[each] for each in np.argsort(-gains, kind="stable")[:_SPLITS_IN_FULL]]

    def _with_runners_up(self, rows: Array, order: list[int]) -> list[int]:
        """After those that these shapes need, each is the best to time beside those before."""
        costs = self.costs[rows]
        firsts = np.isfinite(costs[:, order]).argmax(axis=1) if order else np.array([-1])
        ranked, rest = order[: firsts.max() + 1], order[firsts.max() + 1 :]
        while rest:
            best = costs[:, ranked].min(axis=1, keepdims=True).clip(max=UNSERVED)
            ranked.append(rest.pop(int(np.minimum(best, costs[:, rest]).sum(axis=0).argmin())))
        return ranked

    def _grow(self, rows: Array, inherited: list[int], depth: int) -> Split | Leaf:
        order = self._improved(rows, inherited)[0]
        scored = [
            (sum(self._improved(rows[side], order)[1] for side in (e.is_below, ~e.is_below)), e)
            for e in (self._promising(rows, order) if depth else ())
        ]
        gain, split = max(scored, key=lambda each: each[0], default=(0, None))
        # The best of many splits gains a little by chance.
        if split is None or gain <= self.doubt:
            return Leaf(order=self._with_runners_up(rows, order))
        axes, modulus, limit, is_below = split
        below, above = (self._grow(rows[side], order, depth - 1) for side in (is_below, ~is_below))
        return Split(axes=axes, modulus=modulus, limit=limit, below=below, above=above)


def renumbered(tree: Split | Leaf, configs: Sequence[int]) -> Split | Leaf:
    if isinstance(tree, Leaf):
        return Leaf(order=[configs.index(each) for each in tree.order if each in configs])
    sides = {"below": renumbered(tree.below, configs), "above": renumbered(tree.above, configs)}
    return tree.model_copy(update=sides)
