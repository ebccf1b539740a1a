"""Converts between records and table rows."""

from dataclasses import asdict, fields
from typing import Any

import sqlalchemy as sa

from tiletune.db.column_types import DamagedValueError
from tiletune.db.documents import FINDINGS
from tiletune.db.records import Setup, Trial, Verdict, config_key
from tiletune.spaces.outcomes import Checks, Mismatch, Status
from tiletune.spaces.shapes import format_shape, parse_shape
from tiletune.spaces.targets import Intrinsic, Target
from tiletune.spaces.workload import Problem

MAX_LOG_CHARACTERS = 16384

_SETUP_TEXTS = tuple(
    each.name for each in fields(Setup) if each.name not in ("problem", "target", "parameters")
)
_TRIAL_FIELDS = tuple(each.name for each in fields(Trial))


def setup_row(setup: Setup) -> dict[str, Any]:
    return {name: getattr(setup, name) for name in _SETUP_TEXTS} | {
        "key": setup.key,
        "lineage": setup.lineage,
        "workload": setup.problem.workload,
        "shape": format_shape(setup.problem.shape),
        "dtype": setup.problem.dtype,
        "options": dict(setup.problem.options),
        "target": setup.target.name,
        "target_limits": asdict(setup.target),
        "parameters": setup.parameters,
    }


def read_setup(row: sa.Row[Any]) -> Setup:
    intrinsics = tuple(Intrinsic(**each) for each in row.target_limits["intrinsics"])
    shape = parse_shape(row.shape) if row.shape else ()
    return Setup(
        problem=Problem(row.workload, shape, row.dtype, row.options),
        target=Target(**row.target_limits | {"intrinsics": intrinsics}),
        parameters=tuple(row.parameters),
        **{name: getattr(row, name) for name in _SETUP_TEXTS},
    )


def trial_row(trial: Trial) -> dict[str, Any]:
    return {name: getattr(trial, name) for name in _TRIAL_FIELDS} | {
        "config_key": config_key(trial.config),
        "status": trial.status.value,
        "log": shortened(trial.log),
        "mismatch": trial.mismatch and trial.mismatch.as_json(),
    }


def shortened(log: str) -> str:
    """A compiler's first error and a crash's last words matter most. PostgreSQL refuses NUL."""
    half = MAX_LOG_CHARACTERS // 2
    text = log if len(log) <= MAX_LOG_CHARACTERS else f"{log[:half]}\n[...]\n{log[-half:]}"
    return text.replace("\0", "")


def time_of(trial: sa.Row[Any]) -> Any:
    if trial.time_ms is None and trial.status == Status.OK:
        raise DamagedValueError("a trial that passed has no time")
    return trial.time_ms


def trial_fields(row: sa.Row[Any]) -> dict[str, Any]:
    return {name: getattr(row, name) for name in _TRIAL_FIELDS} | {
        "status": Status(row.status),
        "time_ms": time_of(row),
        "mismatch": row.mismatch and Mismatch.from_json(row.mismatch),
    }


def verdict_row(verdict: Verdict) -> dict[str, Any]:
    """The objective is left out, since the verdict's run has it."""
    row = asdict(verdict)
    del row["objective"]
    row["speedup_low"], row["speedup_high"] = row.pop("interval") or (None, None)
    findings = {name: value for name in FINDINGS if (value := row.pop(name))}
    return row | {"checks": ((row["checks"] or {}) | findings) or None}


def read_verdict(row: sa.Row[Any]) -> Verdict:
    """The row also has its run's `objective`."""
    if (row.speedup_low is None) != (row.speedup_high is None):
        raise DamagedValueError("an interval has only one end")
    apart = ("interval", "checks", *FINDINGS)
    names = (each.name for each in fields(Verdict) if each.name not in apart)
    found: dict[str, Any] = dict(row.checks or {})
    best_metrics, default_metrics, gain_interval = (found.pop(name, {}) for name in FINDINGS)
    if found:
        found["other_inputs"] = tuple(found["other_inputs"])
    return Verdict(
        interval=None if row.speedup_low is None else (row.speedup_low, row.speedup_high),
        checks=Checks(**found) if found else None,
        best_metrics=best_metrics,
        default_metrics=default_metrics,
        gain_interval=tuple(gain_interval) or None,
        **{name: getattr(row, name) for name in names},
    )
