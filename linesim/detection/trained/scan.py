"""Streams the monitor's sections through the network, across changes of the layout.

The network sees the whole view with its margins, as it did in training. Only faulty chunks are
replaced, by the web's gray level. Cells outside the webs or wholly in a fault are then excluded.
"""

from collections import deque

import numpy as np

from linesim.config.inspection import DetectorSettings
from linesim.detection.frame_history import FrameHistory
from linesim.detection.monitoring.chunks import CHUNK_PX
from linesim.detection.monitoring.correction import correct_lines
from linesim.detection.monitoring.sections import Section, find_section, iter_sections
from linesim.detection.trained.features import CELL_PX, locate_cells
from linesim.detection.trained.network import TILE_PX, NetworkStream
from linesim.detection.trained.regions import EXCLUDED_LOGIT, RegionExtractor
from linesim.domain.records import Box, Defect, Floats, Mask, Pixels, get_pixel_dtype

_MAX_CALL_ROWS = 32
_WHOLE_LINE_FRACTION = 0.75


class NetworkScan:
    def __init__(
        self,
        history: FrameHistory,
        section: Section,
        network: NetworkStream,
        settings: DetectorSettings,
    ) -> None:
        self._history, self._network, self._first_line = history, network, section.first_line
        self._sections = deque([_complete_faults(section)])
        self._is_excluded: Mask = np.empty((0, 2 * -(-network.width // TILE_PX)), bool)
        """By cell row and cell, for the rows whose logits are pending."""
        self.regions = RegionExtractor(
            history,
            Box(0, section.first_line, network.width, 0),
            settings,
            lambda line: find_section(self._sections, line).view.left_px,
        )

    def add_section(self, section: Section) -> None:
        self._sections.append(_complete_faults(section))

    def inspect_sections(self, is_final: bool) -> list[Defect]:
        """Return the completed defects. With `is_final`, the last section ends the sequence."""
        end_line, defects = self._sections[-1].end_line, []
        ready_count = end_line - self._first_line + (TILE_PX - 1 if is_final else -CELL_PX)
        remaining_count = ready_count // TILE_PX - self._network.tile_row
        while remaining_count > 0:
            remaining_count -= (row_count := min(remaining_count, _MAX_CALL_ROWS))
            is_last = is_final and not remaining_count
            logits = self._compute_logits(row_count, is_last)
            defects += self.regions.add_logits(logits, end_line, is_last)
        while len(self._sections) > 1 and self._sections[0].end_line <= self.regions.completed_line:
            self._sections.popleft()
        return defects

    def _compute_logits(self, row_count: int, is_final: bool) -> Floats:
        top = self._first_line + TILE_PX * self._network.tile_row
        bottom = top + TILE_PX * row_count
        # The network mirrors the last scan lines into a partial tile, which needs a tile of them.
        first_line = max(top - TILE_PX, self._first_line)
        end_line = min(bottom + CELL_PX, self._sections[-1].end_line)
        box = Box.from_edges(0, first_line, self._network.width, end_line)
        bit_depth = self._history.get_exposure(top).bit_depth
        self._queue_exclusions(top, 2 * row_count)
        logits = self._network.add_lines(
            self._read_corrected(box, bit_depth),
            bit_depth,
            top - first_line,
            row_count,
            is_final,
        )
        is_excluded, self._is_excluded = np.split(self._is_excluded, [len(logits)])
        logits[is_excluded] = EXCLUDED_LOGIT
        return logits

    def _read_corrected(self, box: Box, bit_depth: int) -> Pixels:
        pixels = np.empty((box.height, box.width), get_pixel_dtype(bit_depth))
        for section in iter_sections(self._sections, box.y, box.bottom):
            part, levels = section.clip_box(box), section.baseline * section.profiles.level
            lines = pixels[part.to_slices(box)]
            frame_lines = self._history.read_lines(part.y, part.bottom)
            lines[:] = section.columns.read_columns(frame_lines, 0, box.width)
            correct_lines(lines, 0, part, section, None, levels, levels)
        return pixels

    def _queue_exclusions(self, top: int, row_count: int) -> None:
        """Exclude each cell of the next rows that has no inspected scan line."""
        cell_count, bottom = self._is_excluded.shape[1], top + CELL_PX * row_count
        is_excluded = np.ones((bottom - top, cell_count), bool)
        for section in iter_sections(self._sections, top, bottom):
            lines = is_excluded[max(section.first_line - top, 0) : section.end_line - top]
            for left, right in _join_lanes(section):
                lines[:, locate_cells(left, right)] = False
            if section.is_faulty is not None:
                is_faulty = section.is_faulty[max(top - section.first_line, 0) :][: len(lines)]
                lines |= is_faulty.repeat(CHUNK_PX // CELL_PX, axis=1)[:, :cell_count]
        rows = is_excluded.reshape(row_count, CELL_PX, cell_count).all(axis=1)
        self._is_excluded = np.concatenate([self._is_excluded, rows])


def _complete_faults(section: Section) -> Section:
    """Mark all of a nearly faulty scan line, whose remaining chunks would look like defects."""
    if section.is_faulty is None:
        return section
    is_whole = section.is_faulty.mean(axis=1, keepdims=True) > _WHOLE_LINE_FRACTION
    return section._replace(is_faulty=section.is_faulty | is_whole)


def _join_lanes(section: Section) -> list[tuple[int, int]]:
    """Return the spans to inspect, without the columns that separate two lanes of one web."""
    spans: list[tuple[int, int]] = []
    previous = None
    for lane, (left, right) in zip(section.lanes, section.spans, strict=True):
        if previous and previous.is_web and lane.is_web and previous.right == lane.left:
            left, _ = spans.pop()
        spans.append((left, right))
        previous = lane
    return spans
