"""Inspects one lane: starts a scan when its background can be learned, and again after a flood."""

import numpy as np

from linesim.config.inspection import DetectorSettings
from linesim.detection.frame_history import FrameHistory
from linesim.detection.matched_filter.scan import Scan
from linesim.detection.matched_filter.tiles import BLOCK_LINES, CELL_PX
from linesim.detection.monitoring.chunks import CHUNK_PX
from linesim.detection.monitoring.correction import LaneReader
from linesim.detection.monitoring.lookahead import PERSISTENCE_LINES
from linesim.detection.monitoring.sections import Section
from linesim.domain.records import Defect, GapCause, LineRange, Mask

_MAX_LEARNING_LINES = PERSISTENCE_LINES + BLOCK_LINES  # a longer fault ends the layout


class LaneInspector:
    def __init__(
        self, history: FrameHistory, section: Section, lane: int, settings: DetectorSettings
    ) -> None:
        self._reader = LaneReader(history, section, lane)
        self._is_web = section.lanes[lane].is_web
        self._settings = settings
        self._scan: Scan | None = None
        self.completed_line = section.first_line
        """No unreported defect or gap begins before this scan line."""

    def add_section(self, section: Section) -> None:
        self._reader.add_section(section)
        if self._scan:
            self._scan.schedule_span(section)

    def inspect_sections(self, flush: bool) -> tuple[list[Defect], list[LineRange]]:
        """Return the completed defects and floods. With `flush`, a few scan lines start a scan."""
        defects, gaps = [], []
        while scan := self._scan or self._start_scan(flush):
            defects += scan.inspect_until(self._reader.sections[-1].end_line)
            self._scan, self.completed_line = scan, max(scan.completed_line, self.completed_line)
            if scan.flood_line is None:
                break
            gaps += self._skip_until(scan.flood_line, GapCause.FLOOD)
        self._reader.discard_before(self.completed_line)
        return defects, gaps

    def flush_defects(self) -> list[Defect]:
        """Return the open defects when the web stops."""
        return self._scan.flush_defects() if self._scan else []

    def finish(self) -> tuple[list[Defect], list[LineRange]]:
        """Return all remaining defects and gaps."""
        defects, gaps = self.inspect_sections(flush=True)
        end_line = self._reader.sections[-1].end_line
        if (scan := self._scan) is None:
            return defects, gaps + self._skip_until(end_line, GapCause.TOO_SHORT)
        defects += scan.finish(end_line)
        if scan.flood_line is not None:
            gaps += self._skip_until(end_line, GapCause.FLOOD)
        return defects, gaps

    def _skip_until(self, line: int, cause: GapCause) -> list[LineRange]:
        gap = LineRange(self.completed_line, line, cause)
        self._scan, self.completed_line = None, line
        return [gap] if self._is_web and gap.first_line < line else []

    def _start_scan(self, flush: bool) -> Scan | None:
        """Return a scan that has learned from the first healthy scan lines, if they suffice."""
        reader, first_line = self._reader, self.completed_line
        line_count = min(reader.sections[-1].end_line - first_line, _MAX_LEARNING_LINES)
        if line_count < (CELL_PX if flush else BLOCK_LINES):
            return None
        lines = first_line + np.flatnonzero(self._select_healthy_lines(first_line, line_count))
        needed_count = PERSISTENCE_LINES if reader.is_provisional else BLOCK_LINES
        if len(lines) < needed_count and line_count < _MAX_LEARNING_LINES and not flush:
            return None
        if reader.is_provisional:
            reader.confirm_flat_field(lines[BLOCK_LINES:needed_count][-BLOCK_LINES:])
        if len(lines) < CELL_PX:
            lines = first_line + np.arange(line_count)
        lines = lines[: min(len(lines) // CELL_PX * CELL_PX, BLOCK_LINES)]
        min_contrast = max(self._settings.min_contrast, reader.min_contrast)
        settings = self._settings.model_copy(update={"min_contrast": min_contrast})
        return Scan(reader, first_line, lines, settings)

    def _select_healthy_lines(self, first_line: int, line_count: int) -> Mask:
        is_healthy = np.ones(line_count, bool)
        for section in self._reader.iter_sections(first_line, first_line + line_count):
            if section.is_faulty is not None:
                left, right = section.spans[self._reader.lane]
                chunks = section.is_faulty[:, left // CHUNK_PX : -(-right // CHUNK_PX)]
                rows = np.flatnonzero(chunks.any(axis=1)) + section.first_line - first_line
                is_healthy[rows[(rows >= 0) & (rows < len(is_healthy))]] = False
        return is_healthy
