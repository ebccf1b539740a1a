"""The state of the GPU during a run, and the checks that a winner has passed."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("runs", sa.Column("conditions", sa.JSON))
    op.add_column("verdicts", sa.Column("checks", sa.JSON))
