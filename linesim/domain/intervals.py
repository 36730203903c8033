"""Counts and lookups over the scan line intervals of gaps and alarms."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from linesim.domain.records import Alarm, LineRange

INSPECTED = "inspected"


class LineSet:
    """The union of the scan lines of `intervals`, which may overlap and be in any order.

    >>> lines = LineSet([LineRange(20, 30), LineRange(0, 10), LineRange(5, 12)])
    >>> lines.count_lines([0, 11, 12], [100, 21, 20]).tolist()
    [22, 2, 0]
    >>> lines.match_lines(np.array([0, 11, 12, 20])).tolist()
    [True, True, False, True]
    """

    def __init__(self, intervals: Iterable[LineRange | Alarm]) -> None:
        bounds = sorted((interval.first_line, interval.end_line) for interval in intervals)
        first_lines, end_lines = np.array([(0, 0), *bounds], np.int64).T
        # Clip each interval to begin after all earlier ones, so that they are disjoint.
        self._end_lines = np.maximum.accumulate(end_lines)
        self._first_lines = np.maximum(first_lines, np.append(0, self._end_lines[:-1]))
        self._cumulative_counts = np.cumsum(self._end_lines - self._first_lines)

    def count_lines(self, first_lines: ArrayLike, end_lines: ArrayLike) -> NDArray[np.int64]:
        """Return the number of the set's scan lines in each [`first_lines`, `end_lines`)."""
        return self._count_lines_before(end_lines) - self._count_lines_before(first_lines)

    def match_lines(self, lines: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return a mask of the `lines`, none of them negative, that are in the set."""
        indices = self._first_lines.searchsorted(lines, "right") - 1
        return np.asarray(lines < self._end_lines[indices])

    def _count_lines_before(self, lines: ArrayLike) -> NDArray[np.int64]:
        lines = np.maximum(np.asarray(lines, np.int64), 0)
        indices = self._first_lines.searchsorted(lines, "right") - 1
        excess_counts = np.maximum(self._end_lines[indices] - lines, 0)
        return np.asarray(self._cumulative_counts[indices] - excess_counts)


def get_cause(interval: LineRange | Alarm) -> str:
    """Return the cause of a gap or an alarm, or `INSPECTED`."""
    return str(interval.cause if isinstance(interval, Alarm) else interval.gap_cause or INSPECTED)


def count_overlap(interval: LineRange | Alarm, lines: range) -> int:
    """Return the number of scan lines of `interval` that lie within `lines`."""
    return max(min(interval.end_line, lines.stop) - max(interval.first_line, lines.start), 0)


def count_lines_by_cause(intervals: Iterable[LineRange | Alarm], lines: range) -> Counter[str]:
    """Return the number of scan lines within `lines` that `intervals` have for each cause."""
    line_counts = Counter[str]()
    for interval in intervals:
        line_counts[get_cause(interval)] += count_overlap(interval, lines)
    return line_counts


def count_degraded_lines(gaps: Sequence[LineRange], alarms: Sequence[Alarm], lines: range) -> int:
    """Count the inspected scan lines in `lines` under an alarm that reduces sensitivity."""
    if not (degrading := [alarm for alarm in alarms if alarm.cause.reduces_sensitivity]):
        return 0
    affected_count = int(LineSet([*gaps, *degrading]).count_lines(lines.start, lines.stop))
    return affected_count - sum(count_overlap(gap, lines) for gap in gaps)
