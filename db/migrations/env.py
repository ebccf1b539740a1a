"""Alembic runs this file, inside the transaction of the connection that it is given."""

from alembic import context

from tiletune.db.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
