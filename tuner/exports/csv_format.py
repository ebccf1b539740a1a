"""Trials as a recorded table, which `import` and the replay backend read."""

from tiletune.backends.replay import tables
from tiletune.db.queries import find_trials
from tiletune.db.records import StoredTrial
from tiletune.exports.request import Export, ExportRequest
from tiletune.plain import setup_json
from tiletune.spaces.errors import NoResultError
from tiletune.spaces.hashing import canonical_json
from tiletune.spaces.spreadsheet import csv_text


def render(request: ExportRequest) -> Export:
    trials = find_trials(request.database, request.selection)
    if not trials:
        raise NoResultError("There is no trial to export.")
    return Export(trials_csv(trials), len(trials))


def trials_csv(trials: list[StoredTrial]) -> str:
    names = list(dict.fromkeys(name for trial in trials for name in trial.config))
    columns = (*tables.RESULT_COLUMNS, *tables.PROBLEM_COLUMNS, *tables.NOTE_COLUMNS)

    def row(trial: StoredTrial) -> list[object]:
        options = trial.setup.problem.options
        cells = setup_json(trial.setup) | {
            "options": canonical_json(dict(options)) if options else "",
            "time_ms": trial.time_ms,
            "status": trial.status.value,
            "compile_ms": trial.build_ms,
            "bench_ms": trial.measure_ms,
            "log": "" if trial.time_ms else trial.log,
        }
        return [*map(trial.config.get, names), *(cells[column] for column in columns)]

    marked = (tables.PARAMETER_PREFIX * (n.lower() in tables.RESERVED_NAMES) + n for n in names)
    return csv_text([*marked, *columns], map(row, trials))
