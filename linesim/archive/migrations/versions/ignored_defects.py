"""Each defect's score and whether it is ignored. The views omit ignored defects."""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"

_VIEWS = {
    "report_defects": """
        SELECT r.line, d.run, d.reel, d.id, d.time, coalesce(d.label, d.class) AS class,
            d.class AS machine_class, d.confidence, d.md_m, d.reel_md_m, d.cd_mm, d.length_mm,
            d.width_mm, d.area_mm2, d.revision, r.simulated, d.score
        FROM defects d JOIN runs r ON r.id = d.run WHERE NOT d.ignored""",
    "report_runs": """
        SELECT line, id AS run, started, duration_s, simulated,
            (SELECT coalesce(max(end_line), 0) FROM stretches WHERE run = r.id) * pixel_mm / 1000
                AS produced_m,
            (SELECT coalesce(sum(length_m), 0) FROM report_gaps WHERE run = r.id) AS gaps_m,
            (SELECT count(*) FROM defects WHERE run = r.id AND NOT ignored) AS defects
        FROM runs r""",
}


def upgrade() -> None:
    op.add_column("defects", sa.Column("score", sa.Double()))
    op.add_column(
        "defects", sa.Column("ignored", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    for name, query in _VIEWS.items():
        if op.get_bind().dialect.name == "postgresql":  # keeps its grants and dependent views
            op.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")
        else:
            op.execute(f"DROP VIEW IF EXISTS {name}")
            op.execute(f"CREATE VIEW {name} AS {query}")
