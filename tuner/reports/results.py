"""What the report says of each setup: its objective, its winner and its default."""

from collections.abc import Mapping

from tiletune.db import queries
from tiletune.db.database import Database
from tiletune.db.records import Best, Run, StoredSetup, Trial
from tiletune.spaces.config import Config
from tiletune.spaces.objective import LEAST_TIME, Objective, parse_objective
from tiletune.spaces.outcomes import Status


class Result:
    """`winner` and `default` have the figures of the finals, where there were any."""

    def __init__(
        self, stored: StoredSetup, runs: list[Run], best: Best | None, asked: Objective | None
    ) -> None:
        self.stored, self.runs, self.best = stored, runs, best
        self.is_unchecked = stored.setup.is_unchecked or bool(best and best.unchecked)
        self.objective = asked or (parse_objective(runs[-1].objective) if runs else LEAST_TIME)
        self.winner = self.default = None
        if best:
            final = best.verdict
            self.objective = parse_objective(final.objective)
            self.winner = _passed(final.best_config, final.best_ms, final.best_metrics)
            self.default = _passed(final.default_config, final.default_ms, final.default_metrics)


def _passed(
    config: Config | None, time_ms: float | None, metrics: Mapping[str, float]
) -> Trial | None:
    if config is None or time_ms is None:
        return None
    return Trial(config=config, status=Status.OK, time_ms=time_ms, metrics=metrics)


def find_results(database: Database, selection: queries.Selection) -> list[Result]:
    winners = {each.setup_id: each for each in queries.find_best(database, selection)}
    runs: dict[int, list[Run]] = {}
    for run in queries.find_runs(database, selection):
        runs.setdefault(run.setup_id, []).append(run)
    return [
        Result(each, runs.get(each.id, []), winners.get(each.id), selection.objective)
        for each in queries.find_setups(database, selection)
    ]
