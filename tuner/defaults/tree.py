"""Chooses a few configs and a shallow tree from a table of measured slowdowns.

`costs[shape, config]` is the logarithm of a slowdown, and infinite where the config is illegal.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tiletune.defaults.selector import Leaf, Split
from tiletune.spaces.dtypes import Array
from tiletune.spaces.shapes import Shape

_MIN_LEAF_SHAPES = 2
# In the sum of costs. Less than this is more likely noise than a pattern.
_MIN_GAIN = 0.08
# What the fit charges for a shape that is left without a config.
_UNSERVED = math.log(100)
# A config's record on all shapes counts as this many shapes of a leaf, so that one lucky
# measurement does not put it first.
_PRIOR_SHAPES = 0.5
_MAX_LIMITS = 32


def choose_configs(costs: Array, allowed: Sequence[int], last: int | None, most: int) -> list[int]:
    """Greedily, those that lower the sum of each shape's best cost. `last` is always among them."""
    chosen = [] if last is None else [last]
    best = np.minimum(costs[:, chosen].min(axis=1, initial=np.inf), _UNSERVED)
    while len(chosen) < most:
        gains = np.maximum(best[:, None] - costs[:, allowed], 0).sum(axis=0)
        if gains.max(initial=0) <= 0:
            break
        chosen.append(allowed[int(gains.argmax())])
        best = np.minimum(best, costs[:, chosen[-1]])
    return chosen


def leaf_of(tree: Split | Leaf, shape: Shape) -> Leaf:
    while isinstance(tree, Split):
        is_below = math.prod(shape[axis] for axis in tree.axes) <= tree.limit
        tree = tree.below if is_below else tree.above
    return tree


def cost_of(order: Sequence[int], costs: Array) -> Array:
    """For each shape, that of the first legal config."""
    ordered = np.column_stack([costs[:, order], np.full(len(costs), np.inf)])
    return np.asarray(ordered[np.arange(len(costs)), np.isfinite(ordered).argmax(axis=1)])


@dataclass(frozen=True)
class TreeFitter:
    shapes: Sequence[Shape]
    costs: Array
    configs: Sequence[int]

    def fit(self, depth: int) -> Split | Leaf:
        return self._grow(np.arange(len(self.shapes)), depth)[0]

    def _leaf(self, rows: Array) -> tuple[Leaf, float]:
        costs = self.costs[:, self.configs]
        legal = np.isfinite(costs)
        with np.errstate(invalid="ignore"):
            regrets = np.where(legal, costs - costs.min(axis=1, initial=np.inf)[:, None], 0)
        overall = regrets.sum(axis=0) / np.maximum(legal.sum(axis=0), 1)
        order: list[int] = []
        unserved = rows
        while (counts := legal[unserved].sum(axis=0)).any():
            scores = (regrets[unserved].sum(axis=0) + _PRIOR_SHAPES * overall) / (
                counts + _PRIOR_SHAPES
            )
            order.append(int(np.where(counts > 0, scores, np.inf).argmin()))
            unserved = unserved[~legal[unserved, order[-1]]]
        # These serve shapes unlike any that the leaf has seen.
        order += [int(each) for each in np.argsort(overall, kind="stable") if each not in order]
        total = np.minimum(cost_of(order, costs[rows]), _UNSERVED).sum()
        return Leaf(order=[self.configs[each] for each in order]), float(total)

    def _splits(self, rows: Array) -> Iterator[tuple[list[int], int, Array]]:
        rank = len(self.shapes[0])
        groups = [g for size in (1, 2, rank) for g in itertools.combinations(range(rank), size)]
        for axes in dict.fromkeys(groups):
            sizes = [math.prod(self.shapes[row][axis] for axis in axes) for row in rows]
            gaps = list(itertools.pairwise(sorted(set(sizes))))
            for low, high in gaps[:: len(gaps) // _MAX_LIMITS + 1]:
                is_below = np.array([size <= low for size in sizes])
                if _MIN_LEAF_SHAPES <= is_below.sum() <= len(rows) - _MIN_LEAF_SHAPES:
                    yield list(axes), math.isqrt(low * high), is_below

    def _grow(self, rows: Array, depth: int) -> tuple[Split | Leaf, float]:
        leaf, cost = self._leaf(rows)
        splits = list(self._splits(rows)) if depth else []
        if not splits:
            return leaf, cost
        axes, limit, is_below = min(
            splits, key=lambda each: self._leaf(rows[each[2]])[1] + self._leaf(rows[~each[2]])[1]
        )
        below, below_cost = self._grow(rows[is_below], depth - 1)
        above, above_cost = self._grow(rows[~is_below], depth - 1)
        split_cost = below_cost + above_cost + _MIN_GAIN
        if split_cost >= cost:
            return leaf, cost
        return Split(axes=axes, limit=limit, below=below, above=above), split_cost


def renumbered(tree: Split | Leaf, configs: Sequence[int]) -> Split | Leaf:
    if isinstance(tree, Leaf):
        return Leaf(order=[configs.index(each) for each in tree.order])
    sides = {"below": renumbered(tree.below, configs), "above": renumbered(tree.above, configs)}
    return tree.model_copy(update=sides)
