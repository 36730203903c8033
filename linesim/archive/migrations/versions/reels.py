"""The reels of each run with the plant's identifiers, which the views also show."""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"

_INTERVAL_QUERY = """
    SELECT line, run, cause, first_line * pixel_mm / 1000 AS from_m,
        (end_line - first_line) * pixel_mm / 1000 AS length_m, reel, reel_id, order_id, recipe
    FROM (
        SELECT r.line, r.pixel_mm, i.run, i.{cause} AS cause,
            CASE WHEN e.first_line > i.first_line THEN e.first_line ELSE i.first_line END
                AS first_line,
            CASE WHEN e.end_line < i.end_line THEN e.end_line ELSE i.end_line END AS end_line,
            e.reel, e.reel_id, e.order_id, e.recipe
        FROM {table} i JOIN runs r ON r.id = i.run
        LEFT JOIN reels e ON e.run = i.run AND e.first_line < i.end_line
            AND (e.end_line IS NULL OR e.end_line > i.first_line)
    ) AS parts WHERE cause IS NOT NULL AND end_line > first_line"""
_VIEWS = {
    "report_defects": """
        SELECT r.line, d.run, d.reel, d.id, d.time, coalesce(d.label, d.class) AS class,
            d.class AS machine_class, d.confidence, d.md_m, d.reel_md_m, d.cd_mm, d.length_mm,
            d.width_mm, d.area_mm2, d.revision, r.simulated, d.score,
            e.reel_id, e.order_id, e.recipe
        FROM defects d JOIN runs r ON r.id = d.run
        LEFT JOIN reels e ON e.run = d.run AND e.reel = d.reel WHERE NOT d.ignored""",
    "report_gaps": _INTERVAL_QUERY.format(table="stretches", cause="gap_cause"),
    "report_alarms": _INTERVAL_QUERY.format(table="alarms", cause="cause"),
    "report_reels": """
        SELECT line, run, reel, class, count(*) AS defects, sum(area_mm2) AS area_mm2,
            min(time) AS first_time, max(time) AS last_time, reel_id, order_id, recipe
        FROM report_defects GROUP BY line, run, reel, class, reel_id, order_id, recipe""",
}


def upgrade() -> None:
    op.create_table(
        "reels",
        sa.Column("run", sa.Text(), sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("reel", sa.Integer(), primary_key=True),
        sa.Column("first_line", sa.BigInteger(), nullable=False),
        sa.Column("end_line", sa.BigInteger()),
        sa.Column("reel_id", sa.Text()),
        sa.Column("order_id", sa.Text()),
        sa.Column("recipe", sa.Text()),
    )
    _copy_logged_reels()
    for name, query in _VIEWS.items():
        if op.get_bind().dialect.name == "postgresql":  # keeps its grants and dependent views
            op.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")
        else:
            op.execute(f"DROP VIEW IF EXISTS {name}")
            op.execute(f"CREATE VIEW {name} AS {query}")


def _copy_logged_reels() -> None:
    """Store each run's first reel, and those of the event log, where retention keeps them."""
    op.execute("INSERT INTO reels (run, reel, first_line) SELECT id, 1, 0 FROM runs")
    events = sa.table("events", sa.column("run"), sa.column("kind"), sa.column("detail", sa.JSON))
    reels = sa.table("reels", sa.column("run"), sa.column("reel"), sa.column("first_line"))
    query = sa.select(events.c.run, events.c.detail).where(events.c.kind == "reel")
    rows = {
        (run, detail["reel"]): {"run": run, **detail}
        for run, detail in op.get_bind().execute(query)
    }
    op.bulk_insert(reels, list(rows.values()))
    op.execute("""
        UPDATE reels SET end_line = (
            SELECT min(later.first_line) FROM reels later
            WHERE later.run = reels.run AND later.reel > reels.reel)""")
