"""Alarms with their view, and each run's scan line count for each cause."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.create_table(
        "alarms",
        sa.Column("run", sa.Text(), sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("first_line", sa.BigInteger(), primary_key=True),
        sa.Column("cause", sa.Text(), primary_key=True),
        sa.Column("end_line", sa.BigInteger(), nullable=False),
    )
    op.create_index("alarms_by_position", "alarms", ["run", "end_line"])
    op.execute("""
        CREATE VIEW report_alarms AS
        SELECT r.line, a.run, a.cause, a.first_line * r.pixel_mm / 1000 AS from_m,
            (a.end_line - a.first_line) * r.pixel_mm / 1000 AS length_m
        FROM alarms a JOIN runs r ON r.id = a.run""")
    op.create_table(
        "totals",
        sa.Column("run", sa.Text(), sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("cause", sa.Text(), primary_key=True),
        sa.Column("line_count", sa.BigInteger(), nullable=False),
        sa.Column("end_line", sa.BigInteger(), nullable=False),
    )
    op.execute("""
        INSERT INTO totals (run, cause, line_count, end_line)
        SELECT run, coalesce(gap_cause, 'inspected'), sum(end_line - first_line), max(end_line)
        FROM stretches GROUP BY run, gap_cause""")
