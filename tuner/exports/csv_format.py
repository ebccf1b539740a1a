"""Trials as a recorded table, which `import` and the replay backend read."""

from collections import Counter
from collections.abc import Mapping

from tiletune.backends.replay.headings import EXPORTED_COLUMNS
from tiletune.common.errors import NoResultError
from tiletune.common.hashing import canonical_json
from tiletune.common.spreadsheet import EMPTY_TEXT, Verbatim, csv_text
from tiletune.db.as_json import setup_json
from tiletune.db.queries import find_trials
from tiletune.db.records import Setup, StoredTrial, Trial
from tiletune.exports.request import Export, ExportRequest, ranked_by
from tiletune.spaces.config import Value
from tiletune.spaces.objective import LEAST_TIME


def render(request: ExportRequest) -> Export:
    trials = find_trials(request.database, request.selection)
    if not trials:
        raise NoResultError("There is no trial to export.")
    return Export(trials_csv(trials, ranked_by(request)), len(trials))


def trials_csv(trials: list[StoredTrial], objectives: Mapping[str, str] | None = None) -> str:
    """`objectives` are by the setups' keys."""
    counts = Counter(name for trial in trials for name in trial.config)
    setups = {trial.run_id: trial.setup for trial in trials}
    labels = _setup_labels(setups)
    by_run = {run: (objectives or {}).get(e.key, str(LEAST_TIME)) for run, e in setups.items()}
    needed = {
        "variant": any(each.variant for each in setups.values()),
        "setup": bool(labels),
        "objective": any(each != str(LEAST_TIME) for each in by_run.values()),
        "checked_against": any(each.checked_against == "unchecked" for each in setups.values()),
    }
    metrics = {name: f"metrics.{name}" for trial in trials for name in trial.metrics}
    columns = [*EXPORTED_COLUMNS, *filter(needed.get, needed)]

    def row(trial: StoredTrial) -> list[object]:
        options = trial.setup.problem.options
        cells = setup_json(trial.setup) | {
            "options": canonical_json(dict(options)) if options else "",
            "time_ms": trial.time_ms,
            "status": trial.status.value,
            "compile_ms": trial.build_ms,
            "bench_ms": trial.measure_ms,
            "log": exported_log(trial, trial.setup),
            "setup": labels.get(trial.run_id),
            "objective": by_run[trial.run_id],
        }
        values = (
            _value_cell(trial.config.get(name), has_gaps=count < len(trials))
            for name, count in counts.items()
        )
        return [*values, *(cells[column] for column in columns), *map(trial.metrics.get, metrics)]

    return csv_text([*map(_heading, counts), *columns, *metrics.values()], map(row, trials))


def exported_log(trial: Trial, setup: Setup) -> str:
    """A compiler's remarks on a config that passed are left out. An import's notes are not."""
    return "" if trial.time_ms and setup.device_kind != "imported" else trial.log


def _heading(parameter: str) -> str:
    is_reserved = parameter.lower() in (*EXPORTED_COLUMNS, "time", "")
    # At the start of the file, a byte-order mark would be taken for the encoding's.
    needs_prefix = is_reserved or parameter.startswith(("config.", "\ufeff"))
    return f"config.{parameter}" if needs_prefix else parameter


def _value_cell(value: Value | None, *, has_gaps: bool) -> object:
    # In a column with gaps, 16.0 is read as 16, because pandas rewrites its integers so.
    if has_gaps and isinstance(value, float) and str(value).endswith(".0"):
        return Verbatim(f"{value}e0")
    return EMPTY_TEXT if value == "" else value


def _setup_labels(setups: Mapping[int, Setup]) -> dict[int, str]:
    """A label for each run whose setup the other columns do not tell from another."""
    places = {run: (each.title, each.device, each.backend) for run, each in setups.items()}
    keys = {setups[run].key: place for run, place in places.items()}
    counts = Counter(keys.values())
    shared = {run: setups[run] for run, place in places.items() if counts[place] > 1}
    return {run: f"{each.timing} {each.key[:8]}" for run, each in shared.items()}
