"""Finds the service that limited the line in the slices that missed a latency or gap threshold.

An average over the run hides a short overload, so each such slice is attributed on its own.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from linesim.config.stages import STAGES, get_stage
from linesim.domain.intervals import count_lines_by_cause
from linesim.domain.records import GapCause
from linesim.soak.recovery import RecoveryTracker
from linesim.soak.slices import GapLineCounts, Slice
from linesim.supervisor.processes import ServiceTimes

_SATURATED_SHARE = 0.9
_MAX_INTERVAL_COUNT = 3600  # of each service, which reports one each second
_STAGES_BY_MILESTONE: Mapping[str, Sequence[str]] = {"tagged": STAGES[:-1], "archived": STAGES}
_STAGES_BY_GAP_CAUSE: Mapping[str, Sequence[str]] = {
    GapCause.CAMERA_LATE: ["camera"],
    GapCause.DROPPED: ["camera"],
    GapCause.OVERLOAD: ["detector"],
    GapCause.LOST: ["camera", "detector"],
    GapCause.BACKLOG: ["descriptor", "classifier", "archive"],
}
"""The other causes are in the image, so no stage is responsible for them."""


class Bottleneck(NamedTuple):
    """The limiting service, and the evidence from the slice that starts at `at_s`."""

    service: str
    at_s: float
    busy_shares: dict[str, float]
    """Of each service, without the time for scoring, which is deferred under load."""
    fault: str | None
    """The kind of fault that `service` had."""


class _BusyInterval(NamedTuple):
    start_s: float
    end_s: float
    busy_share: float


class BottleneckTracker:
    def __init__(self, services: Sequence[str], recoveries: RecoveryTracker) -> None:
        self._recoveries = recoveries
        self._times = {name: ServiceTimes() for name in services}
        self._intervals = {
            name: deque[_BusyInterval](maxlen=_MAX_INTERVAL_COUNT) for name in services
        }
        self._weights = defaultdict[str, Counter[str]](Counter)  # by measure, then by service
        self._worst: dict[tuple[str, str], tuple[int, Bottleneck]] = {}

    def add_service_times(self, now_s: float, service_times: Mapping[str, ServiceTimes]) -> None:
        """Record the increase of the cumulative `service_times` as intervals that end now."""
        for name, last in self._times.items():
            times = service_times.get(name, last)
            if span_s := times.span_s - last.span_s:
                busy_s = times.busy_s - last.busy_s - (times.scoring_s - last.scoring_s)
                self._intervals[name].append(_BusyInterval(now_s - span_s, now_s, busy_s / span_s))
                self._times[name] = replace(times)

    def add_missed_slice(
        self, measure_name: str, time_slice: Slice, unplanned_gap_lines: GapLineCounts
    ) -> None:
        """Attribute `time_slice`, weighted by its defects or by its scan lines in gaps."""
        milestone = measure_name.partition("_")[0]
        if stages := _STAGES_BY_MILESTONE.get(milestone):
            latencies_ms = time_slice.latencies[f"{milestone}_ms"]
            end_s = time_slice.end_s + max(latencies_ms) / 1000  # when its last defect was done
            bottleneck = self._select_service(stages, time_slice.start_s, end_s)
            self._add_weight(measure_name, bottleneck, len(latencies_ms))
        elif measure_name in ("gap_share", "unplanned_gap_share"):
            gap_lines = count_lines_by_cause(time_slice.gaps, time_slice.lines)
            counted_lines = gap_lines if measure_name == "gap_share" else unplanned_gap_lines
            for cause, line_count in counted_lines.items():
                if line_count and (stages := _STAGES_BY_GAP_CAUSE.get(cause)):
                    bottleneck = self._select_service(stages, time_slice.start_s, time_slice.end_s)
                    self._add_weight(measure_name, bottleneck, line_count)

    def find_bottleneck(self, measure_name: str) -> Bottleneck | None:
        """Return the service with the most weight for `measure_name`, in its worst slice."""
        if not (weights := self._weights.get(measure_name)):
            return None
        return self._worst[measure_name, max(weights, key=weights.__getitem__)][1]

    def _add_weight(self, measure_name: str, bottleneck: Bottleneck, weight: int) -> None:
        self._weights[measure_name][bottleneck.service] += weight
        key = measure_name, bottleneck.service
        if key not in self._worst or weight > self._worst[key][0]:
            self._worst[key] = weight, bottleneck

    def _select_service(self, stages: Sequence[str], start_s: float, end_s: float) -> Bottleneck:
        """Return the busiest service of `stages` between `start_s` and `end_s`.

        A stopped process does not report itself as busy, so one with a fault takes precedence, and
        one that is recovering counts as saturated. The camera counts only if it is saturated,
        because it otherwise keeps its schedule.
        """
        active_faults = self._recoveries.list_faults(start_s, end_s, with_recovery=False)
        faults = self._recoveries.list_faults(start_s, end_s, with_recovery=True)
        busy_shares = {
            name: share
            for name, intervals in self._intervals.items()
            if (share := _compute_busy_share(intervals, start_s, end_s)) is not None
        }

        def compute_load(name: str) -> float:
            load = max(busy_shares.get(name, 0), _SATURATED_SHARE if name in faults else 0)
            return -1 if name == "camera" and load < _SATURATED_SHARE else load

        candidates = (name for name in self._intervals if get_stage(name) in stages)
        service = max(candidates, key=lambda name: (name in active_faults, compute_load(name)))
        return Bottleneck(service, start_s, busy_shares, faults.get(service))


def _compute_busy_share(
    intervals: deque[_BusyInterval], start_s: float, end_s: float
) -> float | None:
    """Return the mean of `intervals` between `start_s` and `end_s`, or None if none is there."""
    span_s = busy_s = 0.0
    for interval in reversed(intervals):
        if interval.end_s <= start_s:
            break
        overlap_s = max(min(interval.end_s, end_s) - max(interval.start_s, start_s), 0)
        span_s, busy_s = span_s + overlap_s, busy_s + overlap_s * interval.busy_share
    return round(busy_s / span_s, 4) if span_s else None
