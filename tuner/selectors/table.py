"""The config-by-shape table that a selector is fitted to. Each cell is measured."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tiletune.db.records import config_key
from tiletune.selectors.selector import Leaf, Quality, Slowdown, Split
from tiletune.selectors.tree import UNSERVED, TreeFitter, choose_configs, cost_of, leaf_of
from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import Array
from tiletune.spaces.shapes import Shape

# The table has this many columns for each config that may be chosen.
_CANDIDATES_PER_CONFIG = 4
_FOLDS, _INNER_FOLDS = 12, 4
# From this many shapes on, a fit hardly misses a fifth of them.
_MANY_SHAPES, _FOLDS_OF_MANY = 60, 5
# The noise levels to try. Cross-validation over the shapes picks one, and the first wins a tie.
_DOUBTS = (1.0, 0.3, 0.1, 0.02)


@dataclass(frozen=True, kw_only=True)
class TunedShape:
    """`measure` verifies configs, and gives each one's time over that of the shape's best.

    A config that fails gets None.
    """

    shape: Shape
    winner: Config
    default: Config | None
    allows: Callable[[Config], bool]
    measure: Callable[[Sequence[Config]], Sequence[float | None]]


@dataclass(frozen=True, kw_only=True)
class Table:
    """Costs are as in `tree`. `sources` has, for each config, the rows that brought it in."""

    shapes: list[Shape]
    configs: list[Config]
    sources: list[set[int]]
    last_resort: int | None
    costs: Array
    default_costs: Array

    def fit(self, rows: Sequence[int], most: int, depth: int) -> tuple[list[int], Split | Leaf]:
        """Uses only these rows, and ignores configs that won only at other rows."""

        def held_out_cost(doubt: float) -> float:
            fit = partial(self._fit, most=most, depth=depth, doubt=doubt)
            costs = self._held_out(rows, _INNER_FOLDS, lambda known: fit(known)[1])
            return float(costs.clip(max=UNSERVED).sum())

        doubt = min(_DOUBTS, key=held_out_cost) if len(rows) >= _INNER_FOLDS else _DOUBTS[-1]
        return self._fit(rows, most, depth, doubt)

    def _fit(
        self, rows: Sequence[int], most: int, depth: int, doubt: float
    ) -> tuple[list[int], Split | Leaf]:
        shapes, costs = [self.shapes[row] for row in rows], self.costs[list(rows)]
        configs = choose_configs(costs, self._known(rows), self.last_resort, most)
        return configs, TreeFitter(shapes, costs, configs, self.last_resort, doubt).fit(depth)

    def _known(self, rows: Sequence[int]) -> list[int]:
        seen = set(rows)
        return [column for column, each in enumerate(self.sources) if not each.isdisjoint(seen)]

    def _held_out(
        self, rows: Sequence[int], folds: int, fit: Callable[[list[int]], Split | Leaf]
    ) -> Array:
        """The cost at each row, of a tree that was fitted without it."""
        shuffled = np.random.default_rng(0).permutation(rows).tolist()
        costs = []
        for fold in (shuffled[start::folds] for start in range(min(folds, len(rows)))):
            tree = fit(sorted(set(rows).difference(fold)))
            costs += [cost_of(leaf_of(tree, self.shapes[r]).order, self.costs[[r]]) for r in fold]
        return np.concatenate(costs)

    def cross_validate(self, most: int, depth: int) -> Quality | None:
        rows = range(len(self.shapes))
        if len(rows) < 3:
            return None
        folds = _FOLDS if len(rows) < _MANY_SHAPES else _FOLDS_OF_MANY
        chosen = self._held_out(rows, folds, lambda known: self.fit(known, most, depth)[1])
        single = self._held_out(rows, folds, lambda known: Leaf(order=self._best_single(known)))
        return Quality(
            selector=_slowdown(chosen),
            default=_slowdown(self.default_costs),
            best_single=_slowdown(single),
        )

    def _best_single(self, rows: Sequence[int]) -> list[int]:
        """One config, and the last resort for the shapes where that is illegal."""
        last = [] if self.last_resort is None else [self.last_resort]
        orders = [[column, *last] for column in self._known(rows)] or [last]
        return min(
            orders, key=lambda order: cost_of(order, self.costs[rows]).clip(max=UNSERVED).sum()
        )


def _slowdown(costs: Array) -> Slowdown | None:
    if not np.isfinite(costs).all():
        return None
    return Slowdown(geometric_mean=np.exp(costs.mean()), worst=np.exp(costs.max()))


def winning_candidates(tuned: Sequence[TunedShape], max_configs: int) -> list[Config]:
    """The distinct winners. Of too many, those that won most, and a spread of the rest."""
    won = [each.winner for each in tuned if each.allows(each.winner)]
    wins, configs = Counter(map(config_key, won)), {config_key(each): each for each in won}
    most = max(_CANDIDATES_PER_CONFIG * max_configs, 16)
    if len(wins) <= most:
        return list(configs.values())
    keys = [key for key, count in wins.most_common(most) if count > 1]
    rest, room = [key for key in wins if key not in keys], most - len(keys)
    return [configs[key] for key in (*keys, *(rest[i * len(rest) // room] for i in range(room)))]


def measure_table(
    tuned: Sequence[TunedShape], candidates: Sequence[Config], last_resort: Config | None
) -> Table:
    """Where a config fails it counts as illegal. The track record says where else it may serve."""
    configs = _distinct([*candidates, last_resort])
    costs = np.full((len(tuned), len(configs)), np.inf)
    default_costs = np.full(len(tuned), np.inf)
    for row, each in enumerate(tuned):
        legal = [column for column, config in enumerate(configs) if each.allows(config)]
        wanted = _distinct([each.default, *(configs[column] for column in legal)])
        slowdowns = each.measure(wanted)
        if each.default and (slowdown := slowdowns[wanted.index(each.default)]):
            default_costs[row] = np.log(slowdown)
        for column in legal:
            if slowdown := slowdowns[wanted.index(configs[column])]:
                costs[row, column] = np.log(slowdown)
    return Table(
        shapes=[each.shape for each in tuned],
        configs=configs,
        sources=[{r for r, each in enumerate(tuned) if each.winner == c} for c in configs],
        last_resort=configs.index(last_resort) if last_resort in configs else None,
        costs=costs,
        default_costs=default_costs,
    )


def _distinct(configs: Sequence[Config | None]) -> list[Config]:
    return [each for place, each in enumerate(configs) if each and each not in configs[:place]]
