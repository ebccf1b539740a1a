"""The tables as they are today. A change here needs a migration."""

import sqlalchemy as sa

metadata = sa.MetaData()

# Everything but the config that a measurement depends on. `key` hashes all of it, and `lineage`
# all but variant, source, compiler and driver: of a lineage's setups of one variant, those not used
# last are stale.
setups = sa.Table(
    "setups",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("key", sa.Text, nullable=False, unique=True),
    sa.Column("lineage", sa.Text, nullable=False, index=True),
    sa.Column("workload", sa.Text, nullable=False),
    sa.Column("shape", sa.Text, nullable=False),
    sa.Column("dtype", sa.Text, nullable=False),
    sa.Column("options", sa.JSON, nullable=False),
    sa.Column("backend", sa.Text, nullable=False),
    sa.Column("device", sa.Text, nullable=False),
    sa.Column("device_kind", sa.Text, nullable=False),
    sa.Column("target", sa.Text, nullable=False),
    sa.Column("target_limits", sa.JSON, nullable=False),
    sa.Column("driver", sa.Text, nullable=False),
    sa.Column("compiler", sa.Text, nullable=False),
    sa.Column("source_hash", sa.Text, nullable=False),
    sa.Column("timing", sa.Text, nullable=False),
    sa.Column("parameters", sa.JSON, nullable=False),
    sa.Column("origin", sa.Text, nullable=False),
    sa.Column("checked_against", sa.Text, nullable=False),
    sa.Column("used_at", sa.Text, nullable=False),
    sa.Column("variant", sa.Text, nullable=False, server_default=""),
)

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("uid", sa.Text, nullable=False, unique=True),
    sa.Column("setup_id", sa.ForeignKey("setups.id"), nullable=False, index=True),
    sa.Column("sampler", sa.Text, nullable=False),
    sa.Column("seed", sa.BigInteger, nullable=False),
    sa.Column("budget", sa.BigInteger),
    sa.Column("version", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("started_at", sa.Text, nullable=False),
    sa.Column("ended_at", sa.Text),
    # The size of the space and what each rule refused, if the run searched it.
    sa.Column("space", sa.JSON(none_as_null=True)),
    # Each GPU's clocks, throttling and other processes, where NVML reports them.
    sa.Column("conditions", sa.JSON(none_as_null=True)),
    # What the run searched for, and so what its verdict is the best at. Trials serve any objective.
    sa.Column("objective", sa.Text, nullable=False, server_default="min time_ms"),
)

trials = sa.Table(
    "trials",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("setup_id", sa.ForeignKey("setups.id"), nullable=False),
    sa.Column("run_id", sa.ForeignKey("runs.id"), nullable=False, index=True),
    sa.Column("config_key", sa.Text, nullable=False),
    sa.Column("config", sa.JSON, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("time_ms", sa.Double),
    sa.Column("samples_ms", sa.JSON, nullable=False),
    sa.Column("resources", sa.JSON, nullable=False),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("build_ms", sa.Double),
    sa.Column("measure_ms", sa.Double),
    sa.Column("log", sa.Text, nullable=False),
    # A hash of what the trial built, launched and checked. Empty for imports, and before 0003.
    sa.Column("key", sa.Text, nullable=False, server_default=""),
    # By name, what was measured or computed besides time.
    sa.Column("metrics", sa.JSON, nullable=False, server_default="{}"),
    # How a wrong result is wrong, as `Mismatch.as_json` gives it.
    sa.Column("mismatch", sa.JSON(none_as_null=True)),
    sa.UniqueConstraint("setup_id", "config_key", name="uq_trials_config"),
    sa.Index("ix_trials_fastest", "setup_id", "status", "time_ms"),
)

# The outcome of re-timing finalists and default side by side. For each objective, a setup's
# latest one stands.
verdicts = sa.Table(
    "verdicts",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("run_id", sa.ForeignKey("runs.id"), nullable=False, unique=True),
    sa.Column("setup_id", sa.ForeignKey("setups.id"), nullable=False, index=True),
    sa.Column("basis", sa.Text, nullable=False),
    sa.Column("best_config", sa.JSON, nullable=False),
    sa.Column("best_ms", sa.Double, nullable=False),
    sa.Column("best_samples_ms", sa.JSON, nullable=False),
    sa.Column("default_config", sa.JSON(none_as_null=True)),
    sa.Column("default_ms", sa.Double),
    sa.Column("speedup_low", sa.Double),
    sa.Column("speedup_high", sa.Double),
    sa.Column("decided_at", sa.Text, nullable=False),
    # What the finals found besides times: the winner's checks, and both configs' metrics.
    sa.Column("checks", sa.JSON(none_as_null=True)),
)

# Fitted defaults. Of those with one `basis`, the latest stands.
selectors = sa.Table(
    "selectors",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("uid", sa.Text, nullable=False, unique=True),
    sa.Column("basis", sa.Text, nullable=False, index=True),
    sa.Column("document", sa.JSON, nullable=False),
    sa.Column("fitted_at", sa.Text, nullable=False),
)

# What tuning a whole model decided, beyond its dispatches' winners. The latest one stands.
models = sa.Table(
    "models",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("uid", sa.Text, nullable=False, unique=True),
    sa.Column("origin", sa.Text, nullable=False, index=True),
    sa.Column("target", sa.Text, nullable=False),
    sa.Column("document", sa.JSON, nullable=False),
    sa.Column("decided_at", sa.Text, nullable=False),
)
