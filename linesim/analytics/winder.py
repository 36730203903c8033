"""The winder's plan for a reel: its map in unwind direction, its customer rolls and its stops.

The reel's last scan line is unwound first. Every position along the web is the length that has been
unwound, so set 1 is the outside of the reel, and a short last set is at its core.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypedDict, cast

import numpy as np

from linesim.analytics import slitting
from linesim.analytics.defect_table import DefectTable, RowIndices
from linesim.analytics.grade_reasons import explain_grade
from linesim.analytics.grading import Pieces, grade_pieces
from linesim.analytics.maps import Interval
from linesim.analytics.reels import (
    ArchivedReel,
    ReelHeader,
    get_reel_lines,
    read_reel,
    read_reel_ranges,
)
from linesim.analytics.slitting import SlitPattern, Spans
from linesim.archive import queries, runs
from linesim.archive.database import Archive, Connection
from linesim.config.camera import CameraSettings
from linesim.config.connectors import MarkingRule, match_marking_rule
from linesim.config.settings import Settings
from linesim.domain.causes import DESCRIPTIONS
from linesim.domain.intervals import count_overlap, get_cause
from linesim.domain.records import Alarm, Floats, Ints, LineRange
from linesim.errors import InputError
from linesim.inference.class_names import find_class_error
from linesim.timeline.reels import ReelIdentifiers

_WIDTH_TOLERANCE_PX = 10  # of the tracked edges, so that a pattern may use the web's nominal width
_SIDE_TOLERANCE_PX = 0.05  # above the rounding error of the table's float32 columns

MapDefect = TypedDict(
    "MapDefect",
    {
        "id": str,
        "class": str,
        "unwind_m": float,  # where it first arrives at the winder
        "end_unwind_m": float,
        "set": int,
        "set_m": float,  # `unwind_m` from the start of `set`
        "lanes": list[int],  # empty if all of it is in the trim
        "cd_mm": float,
        "length_mm": float,
        "width_mm": float,
        "rule": int | None,  # the number of the first marking rule that matches it
        "reel_from_m": float,  # in meters into the reel, as in its report
        "reel_to_m": float,
    },
)


class _ReelFields(ReelIdentifiers):
    run: str
    reel: int


class Stop(_ReelFields, MapDefect):
    event: Literal["stop"]


class CustomerRoll(_ReelFields):
    event: Literal["roll"]
    set: int
    lane: int
    grade: str | None
    limit: dict[str, Any] | None
    """The test that it failed for the next better grade."""
    grade_reason: str
    ungraded_reason: str | None
    from_m: float
    to_m: float
    length_m: float
    short: bool
    from_mm: float
    width_mm: float
    inspected_share: float
    degraded_share: float
    per_1000_m2: float | None
    defects: list[str]


class WinderPlan(ReelHeader):
    length_m: float
    width_mm: float | None
    """The maximum on the reel."""
    slit_widths_mm: list[float]
    trim_mm: float
    roll_length_m: float | None
    warnings: list[str]
    rolls: list[CustomerRoll]
    stops: list[Stop]
    defects: list[MapDefect]
    gaps: list[Interval]
    alarms: list[Interval]


class _Layout(NamedTuple):
    """The cuts through a reel, and its defects in the order of their arrival at the winder."""

    set_bounds: Ints
    lane_bounds_mm: Floats
    rows: RowIndices
    starts: Ints
    """The number of scan lines that are unwound before each defect."""
    ends: Ints
    sets: Spans
    lanes: Spans


def find_default_reel(connection: Connection, run: runs.Run) -> int:
    """Return the last finished reel that has any web, or else the last reel."""
    reels = read_reel_ranges(connection, run)
    finished = itertools.islice(reels.items(), len(reels) - (run.end_line is None))
    return max((number for number, lines in finished if lines), default=len(reels))


def check_pattern(
    connection: Connection, run: runs.Run, reel_number: int, pattern: SlitPattern
) -> None:
    """Raise `InputError` if `pattern` does not fit the reel. This reads no defects."""
    camera = run.settings.camera
    if not (lines := get_reel_lines(read_reel_ranges(connection, run), run.id, reel_number)):
        raise InputError(f"reel {reel_number} of run {run.id} has no web; specify another reel")
    pattern.compute_set_bounds(len(lines), camera.lines_to_m(1))
    max_width_px = _find_max_width_px(queries.read_width_changes(connection, run.id, lines))
    pattern_mm = float(pattern.compute_lane_bounds_mm()[-1])
    if max_width_px and pattern_mm > (max_width_px + _WIDTH_TOLERANCE_PX) * camera.pixel_mm:
        raise InputError(
            f"slit_widths_mm and trim_mm add up to {pattern_mm:g} mm, but the web of reel "
            f"{reel_number} is {max_width_px * camera.pixel_mm:g} mm wide; reduce them"
        )


def _find_max_width_px(width_changes: Sequence[tuple[int, int]]) -> int:
    return max((width_px for _, width_px in width_changes), default=0)


def build_winder_plan(
    archive: Archive,
    table: DefectTable,
    reel_number: int,
    pattern: SlitPattern,
    grading_settings: Settings | None = None,
) -> WinderPlan:
    """Return the plan under the reel's recipe. For `grading_settings`, see `read_reel`."""
    run, camera = table.run, table.run.settings.camera
    with archive.read() as connection:
        check_pattern(connection, run, reel_number, pattern)
        reel = read_reel(connection, table, reel_number, grading_settings)
        width_changes = queries.read_width_changes(connection, run.id, reel.lines)
    lines = reel.lines
    if marking_error := find_class_error(reel.classes, marking=reel.settings.marking):
        if grading_settings:
            raise InputError(marking_error)
        marking_error = f"stops may be missing: {marking_error}"
    layout = _compute_layout(table, lines, pattern)
    fields: _ReelFields = {"run": run.id, "reel": reel_number, **reel.identifiers}
    rolls = _build_rolls(table, reel, pattern, layout, width_changes, fields)
    defects = _build_map_defects(table, reel.settings.marking, layout)
    warnings = (
        not reel.header["finished"] and "the reel is not finished, so every position will change",
        run.pruned_line > lines.start and "defects have been deleted, so stops may be missing",
        marking_error,
    )
    return {
        **reel.header,
        "length_m": round(camera.lines_to_m(len(lines)), 6),
        "width_mm": round(_find_max_width_px(width_changes) * camera.pixel_mm, 6) or None,
        "slit_widths_mm": list(pattern.widths_mm),
        "trim_mm": pattern.trim_mm,
        "roll_length_m": pattern.roll_length_m,
        "warnings": [warning for warning in warnings if warning],
        "rolls": rolls,
        "stops": [{"event": "stop", **defect, **fields} for defect in defects if defect["rule"]],
        "defects": defects,
        "gaps": _build_intervals(reel.gaps, reel, camera),
        "alarms": _build_intervals(reel.alarms, reel, camera),
    }


