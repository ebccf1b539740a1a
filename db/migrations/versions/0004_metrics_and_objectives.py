"""Each trial's metrics besides time, and each run's objective."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_SETUP_COLUMNS = """
    s.workload, s.shape, s.dtype, s.options, s.backend, s.device, s.device_kind, s.target,
    s.driver, s.compiler, s.source_hash, s.timing, s.checked_against,
    EXISTS (
        SELECT 1 FROM setups n
        WHERE n.lineage = s.lineage AND n.used_at > s.used_at AND s.variant IN ('', n.variant)
    ) AS stale
"""
# The new columns come last, since programs may read the others by position.
_VIEWS = {
    "v_trials": f"""
        SELECT t.id AS trial, t.run_id AS run, {_SETUP_COLUMNS},
            t.config, t.status, t.time_ms, t.resources, t.build_ms, t.measure_ms, t.log, s.variant,
            t.metrics
        FROM trials t JOIN setups s ON s.id = t.setup_id
    """,
    "v_runs": f"""
        SELECT r.id AS run, {_SETUP_COLUMNS},
            r.sampler, r.seed, r.budget, r.state, r.started_at, r.ended_at,
            (SELECT count(*) FROM trials t WHERE t.run_id = r.id) AS measured, s.variant,
            r.objective
        FROM runs r JOIN setups s ON s.id = r.setup_id
    """,
    "v_best": f"""
        SELECT {_SETUP_COLUMNS},
            coalesce(v.best_config, t.config) AS config, coalesce(v.best_ms, t.time_ms) AS time_ms,
            v.default_config, v.default_ms, v.default_ms / v.best_ms AS speedup,
            v.speedup_low, v.speedup_high, v.id IS NOT NULL AS confirmed, s.variant,
            coalesce(r.objective, 'min time_ms') AS objective
        FROM setups s
        JOIN trials t ON t.id = (
            SELECT f.id FROM trials f WHERE f.setup_id = s.id AND f.status = 'ok'
            ORDER BY f.time_ms LIMIT 1
        )
        LEFT JOIN verdicts v ON v.id = (
            SELECT l.id FROM verdicts l WHERE l.setup_id = s.id ORDER BY l.decided_at DESC LIMIT 1
        )
        LEFT JOIN runs r ON r.id = v.run_id
    """,
}


def upgrade() -> None:
    op.add_column("trials", sa.Column("metrics", sa.JSON, nullable=False, server_default="{}"))
    objective = sa.Column("objective", sa.Text, nullable=False, server_default="min time_ms")
    op.add_column("runs", objective)
    for name, query in _VIEWS.items():
        if op.get_bind().dialect.name == "postgresql":
            # PostgreSQL refuses to drop a view on which a user has built views of their own.
            op.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")
        else:
            op.execute(f"DROP VIEW {name}")
            op.execute(f"CREATE VIEW {name} AS {query}")
