"""Checks of a user's kernel at shapes that were not tuned."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "probes",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("uid", sa.Text, nullable=False, unique=True),
        sa.Column("setup_id", sa.Integer, sa.ForeignKey("setups.id"), nullable=False, index=True),
        sa.Column("shape", sa.Text, nullable=False),
        sa.Column("config", sa.JSON, nullable=False),
        sa.Column("status", sa.Text),
        sa.Column("log", sa.Text, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("mismatch", sa.JSON(none_as_null=True)),
        sa.Column("probed_at", sa.Text, nullable=False),
    )