def _compute_layout(table: DefectTable, lines: range, pattern: SlitPattern) -> _Layout:
    camera = table.run.settings.camera
    set_bounds = pattern.compute_set_bounds(len(lines), camera.lines_to_m(1))
    lane_bounds_mm = pattern.compute_lane_bounds_mm()
    rows = table.select_counted_rows(lines)
    starts = np.maximum(lines.stop - table.get_end_lines(rows), 0)
    order = np.lexsort((table["sort_key"][rows], table["cd_mm"][rows], starts))
    rows, starts = rows[order], starts[order]
    ends = np.minimum(lines.stop - table["first_line"][rows], len(lines))
    centers_mm = table["cd_mm"][rows].astype(float)
    half_widths_mm = table["width_mm"][rows] / 2 - _SIDE_TOLERANCE_PX * camera.pixel_mm
    # A defect that was measured outside the tracked edge lies on that edge.
    rights_mm = np.maximum(centers_mm + half_widths_mm, _SIDE_TOLERANCE_PX * camera.pixel_mm)
    sets = slitting.find_spans(set_bounds, starts, np.maximum(ends, starts + 1))
    lanes = slitting.find_spans(lane_bounds_mm, centers_mm - half_widths_mm, rights_mm)
    return _Layout(set_bounds, lane_bounds_mm, rows, starts, ends, sets, lanes)


