"""Brings a database to the current schema, with Alembic."""

from pathlib import Path

import sqlalchemy as sa

# Oldest first. Listed here so that opening a current database does not import Alembic.
REVISIONS = ("0001", "0002", "0003", "0004", "0005", "0006", "0007", "0008", "0009")
VERSION_TABLE = "tiletune_version"


def upgrade(connection: sa.Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "head")
