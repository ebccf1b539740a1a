"""Covers tuned shapes with a few configs, from stored times alone, with no kernel at hand."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from tiletune.db.database import Database
from tiletune.db.queries import config_losses
from tiletune.db.records import Best, config_key
from tiletune.sampling.across_shapes import shape_places
from tiletune.selectors.selector import Leaf, Split
from tiletune.selectors.table import Table
from tiletune.selectors.tree import UNSERVED, renumbered
from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import Array
from tiletune.spaces.objective import parse_objective
from tiletune.spaces.shapes import Shape

_NEAR_ENOUGH = np.log(1.05)
# Past this many, a config is added only for a shape at which none of them has been checked.
_FEW = 8
_DEPTH = 3
# A config that a search passed over is likelier to be slow there than its neighbours suggest.
_UNMEASURED_PENALTY = 0.05


@dataclass(frozen=True, kw_only=True)
class Cover:
    """`tuned` has, for each tuned shape, the places of the configs that passed there, best first.

    `tree` ranks all of them for any other shape. `slowdown` is the worst at a tuned shape.
    """

    configs: list[Config]
    tuned: dict[Shape, list[int]]
    tree: Split | Leaf
    slowdown: float


def fit_cover(database: Database, winners: Sequence[Best], unsafe: set[str]) -> Cover | None:
    """`unsafe` are the keys of configs to leave out. None if no other has passed."""
    configs, costs = _measured(database, winners, unsafe)
    is_served = np.asarray(np.isfinite(costs).any(axis=1))
    if not is_served.any():
        return None
    shapes = [
        each.setup.problem.shape for each, is_in in zip(winners, is_served, strict=True) if is_in
    ]
    columns = _greedy_cover(costs[is_served])
    costs = costs[is_served][:, columns]
    everywhere = set(range(len(shapes)))
    table = Table(
        shapes=shapes,
        configs=[configs[each] for each in columns],
        sources=[everywhere] * len(columns),
        last_resort=None,
        costs=_filled_in(shapes, costs),
        default_costs=np.full(len(shapes), np.inf),
    )
    tree = table.fit(range(len(shapes)), len(columns), _DEPTH if shapes[0] else 0)[1]
    return Cover(
        configs=table.configs,
        tuned={
            shape: np.argsort(row)[: np.isfinite(row).sum()].tolist()
            for shape, row in zip(shapes, costs, strict=True)
        },
        tree=renumbered(tree, range(len(columns))),
        slowdown=float(np.exp(np.nanmin(costs, axis=1).max())),
    )


def _measured(
    database: Database, winners: Sequence[Best], unsafe: set[str]
) -> tuple[list[Config], Array]:
    """Logarithms of slowdowns, which are infinite for a failure and NaN where there is no trial."""
    configs: dict[str, Config] = {}
    rows = []
    for best in winners:
        trials = config_losses(database, best.setup_id, parse_objective(best.verdict.objective))
        configs |= {config_key(config): config for config, time_ms in trials if time_ms}
        times = {config_key(config): time_ms or np.inf for config, time_ms in trials}
        winner = config_key(best.verdict.best_config)
        # The finals have shown that none beats the winner, whatever its time in the search.
        row = {key: max(np.log(time / times[winner]), 1e-9) for key, time in times.items()}
        rows.append(row | {winner: 0.0})
    keys = [key for key in configs if key not in unsafe]
    costs = np.array([[row.get(key, np.nan) for key in keys] for row in rows])
    return [configs[key] for key in keys], costs


def _greedy_cover(measured: Array) -> list[int]:
    costs = np.where(np.isfinite(measured), measured.clip(max=UNSERVED / 2), UNSERVED)
    chosen: list[int] = []
    best = np.full(len(costs), UNSERVED)
    while True:
        limit = costs.min(axis=1) + _NEAR_ENOUGH if len(chosen) < _FEW else UNSERVED / 2
        if not (is_open := best > limit).any():
            return chosen
        chosen.append(int(np.minimum(best[:, None], costs)[is_open].sum(axis=0).argmin()))
        best = np.minimum(best, costs[:, chosen[-1]])


def _filled_in(shapes: Sequence[Shape], costs: Array) -> Array:
    """A cell with no trial gets the mean of its column, weighted towards similar shapes."""
    places = shape_places(shapes)
    weights = 1 / (cdist(places, places) + 0.05) ** 4
    is_timed = np.isfinite(costs)
    guesses = weights @ np.where(is_timed, costs, 0) / (weights @ is_timed)
    return np.asarray(np.where(np.isnan(costs), guesses + _UNMEASURED_PENALTY, costs))
