"""Describes a detector's evaluation in words, and renders it as one self-contained HTML page."""

from pathlib import Path

from linesim.config.settings import Settings
from linesim.domain.causes import format_cause
from linesim.evaluation.operating_points import Assessment, OperatingPoint
from linesim.images.files import format_path
from linesim.inference.threshold_sweep import ErrorExample, SweepResult
from linesim.reports import overlays
from linesim.reports.charts import Axis, Chart, Point
from linesim.reports.formatting import format_quantity
from linesim.reports.pages import render_page

COLUMNS = {
    "found": ("Found", "%"),
    "clean_flagged": ("Clean flagged", "%"),
    "false_alarms_per_clean_image": ("False alarms per clean image", ""),
    "box_precision": ("Box precision", "%"),
    "box_recall": ("Box recall", "%"),
    "uninspected_share": ("Not inspected", "%"),
}
"""The title and unit of the fields of `OperatingPoint.to_record` that tables show."""


def list_figures(point: OperatingPoint) -> list[tuple[str, str, str]]:
    """Return the title, formatted value and underlying counts of each figure that has data."""
    score, record = point.score, point.to_record()
    details = {
        "found": f"{score.found_images:,} of {score.defective_images:,} defective images",
        "clean_flagged": f"{score.flagged_images:,} of {score.clean_images:,} clean images",
        "false_alarms_per_clean_image": f"{score.clean_false_alarms:,} in total",
        "box_precision": f"{point.hit_count:,} of {point.hit_count + score.false_alarms:,} reports",
        "box_recall": f"{score.found:,} of {score.planted:,} annotations",
        "uninspected_share": f"{point.gap_lines.total():,} of {point.line_count:,} scan lines",
    }
    figures = [
        (title, format_quantity(record[key], unit), details[key])
        for key, (title, unit) in COLUMNS.items()
        if record[key] is not None
    ]
    if score.nameable:
        detail = f"{score.named_right:,} of {score.nameable:,} found annotations"
        figures.append(("Class accuracy", format_quantity(score.accuracy, "%"), detail))
    return figures


def describe_gaps(point: OperatingPoint) -> str:
    """Return a warning about uninspected and degraded web, or an empty string if there is none."""
    sentences = []
    if point.gap_image_count:
        causes = ", ".join(map(format_cause, point.gap_lines))
        sentences.append(f"NOT FULLY INSPECTED: {point.gap_image_count:,} image(s): {causes}.")
    if point.score.unverified_images:
        sentences.append(
            f"{point.score.unverified_images:,} clean image(s) have a gap and no report, "
            "so they are neither flagged nor shown to be clean."
        )
    if point.degraded_line_count:
        sentences.append(
            f"{point.degraded_line_count:,} scan lines had an alarm that reduces sensitivity."
        )
    return " ".join(sentences)


def format_advice(result: SweepResult, assessment: Assessment) -> str:
    """Return the recommended `threshold_sigma`, or why there is none. It may be empty."""
    if (best := assessment.best) is None:
        action = "Train it on more images like these" if result.is_trained else "Train a detector"
        return f"{assessment.reason} {action} with `linesim train-detector`."
    if result.is_trained:  # its threshold was calibrated on other images, and should stay so
        return ""
    record = best.to_record()
    figures = ", ".join(
        f"{COLUMNS[key][0].lower()} {format_quantity(record[key], '%')}"
        for key in ("found", "clean_flagged")
        if record[key] is not None
    )
    return (
        f"Recommended: --set detector.threshold_sigma={best.threshold:g} ({figures}). "
        f"{assessment.reason}"
    )


def render_detector_page(
    data: Path, result: SweepResult, assessment: Assessment, settings: Settings
) -> str:
    """Return the HTML of `result`. The images under `data` are read again, with `settings`."""

    def describe_example(example: ErrorExample) -> dict[str, object]:
        path, box = example.image.path, example.box
        return {
            "name": format_path(path.relative_to(data) if data in path.parents else path),
            "box": box.transpose() if settings.source.is_transposed else box,
            "example": example,
            "jpeg": overlays.render_overlay(example, settings),
        }

    marked_points = {"configured": result.configured}
    if assessment.best and not result.is_trained:
        marked_points["recommended"] = assessment.best
    return render_page(
        "detector.html",
        data=format_path(data),
        detector=format_path(path) if (path := settings.detector.model) else None,
        result=result,
        assessment=assessment,
        advice=format_advice(result, assessment),
        gap_warning=describe_gaps(result.configured),
        figures=list_figures(result.configured),
        columns=COLUMNS,
        charts=_create_charts(result.points, marked_points),
        marked_points=marked_points,
        confusion=result.configured.score.confusion,
        colors=overlays.COLORS,
        misses=list(map(describe_example, result.misses)),
        false_alarms=list(map(describe_example, result.false_alarms)),
    )


def _create_charts(
    points: list[OperatingPoint], marked_points: dict[str, OperatingPoint]
) -> list[tuple[str, Chart, dict[str, Point]]]:
    """Return the caption, chart and marked points of each chart that has data."""

    def to_percent(point: OperatingPoint, x_key: str, y_key: str) -> Point:
        record = point.to_record()
        record["clean_failed"] = None if (x := record["clean_passed"]) is None else 1 - x
        x, y = record[x_key], record[y_key]
        return (0, None) if x is None or y is None else (100 * x, 100 * y)

    charts = []
    for caption, x_key, y_key in (
        ("Found against false alarms", "clean_flagged", "found"),
        ("Box precision against recall", "box_recall", "box_precision"),
    ):
        curve = [to_percent(point, x_key, y_key) for point in points]
        if all(y is None for _, y in curve):
            continue
        series: dict[str, list[Point]] = (
            {"chance": [(0, 0), (100, 100)]} if y_key == "found" else {}
        )
        series["all thresholds"] = curve
        if y_key == "found" and any(point.score.unverified_images for point in points):
            series["with gaps counted as flags"] = [
                to_percent(point, "clean_failed", y_key) for point in points
            ]
        x_axis, y_axis = (
            Axis.create_linear(f"{COLUMNS[key][0].lower()}, %", 100) for key in (x_key, y_key)
        )
        marks = {name: to_percent(point, x_key, y_key) for name, point in marked_points.items()}
        charts.append((caption, Chart(x_axis, y_axis, series, height=280), marks))
    return charts
