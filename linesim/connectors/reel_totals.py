"""The totals and the grade of a finished reel.

A report on a long reel takes seconds, so it is built on a worker thread. The connector's loop,
which may be feeding a marker, only polls for it.
"""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import Executor
from functools import partial

from linesim.analytics.grading import REJECT_GRADE
from linesim.analytics.reels import build_reel_report
from linesim.analytics.table_cache import DefectTableCache
from linesim.archive import runs
from linesim.archive.database import UNAVAILABLE_ERRORS, Archive
from linesim.archive.export import Record
from linesim.connectors.records import FeedEvent
from linesim.errors import NotFoundError
from linesim.timeline.reels import IDENTIFIER_FIELDS

_REJECT_GRADE_NUMBER = 255
_REPORT_FIELDS = (
    *("reel", *IDENTIFIER_FIELDS, "length_m", "width_m", "inspected_share", "defects"),
    *("per_1000_m2", "grade", "ungraded_reason"),
)


class TotalsRequest:
    def __init__(self, executor: Executor, archive: Archive, run: runs.Run, reel: int) -> None:
        self._executor, self._task = executor, partial(_compute_totals, archive, run, reel)
        self._future = executor.submit(self._task)

    def poll_totals(self) -> Record | None:
        """Return None until they are ready, and an empty record if the reel no longer exists."""
        try:
            return self._future.result() if self._future.done() else None
        except NotFoundError:  # the archive was restored from a backup
            return {}
        except UNAVAILABLE_ERRORS:
            self._future = self._executor.submit(self._task)
            return None


class ReelEndQueue:
    """Holds back the end of each reel until its totals are ready."""

    def __init__(self, executor: Executor, archive: Archive) -> None:
        self._request_totals = partial(TotalsRequest, executor, archive)
        self._requests = deque[tuple[FeedEvent, TotalsRequest]]()

    def get_pending_events(self) -> list[FeedEvent]:
        return [event for event, _ in self._requests]

    def exchange_events(self, events: Iterable[FeedEvent]) -> list[FeedEvent]:
        """Return `events` without their reel ends, followed by the reel ends that are ready."""
        ready = []
        for event in events:
            if event.is_reel_end:
                self._requests.append(
                    (event, self._request_totals(event.run, event.record["reel"]))
                )
            else:
                ready.append(event)
        while self._requests and (totals := self._requests[0][1].poll_totals()) is not None:
            event, _ = self._requests.popleft()
            if totals:
                ready.append(event._replace(record={**event.record, **totals}))
        return ready


def _compute_totals(archive: Archive, run: runs.Run, reel: int) -> Record:
    first_line = run.timeline.reel_start_lines[reel - 1]
    table = DefectTableCache(archive, run.id, first_line).read_table()
    report = build_reel_report(archive, table, reel, repeat_search_limit=0)
    grade_numbers = {None: 0, REJECT_GRADE: _REJECT_GRADE_NUMBER} | {
        result["grade"]: number for number, result in enumerate(report["grades"], 1)
    }
    return {
        **{field: value for field, value in report.items() if field in _REPORT_FIELDS},
        "grade_number": grade_numbers[report["grade"]],
        "to_m": report["map"]["to_m"],
        "gaps_m": report["map"]["gaps_m"],
        "classes": report["map"]["classes"],
    }
