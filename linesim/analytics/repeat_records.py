"""The repeating defects of an archived run, matched to its rolls."""

from collections import Counter
from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from linesim.analytics.defect_table import DefectTable, RowIndices
from linesim.analytics.repeats.series import find_nearest_roll, find_series
from linesim.analytics.table_cache import DefectTableCache
from linesim.archive import coverage, queries, runs
from linesim.archive.database import Archive
from linesim.domain.records import UNCLASSIFIED, UNKNOWN
from linesim.timeline.reels import ReelRange, list_reel_ranges

Repeat = TypedDict(
    "Repeat",
    {
        "class": str,
        "roll": str | None,
        "period_m": float,
        "cd_mm": float,
        "from_m": float,
        "to_m": float,
        "count": int,
    },
)
"""A series of marks, as a map shows it."""


class RepeatRecord(Repeat):
    run: str
    reel_ranges: list[ReelRange]


class FullRepeatRecord(RepeatRecord):
    ids: list[str]


def iter_repeat_records(archive: Archive, run_id: str | None = None) -> Iterator[FullRepeatRecord]:
    """Yield the series of one run or of all, oldest run first, then largest series first."""
    with archive.read() as connection:
        run_ids = [run_id] if run_id else runs.list_run_ids(connection)
    for selected_id in run_ids:
        table = DefectTableCache(archive, selected_id).read_table()
        for repeat, ids in find_repeats(archive, table, table.select_counted_rows()):
            yield {**_build_record(table.run, repeat), "ids": ids}


def find_latest_repeats(archive: Archive, run_id: str, defect_count: int) -> list[RepeatRecord]:
    """Return the series among the run's last `defect_count` defects, largest first."""
    with archive.read() as connection:
        from_line = queries.find_latest_defects_start(connection, run_id, defect_count)
    table = DefectTableCache(archive, run_id, from_line).read_table()
    return [
        _build_record(table.run, repeat)
        for repeat, _ in find_repeats(archive, table, table.select_counted_rows())
    ]


def _build_record(run: runs.Run, repeat: Repeat) -> RepeatRecord:
    pixel_mm = run.settings.camera.pixel_mm
    lines = range(
        int(1000 * repeat["from_m"] / pixel_mm), int(1000 * repeat["to_m"] / pixel_mm) + 1
    )
    reel_ranges = list_reel_ranges(run.timeline.reels, lines, pixel_mm)
    return {"run": run.id, **repeat, "reel_ranges": reel_ranges}


def find_repeats(
    archive: Archive, table: DefectTable, row_indices: RowIndices
) -> Iterator[tuple[Repeat, list[str]]]:
    """Yield each series among `row_indices` with its defect ids, largest first."""
    if not len(row_indices):
        return
    row_indices = row_indices[table["sort_key"][row_indices].argsort()]
    md_m, x_px, area_mm2 = (
        table[name][row_indices].astype(float) for name in ("md_m", "x_px", "area_mm2")
    )
    rolls = table.run.settings.rolls
    pixel_m = table.run.settings.camera.lines_to_m(1)
    with archive.read() as connection:
        gaps = coverage.read_gaps(
            connection, table.run.id, int(md_m.min() / pixel_m), int(md_m.max() / pixel_m) + 1
        )
    gaps_m = [(gap.first_line * pixel_m, gap.end_line * pixel_m) for gap in gaps]
    circumferences_m = [roll.circumference_m for roll in rolls]
    cd_m = x_px * pixel_m  # relative to the camera: the web drifts sideways, but rolls do not
    for period_m, members in find_series(md_m, cd_m, area_mm2, gaps_m, circumferences_m):
        rows = row_indices[members]
        classes = [table.classes[code] for code in table["class"][rows]]
        votes = Counter(name for name in classes if name not in (UNKNOWN, UNCLASSIFIED))
        roll_index = find_nearest_roll(period_m, circumferences_m)
        repeat: Repeat = {
            "period_m": round(period_m, 5),
            "roll": None if roll_index is None else rolls[roll_index].name,
            "cd_mm": round(float(np.median(table["cd_mm"][rows])), 1),
            "from_m": float(md_m[members[0]]),
            "to_m": float(md_m[members[-1]]),
            "count": len(members),
            "class": (votes or Counter(classes)).most_common(1)[0][0],
        }
        yield repeat, table["id"][rows].tolist()
