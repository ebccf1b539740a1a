"""Converts between records and table rows."""

from dataclasses import asdict, fields
from typing import Any

import sqlalchemy as sa

from tiletune.db.records import Setup, Trial, Verdict, config_key
from tiletune.spaces.outcomes import Checks, Status
from tiletune.spaces.shapes import format_shape, parse_shape
from tiletune.spaces.targets import Intrinsic, Target
from tiletune.spaces.workload import Problem

MAX_LOG_CHARACTERS = 16384

_SETUP_TEXTS = (
    "backend",
    "device",
    "device_kind",
    "driver",
    "compiler",
    "source_hash",
    "timing",
    "origin",
    "checked_against",
    "variant",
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
        "log": _shortened(trial.log),
    }


def _shortened(log: str) -> str:
    """A compiler's first error and a crash's last words matter most. PostgreSQL refuses NUL."""
    half = MAX_LOG_CHARACTERS // 2
    text = log if len(log) <= MAX_LOG_CHARACTERS else f"{log[:half]}\n[...]\n{log[-half:]}"
    return text.replace("\0", "")


def trial_fields(row: sa.Row[Any]) -> dict[str, Any]:
    return {name: getattr(row, name) for name in _TRIAL_FIELDS} | {"status": Status(row.status)}


def verdict_row(verdict: Verdict) -> dict[str, Any]:
    row = asdict(verdict)
    row["speedup_low"], row["speedup_high"] = row.pop("interval") or (None, None)
    return row


def read_verdict(row: sa.Row[Any]) -> Verdict:
    names = (each.name for each in fields(Verdict) if each.name not in ("interval", "checks"))
    interval = None if row.speedup_low is None else (row.speedup_low, row.speedup_high)
    checks = row.checks and Checks(
        **row.checks | {"other_inputs": tuple(row.checks["other_inputs"])}
    )
    return Verdict(interval=interval, checks=checks, **{name: getattr(row, name) for name in names})
