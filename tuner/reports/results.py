"""What the report says of each setup: its objective, its winner and its default."""

from dataclasses import dataclass

from tiletune.db import queries
from tiletune.db.database import Database
from tiletune.db.records import Best, Run, StoredSetup, Trial
from tiletune.spaces.objective import LEAST_TIME, Objective, parse_objective
from tiletune.spaces.outcomes import Status


@dataclass(frozen=True, kw_only=True)
class Result:
    """`winner` and `default` have the figures of the finals, where there were any."""

    stored: StoredSetup
    objective: Objective
    runs: list[Run]
    best: Best | None = None
    winner: Trial | None = None
    default: Trial | None = None

    @property
    def is_unchecked(self) -> bool:
        return self.stored.setup.is_unchecked or bool(self.best and self.best.unchecked)


def find_results(database: Database, selection: queries.Selection) -> list[Result]:
    winners = {each.setup_id: each for each in queries.find_best(database, selection)}
    runs: dict[int, list[Run]] = {}
    for run in queries.find_runs(database, selection):
        runs.setdefault(run.setup_id, []).append(run)
    results = []
    for each in queries.find_setups(database, selection):
        its_runs = runs.get(each.id, [])
        if best := winners.get(each.id):
            results.append(_decided(each, its_runs, best))
        else:
            tried = parse_objective(its_runs[-1].objective) if its_runs else LEAST_TIME
            results.append(
                Result(stored=each, objective=selection.objective or tried, runs=its_runs)
            )
    return results


def _decided(stored: StoredSetup, runs: list[Run], best: Best) -> Result:
    verdict, default = best.verdict, None
    if verdict.default_config is not None and verdict.default_ms is not None:
        default = Trial(
            config=verdict.default_config,
            status=Status.OK,
            time_ms=verdict.default_ms,
            metrics=verdict.default_metrics,
        )
    winner = Trial(
        config=verdict.best_config,
        status=Status.OK,
        time_ms=verdict.best_ms,
        metrics=verdict.best_metrics,
    )
    objective = parse_objective(verdict.objective)
    return Result(
        stored=stored, objective=objective, runs=runs, best=best, winner=winner, default=default
    )
