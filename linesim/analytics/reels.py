"""The reels of a run, and the report on a reel."""

import itertools
from datetime import UTC, datetime, timedelta
from statistics import fmean
from typing import Any, NamedTuple, TypedDict

import numpy as np

from linesim.analytics.defect_table import DefectTable, RowIndices
from linesim.analytics.grade_reasons import explain_grade
from linesim.analytics.grading import GradeResult, Pieces, grade_pieces
from linesim.analytics.maps import REPEAT_SEARCH_LIMIT, Map, build_web_map
from linesim.archive import coverage, labels, runs
from linesim.archive.database import Archive, Connection
from linesim.archive.export import DefectRecord, clip_to_reel, read_defect_records
from linesim.config.events import Reel
from linesim.config.settings import Settings
from linesim.domain.intervals import count_lines_by_cause
from linesim.domain.records import Alarm, LineRange
from linesim.errors import InputError, NotFoundError
from linesim.inference.class_names import find_class_error
from linesim.timeline.motion import select_events
from linesim.timeline.reels import ReelIdentifiers

SIZE_BANDS_MM = (5, 20, 50)
MAX_BUFFERED_LINES = 1500
"""The most scan lines that the detector leaves unreported while the web is slow or stopped."""

_WORST_DEFECT_COUNT = 12
_SAMPLE_STRIDE = 61


class ReelHeader(TypedDict):
    run: str
    reel: int
    reel_id: str | None
    order_id: str | None
    recipe: str | None
    started: str
    finished: bool
    simulated: bool


class ReelReport(ReelHeader):
    grade: str | None
    """The first grade whose tests all pass, or None for the reason in `ungraded_reason`."""
    limit: dict[str, Any] | None
    """The test that it failed for the next better grade."""
    grade_reason: str
    """`limit` or `ungraded_reason` as text."""
    ungraded_reason: str | None
    grades: list[GradeResult]
    pruned: bool
    """Whether retention has deleted defects of this reel."""
    lines: list[int]
    length_m: float
    width_m: float
    inspected_share: float
    degraded_share: float
    """The fraction of the reel that was inspected under an alarm that reduces sensitivity."""
    gaps_m: dict[str, float]
    alarms_m: dict[str, float]
    defects: int
    per_1000_m2: float | None
    by_size: dict[str, list[int]]
    worst: list[DefectRecord]
    map: Map


class ArchivedReel(NamedTuple):
    header: ReelHeader
    identifiers: ReelIdentifiers
    lines: range
    gaps: list[LineRange]
    """Includes the scan lines that the detector has not reported yet."""
    alarms: list[Alarm]
    settings: Settings
    """The source of its grades and marking rules, with its recipe applied."""
    classes: list[str]
    """The classes that its defects can have."""
    class_error: str | None
    """Reports a class in the grades of `settings` that is not among `classes`."""


def read_reel_ranges(connection: Connection, run: runs.Run) -> dict[int, range]:
    """Return the scan lines of each reel that has started, by reel number."""
    end_line = coverage.read_end_line(connection, run.id)
    change_lines = run.timeline.reel_start_lines[1:]
    change_count = sum(line < end_line for line in change_lines)
    if run.end_line is None:  # a reel is often changed at a stop, with scan lines still buffered
        elapsed_s = (datetime.now(UTC) - run.started).total_seconds()
        elapsed_count = sum(
            event.at_s <= elapsed_s and line < end_line + MAX_BUFFERED_LINES
            for event, line in zip(select_events(run.settings, Reel), change_lines, strict=True)
        )
        change_count = max(change_count, elapsed_count)
    start_lines = run.timeline.reel_start_lines[: change_count + 1]
    bounds = itertools.pairwise([*start_lines, max(end_line, start_lines[-1])])
    return dict(enumerate(itertools.starmap(range, bounds), 1))


def get_reel_lines(reels: dict[int, range], run_id: str, number: int) -> range:
    """Return the scan lines of reel `number` in the result of `read_reel_ranges`."""
    if number not in reels:
        raise NotFoundError(f"run {run_id} has no reel {number}; expected 1 to {len(reels)}")
    return reels[number]


def read_reel(
    connection: Connection,
    table: DefectTable,
    number: int | None,
    grading_settings: Settings | None,
) -> ArchivedReel:
    """Read reel `number` of the run of `table`, or the last reel if it is None.

    `grading_settings` replace the run's. If they lack the reel's recipe, their line's grades apply.
    Raises `InputError` if these name a class that the run cannot have.
    """
    run = table.run
    reels = read_reel_ranges(connection, run)
    number = len(reels) if number is None else number
    lines, identifiers = (
        get_reel_lines(reels, run.id, number),
        run.timeline.reels[number - 1].identifiers,
    )
    settings, recipe = grading_settings or run.settings, identifiers["recipe"]
    settings = settings.apply_recipe(recipe if recipe in settings.recipe_names else None)
    classes = [
        *runs.read_run_classes(connection, run.id),
        *labels.list_label_names(connection),
        *table.classes,
    ]
    class_error = find_class_error(classes, settings.reel_grades)
    if class_error and grading_settings:
        raise InputError(class_error)
    start_s = run.timeline.get_line_time_s(lines.start) if lines else 0
    header: ReelHeader = {
        "run": run.id,
        "reel": number,
        **identifiers,
        "started": (run.started + timedelta(seconds=start_s)).isoformat(timespec="seconds"),
        "finished": number < len(reels) or run.end_line is not None,
        "simulated": run.settings.simulated,
    }
    gaps, alarms = coverage.read_gaps_and_alarms(connection, run.id, lines)
    return ArchivedReel(header, identifiers, lines, gaps, alarms, settings, classes, class_error)


