"""The console's tables: the classes, the changes to labels and classes, and the alarms."""

import sqlalchemy as sa
from alembic import op

revision = "8"
down_revision = "7"

_RESERVED_NAMES = ("unknown", "unclassified", "not_a_defect")


def upgrade() -> None:
    _create_change_tables()
    _create_class_table()
    _create_alarm_table()


def _create_alarm_table() -> None:
    op.create_table(
        "operator_alarms",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("run", sa.Text(), sa.ForeignKey("runs.id"), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("first_line", sa.BigInteger(), nullable=False),
        sa.Column("end_line", sa.BigInteger(), nullable=False),
        sa.Column("occurrence_count", sa.Integer(), nullable=False),
        sa.Column("raised", sa.DateTime(), nullable=False),
        sa.Column("ended", sa.DateTime()),
        sa.Column("acknowledged", sa.DateTime()),
        sqlite_autoincrement=True,
    )
    op.create_index("operator_alarms_by_acknowledgement", "operator_alarms", ["acknowledged"])


def _create_change_tables() -> None:
    op.create_table(
        "changes",
        sa.Column("number", sa.Integer(), primary_key=True),
        sa.Column("time", sa.DateTime(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("name", sa.Text()),
        sa.Column("new_name", sa.Text()),
        sa.Column("undone", sa.Boolean(), nullable=False, server_default=sa.false()),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "edits",
        sa.Column("change", sa.Integer(), sa.ForeignKey("changes.number"), primary_key=True),
        sa.Column("field", sa.Text(), primary_key=True),
        sa.Column("defect", sa.Text(), primary_key=True),
        sa.Column("previous", sa.Text()),
    )
    op.create_index("edits_by_defect", "edits", ["defect"])


def _create_class_table() -> None:
    """A class is a model's unless a label has it and no defect was tagged with it before that."""
    classes = op.create_table(
        "classes",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("slot", sa.Integer(), nullable=False),
        sa.Column("trained", sa.Boolean(), nullable=False),
        sa.Column("successor", sa.Text()),
        sa.Column("change", sa.Integer(), sa.ForeignKey("changes.number")),
    )
    connection = op.get_bind()
    run_classes = connection.scalars(
        sa.text("SELECT classes FROM runs ORDER BY started").columns(classes=sa.JSON)
    )
    names = [name for run_names in run_classes for name in run_names]
    label_times, tag_times = (
        {row[0]: row[1] for row in connection.exec_driver_sql(query)}
        for query in (
            "SELECT label, min(time) FROM labels GROUP BY label ORDER BY min(number)",
            "SELECT class, min(time) FROM defects GROUP BY class ORDER BY class",
        )
    )
    all_names = dict.fromkeys([*names, *label_times, *tag_times])
    rows = [
        {
            "name": name,
            "slot": slot,
            "trained": name not in label_times
            or (name in tag_times and tag_times[name] < label_times[name]),
        }
        for slot, name in enumerate(name for name in all_names if name not in _RESERVED_NAMES)
    ]
    op.bulk_insert(classes, rows)
