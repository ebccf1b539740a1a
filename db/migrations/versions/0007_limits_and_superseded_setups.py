"""The limit that a trial ran out of, which setups make which stale, and finals that are due."""

import re

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_LIMIT = re.compile(r"(?:No answer|did not finish) in (\d+(?:\.\d+)?(?:e[+-]\d+)?) s")
# The rule of the column `stale` in the public views. A user's kernel has no variant in a setup of
# revision 0001, which may therefore be an older version of any.
_SUPERSEDED = """
    CREATE VIEW superseded AS
    SELECT s.id AS setup_id, n.id AS newer_id FROM setups s JOIN setups n
    ON n.lineage = s.lineage AND n.used_at > s.used_at AND s.variant IN ('', n.variant)
"""


def _read_limits(connection: sa.Connection) -> None:
    """Earlier trials named their limit only in their logs."""
    trials = sa.table("trials", *map(sa.column, ("id", "status", "log", "timeout_s")))
    timed_out = sa.select(trials.c.id, trials.c.log).where(trials.c.status == "timeout")
    found = [
        {"of": id, "timeout_s": float(limit[1])}
        for id, log in connection.execute(timed_out).all()
        if (limit := _LIMIT.search(log))
    ]
    if found:
        connection.execute(trials.update().where(trials.c.id == sa.bindparam("of")), found)


def _reopen_unchecked_finals(connection: sa.Connection) -> None:
    """Finals of revision 0001 stored no checks. With no basis, the next search holds them again."""
    setups = sa.table("setups", *map(sa.column, ("id", "device_kind", "checked_against")))
    verdicts = sa.table("verdicts", *map(sa.column, ("setup_id", "basis", "checks")))
    checked = sa.select(setups.c.id).where(
        setups.c.device_kind != "replayed", setups.c.checked_against != "unchecked"
    )
    has_no_checks = sa.cast(verdicts.c.checks, sa.Text).not_like('%"launches"%')
    is_due = verdicts.c.setup_id.in_(checked) & (verdicts.c.checks.is_(None) | has_no_checks)
    connection.execute(verdicts.update().where(is_due).values(basis=""))


def upgrade() -> None:
    op.add_column("trials", sa.Column("timeout_s", sa.Double))
    op.execute(_SUPERSEDED)
    _read_limits(op.get_bind())
    _reopen_unchecked_finals(op.get_bind())
