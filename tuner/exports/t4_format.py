"""One problem's trials in T4, the field's format for results."""

import json
from collections.abc import Sequence

from tiletune.backends.replay.statuses import T4_WORDS
from tiletune.common.errors import InputError, NoResultError
from tiletune.db.as_json import Json, setup_json
from tiletune.db.queries import find_setups, setup_trials
from tiletune.db.records import Setup, Trial
from tiletune.exports.csv_format import exported_log
from tiletune.exports.request import Export, ExportRequest, ranked_by
from tiletune.spaces.objective import LEAST_TIME, TIME_METRIC, parse_objective


def render(request: ExportRequest) -> Export:
    found = find_setups(request.database, request.selection)
    if len(found) > 1:
        listing = "".join(f"\n  {each.setup}" for each in found[:10])
        raise InputError(
            f"A T4 file holds one problem on one device, and {len(found)} match. Choose with "
            f"--workload, --shape, --variant, --device or --kind, or use --format csv.{listing}"
        )
    trials = setup_trials(request.database, found[0].id) if found else []
    if not trials:
        raise NoResultError("There is no trial to export.")
    objective = ranked_by(request).get(found[0].setup.key, str(LEAST_TIME))
    return Export(trials_t4(found[0].setup, trials, objective), len(trials))


def trials_t4(setup: Setup, trials: Sequence[Trial], objective: str = str(LEAST_TIME)) -> str:
    """T4 has no place for an objective's direction, so the metadata gives it."""
    metric = parse_objective(objective).metric
    document = {
        "schema_version": "1.0.0",
        "metadata": {"timeunit": "milliseconds", **setup_json(setup), "objective": objective},
        "results": [_result(trial, setup, metric) for trial in trials],
    }
    return json.dumps(document, indent=1) + "\n"


def _result(trial: Trial, setup: Setup, objective: str) -> Json:
    costs = {"compilation_time": trial.build_ms, "benchmark": trial.measure_ms}
    spent = {name: cost for name, cost in costs.items() if cost is not None}
    time = {"name": "time", "value": trial.time_ms, "unit": "ms"}
    metrics = [{"name": name, "value": value, "unit": ""} for name, value in trial.metrics.items()]
    return {
        "configuration": trial.config,
        "times": spent | {"runtimes": list(trial.samples_ms)},
        "invalidity": T4_WORDS.get(trial.status, "compile"),
        "correctness": int(trial.time_ms is not None),
        "objectives": ["time" if objective == TIME_METRIC else objective],
        "measurements": [time, *metrics] if trial.time_ms else metrics,
        "status": trial.status.value,
        "log": exported_log(trial, setup),
        "resources": dict(trial.resources),
    }
