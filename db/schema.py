"""The tables as they are today. A change here needs a migration."""

import math
from typing import Any

import sqlalchemy as sa

from tiletune.db.column_types import Check, Checked, of_record, of_type
from tiletune.db.documents import StoredSpace, check_findings, check_mismatch
from tiletune.spaces.config import Config, Value
from tiletune.spaces.objective import parse_objective
from tiletune.spaces.outcomes import DeviceKind, Status
from tiletune.spaces.shapes import parse_shape
from tiletune.spaces.targets import Target


def _json(check: Check, *, optional: bool = False) -> Checked:
    return Checked(sa.JSON(none_as_null=optional), check, optional)


def _parsed(parse: Check) -> Checked:
    return Checked(sa.Text, lambda text: (_TEXT.check(text), parse(text)))


def _check_time(time_ms: float) -> None:
    """Ratios of times are taken everywhere."""
    if not 0 < time_ms < math.inf:
        raise ValueError


_TEXT = Checked(sa.Text, of_type(str))
_NUMBER = Checked(sa.Double, of_type(float), optional=True)
_TIME = Checked(sa.Double, _check_time, optional=True)
_CONFIG = _json(of_type(Config))
_SAMPLES = _json(of_type(list[float]))
_DOCUMENT = _json(of_type(dict[str, Any]))

metadata = sa.MetaData()

# Everything but the config that a measurement depends on. `key` hashes all of it, and `lineage`
# all but variant, source, compiler and driver: of a lineage's setups of one variant, those not used
# last are stale.
setups = sa.Table(
    "setups",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("key", _TEXT, nullable=False, unique=True),
    sa.Column("lineage", _TEXT, nullable=False, index=True),
    sa.Column("workload", _TEXT, nullable=False),
    sa.Column("shape", _parsed(lambda text: text and parse_shape(text)), nullable=False),
    sa.Column("dtype", _TEXT, nullable=False),
    sa.Column("options", _json(of_type(dict[str, Value])), nullable=False),
    sa.Column("backend", _TEXT, nullable=False),
    sa.Column("device", _TEXT, nullable=False),
    sa.Column("device_kind", Checked(sa.Text, of_type(DeviceKind)), nullable=False),
    sa.Column("target", _TEXT, nullable=False),
    sa.Column("target_limits", _json(of_record(Target)), nullable=False),
    sa.Column("driver", _TEXT, nullable=False),
    sa.Column("compiler", _TEXT, nullable=False),
    sa.Column("source_hash", _TEXT, nullable=False),
    sa.Column("timing", _TEXT, nullable=False),
    sa.Column("parameters", _json(of_type(list[str])), nullable=False),
    sa.Column("origin", _TEXT, nullable=False),
    sa.Column("checked_against", _TEXT, nullable=False),
    sa.Column("used_at", _TEXT, nullable=False),
    sa.Column("variant", _TEXT, nullable=False, server_default=""),
    sa.Column("kernel_hash", _TEXT, nullable=False, server_default=""),
)

# A view, with a row for each setup and each newer one that makes it stale.
superseded = sa.table("superseded", sa.column("setup_id"), sa.column("newer_id"))

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("uid", _TEXT, nullable=False, unique=True),
    sa.Column("setup_id", sa.ForeignKey("setups.id"), nullable=False, index=True),
    sa.Column("sampler", _TEXT, nullable=False),
    sa.Column("seed", Checked(sa.BigInteger, of_type(int)), nullable=False),
    sa.Column("budget", Checked(sa.BigInteger, of_type(int), optional=True)),
    sa.Column("version", _TEXT, nullable=False),
    sa.Column("state", _TEXT, nullable=False),
    sa.Column("started_at", _TEXT, nullable=False),
    sa.Column("ended_at", Checked(sa.Text, of_type(str), optional=True)),
    # The size of the space and what each rule refused, if the run searched it.
    sa.Column("space", _json(of_record(StoredSpace), optional=True)),
    # Each GPU's clocks, throttling and other processes, where NVML reports them.
    sa.Column("conditions", _json(of_type(list[dict[str, Any]]), optional=True)),
    # What the run searched for, and so what its verdict is the best at. Trials serve any objective.
    sa.Column("objective", _parsed(parse_objective), nullable=False, server_default="min time_ms"),
)

