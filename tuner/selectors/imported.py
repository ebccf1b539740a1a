"""The table of an imported family. Its cells are the stored values, so it needs no device."""

import numpy as np

from tiletune.common.errors import InputError
from tiletune.db.database import Database
from tiletune.db.queries import config_losses
from tiletune.db.records import config_key
from tiletune.selectors.families import Family
from tiletune.selectors.table import Table
from tiletune.spaces.config import Config

_MAX_CANDIDATES = 512


def imported_table(database: Database, family: Family) -> Table:
    """A config that fails at any shape is left out. One that was not recorded is illegal there."""
    configs: dict[str, Config] = {}
    rows: list[dict[str, float]] = []
    failed = set()
    for best in family.winners:
        rows.append({})
        losses = config_losses(database, best.setup_id, family.objective)
        least = min(filter(None, (loss for _, loss in losses)), default=1.0)
        for config, loss in losses:
            configs.setdefault(key := config_key(config), config)
            if loss:
                rows[-1][key] = loss / least
            else:
                failed.add(key)
    if len(names := {", ".join(sorted(e.verdict.best_config)) for e in family.winners}) > 1:
        raise InputError(
            f"The shapes of {family} have different parameters: {'; and '.join(sorted(names))}. "
            "Import them with the same names, or under another --workload."
        )
    keys = _candidates([{k: v for k, v in row.items() if k not in failed} for row in rows])
    costs = np.log(np.array([[row.get(key, np.inf) for key in keys] for row in rows]))
    totals = costs.sum(axis=0)
    return Table(
        shapes=[each.setup.problem.shape for each in family.winners],
        configs=[configs[key] for key in keys],
        sources=[set(np.flatnonzero(np.isfinite(column)).tolist()) for column in costs.T],
        last_resort=int(totals.argmin()) if np.isfinite(totals).any() else None,
        costs=costs,
        default_costs=np.full(len(rows), np.inf),
    )


def _candidates(rows: list[dict[str, float]]) -> list[str]:
    """Those that ran at every shape come first, and among equals those that came nearest a win."""
    slowdowns: dict[str, list[float]] = {}
    for row in rows:
        for key, slowdown in row.items():
            slowdowns.setdefault(key, []).append(slowdown)
    order = sorted(slowdowns, key=lambda k: (len(slowdowns[k]) < len(rows), min(slowdowns[k]), k))
    return order[:_MAX_CANDIDATES]