def build_reel_report(
    archive: Archive,
    table: DefectTable,
    reel_number: int | None = None,
    grading_settings: Settings | None = None,
    repeat_search_limit: int = REPEAT_SEARCH_LIMIT,
) -> ReelReport:
    """Report on a reel under the grades of its recipe. `read_reel` describes the parameters."""
    camera = table.run.settings.camera
    with archive.read() as connection:
        reel = read_reel(connection, table, reel_number, grading_settings)
        lines = reel.lines
        rows = table.select_counted_rows(lines)  # a streak counts on each reel it overlaps
        worst = read_defect_records(connection, _select_worst_ids(table, rows))
    web_map = build_web_map(
        archive, table, rows, lines, reel.gaps, reel.alarms, repeat_search_limit
    )
    width_m = fmean([edge["width_mm"] for edge in web_map["edges"]] or [0]) / 1000
    piece = Pieces(
        np.array([lines.start]),
        np.array([lines.stop]),
        np.array([width_m]),
        rows,
        np.zeros_like(rows),
    )
    (grading,) = grade_pieces(
        table, piece, reel.gaps, reel.alarms, reel.settings.reel_grades, reel.class_error
    )
    return {
        **reel.header,
        "grade": grading.grade,
        "limit": grading.find_deciding_limit(),
        "grade_reason": explain_grade(grading),
        "ungraded_reason": grading.ungraded_reason,
        "grades": grading.results,
        "pruned": grading.is_pruned,
        "lines": [lines.start, lines.stop],
        "length_m": round(camera.lines_to_m(len(lines)), 6),
        "width_m": round(width_m, 4),
        "inspected_share": grading.inspected_share,
        "degraded_share": grading.degraded_share,
        "gaps_m": camera.counts_to_m(count_lines_by_cause(reel.gaps, lines)),
        "alarms_m": camera.counts_to_m(count_lines_by_cause(reel.alarms, lines)),
        "defects": len(rows),
        "per_1000_m2": grading.per_1000_m2,
        "by_size": _count_by_size(table, rows),
        "worst": list(clip_to_reel(worst, reel.header["reel"])),
        "map": web_map,
    }


def _select_worst_ids(table: DefectTable, rows: RowIndices) -> list[str]:
    """Return the largest defect of each class, then the second largest, so no class dominates."""
    # A class's largest in a sample set a lower bound, which excludes nearly all rows in one pass.
    min_areas_mm2 = np.zeros(len(table.classes), np.float32)
    for code, largest in _select_largest_by_class(table, rows[::_SAMPLE_STRIDE]):
        if len(largest) == _WORST_DEFECT_COUNT:
            min_areas_mm2[code] = table["area_mm2"][largest[-1]]
    candidates = rows[table["area_mm2"][rows] >= min_areas_mm2.take(table["class"][rows])]
    ranked = sorted(
        (rank, -table["area_mm2"][row], row)
        for _, largest in _select_largest_by_class(table, candidates)
        for rank, row in enumerate(largest)
    )
    return [table["id"][row] for *_, row in ranked[:_WORST_DEFECT_COUNT]]


def _select_largest_by_class(table: DefectTable, rows: RowIndices) -> list[tuple[int, RowIndices]]:
    codes = table["class"][rows]
    return [
        (code, table.select_top_rows("area_mm2", rows[codes == code], _WORST_DEFECT_COUNT))
        for code in np.flatnonzero(np.bincount(codes)).tolist()
    ]


def _count_by_size(table: DefectTable, rows: RowIndices) -> dict[str, list[int]]:
    """Return each class's defect count per size band, most frequent class first."""
    band_count = len(SIZE_BANDS_MM) + 1
    sizes_mm = table["size_mm"][rows]
    bins = table["class"][rows] * band_count
    for bound_mm in SIZE_BANDS_MM:
        bins += sizes_mm >= bound_mm
    histogram = np.bincount(bins, minlength=band_count * len(table.classes))
    class_counts = sorted(
        zip(table.classes, histogram.reshape(-1, band_count).tolist(), strict=True),
        key=lambda item: (-sum(item[1]), item[0]),
    )
    return {name: counts for name, counts in class_counts if any(counts)}
