"""The JSON and CSV records of archived defects, gaps, alarms and web edges."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, pairwise
from operator import attrgetter
from typing import Annotated, Any, NotRequired, TypedDict, cast

from pydantic import Field
from sqlalchemy import Connection, case, select

from linesim.archive import runs, schema
from linesim.archive.database import Archive
from linesim.archive.paging import AnyRow, iter_pages
from linesim.archive.reels import read_reel_starts
from linesim.archive.schema import alarms, defects, edges, stretches
from linesim.domain.records import Box
from linesim.timeline.reels import (
    IDENTIFIER_FIELDS,
    ReelRange,
    ReelStart,
    list_reel_ranges,
    split_by_reel,
)

Record = Mapping[str, Any]
"""Any record, for code that selects its keys at run time."""

# The REST API returns the keys in this order, and `linesim export` in that of `DEFECT_FIELDS`.
DefectRecord = TypedDict(
    "DefectRecord",
    {
        "id": str,
        "class": str,  # predicted by the classifier
        "confidence": float | None,
        "label": str | None,  # assigned by a user
        "run": str,
        "reel": int,
        "md_m": float,
        "reel_md_m": float,
        "cd_mm": float,
        "length_mm": float,
        "width_mm": float,
        "area_mm2": float,
        "box_px": list[int],
        "time": str,
        "revision": int,
        "truncated": bool,
        "simulated": bool,
        "model": str | None,
        "error": str | None,
        "tagged_ms": float | None,
        "archived_ms": float | None,
        "image": NotRequired[Annotated[str | None, Field(default=None)]],  # null in the REST API
        "score": float | None,
        "ignored": bool,
        "reel_id": str | None,
        "order_id": str | None,
        "recipe": str | None,
        "reel_from_m": float,  # its part on `reel`, in meters into that reel
        "reel_to_m": float,
        "reel_ranges": list[ReelRange],  # its part on each reel that it crosses
    },
)


class IntervalRecord(TypedDict):
    """The part of a gap or an alarm that is on one reel."""

    run: str
    cause: str
    from_m: float
    to_m: float
    length_m: float
    first_line: int
    end_line: int
    reel: int
    reel_id: str | None
    order_id: str | None
    recipe: str | None
    reel_from_m: float
    reel_to_m: float


class EdgeRecord(TypedDict):
    """The web's position in the camera's view, from `md_m` until the next record."""

    run: str
    md_m: float
    left_mm: float
    right_mm: float
    width_mm: float
    reel: int
    reel_id: str | None
    order_id: str | None
    recipe: str | None
    reel_md_m: float


_VERBATIM_COLUMNS = (
    *("id", "class", "confidence", "label", "md_m", "cd_mm", "area_mm2", "length_mm", "width_mm"),
    *("run", "reel", "reel_md_m", "revision", "truncated", "model", "tagged_ms", "archived_ms"),
    "error",
)
DEFECT_FIELDS = (
    *_VERBATIM_COLUMNS,
    *("box_px", "time", "simulated", "image", "score", "ignored"),
    *IDENTIFIER_FIELDS,
    *("reel_from_m", "reel_to_m"),
)
"""The CSV columns, which are the keys of a `DefectRecord` except `reel_ranges`."""
INTERVAL_FIELDS = tuple(IntervalRecord.__annotations__)
EDGE_FIELDS = tuple(EdgeRecord.__annotations__)

_DECIMALS = 7
_RECORD_COLUMNS = (*_VERBATIM_COLUMNS, "score", "ignored")
_SELECT_DEFECTS = select(
    *defects.c["end_line", *_RECORD_COLUMNS],
    *defects.c["first_line", "x_px", "width_px", "image_line", "time"],
    *schema.runs.c["simulated", "pixel_mm"],
    defects.c.image,
    # The condition avoids parsing the settings for each defect of a simulated run.
    case((defects.c.image.is_not(None), schema.runs.c.settings["source"]["travel"].as_string())),
).select_from(defects.join(schema.runs))


def iter_defect_records(
    archive: Archive, run_id: str | None = None, reel: int | None = None
) -> Iterator[DefectRecord]:
    """Yield the defects of one run or of all, oldest run first, then in web order.

    Here and in the other iterators, `reel` selects the records on that reel, clipped to it.
    """
    for run in load_runs(archive, run_id):
        query, min_end_line = _SELECT_DEFECTS.where(defects.c.run == run.id), None
        reel_starts = run.timeline.reels[reel - 1 : reel + 1] if reel else []
        if reel_starts:
            min_end_line = reel_starts[0].first_line + 1
        if len(reel_starts) > 1:
            query = query.where(defects.c.first_line < reel_starts[1].first_line)
        rows = chain.from_iterable(iter_pages(archive, query, key_columns=2, start=min_end_line))
        records = (_build_defect_record(row, run.timeline.reels) for row in rows)
        yield from clip_to_reel(records, reel) if reel else records


def clip_to_reel(records: Iterable[DefectRecord], reel: int) -> Iterator[DefectRecord]:
    """Yield those of `records` that are on `reel`, with the reel fields of their part on it.

    `md_m` and the sizes still describe the whole defect.
    """
    for record in records:
        for part in record["reel_ranges"]:
            if part["reel"] == reel:
                clipped = _locate_on_reel(record.copy(), part)
                if len(record["reel_ranges"]) > 1:
                    clipped["reel_md_m"] = round((part["from_m"] + part["to_m"]) / 2, _DECIMALS)
                yield clipped


def read_defect_records(connection: Connection, defect_ids: Sequence[str]) -> list[DefectRecord]:
    """Return the records in the order of `defect_ids`, omitting ids that are not archived."""
    query = _SELECT_DEFECTS.where(defects.c.id.in_(defect_ids))
    records: dict[str, DefectRecord] = {}
    get_run_id = attrgetter("run")
    for run_id, group in groupby(sorted(connection.execute(query), key=get_run_id), get_run_id):
        rows = list(group)
        lines = range(min(row.first_line for row in rows), max(row.end_line for row in rows))
        reel_starts = read_reel_starts(connection, run_id, lines)
        records |= {row.id: _build_defect_record(row, reel_starts) for row in rows}
    return [records[defect_id] for defect_id in defect_ids if defect_id in records]


def iter_gap_records(
    archive: Archive, run_id: str | None = None, reel: int | None = None
) -> Iterator[IntervalRecord]:
    query = select(*stretches.c["first_line", "end_line", "gap_cause"])
    for run in load_runs(archive, run_id):
        for page in iter_pages(
            archive, query.where(stretches.c.run == run.id, stretches.c.gap_cause.is_not(None))
        ):
            for row in page:
                yield from _select_reel(build_interval_records(run, *row), reel)


def iter_alarm_records(
    archive: Archive, run_id: str | None = None, reel: int | None = None
) -> Iterator[IntervalRecord]:
    query = select(*alarms.c["first_line", "cause", "end_line"])
    for run in load_runs(archive, run_id):
        for first_line, cause, end_line in chain.from_iterable(
            iter_pages(archive, query.where(alarms.c.run == run.id), key_columns=2)
        ):
            yield from _select_reel(build_interval_records(run, first_line, end_line, cause), reel)


def _select_reel(records: list[IntervalRecord], reel: int | None) -> list[IntervalRecord]:
    return [record for record in records if reel in (None, record["reel"])]


def build_interval_records(
    run: runs.Run, first_line: int, end_line: int, cause: str
) -> list[IntervalRecord]:
    """Return a record for each reel that the gap or alarm [`first_line`, `end_line`) is on."""
    lines_to_m = run.settings.camera.lines_to_m
    return [
        {
            "run": run.id,
            "cause": cause,
            "from_m": round(lines_to_m(lines.start), _DECIMALS),
            "to_m": round(lines_to_m(lines.stop), _DECIMALS),
            "length_m": round(lines_to_m(len(lines)), _DECIMALS),
            "first_line": lines.start,
            "end_line": lines.stop,
            **reel.record_fields,
            "reel_from_m": round(lines_to_m(lines.start - reel.first_line), _DECIMALS),
            "reel_to_m": round(lines_to_m(lines.stop - reel.first_line), _DECIMALS),
        }
        for reel, lines in split_by_reel(run.timeline.reels, range(first_line, end_line))
    ]


def iter_edge_records(
    archive: Archive, run_id: str | None = None, reel: int | None = None
) -> Iterator[EdgeRecord]:
    """With `reel`, the first record is the position that the web has when that reel starts."""
    query = select(*edges.c["line", "left_px", "right_px"])
    for run in load_runs(archive, run_id):
        first_line = run.timeline.reels[reel - 1].first_line if reel else 0
        rows = chain.from_iterable(iter_pages(archive, query.where(edges.c.run == run.id)))
        for (line, left_px, right_px), (next_line, *_) in pairwise(chain(rows, [(math.inf,)])):
            record = _build_edge_record(run, max(line, first_line), left_px, right_px)
            if next_line > first_line and reel in (None, record["reel"]):
                yield record


def _build_edge_record(run: runs.Run, line: int, left_px: int, right_px: int) -> EdgeRecord:
    camera, reel = run.settings.camera, run.timeline.find_reel(line)
    return {
        "run": run.id,
        "md_m": round(camera.lines_to_m(line), _DECIMALS),
        "left_mm": round(left_px * camera.pixel_mm, _DECIMALS),
        "right_mm": round(right_px * camera.pixel_mm, _DECIMALS),
        "width_mm": round((right_px - left_px) * camera.pixel_mm, _DECIMALS),
        **reel.record_fields,
        "reel_md_m": round(camera.lines_to_m(line - reel.first_line), _DECIMALS),
    }


def _build_defect_record(row: AnyRow, reel_starts: Sequence[ReelStart]) -> DefectRecord:
    end_line, *values, first_line, x_px, width_px, image_line, time = row[:-4]
    simulated, pixel_mm, image, travel = row[-4:]
    record = cast("DefectRecord", dict(zip(_RECORD_COLUMNS, values, strict=True)))
    box = Box(x_px, first_line - image_line, width_px, end_line - first_line)
    record["box_px"] = list(box.transpose() if travel == "horizontal" else box)
    record["time"] = time.isoformat(timespec="microseconds") + "Z"
    record["simulated"] = simulated
    if image is not None:
        record["image"] = image
    parts = list_reel_ranges(reel_starts, range(first_line, end_line), pixel_mm)
    center_part = next((part for part in parts if part["reel"] >= record["reel"]), parts[-1])
    _locate_on_reel(record, center_part)["reel_ranges"] = parts
    return record


def _locate_on_reel(record: DefectRecord, part: ReelRange) -> DefectRecord:
    """Set the reel and range of `record` to those of its `part`, and return it."""
    record["reel"], record["reel_id"] = part["reel"], part["reel_id"]
    record["order_id"], record["recipe"] = part["order_id"], part["recipe"]
    record["reel_from_m"], record["reel_to_m"] = part["from_m"], part["to_m"]
    return record


def load_runs(archive: Archive, run_id: str | None) -> list[runs.Run]:
    """Return the run `run_id`, or all runs if it is None."""
    with archive.read() as connection:
        run_ids = [run_id] if run_id else runs.list_run_ids(connection)
        return [runs.load_run(connection, selected_id) for selected_id in run_ids]
