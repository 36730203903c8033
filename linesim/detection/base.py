"""The interface that every detector implements, and the coverage accounting that they share."""

from dataclasses import dataclass, field
from typing import Protocol

from linesim.domain.records import (
    Alarm,
    Defect,
    Frame,
    GapCause,
    LineRange,
    View,
    append_alarm,
    append_line_range,
)


@dataclass(slots=True)
class DetectionResult:
    """The defects that a detector reports, its inspected and skipped ranges, and its alarms."""

    defects: list[Defect] = field(default_factory=list)
    line_ranges: list[LineRange] = field(default_factory=list)
    alarms: list[Alarm] = field(default_factory=list)

    def extend(self, other: DetectionResult) -> None:
        """Append the later result `other`, merging adjacent ranges and alarms of one cause."""
        self.defects += other.defects
        for line_range in other.line_ranges:
            append_line_range(self.line_ranges, line_range)
        for alarm in other.alarms:
            append_alarm(self.alarms, alarm)


class Detector(Protocol):
    """Converts the frames of one run to defects and coverage.

    Invariants:

    - The returned ranges are consecutive and cover every scan line from 0 on, each exactly once.
    - A range is returned as inspected only with or after all the defects that begin in it.
    - A frame's pixels are not read after `Frame.lifetime_frames` later frames have been fed, or
      after `finish` has returned, because the camera then reuses their memory.
    """

    view: View | None
    """The latest position of the web in the camera's view, or None before it is known."""

    def feed(self, frame: Frame) -> DetectionResult:
        """Inspect `frame`, and return the results that have become final since the last call.

        `frame` must begin at or after the end of the previous frame. Scan lines between the two
        are reported as a gap with `frame.exposure.gap_cause`. A frame with no scan lines
        continues the previous one, and only reports that the web has `stopped`.
        """

    def finish(self, end_line: int = 0, gap_cause: GapCause = GapCause.LOST) -> DetectionResult:
        """Return all pending results, followed by a gap with `gap_cause` up to `end_line`.

        More frames may be fed afterward. They are not treated as contiguous with earlier ones.
        """


class CoverageTracker:
    """Accumulates a detector's pending result and keeps its ranges consecutive.

    >>> coverage = CoverageTracker()
    >>> coverage.mark_range(100)
    >>> coverage.mark_range(50, GapCause.LOST)  # already covered
    >>> coverage.take_result().line_ranges
    [LineRange(first_line=0, end_line=100, gap_cause=None)]
    """

    def __init__(self) -> None:
        self.end_line = 0
        """The first scan line that no range covers yet."""
        self._pending = DetectionResult()

    def add_defects(self, defects: list[Defect]) -> None:
        self._pending.defects += defects

    def add_alarm(self, alarm: Alarm) -> None:
        append_alarm(self._pending.alarms, alarm)

    def mark_range(self, end_line: int, gap_cause: GapCause | None = None) -> None:
        """Mark the uncovered scan lines before `end_line` as inspected, or as a gap."""
        if end_line > self.end_line:
            append_line_range(
                self._pending.line_ranges, LineRange(self.end_line, end_line, gap_cause)
            )
            self.end_line = end_line

    def take_result(self) -> DetectionResult:
        """Return and clear the defects and ranges added since the last call."""
        result, self._pending = self._pending, DetectionResult()
        return result
