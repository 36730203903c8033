"""Alembic's entry point. It runs inside the transaction that `Archive` opened."""

from alembic import context

from linesim.archive.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
