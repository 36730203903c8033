"""Renders a reel report as text and as a printable HTML page, and its defects as CSV."""

import base64
from collections.abc import Iterator

from linesim.analytics.grade_reasons import describe_limit, format_measured_value
from linesim.analytics.grading import REJECT_GRADE
from linesim.analytics.reels import SIZE_BANDS_MM, ReelReport
from linesim.archive import export, samples
from linesim.archive.database import Archive
from linesim.images.contact_sheets import create_thumbnail
from linesim.images.files import encode_png
from linesim.reports.charts import Axis, Chart
from linesim.reports.class_colors import read_class_colors
from linesim.reports.formatting import (
    format_cause_lengths,
    format_distance,
    format_identifiers,
    format_quantity,
    format_range,
)
from linesim.reports.pages import render_page
from linesim.timeline.reels import IDENTIFIER_FIELDS
from linesim.util.writing import iter_csv_chunks

_REEL_FIELDS = ("grade", "inspected_share", "degraded_share")
_IDENTIFIER_INDEX = export.DEFECT_FIELDS.index(IDENTIFIER_FIELDS[0])
_CSV_FIELDS = (
    *export.DEFECT_FIELDS[:_IDENTIFIER_INDEX],
    *_REEL_FIELDS,
    *export.DEFECT_FIELDS[_IDENTIFIER_INDEX:],
)
_THUMBNAIL_PX = 240


def format_reel_summary(report: ReelReport) -> str:
    """Return the grade of `report`, its reason and its totals as one line."""
    identifiers = f" ({names})" if (names := format_identifiers(report)) else ""
    grade = f"grade {report['grade']}" if report["grade"] else "no grade"
    text = (
        f"Reel {report['reel']}{identifiers} of run {report['run']}: "
        f"{grade} ({report['grade_reason']}), {format_distance(report['length_m'])}, "
        f"{format_quantity(report['inspected_share'], '%')} inspected, "
    )
    text += "defect count unknown" if report["pruned"] else f"{report['defects']:,} defects"
    for title, lengths_m in ("gaps", report["gaps_m"]), ("alarms", report["alarms_m"]):
        if lengths_m:
            text += f"; {title}: {format_cause_lengths(lengths_m)}"
    return text


def render_reel_page(archive: Archive, report: ReelReport) -> str:
    max_width_mm = max((edge["width_mm"] for edge in report["map"]["edges"]), default=0)
    x_axis = Axis.create_linear("into the reel, m", report["length_m"], end_on_tick=False)
    y_axis = Axis.create_linear("from the left edge, mm", max_width_mm, end_on_tick=False)
    with archive.read() as connection:
        worst_samples = [
            samples.load_sample(connection, defect["id"]) for defect in report["worst"]
        ]
    return render_page(
        "reel.html",
        report=report,
        is_rejected=report["grade"] == REJECT_GRADE,
        chart=Chart(x_axis, y_axis, width=1000, height=300, is_y_inverted=True),
        class_colors=read_class_colors(archive),
        describe_limit=describe_limit,
        format_measured_value=format_measured_value,
        format_range=format_range,
        size_bands_mm=SIZE_BANDS_MM,
        thumbnails=[
            base64.b64encode(encode_png(create_thumbnail(sample, _THUMBNAIL_PX))).decode()
            for sample in worst_samples
        ],
    )


def iter_reel_csv(archive: Archive, report: ReelReport) -> Iterator[str]:
    """Yield CSV text with one row per defect. A reel without defects has one row, for its grade."""
    reel_keys = ("run", "reel", *_REEL_FIELDS, *IDENTIFIER_FIELDS)
    reel_fields = {key: value for key, value in report.items() if key in reel_keys}
    defects = export.iter_defect_records(archive, report["run"], report["reel"])
    rows = ({**reel_fields, **defect} for defect in defects if not defect["ignored"])
    return iter_csv_chunks(_CSV_FIELDS, rows if report["defects"] else [reel_fields])
