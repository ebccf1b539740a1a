"""One problem's trials in T4, the field's format for results."""

import json

from tiletune.backends.replay.statuses import T4_WORDS
from tiletune.db.queries import find_setups, setup_trials
from tiletune.db.records import Trial
from tiletune.exports.request import Export, ExportRequest
from tiletune.plain import Json, setup_json
from tiletune.spaces.errors import InputError, NoResultError


def render(request: ExportRequest) -> Export:
    found = find_setups(request.database, request.selection)
    if len(found) > 1:
        listing = "".join(f"\n  {each.setup}" for each in found[:10])
        raise InputError(
            f"A T4 file holds one problem on one device, and {len(found)} match. Choose with "
            f"--workload, --shape, --device or --kind, or use --format csv.{listing}"
        )
    trials = setup_trials(request.database, found[0].id) if found else []
    if not trials:
        raise NoResultError("There is no trial to export.")
    document = {
        "schema_version": "1.0.0",
        "metadata": {"timeunit": "milliseconds", **setup_json(found[0].setup)},
        "results": list(map(_result, trials)),
    }
    return Export(json.dumps(document, indent=1) + "\n", len(trials))


def _result(trial: Trial) -> Json:
    built = {} if trial.build_ms is None else {"compilation_time": trial.build_ms}
    time = {"name": "time", "value": trial.time_ms, "unit": "ms"}
    return {
        "configuration": trial.config,
        "times": built | {"runtimes": list(trial.samples_ms)},
        "invalidity": T4_WORDS.get(trial.status, "compile"),
        "correctness": int(trial.time_ms is not None),
        "objectives": ["time"],
        "measurements": [time] if trial.time_ms else [],
        "status": trial.status.value,
        "log": "" if trial.time_ms else trial.log,
    }