trials = sa.Table(
    "trials",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("setup_id", sa.ForeignKey("setups.id"), nullable=False),
    sa.Column("run_id", sa.ForeignKey("runs.id"), nullable=False, index=True),
    sa.Column("config_key", _TEXT, nullable=False),
    sa.Column("config", _CONFIG, nullable=False),
    sa.Column("status", Checked(sa.Text, Status), nullable=False),
    sa.Column("time_ms", _TIME),
    sa.Column("samples_ms", _SAMPLES, nullable=False),
    sa.Column("resources", _json(of_type(dict[str, float])), nullable=False),
    sa.Column("digest", _TEXT, nullable=False),
    sa.Column("build_ms", _NUMBER),
    sa.Column("measure_ms", _NUMBER),
    sa.Column("log", _TEXT, nullable=False),
    # A hash of what the trial built, launched and checked. Empty where that is not known.
    sa.Column("key", _TEXT, nullable=False, server_default=""),
    # By name, what was measured or computed besides time.
    sa.Column("metrics", _json(of_type(dict[str, float])), nullable=False, server_default="{}"),
    # How a wrong result is wrong, as `Mismatch.as_json` gives it.
    sa.Column("mismatch", _json(check_mismatch, optional=True)),
    # The limit in seconds that a timeout ran out of.
    sa.Column("timeout_s", _NUMBER),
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
    sa.Column("basis", _TEXT, nullable=False),
    sa.Column("best_config", _CONFIG, nullable=False),
    sa.Column("best_ms", Checked(sa.Double, _check_time), nullable=False),
    sa.Column("best_samples_ms", _SAMPLES, nullable=False),
    sa.Column("default_config", _json(of_type(Config), optional=True)),
    sa.Column("default_ms", _TIME),
    sa.Column("speedup_low", _NUMBER),
    sa.Column("speedup_high", _NUMBER),
    sa.Column("decided_at", _TEXT, nullable=False),
    # What the finals found besides times: the winner's checks, and both configs' metrics.
    sa.Column("checks", _json(check_findings, optional=True)),
)

# Fitted defaults, and the walks that `explain` measured. Of those with one `basis`, the latest
# stands.
selectors = sa.Table(
    "selectors",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("uid", _TEXT, nullable=False, unique=True),
    sa.Column("basis", _TEXT, nullable=False, index=True),
    sa.Column("document", _DOCUMENT, nullable=False),
    sa.Column("fitted_at", _TEXT, nullable=False),
)

# Untimed checks of a tuned kernel's configs at other shapes. With no `status`, none could be made.
probes = sa.Table(
    "probes",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("uid", _TEXT, nullable=False, unique=True),
    sa.Column("setup_id", sa.ForeignKey("setups.id"), nullable=False, index=True),
    sa.Column("shape", _parsed(parse_shape), nullable=False),
    sa.Column("config", _CONFIG, nullable=False),
    sa.Column("status", Checked(sa.Text, Status, optional=True)),
    sa.Column("log", _TEXT, nullable=False),
    sa.Column("key", _TEXT, nullable=False),
    sa.Column("mismatch", _json(check_mismatch, optional=True)),
    sa.Column("probed_at", _TEXT, nullable=False),
)

# What tuning a whole model decided, beyond its dispatches' winners. The latest one stands.
models = sa.Table(
    "models",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("uid", _TEXT, nullable=False, unique=True),
    sa.Column("origin", _TEXT, nullable=False, index=True),
    sa.Column("target", _TEXT, nullable=False),
    sa.Column("document", _DOCUMENT, nullable=False),
    sa.Column("decided_at", _TEXT, nullable=False),
)
