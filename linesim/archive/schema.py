"""The current tables. A change here needs a migration, and a new `REVISION`."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
)

REVISION = "8"
VERSION_TABLE = "linesim_version"

metadata = MetaData()

runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("line", Text, nullable=False, server_default="line-1"),
    Column("started", DateTime, nullable=False),  # UTC, as are all times
    Column("clock_start_s", Double, nullable=False),  # `started` on the line's clock
    Column("simulated", Boolean, nullable=False),
    Column("pixel_mm", Double, nullable=False),
    Column("settings", JSON, nullable=False),
    Column("timeline", JSON, nullable=False),
    Column(
        "commands", Integer, nullable=False, server_default="0"
    ),  # count; they extend `timeline`
    Column("classes", JSON, nullable=False),
    Column("view", JSON, nullable=False),
    Column("end_line", BigInteger),  # null until the run has ended
    Column("duration_s", Double),
    Column("scored_line", BigInteger, nullable=False),
    Column("score", JSON, nullable=False),
    Column("pruned_line", BigInteger, nullable=False, server_default="0"),  # by retention
    Column("motion", Text),  # a `Motion` as JSON, if the camera follows an encoder
)

reels = Table(  # those that the run's coverage or defects have reached
    "reels",
    metadata,
    Column("run", Text, ForeignKey("runs.id"), primary_key=True),
    Column("reel", Integer, primary_key=True),
    Column("first_line", BigInteger, nullable=False),
    Column("end_line", BigInteger),  # null for the run's latest reel
    Column("reel_id", Text),
    Column("order_id", Text),
    Column("recipe", Text),
)

stretches = Table(  # coverage: consecutive ranges from scan line 0, each inspected or a gap
    "stretches",
    metadata,
    Column("run", Text, ForeignKey("runs.id"), primary_key=True),
    Column("first_line", BigInteger, primary_key=True),
    Column("end_line", BigInteger, nullable=False),
    Column("gap_cause", Text),
)

alarms = Table(  # ranges of one cause do not overlap
    "alarms",
    metadata,
    Column("run", Text, ForeignKey("runs.id"), primary_key=True),
    Column("first_line", BigInteger, primary_key=True),
    Column("cause", Text, primary_key=True),
    Column("end_line", BigInteger, nullable=False),
    Index("alarms_by_position", "run", "end_line"),
)

operator_alarms = Table(  # of gaps, `alarms`, storms, repeating defects and restarts
    "operator_alarms",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run", Text, ForeignKey("runs.id"), nullable=False),
    Column("kind", Text, nullable=False),
    Column("cause", Text, nullable=False),
    Column("description", Text, nullable=False),
    Column("first_line", BigInteger, nullable=False),
    Column("end_line", BigInteger, nullable=False),  # not updated while it is active
    Column("occurrence_count", Integer, nullable=False),
    Column("raised", DateTime, nullable=False),
    Column("ended", DateTime),  # null while it is active, or if it was so at the run's end
    Column("acknowledged", DateTime),
    Index("operator_alarms_by_acknowledgement", "acknowledged"),
    sqlite_autoincrement=True,
)

totals = Table(  # sums of `stretches` and `alarms`
    "totals",
    metadata,
    Column("run", Text, ForeignKey("runs.id"), primary_key=True),
    Column("cause", Text, primary_key=True),  # of a gap or an alarm, or "inspected"
    Column("line_count", BigInteger, nullable=False),
    Column("end_line", BigInteger, nullable=False),  # of the latest range
)

scores = Table(  # against ground truth, for the scan lines since the previous row
    "scores",
    metadata,
    Column("run", Text, ForeignKey("runs.id"), primary_key=True),
    Column("end_line", BigInteger, primary_key=True),
    Column("tally", JSON, nullable=False),
)

edges = Table(  # a row each time the tracked web has moved in the view
    "edges",
    metadata,
    Column("run", Text, ForeignKey("runs.id"), primary_key=True),
    Column("line", BigInteger, primary_key=True),
    Column("left_px", Integer, nullable=False),
    Column("right_px", Integer, nullable=False),
)

defects = Table(
    "defects",
    metadata,
    Column("id", Text, primary_key=True),
    Column("run", Text, ForeignKey("runs.id"), nullable=False),
    Column("revision", Integer, nullable=False),
    Column("reel", Integer, nullable=False),
    Column("first_line", BigInteger, nullable=False),
    Column("end_line", BigInteger, nullable=False),
    Column("x_px", Integer, nullable=False),
    Column("width_px", Integer, nullable=False),
    Column("md_m", Double, nullable=False),
    Column("reel_md_m", Double, nullable=False),
    Column("cd_mm", Double, nullable=False),
    Column("length_mm", Double, nullable=False),
    Column("width_mm", Double, nullable=False),
    Column("area_mm2", Double, nullable=False),
    Column("truncated", Boolean, nullable=False),
    Column("image", Text),
    Column("image_line", BigInteger, nullable=False),
    Column("class", Text, nullable=False),
    Column("confidence", Double),
    Column("model", Text),
    Column("label", Text),  # the latest from a user; `class` is the classifier's prediction
    Column("error", Text),
    Column("time", DateTime, nullable=False),
    Column("speed_m_s", Double, nullable=False),
    Column("tagged_ms", Double),
    Column("archived_ms", Double),  # known only after the commit, so written by the next one
    Column("score", Double),
    # `ClassifierSettings.is_ignored` of its recipe, updated with each write of `class` or `label`.
    Column("ignored", Boolean, nullable=False, server_default=false()),
    Index("defects_by_position", "run", "end_line"),
)

samples = Table(  # separate from `defects`, so that scanning that table reads no pixels
    "samples",
    metadata,
    Column("defect", Text, ForeignKey("defects.id"), primary_key=True),
    Column("first_line", BigInteger, nullable=False),
    Column("x_px", Integer, nullable=False),
    Column("bit_depth", Integer, nullable=False),
    Column("pixel_mm", Double, nullable=False),
    Column("descriptor", Text),
    Column("vector", LargeBinary),  # little-endian float32
    Column("crop_png", LargeBinary, nullable=False),
    Column("mask_png", LargeBinary, nullable=False),
)

labels = Table(  # each label that was given; `defects.label` is the current one
    "labels",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("defect", Text, ForeignKey("defects.id"), nullable=False),
    Column("label", Text, nullable=False),
    Column("time", DateTime, nullable=False),
    Index("labels_by_defect", "defect"),
    sqlite_autoincrement=True,
)

changes = Table(  # to labels and classes
    "changes",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("time", DateTime, nullable=False),
    Column("action", Text, nullable=False),
    Column("name", Text),
    Column("new_name", Text),
    Column("undone", Boolean, nullable=False, server_default=false()),
    sqlite_autoincrement=True,
)

edits = Table(  # the values of `defects.label` and `defects.class` that each change replaced
    "edits",
    metadata,
    Column("change", Integer, ForeignKey("changes.number"), primary_key=True),
    Column("field", Text, primary_key=True),
    Column("defect", Text, primary_key=True),
    Column("previous", Text),
    Index("edits_by_defect", "defect"),
)

classes = Table(
    "classes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("slot", Integer, nullable=False),
    Column("trained", Boolean, nullable=False),
    Column("successor", Text),  # null unless it is retired
    Column("change", Integer, ForeignKey("changes.number")),
)

events = Table(
    "events",
    metadata,
    Column("run", Text, ForeignKey("runs.id"), primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("time", DateTime, nullable=False),
    Column("kind", Text, nullable=False),
    Column("defect", Text),
    Column("detail", JSON(none_as_null=True)),
)

deliveries = Table(  # the number of committed batches of each detector process
    "deliveries",
    metadata,
    Column("detector", Text, primary_key=True),
    Column("batches", BigInteger, nullable=False),
)

cursors = Table(  # the last event of each run that each connector has processed
    "cursors",
    metadata,
    Column("connector", Text, primary_key=True),
    Column("run", Text, ForeignKey("runs.id"), primary_key=True),
    Column("number", BigInteger, nullable=False),
)

marks = Table(  # each command to the marker, keyed by the number of its defect's event
    "marks",
    metadata,
    Column("run", Text, ForeignKey("runs.id"), primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("defect", Text, nullable=False),
    Column("first_line", BigInteger, nullable=False),
    Column("margin_m", Double, nullable=False),  # to the marker when it was queued; late below 0
    Column("plc_margin_m", Double),  # the same when a PLC acknowledged it
    Column("missed", Boolean, nullable=False),
)
