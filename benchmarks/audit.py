"""Audits a run with faults from its archive alone, independently of the run's own reports."""

import contextlib
import sqlite3
from datetime import datetime

from linesim.archive import runs
from linesim.archive.database import Archive
from linesim.config.events import Kill
from linesim.domain.records import Box
from linesim.evaluation.scoring import match_boxes
from linesim.simulator.truth import GroundTruth
from linesim.timeline.fault_plan import iter_faults

MAX_RECOVERED_LATENCY_MS = 1000
CHUNK_LINES = 400_000


def audit_archive(path):
    """Return the coverage, duplicate, recall and recovery figures of the archive at `path`."""
    with contextlib.closing(sqlite3.connect(path)) as connection:
        (run_id,) = connection.execute("SELECT id FROM runs").fetchone()
        line_ranges = connection.execute(
            "SELECT first_line, end_line, gap_cause FROM stretches ORDER BY 1"
        ).fetchall()
        rows = connection.execute(
            "SELECT x_px, first_line, width_px, end_line - first_line, time, archived_ms "
            "FROM defects ORDER BY time"
        ).fetchall()
        (event_count,) = connection.execute(
            "SELECT count(*) FROM events WHERE kind = 'defect' AND detail ->> 'revision' = 0"
        ).fetchone()
    with Archive(str(path)) as archive, archive.read() as connection:
        run = runs.load_run(connection, run_id)

    boxes, faults = [Box(*row[:4]) for row in rows], list(iter_faults(run.settings))
    starts, ends = [row[0] for row in line_ranges], [row[1] for row in line_ranges]
    produced_lines = run.timeline.count_lines_at(run.settings.line.duration_s)
    return {
        "faults": len(faults),
        "is_coverage_complete": [*starts, produced_lines] == [0, *ends],
        "gap_lines": sum(end - first for first, end, cause in line_ranges if cause),
        "duplicate_count": max(len(boxes), event_count) - len(set(boxes)),
        **compute_recall(
            run, boxes, [(first, end) for first, end, cause in line_ranges if not cause]
        ),
        "recoveries_s": [
            (fault.service, compute_recovery_s(run, rows, fault.at_s))
            for fault in faults
            if isinstance(fault, Kill)
        ],
    }


def compute_recall(run, boxes, inspected_ranges):
    """Return the recall of the visible defects that lie entirely within `inspected_ranges`."""
    truth = GroundTruth(run.settings)
    planted = list(
        dict.fromkeys(
            defect
            for first in range(0, run.end_line, CHUNK_LINES)
            for defect in truth.list_defects(first, first + CHUNK_LINES)
        )
    )
    matches = match_boxes([defect.box for defect in planted], boxes)
    expected_indices = [
        index
        for index, defect in enumerate(planted)
        if defect.visible
        and any(
            first_line <= defect.box.y and defect.box.bottom <= end_line
            for first_line, end_line in inspected_ranges
        )
    ]
    return {
        "visible": len(expected_indices),
        "recall": sum(index in matches for index in expected_indices) / len(expected_indices),
    }


def compute_recovery_s(run, rows, killed_s):
    """Return the time from a kill until a later defect is archived with normal latency."""
    for *_, time, archived_ms in rows:
        exposed_s = (datetime.fromisoformat(time + "Z") - run.started).total_seconds()
        if (
            exposed_s > killed_s
            and archived_ms is not None
            and archived_ms < MAX_RECOVERED_LATENCY_MS
        ):
            return exposed_s + archived_ms / 1000 - killed_s
    return None
