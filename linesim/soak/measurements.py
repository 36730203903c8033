"""The measurements that a soak accumulates. Their size is independent of the run's duration."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from linesim.archive.connectors import MarkStatistics
from linesim.domain.causes import IMAGE_GAP_CAUSES
from linesim.domain.intervals import count_lines_by_cause
from linesim.domain.records import LineRange
from linesim.evaluation.latency import LatencyHistogram
from linesim.soak.bottlenecks import BottleneckTracker
from linesim.soak.plan import SoakPlan
from linesim.soak.recovery import MAX_REPORT_ROWS, RecoveryTracker
from linesim.soak.resources import ResourceMonitor
from linesim.soak.slices import GapLineCounts, Slice, SliceTotals, SlidingWindow
from linesim.soak.trends import compute_end_medians


class SoakMeasurements:
    def __init__(
        self, plan: SoakPlan, clock_start_s: float, on_window: Callable[[SliceTotals], None] | None
    ) -> None:
        """`on_window` is called with the totals of the sliding window whenever it advances."""
        self.plan = plan
        self.totals = SliceTotals(plan)
        """Excludes the warm-up, unlike the counts below."""
        self.recoveries = RecoveryTracker(plan, clock_start_s)
        self.bottlenecks = BottleneckTracker(plan.settings.services, self.recoveries)
        self.resources = ResourceMonitor(plan)
        self.marks = MarkStatistics()
        self.has_classes = False
        """Whether the classifier has named the classes that it can give."""
        self.line_count = self.defect_count = 0
        self.gap_lines = GapLineCounts()
        self.is_last_slice_unusable = False
        """Whether the image was mostly unusable in the last slice in which the web moved."""
        self.alarm_lines = Counter[str]()
        self.gaps: dict[int, LineRange] = {}
        """The gaps to list in the report, by their first scan line."""
        self.latency_points: list[dict[str, Any]] = []
        self._window = SlidingWindow(plan)
        self._on_window = on_window
        self._point_latencies = LatencyHistogram()
        self._point_start_s, self._point_gap_lines = 0.0, 0

    def add_slice(self, time_slice: Slice) -> GapLineCounts:
        """Return the scan lines of `time_slice` that are in unplanned gaps."""
        unplanned_gap_lines = self.recoveries.attribute_gaps(time_slice)
        self.line_count += len(time_slice.lines)
        self.defect_count += len(time_slice.latencies["tagged_ms"])
        gap_lines = count_lines_by_cause(time_slice.gaps, time_slice.lines)
        self.gap_lines += gap_lines
        self._point_gap_lines += gap_lines.total()
        self.alarm_lines += count_lines_by_cause(time_slice.alarms, time_slice.lines)
        if time_slice.lines:
            self.is_last_slice_unusable = is_mostly_unusable(gap_lines, len(time_slice.lines))
        for gap in time_slice.gaps:
            if gap.first_line in self.gaps or len(self.gaps) < MAX_REPORT_ROWS:
                self.gaps[gap.first_line] = gap
        self._point_latencies.record_values(time_slice.latencies["tagged_ms"])
        if time_slice.end_s > self._point_start_s + self.plan.point_interval_s - 1e-6:
            self._flush_point(time_slice.end_s)
        if not time_slice.is_warm_up:
            self.totals.add_slice(time_slice, unplanned_gap_lines)
            if self._on_window:
                self._window.add_slice(time_slice, unplanned_gap_lines)
                if self._window.is_full:
                    self._on_window(self._window.compute_totals())
        return unplanned_gap_lines

    def finish_run(self, end_s: float) -> None:
        """Flush the last chart point and the last window.

        That window may be up to one bucket short. In a short run it covers the whole run.
        """
        if end_s > self._point_start_s:
            self._flush_point(end_s)
        if self._on_window:
            self._on_window(self._window.compute_totals())

    def compute_latency_drift_ms(self) -> float | None:
        """Return the increase of the median tagging latency since the warm-up."""
        points = [point for point in self.latency_points if point["at_s"] > self.plan.warm_up_s]
        medians = compute_end_medians(
            [point["p50"] for point in points if point["p50"] is not None]
        )
        return medians and medians[1] - medians[0]

    def _flush_point(self, end_s: float) -> None:
        self.latency_points.append(
            {
                "at_s": round(end_s, 2),
                **self._point_latencies.to_summary(),
                "gap_m": self.plan.to_meters(self._point_gap_lines),
            }
        )
        self._point_latencies = LatencyHistogram()
        self._point_start_s, self._point_gap_lines = end_s, 0


def is_mostly_unusable(gap_lines: GapLineCounts, line_count: int) -> bool:
    """Return whether the image itself caused gaps in over half of `line_count` scan lines."""
    return 2 * sum(gap_lines[cause] for cause in IMAGE_GAP_CAUSES) > line_count
