"""The `totals` table: a run's scan line count for each cause, which is read without a scan.

A camera that loses packets leaves thousands of gaps per second, and the console and the connectors
read the totals several times per second.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from linesim.archive import bulk
from linesim.archive.schema import totals
from linesim.domain.causes import CAUSES, Cause
from linesim.domain.intervals import INSPECTED, get_cause
from linesim.domain.records import Alarm, AlarmCause, GapCause, LineRange

ALARM_TIMEOUT_LINES = 2048
"""An alarm has ended once the coverage is this far past it. Detectors extend one every 1,024."""

_HOLD_S = 2.0
_SELECT_TOTALS = select(*totals.c["cause", "line_count", "end_line"]).where(
    totals.c.run == bindparam("run_id")
)
_UPSERT_TOTALS = bulk.Statement(
    "INSERT INTO totals (run, cause, line_count, end_line) VALUES (?, ?, ?, ?) "
    "ON CONFLICT (run, cause) DO UPDATE "
    "SET line_count = totals.line_count + excluded.line_count, end_line = excluded.end_line"
)


class RunTotals(NamedTuple):
    inspected_count: int
    gap_counts: dict[str, int]
    """The number of scan lines by gap cause."""
    alarm_counts: dict[str, int]
    end_lines: dict[str, int]
    """The end of the latest gap or alarm of each cause."""

    @property
    def covered_line(self) -> int:
        return self.inspected_count + sum(self.gap_counts.values())

    def list_active_causes(self, line_rate_hz: float) -> list[Cause]:
        """Return the causes that are active at the end of the coverage, gap causes first.

        A cause stays active for `_HOLD_S` of web after its latest range, so that frequent short
        gaps appear as one lasting condition.
        """
        gap_hold_lines = _HOLD_S * line_rate_hz
        alarm_hold_lines = max(gap_hold_lines, ALARM_TIMEOUT_LINES)
        return [
            cause
            for cause in CAUSES
            if cause in self.end_lines
            and self.covered_line - self.end_lines[cause]
            <= (gap_hold_lines if isinstance(cause, GapCause) else alarm_hold_lines)
        ]


def read_totals(connection: Connection, run_id: str) -> RunTotals:
    rows = connection.execute(_SELECT_TOTALS, {"run_id": run_id}).all()
    line_counts = {row.cause: row.line_count for row in rows}
    gap_counts, alarm_counts = (
        {str(cause): line_counts[cause] for cause in causes if cause in line_counts}
        for causes in (GapCause, AlarmCause)
    )
    end_lines = {row.cause: row.end_line for row in rows if row.cause != INSPECTED}
    return RunTotals(line_counts.get(INSPECTED, 0), gap_counts, alarm_counts, end_lines)


def add_to_totals(
    connection: Connection, run_id: str, intervals: Iterable[LineRange | Alarm]
) -> None:
    """Add `intervals`, which must follow all that were added earlier with the same cause."""
    line_counts, end_lines = Counter[str](), {}
    for interval in intervals:
        cause = get_cause(interval)
        line_counts[cause] += interval.end_line - interval.first_line
        end_lines[cause] = interval.end_line
    _UPSERT_TOTALS(
        connection,
        [(run_id, cause, count, end_lines[cause]) for cause, count in line_counts.items()],
    )
