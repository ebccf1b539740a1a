"""The hash that the specialisations of one Triton kernel share."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("setups", sa.Column("kernel_hash", sa.Text, nullable=False, server_default=""))
    # It was the first half of `source_hash`.
    op.execute(
        "UPDATE setups SET kernel_hash = substr(source_hash, 1, 32) WHERE backend = 'triton'"
    )
