"""The record of an image's gaps and alarms."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from linesim.domain.causes import DESCRIPTIONS
from linesim.domain.intervals import count_degraded_lines, count_lines_by_cause, get_cause
from linesim.domain.records import Alarm, LineRange


class IntervalRecord(TypedDict):
    cause: str
    description: str
    first_line: int
    end_line: int


class CoverageRecord(TypedDict):
    event: Literal["coverage"]
    image: str
    lines: int
    inspected_lines: int
    degraded_lines: int
    """The part of `inspected_lines` under an alarm that reduces sensitivity."""
    gaps: list[IntervalRecord]
    alarms: list[IntervalRecord]


def build_coverage_record(
    image: str, line_count: int, gaps: Sequence[LineRange], alarms: Sequence[Alarm]
) -> CoverageRecord:
    lines = range(line_count)
    return {
        "event": "coverage",
        "image": image,
        "lines": line_count,
        "inspected_lines": line_count - count_lines_by_cause(gaps, lines).total(),
        "degraded_lines": count_degraded_lines(gaps, alarms, lines),
        "gaps": list(map(_build_interval_record, gaps)),
        "alarms": list(map(_build_interval_record, alarms)),
    }


def _build_interval_record(interval: LineRange | Alarm) -> IntervalRecord:
    return {
        "cause": (cause := get_cause(interval)),
        "description": DESCRIPTIONS[cause],
        "first_line": interval.first_line,
        "end_line": interval.end_line,
    }
