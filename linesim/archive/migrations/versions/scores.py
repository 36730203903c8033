"""Scores per scan line range, the command count, and retention's column and index."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "scores",
        sa.Column("run", sa.Text(), sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("end_line", sa.BigInteger(), primary_key=True),
        sa.Column("tally", sa.JSON(), nullable=False),
    )
    op.create_index("labels_by_defect", "labels", ["defect"])
    op.add_column("runs", sa.Column("commands", sa.Integer(), nullable=False, server_default="0"))
    op.add_column(
        "runs", sa.Column("pruned_line", sa.BigInteger(), nullable=False, server_default="0")
    )
