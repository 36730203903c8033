"""The measured motion of a run whose camera follows an encoder."""

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"


def upgrade() -> None:
    op.add_column("runs", sa.Column("motion", sa.Text()))
