"""Holds the gaps that the monitor finds, until the defects before them have been reported."""

import bisect
from operator import attrgetter

from msgspec.structs import replace

from linesim.detection.base import CoverageTracker
from linesim.domain.records import Defect, LineRange


class PendingGaps:
    """Gaps in any order. Where two overlap, the one that begins first gives the cause."""

    def __init__(self, coverage: CoverageTracker) -> None:
        self._coverage = coverage
        self._gaps: list[LineRange] = []

    def add_gaps(self, gaps: list[LineRange]) -> None:
        for gap in gaps:
            bisect.insort(self._gaps, gap, key=attrgetter("first_line"))

    def mark_truncated(self, defects: list[Defect]) -> list[Defect]:
        """Return `defects`, with those that end or begin where a gap does marked as truncated."""
        if not (self._gaps and defects):
            return defects
        starts, ends = {gap.first_line for gap in self._gaps}, {gap.end_line for gap in self._gaps}
        starts, ends = starts - ends, ends - starts
        return [
            replace(defect, truncated=True)
            if defect.box.bottom in starts or defect.box.y in ends
            else defect
            for defect in defects
        ]

    def cover_until(self, end_line: int) -> None:
        """Mark the scan lines before `end_line` as gaps or as inspected."""
        for gap in self._gaps:
            if gap.first_line >= end_line:
                break
            self._coverage.mark_range(gap.first_line)
            self._coverage.mark_range(min(gap.end_line, end_line), gap.gap_cause)
        self._coverage.mark_range(end_line)
        self._gaps = [gap for gap in self._gaps if gap.end_line > end_line]
