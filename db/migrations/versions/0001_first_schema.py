"""Setups, runs, trials and verdicts."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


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
        *_required(sa.Text, "driver compiler source_hash timing origin used_at"),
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
