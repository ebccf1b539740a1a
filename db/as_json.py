"""Results as JSON values. These keys are public."""

from dataclasses import asdict
from typing import Any

from tiletune.db.records import Best, Run, Setup, StoredTrial, Trial
from tiletune.spaces.shapes import format_shape
from tiletune.spaces.workload import Problem

Json = dict[str, Any]


def problem_json(problem: Problem) -> Json:
    return asdict(problem) | {"shape": format_shape(problem.shape)}


def setup_json(setup: Setup) -> Json:
    return problem_json(setup.problem) | {
        "backend": setup.backend,
        "device": setup.device,
        "device_kind": setup.device_kind,
        "target": setup.target.name,
        "driver": setup.driver,
        "compiler": setup.compiler,
        "source_hash": setup.source_hash,
        "timing": setup.timing,
        "checked_against": setup.checked_against,
        "variant": setup.variant,
    }


def trial_json(trial: Trial) -> Json:
    return {
        "config": trial.config,
        "status": trial.status.value,
        "time_ms": trial.time_ms,
        "launches": len(trial.samples_ms),
        "metrics": dict(trial.metrics),
        "resources": dict(trial.resources),
        "log": trial.log,
        "mismatch": trial.mismatch and trial.mismatch.as_json(),
    }


def stored_trial_json(trial: StoredTrial) -> Json:
    origin = {"id": trial.id, "run": trial.run_id, **setup_json(trial.setup), "stale": trial.stale}
    return origin | trial_json(trial)


def run_json(run: Run) -> Json:
    details = {
        name: value for name, value in vars(run).items() if name not in ("setup", "setup_id")
    }
    return details | setup_json(run.setup)


def best_json(best: Best) -> Json:
    verdict = best.verdict
    default = {"config": verdict.default_config, "time_ms": verdict.default_ms}
    return setup_json(best.setup) | {
        "config": verdict.best_config,
        "time_ms": verdict.best_ms,
        "metrics": dict(verdict.best_metrics),
        "default_metrics": dict(verdict.default_metrics),
        "objective": verdict.objective,
        "gain": verdict.gain,
        "gain_interval": verdict.objective_interval,
        "default": default if verdict.default_config else None,
        "speedup": verdict.speedup,
        "interval": verdict.interval,
        "checks": verdict.checks and asdict(verdict.checks),
        "confirmed": best.confirmed,
        "stale": best.stale,
    }
