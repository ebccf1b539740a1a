"""The config-by-shape table that a selector is fitted to. Each cell is measured."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tiletune.defaults.selector import Leaf, Quality, Slowdown, Split
from tiletune.defaults.tree import TreeFitter, choose_configs, cost_of, leaf_of
from tiletune.spaces.config import Config, format_config
from tiletune.spaces.dtypes import Array
from tiletune.spaces.shapes import Shape

log = logging.getLogger("tiletune")

_MAX_FOLDS = 24


@dataclass(frozen=True, kw_only=True)
class TunedShape:
    """`measure` verifies and times configs side by side, and gives None for a failure."""

    shape: Shape
    winner: Config
    default: Config | None
    allows: Callable[[Config], bool]
    measure: Callable[[Sequence[Config]], Sequence[float | None]]


@dataclass(frozen=True, kw_only=True)
class Table:
    """Costs are as in `tree`. `sources` has the rows whose winner each config is."""

    shapes: list[Shape]
    configs: list[Config]
    sources: list[set[int]]
    last_resort: int | None
    costs: Array
    default_costs: Array

    def fit(self, rows: Sequence[int], most: int, depth: int) -> tuple[list[int], Split | Leaf]:
        """Knows nothing of the other rows: not even the configs that only they brought."""
        costs = self.costs[rows]
        configs = choose_configs(costs, self._known(rows), self.last_resort, most)
        return configs, TreeFitter([self.shapes[row] for row in rows], costs, configs).fit(depth)

    def _known(self, rows: Sequence[int]) -> list[int]:
        return [column for column, sources in enumerate(self.sources) if sources & set(rows)]

    def cross_validate(self, most: int, depth: int) -> Quality | None:
        """Each shape is held out once."""
        count = len(self.shapes)
        if count < 3:
            return None
        chosen, single = np.empty(count), np.empty(count)
        folds = np.random.default_rng(0).permutation(count) % min(count, _MAX_FOLDS)
        for fold in set(folds):
            rows = np.flatnonzero(folds != fold).tolist()
            tree = self.fit(rows, most, depth)[1]
            lone = self._best_single(rows)
            for row in np.flatnonzero(folds == fold):
                costs = self.costs[[row]]
                chosen[row] = cost_of(leaf_of(tree, self.shapes[row]).order, costs)[0]
                single[row] = cost_of(lone, costs)[0]
        return Quality(
            selector=_slowdown(chosen),
            default=_slowdown(self.default_costs),
            best_single=_slowdown(single),
        )

    def _best_single(self, rows: Sequence[int]) -> list[int]:
        """One config, and the last resort for the shapes where that is illegal."""
        last = [] if self.last_resort is None else [self.last_resort]
        orders = [[column, *last] for column in self._known(rows)] or [last]
        return min(orders, key=lambda order: cost_of(order, self.costs[rows]).clip(max=99).sum())


def _slowdown(costs: Array) -> Slowdown | None:
    if not np.isfinite(costs).all():
        return None
    return Slowdown(geometric_mean=np.exp(costs.mean()), worst=np.exp(costs.max()))


def measure_table(
    tuned: Sequence[TunedShape], candidates: Sequence[Config], last_resort: Config | None
) -> Table:
    """A config that fails at any shape where it is legal is left out altogether."""
    configs = _distinct([*candidates, last_resort])
    costs = np.full((len(tuned), len(configs)), np.inf)
    default_costs = np.full(len(tuned), np.inf)
    failed: set[int] = set()
    for row, each in enumerate(tuned):
        legal = [c for c, config in enumerate(configs) if c not in failed and each.allows(config)]
        wanted = _distinct([each.winner, each.default, *(configs[column] for column in legal)])
        times = each.measure(wanted)
        # The winner is re-timed too, so that no ratio spans two moments.
        reference = times[0] or min(filter(None, times), default=1.0)
        if each.default and (default_ms := times[wanted.index(each.default)]):
            default_costs[row] = np.log(default_ms / reference)
        for column in legal:
            if time_ms := times[wanted.index(configs[column])]:
                costs[row, column] = np.log(time_ms / reference)
            else:
                failed.add(column)
                log.warning(
                    "Left out %s: it fails at %s.", format_config(configs[column]), each.shape
                )
    kept = [column for column in range(len(configs)) if column not in failed]
    configs = [configs[column] for column in kept]
    return Table(
        shapes=[each.shape for each in tuned],
        configs=configs,
        sources=[{r for r, each in enumerate(tuned) if each.winner == c} for c in configs],
        last_resort=configs.index(last_resort) if last_resort in configs else None,
        costs=costs[:, kept],
        default_costs=default_costs,
    )


def _distinct(configs: Sequence[Config | None]) -> list[Config]:
    return [each for place, each in enumerate(configs) if each and each not in configs[:place]]
