"""The line's name, the connectors' tables, and views for reporting tools."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"

_VIEWS = {
    "report_defects": """
        SELECT r.line, d.run, d.reel, d.id, d.time, coalesce(d.label, d.class) AS class,
            d.class AS machine_class, d.confidence, d.md_m, d.reel_md_m, d.cd_mm, d.length_mm,
            d.width_mm, d.area_mm2, d.revision, r.simulated
        FROM defects d JOIN runs r ON r.id = d.run""",
    "report_gaps": """
        SELECT r.line, s.run, s.gap_cause AS cause, s.first_line * r.pixel_mm / 1000 AS from_m,
            (s.end_line - s.first_line) * r.pixel_mm / 1000 AS length_m
        FROM stretches s JOIN runs r ON r.id = s.run WHERE s.gap_cause IS NOT NULL""",
    "report_reels": """
        SELECT line, run, reel, class, count(*) AS defects, sum(area_mm2) AS area_mm2,
            min(time) AS first_time, max(time) AS last_time
        FROM report_defects GROUP BY line, run, reel, class""",
    "report_runs": """
        SELECT line, id AS run, started, duration_s, simulated,
            (SELECT coalesce(max(end_line), 0) FROM stretches WHERE run = r.id) * pixel_mm / 1000
                AS produced_m,
            (SELECT coalesce(sum(length_m), 0) FROM report_gaps WHERE run = r.id) AS gaps_m,
            (SELECT count(*) FROM defects WHERE run = r.id) AS defects
        FROM runs r""",
}


def upgrade() -> None:
    op.add_column("runs", sa.Column("line", sa.Text(), nullable=False, server_default="line-1"))
    op.create_table(
        "cursors",
        sa.Column("connector", sa.Text(), primary_key=True),
        sa.Column("run", sa.Text(), sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("number", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "marks",
        sa.Column("run", sa.Text(), sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("number", sa.BigInteger(), primary_key=True),
        sa.Column("defect", sa.Text(), nullable=False),
        sa.Column("first_line", sa.BigInteger(), nullable=False),
        sa.Column("margin_m", sa.Double(), nullable=False),
        sa.Column("plc_margin_m", sa.Double()),
        sa.Column("missed", sa.Boolean(), nullable=False),
    )
    for name, query in _VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")
