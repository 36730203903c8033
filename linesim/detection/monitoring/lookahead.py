"""Reads the scan lines that have arrived, and postpones a decision that needs later ones."""

from collections import deque

import numpy as np

from linesim.detection.columns import locate_seams
from linesim.detection.frame_history import FrameHistory, view_read_only
from linesim.detection.monitoring.chunks import CHUNK_PX, GROUP_LINES, SATURATION_RATIO
from linesim.detection.monitoring.probes import MIN_REPEAT_LINES, ProbeRecorder
from linesim.domain.records import Frame, Pixels

PERSISTENCE_LINES = 1024
"""A change that lasts this long is a new condition of the line. A shorter one may be a defect."""
_MAX_IMAGE_NAMES = 4096


class LinesPendingError(Exception):
    """The scan lines that a decision depends on have not arrived yet."""


class Lookahead:
    """The scan lines of one sequence. Decisions read fixed ranges, so frames have no effect."""

    def __init__(self, history: FrameHistory, probes: ProbeRecorder, frame: Frame) -> None:
        self.history, self.probes = history, probes
        self.full_scale = 2**frame.exposure.bit_depth - 1
        self.saturation_level = int(SATURATION_RATIO * self.full_scale)
        self.end_line = self._recorded_line = self._settled_line = frame.exposure.first_line
        self.first_line = self.end_line
        self.seams = locate_seams(frame.view_px, frame.exposure.cameras, frame.exposure.overlap_px)
        self.is_final = False
        """Whether decisions are due with the scan lines before `end_line`."""
        self._last_read = 0, 0, frame.pixels
        self._image_names: set[str] = set()
        self._loop_lines = deque([self.end_line])
        """Where a replay starts over, so that repeated scan lines are deliberate."""

    def add_frame(self, frame: Frame) -> None:
        exposure = frame.exposure
        self.end_line, self._last_read = frame.end_line, (0, 0, frame.pixels)
        if exposure.image is None:
            return
        if exposure.first_line == exposure.image_line and (
            exposure.image in self._image_names or len(self._image_names) > _MAX_IMAGE_NAMES
        ):
            self._image_names.clear()
            self._loop_lines.append(exposure.first_line)
        self._image_names.add(exposure.image)

    def find_ready_line(self, end_line: int) -> int:
        """Return the end of the whole groups before `end_line` whose probe records are final."""
        while self._settled_line < end_line and self._recorded_line < self.end_line:
            is_unconfirmed = self._recorded_line >= end_line
            self._record_until(min(end_line + is_unconfirmed * MIN_REPEAT_LINES, self.end_line))
        if self.is_final:
            return min(end_line, self.end_line)
        return min(end_line, self._settled_line - self._settled_line % GROUP_LINES)

    def require_lines(self, end_line: int) -> int:
        """Return `end_line`, or the final scan line if less. Raise if they may still arrive."""
        if self.end_line < end_line and not self.is_final:
            raise LinesPendingError
        ready_line = self.find_ready_line(end_line + -end_line % GROUP_LINES)
        if ready_line < end_line and not self.is_final:
            raise LinesPendingError
        return min(ready_line, end_line)

    def read_lines(self, first_line: int, end_line: int) -> Pixels:
        """Return scan lines in frame columns, in the one array layout that kernels compile for."""
        if self._last_read[:2] == (first_line, end_line):
            return self._last_read[2]
        pixels = self.history.read_lines(first_line, end_line)
        if (width := pixels.shape[1]) < CHUNK_PX:
            pixels = pixels[:, np.arange(CHUNK_PX) % width]
        pixels = view_read_only(pixels)
        self._last_read = first_line, end_line, pixels
        return pixels

    def _record_until(self, end_line: int) -> None:
        while (line := self._recorded_line) < end_line:
            while self._loop_lines and self._loop_lines[0] <= line:
                self.probes.forget_before(self._loop_lines.popleft())
            self._recorded_line = self.history.find_frame_end(line, end_line)
            self._settled_line = self.probes.record_lines(
                self.read_lines(line, self._recorded_line), line, self.saturation_level
            )
