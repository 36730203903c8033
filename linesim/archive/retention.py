"""Deleting the oldest defects, as `archive.keep_days` and `archive.max_gb` require.

Runs, their coverage and alarms, and labeled defects are never deleted.
"""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, exists, func, or_, select

from linesim.archive import runs
from linesim.archive.database import Archive
from linesim.archive.paging import AnyRow
from linesim.archive.schema import defects, edges, edits, events, labels, marks, samples, scores
from linesim.archive.sqlite import WAL_LIMIT_BYTES
from linesim.config.services import ArchiveSettings

_DEFECTS_PER_STEP = 500
_MAX_WAL_FRACTION = 0.1  # of max_gb
_MIN_AGE = timedelta(seconds=10)  # so that the event log's consumers can read a defect first


def prune_defects(
    archive: Archive,
    settings: ArchiveSettings,
    line_name: str,
    live_run_id: str,
    unscored_line: int,
) -> bool:
    """Delete one batch of expired defects of `line_name`, and return whether more may remain.

    Defects of run `live_run_id` that end at or after `unscored_line` are kept for scoring.

    `max_gb` covers the used pages and the WAL. The WAL has a fixed reserve, and any excess is
    removed by a checkpoint, never by deleting defects: while a reader prevents the checkpoint,
    each deletion only makes the WAL larger.
    """
    if settings.keep_days is None and settings.max_gb is None:
        return False
    max_bytes = (settings.max_gb or math.inf) * 1e9
    wal_reserve_bytes = min(WAL_LIMIT_BYTES, _MAX_WAL_FRACTION * max_bytes)
    with archive.write() as connection:
        used_bytes = _read_used_bytes(connection) if settings.max_gb else 0
        is_too_large = used_bytes + wal_reserve_bytes > max_bytes
        max_age = timedelta(days=0 if is_too_large else settings.keep_days or 0)
        cutoff_time = datetime.now(UTC).replace(tzinfo=None) - max(max_age, _MIN_AGE)
        for run_id in (
            runs.list_run_ids(connection, line_name) if is_too_large or settings.keep_days else ()
        ):
            expired = [
                row for row in _read_oldest_defects(connection, run_id) if row.time < cutoff_time
            ]
            limit_line = (
                unscored_line
                if run_id == live_run_id or not expired
                else _read_unscored_line(connection, run_id)
            )
            if deletable := [row for row in expired if row.end_line < limit_line]:
                _delete_defects(connection, run_id, deletable)
                return True
    archive.limit_wal(max(max_bytes - used_bytes, wal_reserve_bytes))
    return False


def _read_unscored_line(connection: Connection, run_id: str) -> float:
    """Return the first unscored scan line of an open, scored run, and otherwise infinity."""
    run = runs.load_run(connection, run_id)
    return run.scored_line if run.is_scored and run.end_line is None else math.inf


def _read_used_bytes(connection: Connection) -> int:
    """Return the size of the pages in use. Free pages are reused, so this bounds file growth."""
    page_size, page_count, free_count = (
        connection.exec_driver_sql(f"PRAGMA {name}").scalar_one()
        for name in ("page_size", "page_count", "freelist_count")
    )
    return int(page_size * (page_count - free_count))


def _read_oldest_defects(connection: Connection, run_id: str) -> Sequence[AnyRow]:
    query = (
        select(*defects.c["id", "end_line", "time"])
        .where(defects.c.run == run_id, defects.c.label.is_(None))
        .order_by(defects.c.end_line)
    )
    return connection.execute(query.limit(_DEFECTS_PER_STEP)).all()


def _delete_defects(connection: Connection, run_id: str, rows: list[AnyRow]) -> None:
    """Delete the defects in `rows`, with their other rows and the earlier scores and edges."""
    defect_ids = [row.id for row in rows]
    end_line = rows[-1].end_line
    for table in samples, labels, edits:
        connection.execute(table.delete().where(table.c.defect.in_(defect_ids)))
    connection.execute(defects.delete().where(defects.c.id.in_(defect_ids)))
    connection.execute(scores.delete().where(scores.c.run == run_id, scores.c.end_line < end_line))
    current_edge_line = connection.scalar(
        select(func.max(edges.c.line)).where(edges.c.run == run_id, edges.c.line <= end_line)
    )
    connection.execute(
        edges.delete().where(edges.c.run == run_id, edges.c.line < (current_edge_line or 0))
    )
    _delete_orphaned_events(connection, run_id)
    runs.record_pruning(connection, run_id, end_line)


def _delete_orphaned_events(connection: Connection, run_id: str) -> None:
    """Delete the events of deleted defects, up to the first event of a stored unlabeled defect.

    The last event is always kept, so that its number is never reused.
    """
    is_in_run = events.c.run == run_id
    defect_exists = exists().where(defects.c.id == events.c.defect)
    last_number = select(func.max(events.c.number)).where(is_in_run).correlate(None)
    is_boundary = or_(
        defect_exists.where(defects.c.label.is_(None)),
        events.c.number == last_number.scalar_subquery(),
    )
    end_number = connection.scalar(
        select(events.c.number).where(is_in_run, is_boundary).order_by(events.c.number).limit(1)
    )
    connection.execute(marks.delete().where(marks.c.run == run_id, marks.c.number < end_number))
    connection.execute(
        events.delete().where(
            is_in_run, events.c.number < end_number, events.c.defect.is_not(None), ~defect_exists
        )
    )