def _build_rolls(
    table: DefectTable,
    reel: ArchivedReel,
    pattern: SlitPattern,
    layout: _Layout,
    width_changes: Sequence[tuple[int, int]],
    fields: _ReelFields,
) -> list[CustomerRoll]:
    camera, lane_count = table.run.settings.camera, len(pattern.widths_mm)
    defect_indices, roll_indices = slitting.assign_defects(layout.sets, layout.lanes, lane_count)
    cut_lines = reel.lines.stop - layout.set_bounds
    web_widths_px = _compute_min_widths_px(width_changes, cut_lines[1:], cut_lines[:-1])
    pieces = Pieces(
        first_lines=cut_lines[1:].repeat(lane_count),
        end_lines=cut_lines[:-1].repeat(lane_count),
        widths_m=np.outer(np.sign(web_widths_px), pattern.widths_mm).ravel() / 1000,
        rows=layout.rows[defect_indices],
        piece_indices=roll_indices,
    )
    gradings = grade_pieces(
        table, pieces, reel.gaps, reel.alarms, reel.settings.reel_grades, reel.class_error
    )
    id_groups = np.split(
        table["id"][pieces.rows], roll_indices.searchsorted(np.arange(1, len(gradings)))
    )
    bounds_m = (layout.set_bounds * camera.lines_to_m(1)).round(6).tolist()
    bounds_mm = layout.lane_bounds_mm.tolist()
    min_length_m = (pattern.roll_length_m or 0) - camera.lines_to_m(1)
    rolls: list[CustomerRoll] = []
    for index, (grading, ids) in enumerate(zip(gradings, id_groups, strict=True)):
        set_index, lane_index = divmod(index, lane_count)
        from_m, to_m = bounds_m[set_index : set_index + 2]
        web_px = web_widths_px[set_index]
        if web_px and bounds_mm[lane_index + 1] > (web_px + _WIDTH_TOLERANCE_PX) * camera.pixel_mm:
            reason = f"the web narrows to {web_px * camera.pixel_mm:g} mm"
            grading = grading._replace(grade=None, ungraded_reason=reason)
        rolls.append(
            {
                "event": "roll",
                "set": set_index + 1,
                "lane": lane_index + 1,
                "grade": grading.grade,
                "limit": grading.find_deciding_limit(),
                "grade_reason": explain_grade(grading),
                "ungraded_reason": grading.ungraded_reason,
                "from_m": from_m,
                "to_m": to_m,
                "length_m": round(to_m - from_m, 6),
                "short": to_m - from_m < min_length_m,
                "from_mm": bounds_mm[lane_index],
                "width_mm": pattern.widths_mm[lane_index],
                "inspected_share": grading.inspected_share,
                "degraded_share": grading.degraded_share,
                "per_1000_m2": grading.per_1000_m2,
                **fields,
                "defects": ids.tolist(),
            }
        )
    return rolls


def _compute_min_widths_px(
    width_changes: Sequence[tuple[int, int]], first_lines: Ints, end_lines: Ints
) -> list[int]:
    """Return the web's minimum width in each [`first_lines`, `end_lines`), or 0 if unknown."""
    lines, widths_px = np.array(width_changes or [(0, 0)]).T
    spans = slitting.find_spans(np.array([0, *lines[1:], np.inf]), first_lines, end_lines)
    return [int(widths_px[start:stop].min()) for start, stop in zip(*spans, strict=True)]


def _build_map_defects(
    table: DefectTable, rules: Sequence[MarkingRule], layout: _Layout
) -> list[MapDefect]:
    rows, camera = layout.rows, table.run.settings.camera
    pitch_m = camera.lines_to_m(1)
    class_names = [table.classes[code] for code in table["class"][rows].tolist()]
    cds_mm, widths_mm, sizes_mm = (
        table[name][rows].astype(float).round(3).tolist()
        for name in ("cd_mm", "width_mm", "size_mm")
    )
    line_counts = table.get_end_lines(rows) - table["first_line"][rows]
    set_offsets = layout.starts - layout.set_bounds[layout.sets.starts]
    columns: dict[str, Iterable[Any]] = {
        "id": table["id"][rows].tolist(),
        "class": class_names,
        "unwind_m": (layout.starts * pitch_m).round(6).tolist(),
        "end_unwind_m": (layout.ends * pitch_m).round(6).tolist(),
        "set": (layout.sets.starts + 1).tolist(),
        "set_m": (set_offsets * pitch_m).round(6).tolist(),
        "lanes": map(list, map(range, *(np.add(layout.lanes, 1).tolist()), strict=True)),
        "cd_mm": cds_mm,
        "length_mm": (line_counts * camera.pixel_mm).round(4).tolist(),
        "width_mm": widths_mm,
        "rule": [
            match_marking_rule(rules, class_name, size_mm) or None
            for class_name, size_mm in zip(class_names, sizes_mm, strict=True)
        ],
        "reel_from_m": ((layout.set_bounds[-1] - layout.ends) * pitch_m).round(6).tolist(),
        "reel_to_m": ((layout.set_bounds[-1] - layout.starts) * pitch_m).round(6).tolist(),
    }
    return cast(
        "list[MapDefect]",
        [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)],
    )


def _build_intervals(
    intervals: Sequence[LineRange | Alarm], reel: ArchivedReel, camera: CameraSettings
) -> list[Interval]:
    """Return `intervals` in unwind direction, clipped to the reel."""

    def to_unwind_m(line: int) -> float:
        return round(camera.lines_to_m(min(max(reel.lines.stop - line, 0), len(reel.lines))), 6)

    return [
        {
            "cause": (cause := get_cause(interval)),
            "description": DESCRIPTIONS[cause],
            "from_m": to_unwind_m(interval.end_line),
            "to_m": to_unwind_m(interval.first_line),
        }
        for interval in sorted(intervals, key=lambda interval: -interval.end_line)
        if count_overlap(interval, reel.lines)
    ]
