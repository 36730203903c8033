"""Finds the occurrences from which the console raises alarms, in the archive of a running line."""

import math
import time
from collections.abc import Iterator

from linesim.analytics.maps import REPEAT_SEARCH_LIMIT
from linesim.analytics.repeat_records import find_latest_repeats
from linesim.analytics.storms import StormDetector
from linesim.archive import coverage, queries, runs, totals
from linesim.archive.database import Archive, Connection
from linesim.archive.operator_alarms import Occurrence
from linesim.domain.causes import DESCRIPTIONS
from linesim.domain.intervals import get_cause

_MIN_REPEAT_MARKS = 10
_MIN_REPEAT_INTERVAL_S = 5.0
_MAX_REPEAT_CPU_SHARE = 0.01


class RunScanner:
    """Reads each range of a run's web once, so its cost does not grow with the run."""

    def __init__(self, archive: Archive, run_id: str, first_line: int) -> None:
        """Report the gaps and camera alarms from `first_line`, and the storms from now on."""
        self._archive = archive
        with archive.read() as connection:
            self._run = runs.load_run(connection, run_id)
            self._totals = totals.read_totals(connection, run_id)
        self.scanned_line = first_line
        self._storm_detector = StormDetector()
        self._repeats_due_s, self._repeats_line = -math.inf, 0

    def find_occurrences(self, now_s: float) -> list[Occurrence]:
        """Return the occurrences on the newly archived web, and perhaps some earlier ones again."""
        with self._archive.read() as connection:
            new_totals = totals.read_totals(connection, self._run.id)
            occurrences = [
                *self._find_gaps_and_alarms(connection, new_totals.covered_line),
                *self._find_storm(connection, new_totals),
            ]
        if now_s >= self._repeats_due_s and new_totals.covered_line != self._repeats_line:
            started_cpu_s = time.thread_time()
            occurrences += self._find_repeats()
            interval_s = (time.thread_time() - started_cpu_s) / _MAX_REPEAT_CPU_SHARE
            self._repeats_due_s = now_s + max(interval_s, _MIN_REPEAT_INTERVAL_S)
            self._repeats_line = new_totals.covered_line
        self._totals, self.scanned_line = new_totals, new_totals.covered_line
        return occurrences

    def _find_gaps_and_alarms(self, connection: Connection, end_line: int) -> Iterator[Occurrence]:
        first_line = self.scanned_line - totals.ALARM_TIMEOUT_LINES  # an alarm may be stored late
        gaps, alarms = coverage.read_gaps_and_alarms(
            connection, self._run.id, range(max(first_line, 0), end_line)
        )
        for gap in gaps:
            description = f"Gap: {DESCRIPTIONS[cause := get_cause(gap)]}"
            yield Occurrence("gap", cause, description, gap.first_line, gap.end_line)
        for alarm in alarms:
            description = DESCRIPTIONS[cause := get_cause(alarm)].capitalize()
            yield Occurrence("camera", cause, description, alarm.first_line, alarm.end_line)

    def _find_storm(
        self, connection: Connection, new_totals: totals.RunTotals
    ) -> Iterator[Occurrence]:
        if (line_count := new_totals.inspected_count - self._totals.inspected_count) <= 0:
            return
        lines = range(self._totals.covered_line, new_totals.covered_line)
        defect_count = queries.count_starting_defects(connection, self._run.id, lines)
        first_line = self._storm_detector.add_sample(lines.start, line_count, defect_count)
        if first_line is not None:
            description = "Defect storm: many more defects than usual"
            yield Occurrence("storm", "", description, first_line, lines.stop)

    def _find_repeats(self) -> Iterator[Occurrence]:
        pixel_m = self._run.settings.camera.lines_to_m(1)
        repeats = find_latest_repeats(self._archive, self._run.id, REPEAT_SEARCH_LIMIT)
        for repeat in sorted(repeats, key=lambda repeat: repeat["to_m"]):
            if repeat["count"] >= _MIN_REPEAT_MARKS:
                roll = repeat["roll"]
                description = f"Repeating defect every {repeat['period_m']:.2f} m"
                yield Occurrence(
                    "repeat",
                    roll or "",
                    f"{description}: {roll}" if roll else description,
                    round(repeat["from_m"] / pixel_m),
                    round(repeat["to_m"] / pixel_m),
                )
