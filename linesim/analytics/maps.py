"""The defect map of a range of web: its defects, gaps, alarms, edges and repeats."""

import heapq
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from linesim.analytics.defect_table import DefectTable, RowIndices
from linesim.analytics.repeat_records import Repeat, find_repeats
from linesim.archive import queries
from linesim.archive.database import Archive
from linesim.domain.causes import DESCRIPTIONS
from linesim.domain.intervals import count_overlap, get_cause
from linesim.domain.records import Alarm, LineRange
from linesim.timeline.reels import ReelFields, split_by_reel
from linesim.util.sampling import compute_sampling_keys

MAX_MARKS = 1500
REPEAT_SEARCH_LIMIT = 3000
"""An interactive request searches only this many of the latest defects for repeats."""

_MAX_INTERVALS = 500
_EDGE_SAMPLE_COUNT = 40

Mark = TypedDict(
    "Mark",
    {
        "id": str,
        "class": str,
        "md_m": float,
        "cd_mm": float,
        "size_mm": float,
        "from_m": float,
        "to_m": float,
        "width_mm": float,
    },
)
"""A defect on a map. `md_m`, `from_m` and `to_m` are run meters, clipped to the map's range."""


class Interval(TypedDict):
    """A gap or an alarm."""

    cause: str
    description: str
    from_m: float
    to_m: float


class ReelInterval(Interval, ReelFields):
    """The part of a gap or an alarm that is on one reel."""


class Edge(TypedDict):
    md_m: float
    width_mm: float


class Map(TypedDict):
    """A defect map.

    `marks` are the largest 1,500 of the `total` defects, and `gaps` and `alarms` the longest 500.
    `searched` is the number of latest defects that were searched for `repeats`.
    """

    run: str
    from_m: float
    to_m: float
    total: int
    classes: dict[str, int]
    marks: list[Mark]
    gaps_m: float
    gaps: list[ReelInterval]
    alarms: list[ReelInterval]
    edges: list[Edge]
    repeats: list[Repeat]
    searched: int


def build_web_map(
    archive: Archive,
    table: DefectTable,
    row_indices: RowIndices,
    lines: range,
    gaps: Sequence[LineRange],
    alarms: Sequence[Alarm],
    repeat_search_limit: int = REPEAT_SEARCH_LIMIT,
    marked_ids: Sequence[str] = (),
) -> Map:
    """Return the map of the scan lines `lines`, which `gaps` and `alarms` overlap.

    So do the defects at `row_indices`. Those in `marked_ids` have a mark even if they are not
    among the largest.
    """
    camera = table.run.settings.camera

    def clip_to_m(line: int) -> float:
        return round(camera.lines_to_m(min(max(line, lines.start), lines.stop)), 6)

    def select_longest(intervals: Sequence[LineRange | Alarm]) -> list[ReelInterval]:
        longest = heapq.nlargest(_MAX_INTERVALS, intervals, lambda item: count_overlap(item, lines))
        return [
            {
                "cause": (cause := get_cause(interval)),
                "description": DESCRIPTIONS[cause],
                "from_m": clip_to_m(part.start),
                "to_m": clip_to_m(part.stop),
                **reel.record_fields,
            }
            for interval in sorted(longest, key=lambda item: count_overlap(item, lines))
            for reel, part in split_by_reel(
                table.run.timeline.reels,
                range(max(interval.first_line, lines.start), min(interval.end_line, lines.stop)),
            )
        ]

    edge_lines = np.linspace(lines.start, lines.stop, _EDGE_SAMPLE_COUNT).astype(int).tolist()
    with archive.read() as connection:
        widths_px = queries.read_web_widths_px(connection, table.run.id, edge_lines)
    from_m, to_m = clip_to_m(lines.start), clip_to_m(lines.stop)
    latest_rows = table.select_top_rows("sort_key", row_indices, repeat_search_limit)
    marked_rows = _select_largest_rows(table, row_indices)
    if marked_ids:
        is_marked = np.isin(table["id_hash"][row_indices], list(map(hash, marked_ids)))
        marked_rows = np.append(marked_rows, np.setdiff1d(row_indices[is_marked], marked_rows))
    return {
        "run": table.run.id,
        "from_m": from_m,
        "to_m": to_m,
        "total": len(row_indices),
        "classes": count_by_class(table, row_indices),
        "marks": _build_marks(table, marked_rows, from_m, to_m),
        "gaps_m": round(camera.lines_to_m(sum(count_overlap(gap, lines) for gap in gaps)), 6),
        "gaps": select_longest(gaps),
        "alarms": select_longest(alarms),
        "edges": [
            {"md_m": clip_to_m(line), "width_mm": width_px * camera.pixel_mm}
            for line, width_px in zip(edge_lines, widths_px, strict=True)
            if width_px
        ],
        "repeats": [repeat for repeat, _ in find_repeats(archive, table, latest_rows)],
        "searched": len(latest_rows),
    }


def count_by_class(table: DefectTable, rows: RowIndices) -> dict[str, int]:
    """Return the defect count of each class that occurs among `rows`, sorted by name."""
    counts = np.bincount(table["class"][rows], minlength=len(table.classes)).tolist()
    return {name: count for name, count in sorted(zip(table.classes, counts, strict=True)) if count}


def _select_largest_rows(table: DefectTable, rows: RowIndices) -> RowIndices:
    """Return the `MAX_MARKS` largest of `rows`. Ties for the last ranks are spread over the web."""
    largest_rows = table.select_top_rows("area_mm2", rows, MAX_MARKS)
    if len(rows) <= MAX_MARKS:
        return largest_rows
    areas_mm2 = table["area_mm2"]
    min_area_mm2 = areas_mm2[largest_rows[-1]]
    larger_rows = largest_rows[areas_mm2[largest_rows] > min_area_mm2]
    tied_rows = rows[areas_mm2[rows] == min_area_mm2]
    count = MAX_MARKS - len(larger_rows)
    sampled_indices = compute_sampling_keys(tied_rows).argpartition(count - 1)[:count]
    return np.append(larger_rows, tied_rows[sampled_indices])


def _build_marks(table: DefectTable, rows: RowIndices, from_m: float, to_m: float) -> list[Mark]:
    """Return the marks of `rows`, clipped to [`from_m`, `to_m`]."""
    positions_m = np.array([table["md_m"][rows], *table.get_extents_m(rows)]).clip(from_m, to_m)
    sizes_mm = np.array([table[name][rows] for name in ("cd_mm", "size_mm", "width_mm")], float)
    return [
        {
            "id": key,
            "class": table.classes[code],
            "md_m": md_m,
            "cd_mm": cd_mm,
            "size_mm": size_mm,
            "from_m": start_m,
            "to_m": end_m,
            "width_mm": width_mm,
        }
        for key, code, (md_m, start_m, end_m), (cd_mm, size_mm, width_mm) in zip(
            table["id"][rows],
            table["class"][rows],
            positions_m.T.tolist(),
            sizes_mm.round(4).T.tolist(),
            strict=True,
        )
    ]
