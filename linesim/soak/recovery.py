"""The recovery time of every fault, and the length of web that it left uninspected."""

import math
from dataclasses import dataclass
from typing import Any

from linesim.analytics.reels import MAX_BUFFERED_LINES
from linesim.archive import coverage
from linesim.domain.causes import IMAGE_GAP_CAUSES
from linesim.domain.intervals import count_overlap, get_cause
from linesim.domain.records import GapCause
from linesim.soak.plan import SoakPlan
from linesim.soak.planned_gaps import PlannedGaps
from linesim.soak.slices import GapLineCounts, Slice
from linesim.supervisor.line import RunningLine
from linesim.supervisor.processes import Incident

MAX_REPORT_ROWS = 1000
_MAX_LAG_S = 1.0  # of a healthy line's archive behind the web; at low speed, MAX_BUFFERED_LINES


@dataclass(slots=True)
class _Recovery:
    """The recovery from one incident. Times are in seconds from the start of the run."""

    incident: Incident
    fault_start_s: float
    recovered_s: float = math.inf
    overlap_s: float = 0.0
    """The time before `recovered_s` during which another planned fault was active."""
    gap_line_count: int = 0


class RecoveryTracker:
    """Measures recovery times, and attributes gaps to faults.

    A line has recovered once all its services are up, it has archived web that was exposed after
    the fault ended, and the archive is less than `_MAX_LAG_S` behind the web.
    """

    def __init__(self, plan: SoakPlan, clock_start_s: float) -> None:
        self._plan, self._clock_start_s = plan, clock_start_s
        self._reported: list[_Recovery] = []
        self._recent: list[_Recovery] = []  # those that may have caused a gap that is still unread
        self._polled_s = 0.0
        self.fault_count = self.unplanned_count = 0
        self.max_recovery_s: float | None = None
        self._planned_gaps = PlannedGaps(plan.settings)

    def add_incident(self, incident: Incident) -> None:
        recovery = _Recovery(incident, incident.began_s - self._clock_start_s)
        self._recent.append(recovery)
        if len(self._reported) < MAX_REPORT_ROWS:
            self._reported.append(recovery)
        self.fault_count += 1
        self.unplanned_count += not incident.planned

    def poll_line(self, line: RunningLine) -> None:
        """Check whether `line` has recovered from the faults that have ended."""
        now_s, timeline = line.run.elapsed_s, self._plan.timeline
        interval_s, self._polled_s = now_s - self._polled_s, now_s
        pending = [
            recovery
            for recovery in self._recent
            if recovery.incident.ended_s and recovery.recovered_s == math.inf
        ]
        if not pending:
            return
        with line.archive.read() as connection:
            last_range = coverage.read_last_range(connection, line.run.id)
        archived_s = timeline.get_line_time_s(max(last_range.end_line - 1, 0))
        rate_hz = timeline.get_line_rate_hz(now_s)
        max_lag_s = max(_MAX_LAG_S, MAX_BUFFERED_LINES / (rate_hz or math.inf))
        is_current = now_s - archived_s < max_lag_s and last_range.gap_cause in (
            None,
            *IMAGE_GAP_CAUSES,
        )
        for recovery in pending:
            has_caught_up = not rate_hz or (
                is_current and archived_s > self._get_fault_end_s(recovery)
            )
            if has_caught_up and line.supervisor.is_running(recovery.incident.service):
                recovery.recovered_s = now_s
            elif line.supervisor.active_faults:
                recovery.overlap_s += min(interval_s, now_s - self._get_fault_end_s(recovery))
            self._update_max_recovery(recovery, now_s)

    def finish_run(self, clock_s: float, drained: bool) -> None:
        """If the line has `drained`, it has no backlog: end all pending recoveries at `clock_s`."""
        for recovery in self._recent:
            if recovery.recovered_s == math.inf and drained:
                recovery.recovered_s = clock_s - self._clock_start_s
                self._update_max_recovery(recovery, recovery.recovered_s)

    def attribute_gaps(self, time_slice: Slice) -> GapLineCounts:
        """Attribute the gaps in `time_slice` to faults, and return those with no planned cause."""
        get_line_time_s = self._plan.timeline.get_line_time_s
        first_line = min([time_slice.lines.start, *(gap.first_line for gap in time_slice.gaps)])
        earliest_s = min(get_line_time_s(first_line), time_slice.start_s)
        self._recent = [recovery for recovery in self._recent if recovery.recovered_s >= earliest_s]
        unplanned = GapLineCounts()
        planned_causes = self._planned_gaps.list_causes(
            time_slice.start_s - _MAX_LAG_S, time_slice.end_s
        )
        for gap in time_slice.gaps:
            line_count = count_overlap(gap, time_slice.lines)
            if gap.gap_cause in IMAGE_GAP_CAUSES:
                unplanned[get_cause(gap)] += 0 if gap.gap_cause in planned_causes else line_count
                continue
            # A fault also loses the frames that were in flight when it began.
            latest_s = min(get_line_time_s(gap.end_line - 1), time_slice.end_s) + _MAX_LAG_S
            candidates = [
                recovery
                for recovery in self._recent
                if recovery.fault_start_s < latest_s
                and recovery.recovered_s > get_line_time_s(gap.first_line)
                # No stage after the detector may ever cause a `lost` gap.
                and (
                    gap.gap_cause is not GapCause.LOST
                    or recovery.incident.service in ("camera", "detector")
                )
            ]
            if candidates:
                candidates[-1].gap_line_count += line_count
            if not any(recovery.incident.planned for recovery in candidates):
                unplanned[get_cause(gap)] += line_count
        return unplanned

    def list_faults(self, start_s: float, end_s: float, with_recovery: bool) -> dict[str, str]:
        """Return the kind of each service's fault between `start_s` and `end_s`.

        `with_recovery` extends each fault until the line has recovered from it.
        """
        return {
            recovery.incident.service: recovery.incident.kind
            for recovery in self._recent
            if recovery.fault_start_s < end_s
            and start_s
            < (recovery.recovered_s if with_recovery else self._get_fault_end_s(recovery))
        }

    def to_records(self) -> list[dict[str, Any]]:
        """Return the `faults` of `report.json`."""
        return [
            {
                "fault": recovery.incident.kind,
                "service": recovery.incident.service,
                "planned": recovery.incident.planned,
                "cause": recovery.incident.cause,
                "at_s": _round_seconds(recovery.fault_start_s),
                "for_s": _round_seconds(self._get_fault_end_s(recovery) - recovery.fault_start_s),
                "recovery_s": _round_seconds(
                    self._compute_recovery_s(recovery, recovery.recovered_s)
                ),
                "cost_m": self._plan.to_meters(recovery.gap_line_count),
            }
            for recovery in self._reported
        ]

    def _get_fault_end_s(self, recovery: _Recovery) -> float:
        return (recovery.incident.ended_s or math.inf) - self._clock_start_s

    def _compute_recovery_s(self, recovery: _Recovery, until_s: float) -> float:
        return max(until_s - self._get_fault_end_s(recovery) - recovery.overlap_s, 0)

    def _update_max_recovery(self, recovery: _Recovery, until_s: float) -> None:
        self.max_recovery_s = max(
            self.max_recovery_s or 0, self._compute_recovery_s(recovery, until_s)
        )


def _round_seconds(seconds: float) -> float | None:
    """Round to a millisecond. JSON has no infinity, so that becomes `None`."""
    return round(seconds, 3) if math.isfinite(seconds) else None
