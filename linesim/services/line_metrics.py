"""The metrics of the whole line. The archive service records them, as it sees no duplicates."""

from collections.abc import Iterable

from prometheus_client import Counter, Gauge

from linesim.archive.writer import CommitResult
from linesim.domain.causes import DESCRIPTIONS, Cause
from linesim.domain.records import AlarmCause, GapCause
from linesim.evaluation.scoring import Score
from linesim.runtime.metrics import METER_BUCKETS, SECOND_BUCKETS, Metrics

MAX_CLASS_COUNT = 100
"""Users name the classes, so those beyond this count share one series."""
OTHER_CLASS = "(other)"
_MAX_CLASS_LENGTH = 100


class LineMetrics:
    def __init__(self, metrics: Metrics) -> None:
        self._inspected = metrics.create_counter(
            "inspected_meters", "Web inspected and committed"
        )()
        self._gaps = metrics.create_counter("gap_meters", "Web not inspected", "cause")
        self._alarms = metrics.create_counter("alarm_meters", "Web under an alarm", "cause")
        gap_active = metrics.create_gauge(
            "gap_active", "1 while web is not being inspected", "cause", "description"
        )
        alarm_active = metrics.create_gauge(
            "alarm_active", "1 during an alarm", "cause", "description", "reduces_sensitivity"
        )
        self._active_gauges: dict[Cause, Gauge] = {}
        for gap_cause in GapCause:
            self._gaps(gap_cause)
            self._active_gauges[gap_cause] = gap_active(gap_cause, DESCRIPTIONS[gap_cause])
        for cause in AlarmCause:
            self._alarms(cause)
            self._active_gauges[cause] = alarm_active(
                cause, DESCRIPTIONS[cause], str(cause.reduces_sensitivity).lower()
            )
        self._defects = metrics.create_counter("defects", "Defects archived", "class")
        self._class_counters: dict[str, Counter] = {}
        self._reel_number = metrics.create_gauge("reel_number", "The current reel of the run")
        self._reel_info = metrics.create_info("reel", "The identifiers of the current reel")
        self._ignored = metrics.create_counter(
            "ignored_detections", "Detections archived with a class in classifier.ignore_classes"
        )()
        delay = "From a defect's last scan line until it is tagged or archived"
        seconds = metrics.create_histogram("latency_seconds", delay, SECOND_BUCKETS, "until")
        meters = metrics.create_histogram("latency_meters", delay, METER_BUCKETS, "until")
        self._delays = [(seconds(until), meters(until)) for until in ("tagged", "archived")]
        self._recall = metrics.create_gauge(
            "recall_ratio", "Visible planted or annotated defects detected in this run"
        )
        self._accuracy = metrics.create_gauge(
            "accuracy_ratio", "Fraction of the detected defects with the correct class"
        )
        self._false_alarms = metrics.create_gauge(
            "false_alarms_per_meter", "Reports that match nothing planted or annotated"
        )
        self._found = metrics.create_gauge("found_ratio", "Defective images found in this run")
        self._flagged = metrics.create_gauge(
            "clean_flagged_ratio", "Clean images with a report in this run"
        )

    def declare_classes(self, classes: Iterable[str]) -> None:
        """Start the counters of `classes` at 0, since `rate` ignores a series' first value."""
        for name in classes:
            self._get_class_counter(name)

    def record_commit(self, commit: CommitResult) -> None:
        for run, line_range in commit.line_ranges[-1:]:
            reel = run.timeline.find_reel(line_range.end_line - 1)
            self._reel_number().set(reel.number)
            self._reel_info().info({key: str(text or "") for key, text in reel.identifiers.items()})
        for run, line_range in commit.line_ranges:
            counter = self._gaps(line_range.gap_cause) if line_range.gap_cause else self._inspected
            counter.inc(run.settings.camera.lines_to_m(line_range.end_line - line_range.first_line))
        for run, alarm in commit.alarms:
            length_m = run.settings.camera.lines_to_m(alarm.end_line - alarm.first_line)
            self._alarms(alarm.cause).inc(length_m)
        if commit.active_causes is not None:
            for cause, gauge in self._active_gauges.items():
                gauge.set(cause in commit.active_causes)
        for defect in commit.defects:
            if defect.id in commit.ignored_ids:
                self._ignored.inc()
                continue
            self._get_class_counter(defect.tag.label).inc()
            times = defect.tagged_s, commit.time_s
            for (in_seconds, in_meters), time_s in zip(self._delays, times, strict=True):
                if time_s is not None:
                    in_seconds.observe(time_s - defect.exposed_s)
                    in_meters.observe((time_s - defect.exposed_s) * defect.speed_m_s)

    def record_score(self, score: Score, scored_mm: float) -> None:
        """A metric without data has no series yet."""
        alarms = 1000 * score.false_alarms / scored_mm if scored_mm else None
        for gauge, value in (
            (self._recall, score.recall),
            (self._accuracy, score.accuracy),
            (self._false_alarms, alarms),
            (self._found, score.found_share),
            (self._flagged, score.flagged_share),
        ):
            if value is not None:
                gauge().set(value)

    def _get_class_counter(self, name: str) -> Counter:
        label = name[:_MAX_CLASS_LENGTH]
        if label not in self._class_counters and len(self._class_counters) < MAX_CLASS_COUNT:
            self._class_counters[label] = self._defects(label)
        return self._class_counters.get(label) or self._defects(OTHER_CLASS)
