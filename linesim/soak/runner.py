"""Runs one soak: starts the line, collects its measurements, and writes its reports."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from linesim.analytics.summary import Summary
from linesim.archive import runs
from linesim.archive.connectors import update_mark_statistics
from linesim.archive.database import UNAVAILABLE_ERRORS, Archive, Connection
from linesim.config.loading import make_paths_absolute
from linesim.config.printing import format_toml
from linesim.config.settings import Settings
from linesim.errors import LineError, NotFoundError, StoppedError
from linesim.reports.formatting import format_duration, format_quantity
from linesim.reports.soak import remove_reports, write_reports
from linesim.soak.disk import check_disk_space
from linesim.soak.measurements import SoakMeasurements
from linesim.soak.plan import SoakPlan
from linesim.soak.report import Baseline, SoakReport, build_report
from linesim.soak.slices import Slice, SliceReader
from linesim.soak.verdict import ThresholdEvaluator, Verdict, decide_verdict, find_limiting_stage
from linesim.supervisor.line import RunningLine, Watcher, run_line
from linesim.util.progress import ProgressCallback, ignore_progress
from linesim.util.writing import write_atomically

log = logging.getLogger(__name__)

_SETTINGS_FILE = "settings.toml"
_READ_INTERVAL_S = 1.0
_REPORT_INTERVAL_S = 60.0
_OVERRUN_TIMEOUT_S = 60.0  # a run that cannot be archived is stopped this long after its end


class SoakResult(NamedTuple):
    report: SoakReport
    summary: Summary
    failure: LineError | None
    """The error that stopped the line, or that prevented writing the final reports."""


class SoakRunner:
    """Implements `Watcher` for the line that it runs."""

    def __init__(
        self,
        settings: Settings,
        output_directory: Path,
        baseline: Baseline | None = None,
        watcher: Watcher | None = None,
        print_status: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`watcher` gets every callback but `on_summary`. `print_status` gets progress messages."""
        self._plan = SoakPlan.from_settings(settings)
        self._output_directory = output_directory
        self._baseline = baseline
        self._watcher = watcher
        self._print_status = print_status
        self._monitor: _RunMonitor | None = None
        self._summary: Summary | None = None

    def run_soak(self, progress: ProgressCallback = ignore_progress) -> SoakResult:
        """Raises `StoppedError` if the soak is stopped before its run has started."""
        plan, failure = self._plan, None
        required_bytes = check_disk_space(plan)
        self._output_directory.mkdir(parents=True, exist_ok=True)
        remove_reports(self._output_directory)  # a stale `pass` could be mistaken for this soak's
        self._print_status(
            f"Soaking for {format_duration(plan.duration_s)}; "
            f"the archive will grow by about {required_bytes / 1e6:,.0f} MB"
        )
        try:
            run_line(plan.settings, self, progress)
        except StoppedError, KeyboardInterrupt:
            pass
        except LineError as error:
            failure = error
        if self._monitor is None or self._summary is None:
            raise failure or StoppedError("the soak was stopped before its run had started")
        with Archive(plan.settings.archive.url) as archive:
            report = self._monitor.finish_run(archive, self._summary, str(failure or ""))
        return SoakResult(report, self._summary, failure or self._monitor.write_error)

    def on_ready(self, addresses: dict[str, Any]) -> None:
        if self._watcher:
            self._watcher.on_ready(addresses)

    def on_tick(self, line: RunningLine) -> None:
        if self._monitor is None:
            with write_atomically(self._output_directory / _SETTINGS_FILE) as file:
                file.write(format_toml(make_paths_absolute(self._plan.settings)))
            self._monitor = _RunMonitor(
                self._plan, line, self._output_directory, self._baseline, self._print_status
            )
        self._monitor.poll_line()
        if self._watcher:
            self._watcher.on_tick(line)

    def on_summary(self, summary: Summary) -> None:
        self._summary = summary


