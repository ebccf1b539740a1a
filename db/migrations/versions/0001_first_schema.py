"""Setups, runs, trials, verdicts and selectors, and the views over them."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

# The views are public: later versions may add columns to them, and change none.
_SETUP_COLUMNS = """
    s.workload, s.shape, s.dtype, s.options, s.backend, s.device, s.device_kind, s.target,
    s.driver, s.compiler, s.source_hash, s.timing, s.checked_against,
    EXISTS (SELECT 1 FROM setups n WHERE n.lineage = s.lineage AND n.used_at > s.used_at) AS stale
"""
_VIEWS = {
    "v_trials": f"""
        SELECT t.id AS trial, t.run_id AS run, {_SETUP_COLUMNS},
            t.config, t.status, t.time_ms, t.resources, t.build_ms, t.measure_ms, t.log
        FROM trials t JOIN setups s ON s.id = t.setup_id
    """,
    "v_runs": f"""
        SELECT r.id AS run, {_SETUP_COLUMNS},
            r.sampler, r.seed, r.budget, r.state, r.started_at, r.ended_at,
            (SELECT count(*) FROM trials t WHERE t.run_id = r.id) AS measured
        FROM runs r JOIN setups s ON s.id = r.setup_id
    """,
    "v_best": f"""
        SELECT {_SETUP_COLUMNS},
            coalesce(v.best_config, t.config) AS config, coalesce(v.best_ms, t.time_ms) AS time_ms,
            v.default_config, v.default_ms, v.default_ms / v.best_ms AS speedup,
            v.speedup_low, v.speedup_high, v.id IS NOT NULL AS confirmed
        FROM setups s
        JOIN trials t ON t.id = (
            SELECT f.id FROM trials f WHERE f.setup_id = s.id AND f.status = 'ok'
            ORDER BY f.time_ms LIMIT 1
        )
        LEFT JOIN verdicts v ON v.id = (
            SELECT l.id FROM verdicts l WHERE l.setup_id = s.id ORDER BY l.decided_at DESC LIMIT 1
        )
    """,
}


def _required(kind: Any, names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names.split()]


def _optional(kind: Any, names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names.split()]


def _reference(name: str, table: str, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, sa.Integer, sa.ForeignKey(f"{table}.id"), nullable=False, **options)


def _create(table: str, *items: Any) -> None:
    op.create_table(table, sa.Column("id", sa.Integer, primary_key=True), *items)


def upgrade() -> None:
    _create(
        "setups",
        sa.Column("key", sa.Text, nullable=False, unique=True),
        sa.Column("lineage", sa.Text, nullable=False, index=True),
        *_required(sa.Text, "workload shape dtype backend device device_kind target"),
        *_required(sa.Text, "driver compiler source_hash timing origin checked_against used_at"),
        *_required(sa.JSON, "options target_limits parameters"),
    )
    _create(
        "runs",
        sa.Column("uid", sa.Text, nullable=False, unique=True),
        _reference("setup_id", "setups", index=True),
        *_required(sa.Text, "sampler version state started_at"),
        *_required(sa.BigInteger, "seed"),
        *_optional(sa.BigInteger, "budget"),
        *_optional(sa.Text, "ended_at"),
        *_optional(sa.JSON, "space"),
    )
    _create(
        "trials",
        _reference("setup_id", "setups"),
        _reference("run_id", "runs", index=True),
        *_required(sa.Text, "config_key status digest"),
        *_optional(sa.Double, "time_ms build_ms measure_ms"),
        *_required(sa.JSON, "config samples_ms resources"),
        *_required(sa.Text, "log"),
        sa.UniqueConstraint("setup_id", "config_key", name="uq_trials_config"),
        sa.Index("ix_trials_fastest", "setup_id", "status", "time_ms"),
    )
    _create(
        "verdicts",
        _reference("run_id", "runs", unique=True),
        _reference("setup_id", "setups", index=True),
        *_required(sa.Text, "basis decided_at"),
        *_required(sa.JSON, "best_config best_samples_ms"),
        *_required(sa.Double, "best_ms"),
        *_optional(sa.JSON, "default_config"),
        *_optional(sa.Double, "default_ms speedup_low speedup_high"),
    )
    _create(
        "selectors",
        sa.Column("uid", sa.Text, nullable=False, unique=True),
        sa.Column("basis", sa.Text, nullable=False, index=True),
        *_required(sa.JSON, "document"),
        *_required(sa.Text, "fitted_at"),
    )
    for name, query in _VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")
