"""A table whose cells are stored results, for a kernel that cannot be run again."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from tiletune.common.errors import InputError
from tiletune.db.database import Database
from tiletune.db.outcomes import find_outcomes
from tiletune.db.queries import config_losses
from tiletune.db.records import Best, config_key
from tiletune.sampling.across_shapes import shape_places
from tiletune.selectors.families import Family
from tiletune.selectors.table import Table
from tiletune.spaces.config import Config, is_compilers_choice
from tiletune.spaces.objective import parse_objective

_MAX_CANDIDATES = 512
# A config that a search passed over is likelier to be slow there than its neighbours suggest.
_UNMEASURED_PENALTY = 0.05


def stored_table(database: Database, winners: Sequence[Best], left_out: Collection[str]) -> Table:
    """`left_out` are keys of configs. A cost is NaN where the config has no trial."""
    configs: dict[str, Config] = {}
    rows: list[dict[str, float]] = []
    for best in winners:
        trials = config_losses(database, best.setup_id, parse_objective(best.verdict.objective))
        configs |= {config_key(config): config for config, _ in trials}
        losses = {config_key(config): loss or np.inf for config, loss in trials}
        winner = config_key(best.verdict.best_config)
        # The finals have shown that none beats the winner, whatever its time in the search.
        row = {key: max(np.log(loss / losses[winner]), 1e-9) for key, loss in losses.items()}
        rows.append(row | {winner: 0.0})
    keys = _candidates(rows, left_out)
    costs = np.array([[row.get(key, np.nan) for key in keys] for row in rows])
    return Table(
        shapes=[each.setup.problem.shape for each in winners],
        configs=[configs[key] for key in keys],
        sources=[set(np.flatnonzero(np.isfinite(column)).tolist()) for column in costs.T],
        last_resort=None,
        costs=costs,
        default_costs=np.full(len(rows), np.inf),
    )


def _candidates(rows: Sequence[dict[str, float]], left_out: Collection[str]) -> list[str]:
    """Those that ran at every shape come first, and among equals those that came nearest a win."""
    costs: dict[str, list[float]] = {}
    for row in rows:
        for key, cost in row.items():
            if cost < np.inf and key not in left_out:
                costs.setdefault(key, []).append(cost)
    order = sorted(costs, key=lambda key: (len(costs[key]) < len(rows), min(costs[key]), key))
    return order[:_MAX_CANDIDATES]


def imported_table(database: Database, family: Family) -> Table:
    """A config that fails at any shape is left out. One that was not recorded is illegal there."""
    winners = (each.verdict.best_config for each in family.winners)
    if len(names := {", ".join(sorted(e)) for e in winners if not is_compilers_choice(e)}) > 1:
        raise InputError(
            f"The shapes of {family} have different parameters: {'; and '.join(sorted(names))}. "
            "Import them with the same names, or under another --workload."
        )
    failures = find_outcomes(database, [each.setup_id for each in family.winners])
    table = stored_table(database, family.winners, {config_key(each.config) for each in failures})
    costs = np.where(np.isnan(table.costs), np.inf, table.costs)
    totals = costs.sum(axis=0)
    last_resort = int(totals.argmin()) if np.isfinite(totals).any() else None
    return replace(table, costs=costs, last_resort=last_resort)


def with_estimates(table: Table, columns: list[int]) -> Table:
    """Only these configs. One with no trial gets its mean cost, weighted towards similar shapes."""
    costs, places = table.costs[:, columns], shape_places(table.shapes)
    weights = 1 / (cdist(places, places) + 0.05) ** 4
    is_timed = np.isfinite(costs)
    estimates = weights @ np.where(is_timed, costs, 0) / (weights @ is_timed)
    return replace(
        table,
        configs=[table.configs[each] for each in columns],
        sources=[set(range(len(table.shapes)))] * len(columns),
        costs=np.where(np.isnan(costs), estimates + _UNMEASURED_PENALTY, costs),
    )
