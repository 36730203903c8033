"""Time slices of a run: reading them from the archive, and aggregating them in constant memory."""

import math
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from linesim.archive import coverage, queries, scores
from linesim.archive.database import Connection
from linesim.domain.intervals import count_degraded_lines, count_lines_by_cause
from linesim.domain.records import Alarm, LineRange
from linesim.evaluation.latency import LatencyHistogram
from linesim.evaluation.scoring import Score
from linesim.soak.plan import WINDOW_BUCKET_COUNT, SoakPlan

LATENCY_NAMES = ("tagged_ms", "archived_ms", "tagged_m", "archived_m")

GapLineCounts = Counter[str]
"""The number of uninspected scan lines by cause."""


@dataclass(frozen=True, slots=True)
class Slice:
    start_s: float
    end_s: float
    is_warm_up: bool
    lines: range
    gaps: list[LineRange]
    """The gaps that overlap `lines`, not clipped to it."""
    latencies: dict[str, list[float]]
    score: Score
    scored_line_count: int
    """The scan lines that `score` covers. Scoring has its own intervals, so not `len(lines)`."""
    alarms: list[Alarm] = field(default_factory=list)
    """The alarms that overlap `lines`, not clipped to it."""


class SliceReader:
    """Reads the slices of a run in order, each once it is completely archived."""

    def __init__(self, plan: SoakPlan, run_id: str) -> None:
        self._plan, self._run_id = plan, run_id
        self._index = -math.ceil(plan.warm_up_s / plan.slice_s)  # negative during the warm-up
        self._next_line = self._scored_line = self._complete_line = 0
        self.position_s = 0.0
        """The end time of the last slice that was read."""

    def read_complete_slices(self, connection: Connection) -> Iterator[Slice]:
        """Yield the slices that were complete at the previous call.

        The delay is needed because the latencies of a commit are stored by the next commit.
        """
        complete_line = self._complete_line
        read_progress = scores.read_scored_line if self._plan.is_scored else coverage.read_end_line
        self._complete_line = read_progress(connection, self._run_id)
        while (end_s := self._next_end_s) < self._plan.duration_s:
            if (end_line := self._plan.timeline.count_lines_at(end_s)) >= complete_line:
                return
            yield self._read_slice(connection, end_s, end_line)

    def read_remaining_slices(self, connection: Connection, duration_s: float) -> Iterator[Slice]:
        """Yield all unread slices of a run that ended after `duration_s`."""
        run_end_line = coverage.read_end_line(connection, self._run_id)
        while (end_s := self._next_end_s) < duration_s - 1e-6:
            end_line = min(self._plan.timeline.count_lines_at(end_s), run_end_line)
            yield self._read_slice(connection, end_s, end_line)
        yield self._read_slice(connection, duration_s, run_end_line)

    @property
    def _next_end_s(self) -> float:
        return self._plan.warm_up_s + (self._index + 1) * self._plan.slice_s

    def _read_slice(self, connection: Connection, end_s: float, end_line: int) -> Slice:
        run_id, first_line = self._run_id, self._next_line
        latencies: dict[str, list[float]] = {name: [] for name in LATENCY_NAMES}
        for *times_ms, speed_m_s in queries.read_timings(connection, run_id, first_line, end_line):
            for milestone, time_ms in zip(("tagged", "archived"), times_ms, strict=True):
                if time_ms is not None:
                    latencies[f"{milestone}_ms"].append(time_ms)
                    latencies[f"{milestone}_m"].append(time_ms * speed_m_s / 1000)
        score_rows = scores.read_scores(connection, run_id, first_line, end_line)
        scored_line = score_rows[-1][0] if score_rows else self._scored_line
        lines = range(first_line, end_line)
        gaps, alarms = coverage.read_gaps_and_alarms(connection, run_id, lines)
        time_slice = Slice(
            start_s=self.position_s,
            end_s=end_s,
            is_warm_up=self._index < 0,
            lines=lines,
            gaps=gaps,
            alarms=alarms,
            latencies=latencies,
            score=sum((Score.from_json(score_json) for _, score_json in score_rows), Score()),
            scored_line_count=scored_line - self._scored_line,
        )
        self._index += 1
        self.position_s, self._next_line, self._scored_line = end_s, end_line, scored_line
        return time_slice


class SliceTotals:
    """The sum of any number of slices."""

    def __init__(self, plan: SoakPlan) -> None:
        self._plan = plan
        self.duration_s = 0.0
        self.slice_count = self.line_count = self.scored_line_count = self.degraded_line_count = 0
        self.gap_lines, self.unplanned_gap_lines = GapLineCounts(), GapLineCounts()
        self.latencies = {name: LatencyHistogram() for name in LATENCY_NAMES}
        self.score = Score()

    @property
    def scored_km(self) -> float:
        return self._plan.to_meters(self.scored_line_count) / 1000

    def add_slice(self, time_slice: Slice, unplanned_gap_lines: GapLineCounts) -> None:
        self.duration_s += time_slice.end_s - time_slice.start_s
        self.slice_count += 1
        self.line_count += len(time_slice.lines)
        self.scored_line_count += time_slice.scored_line_count
        self.gap_lines += count_lines_by_cause(time_slice.gaps, time_slice.lines)
        self.degraded_line_count += count_degraded_lines(
            time_slice.gaps, time_slice.alarms, time_slice.lines
        )
        self.unplanned_gap_lines += unplanned_gap_lines
        self.score += time_slice.score
        for name, values in time_slice.latencies.items():
            self.latencies[name].record_values(values)

    def merge_totals(self, other: SliceTotals) -> None:
        self.duration_s += other.duration_s
        self.slice_count += other.slice_count
        self.line_count += other.line_count
        self.scored_line_count += other.scored_line_count
        self.gap_lines += other.gap_lines
        self.degraded_line_count += other.degraded_line_count
        self.unplanned_gap_lines += other.unplanned_gap_lines
        self.score += other.score
        for name, histogram in other.latencies.items():
            self.latencies[name].merge_histogram(histogram)


class SlidingWindow:
    """The totals of the last `soak.window_s` seconds of a run."""

    def __init__(self, plan: SoakPlan) -> None:
        self._plan = plan
        self._buckets = deque([SliceTotals(plan)], maxlen=WINDOW_BUCKET_COUNT)

    @property
    def is_full(self) -> bool:
        """Whether the window spans all of `soak.window_s`, as it does once per bucket."""
        return (
            len(self._buckets) == WINDOW_BUCKET_COUNT
            and self._buckets[-1].slice_count == self._plan.slices_per_bucket
        )

    def add_slice(self, time_slice: Slice, unplanned_gap_lines: GapLineCounts) -> None:
        if self._buckets[-1].slice_count == self._plan.slices_per_bucket:
            self._buckets.append(SliceTotals(self._plan))
        self._buckets[-1].add_slice(time_slice, unplanned_gap_lines)

    def compute_totals(self) -> SliceTotals:
        totals = SliceTotals(self._plan)
        for bucket in self._buckets:
            totals.merge_totals(bucket)
        return totals
