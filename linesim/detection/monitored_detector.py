"""The control flow that the built-in and the trained detector share: sequences, gaps and alarms.

A *sequence* is a run of contiguous frames. It is inspected in one of two ways:

- A sequence that begins a new piece is buffered while it is small. If it ends at that size with no
  sign of a signal fault, it is inspected as a whole.
- Any other sequence is streamed through the `SignalMonitor`, which divides it into sections.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

from linesim.config.inspection import DetectorSettings
from linesim.detection.base import CoverageTracker, DetectionResult
from linesim.detection.columns import ColumnMap
from linesim.detection.frame_history import FrameHistory
from linesim.detection.monitoring.gaps import PendingGaps
from linesim.detection.monitoring.monitor import SignalMonitor
from linesim.detection.monitoring.sections import Section
from linesim.domain.records import Box, Defect, Frame, GapCause, LineRange, View

_MIN_SIDE_PX = 4


class MonitoredDetector(ABC):
    """A `Detector` whose subclass searches for the defects, and calls `_add_results` with them."""

    MAX_SMALL_PIECE: ClassVar[Box]

    def __init__(self, settings: DetectorSettings) -> None:
        self.view: View | None = None
        self._settings = settings
        self._coverage = CoverageTracker()
        self._gaps = PendingGaps(self._coverage)
        self._monitor = SignalMonitor(settings.edge_margin_px, self._coverage.add_alarm)
        self._history = FrameHistory(ColumnMap.from_layout(1))
        self._last_frame: Frame | None = None
        self._small_piece: Box | None = None
        """The extent of the sequence, while it is buffered."""

    def feed(self, frame: Frame) -> DetectionResult:
        exposure = frame.exposure
        if self._last_frame is None or not is_contiguous(self._last_frame, frame):
            self._end_sequence()
            self._coverage.mark_range(exposure.first_line, exposure.gap_cause)
            self._history, self._small_piece = FrameHistory(ColumnMap.from_frame(frame)), None
            self._monitor.start_sequence(self._history, frame)
            if exposure.new_piece:
                self._small_piece = Box(0, exposure.first_line, frame.view_px, 0)
        self._last_frame = frame
        self._history.append(frame)
        self._monitor.add_frame(frame)
        if self._small_piece is not None:
            self._small_piece = self._extend_small_piece(self._small_piece, frame)
        if self._small_piece is None and frame.view_px >= _MIN_SIDE_PX:
            self._inspect_stream(flush=exposure.stopped)
        elif self._small_piece is None:
            self._coverage.mark_range(frame.end_line, GapCause.TOO_SHORT)
        if exposure.stopped:
            self._flush_defects()
        self._history.retain_from(self._coverage.end_line - self._settings.crop_px // 2)
        return self._coverage.take_result()

    def finish(self, end_line: int = 0, gap_cause: GapCause = GapCause.LOST) -> DetectionResult:
        self._end_sequence()
        self._history = FrameHistory(self._history.columns)  # frames keep the camera's ring mapped
        self._coverage.mark_range(end_line, gap_cause)
        return self._coverage.take_result()

    def copy_references(self, previous: MonitoredDetector) -> None:
        """Call this before taking over the web from `previous`, so that an alarm continues."""
        self._monitor.copy_references(previous._monitor)

    @abstractmethod
    def _inspect_small_piece(self, piece: Box, view: View) -> bool:
        """Inspect all of `piece` and set `view`, or return False to have it streamed."""

    @abstractmethod
    def _add_section(self, section: Section) -> None: ...

    @abstractmethod
    def _inspect_sections(self, flush: bool) -> int:
        """Return the scan line before which no unreported defect begins."""

    @abstractmethod
    def _flush_defects(self) -> None:
        """Report the defects found so far, because the web has stopped. They may be extended."""

    @abstractmethod
    def _finish_sections(self) -> None:
        """Inspect the remaining scan lines, which no section will continue."""

    def _add_results(self, defects: list[Defect], gaps: list[LineRange]) -> None:
        self._gaps.add_gaps(gaps)
        self._coverage.add_defects(self._gaps.mark_truncated(defects))

    def _end_sequence(self) -> None:
        """Report all pending defects, and cover the scan lines up to the end of the last frame."""
        if (frame := self._last_frame) is None:
            return
        piece = self._small_piece
        is_inspected = (
            piece
            and piece.height >= _MIN_SIDE_PX
            and (view := self._monitor.screen_piece(piece))
            and self._inspect_small_piece(piece, view)
        )
        if not is_inspected and frame.view_px >= _MIN_SIDE_PX:
            self._inspect_stream(flush=True)
            self._finish_sections()
        self._gaps.cover_until(frame.end_line)
        self._monitor.end_sequence()
        self._last_frame = None

    def _inspect_stream(self, flush: bool) -> None:
        """Inspect as far as the monitor has come, and cover the scan lines that are complete."""
        for section in self._monitor.iter_sections(flush):
            self._add_section(section)
            self.view = section.view if section.lanes else self.view or section.view
            self._gaps.add_gaps(section.gaps)
        self._gaps.cover_until(self._inspect_sections(flush))

    def _extend_small_piece(self, piece: Box, frame: Frame) -> Box | None:
        """Return `piece` extended to the end of `frame`, or None if it must be streamed.

        That is the case if it is outside the size limits, or if the web has stopped, because its
        defects are then due before the piece ends.
        """
        piece, limit = piece._replace(height=frame.end_line - piece.y), self.MAX_SMALL_PIECE
        is_small = _MIN_SIDE_PX <= piece.width <= limit.width and piece.height <= limit.height
        return piece if is_small and not frame.exposure.stopped else None


def is_contiguous(previous: Frame, frame: Frame) -> bool:
    """Return whether `frame` continues the sequence of `previous`."""
    return (
        not frame.exposure.new_piece
        and frame.exposure.first_line == previous.end_line
        and frame.pixels.shape[1] == previous.pixels.shape[1]
        and frame.view_px == previous.view_px
        and frame.pixels.dtype == previous.pixels.dtype
    )