class _RunMonitor:
    """Collects the measurements of a started run, and rewrites the reports periodically."""

    def __init__(
        self,
        plan: SoakPlan,
        line: RunningLine,
        output_directory: Path,
        baseline: Baseline | None,
        print_status: Callable[[str], None],
    ) -> None:
        self._plan, self._line, self._output_directory = plan, line, output_directory
        self._baseline, self._print_status = baseline, print_status
        self._evaluator = ThresholdEvaluator(plan.settings.soak)
        on_window = self._evaluator.record_window if self._evaluator.window_limits else None
        self._measurements = SoakMeasurements(plan, line.run.clock_start_s, on_window)
        self._reader = SliceReader(plan, line.run.id)
        self._last_read_s, self._last_report_s, self._last_status_s = 0.0, -math.inf, 0.0
        self._stopped_early = False
        self.write_error: LineError | None = None
        """Set if the latest attempt to write the reports failed."""

    def poll_line(self) -> None:
        line, now_s = self._line, self._line.run.elapsed_s
        self._collect_incidents()
        self._measurements.resources.sample_usage(line.supervisor, now_s)
        self._measurements.bottlenecks.add_service_times(now_s, line.supervisor.service_times)
        try:
            self._follow_encoder(line.archive)
            self._measurements.recoveries.poll_line(line)
            if now_s >= self._last_read_s + _READ_INTERVAL_S:
                self._last_read_s = now_s
                self._read_archive()
        except UNAVAILABLE_ERRORS:  # such as a full disk, which the archive service reports
            pass
        if now_s >= self._last_report_s + _REPORT_INTERVAL_S:
            self._last_report_s = now_s
            reason = "The soak had not finished when this report was written."
            self._write_reports(Verdict.INCONCLUSIVE, reason, finished=False)
        if now_s >= self._last_status_s + min(
            max(self._plan.duration_s / 10, 5), _REPORT_INTERVAL_S
        ):
            self._last_status_s = now_s
            self._print_status(self._format_status(now_s))
        if now_s > self._plan.duration_s + _OVERRUN_TIMEOUT_S:
            line.request_stop()

    def finish_run(self, archive: Archive, summary: Summary, error_message: str) -> SoakReport:
        """Write and return the final report. `error_message` is empty unless the line failed."""
        measurements, supervisor = self._measurements, self._line.supervisor
        duration_s = summary["duration_s"] or self._reader.position_s
        self._collect_incidents()
        measurements.recoveries.finish_run(supervisor.polled_s, supervisor.finished)
        self._follow_encoder(archive)
        with archive.read() as connection:
            self._update_measurements(
                connection, self._reader.read_remaining_slices(connection, duration_s)
            )
        measurements.finish_run(duration_s)
        checks = self._evaluator.evaluate_checks(measurements)
        failed_early = self._stopped_early and not all(check.passed for check in checks)
        is_complete = failed_early or duration_s >= self._plan.duration_s - 1e-3
        verdict, reason = decide_verdict(measurements, checks, is_complete)
        if error_message:
            verdict, reason = Verdict.FAIL, f"The line failed: {error_message}."
        return self._write_reports(verdict, reason, finished=True)

    def _collect_incidents(self) -> None:
        while incidents := self._line.supervisor.incidents:
            self._measurements.recoveries.add_incident(incidents.popleft())

    def _follow_encoder(self, archive: Archive) -> None:
        if self._plan.settings.has_encoder:
            with archive.read() as connection, contextlib.suppress(NotFoundError):
                self._plan.timeline = runs.load_run(connection, self._line.run.id).timeline

    def _read_archive(self) -> None:
        with self._line.archive.read() as connection:
            self._update_measurements(connection, self._reader.read_complete_slices(connection))
        if self._plan.settings.soak.stop_early and self._evaluator.has_failed(self._measurements):
            self._stopped_early = True
            self._line.request_stop()

    def _update_measurements(self, connection: Connection, slices: Iterable[Slice]) -> None:
        """Add `slices` and the marker commands that were stored since the previous call."""
        self._evaluator.add_slices(self._measurements, slices)
        self._measurements.has_classes = bool(runs.read_run_classes(connection, self._line.run.id))
        from_line = self._plan.timeline.count_lines_at(self._plan.warm_up_s)
        self._measurements.marks = update_mark_statistics(
            connection, self._line.run.id, from_line, self._measurements.marks
        )

    def _write_reports(self, verdict: Verdict, reason: str, finished: bool) -> SoakReport:
        checks = self._evaluator.evaluate_checks(self._measurements)
        report = build_report(
            self._line.run,
            self._measurements,
            checks,
            skipped_defaults=self._evaluator.list_skipped_defaults(self._measurements),
            verdict=verdict,
            reason=reason,
            limiting_stage=find_limiting_stage(self._measurements, checks),
            finished=finished,
            duration_s=self._reader.position_s,
            settings_file=self._output_directory / _SETTINGS_FILE,
        )
        report["baseline"] = self._baseline.compare_report(report) if self._baseline else None
        try:
            write_reports(self._output_directory, report)
            self.write_error = None
        except OSError as error:
            self.write_error = LineError(
                f"cannot write the reports in {self._output_directory}: {error.strerror}"
            )
            if not finished:
                log.warning("%s", self.write_error)
        return report

    def _format_status(self, now_s: float) -> str:
        measurements, plan = self._measurements, self._plan
        failed_names = [
            check.name for check in self._evaluator.evaluate_checks(measurements) if check.is_missed
        ]
        tagged_p99_ms = measurements.totals.latencies["tagged_ms"].get_percentile(99)
        return (
            f"{format_duration(min(round(now_s), plan.duration_s))} "
            f"of {format_duration(plan.duration_s)}: "
            f"{plan.to_meters(measurements.line_count):,.0f} m evaluated, "
            f"{plan.to_meters(measurements.gap_lines.total()):,.1f} m of gaps, "
            f"tagged p99 {format_quantity(tagged_p99_ms, 'ms')}, "
            f"failed thresholds: {', '.join(failed_names) or 'none'}"
        )
