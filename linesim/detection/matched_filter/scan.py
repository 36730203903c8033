"""Inspects one contiguous range of web, from the initial background estimate to its end.

Background updates, splits of long regions and flood checks happen at fixed offsets from the first
scan line. No filter call crosses a block boundary, so the defects do not depend on how the scan
lines are divided into frames.
"""

import numpy as np

from linesim.config.inspection import DetectorSettings
from linesim.detection.columns import ColumnMap
from linesim.detection.crops import ContextCropQueue
from linesim.detection.matched_filter.background import (
    Background,
    estimate_gray_step,
    select_stable_lines,
)
from linesim.detection.matched_filter.cropping import WINDOW_MARGIN_PX, DefectExtractor
from linesim.detection.matched_filter.regions import MAX_LAG_ROWS, Region, RegionTracker
from linesim.detection.matched_filter.residuals import ResidualReader
from linesim.detection.matched_filter.spans import SpanSchedule, convert_to_cells, intersect_spans
from linesim.detection.matched_filter.tiles import BLOCK_LINES, BLOCK_ROWS, CELL_PX
from linesim.detection.medians import compute_median
from linesim.detection.monitoring.chunks import CHUNK_PX
from linesim.detection.monitoring.correction import LaneReader
from linesim.detection.monitoring.edges import MAX_STEP_PX
from linesim.detection.monitoring.sections import Section
from linesim.domain.records import Box, Defect, Ints, Pixels

_UPDATE_INTERVAL_LINES = 8192
_TIME_CONSTANT_LINES = 16_384  # of the background's exponential moving average


class Scan:
    def __init__(
        self, reader: LaneReader, first_line: int, learning_lines: Ints, settings: DetectorSettings
    ) -> None:
        """Estimate the background from `learning_lines`, and inspect from `first_line` on."""
        self.flood_line: int | None = None
        """The scan line at which a flood ended the scan, if one has."""
        self._reader, self._history, self._first_line = reader, reader.history, first_line
        first_section = reader.get_section(first_line)
        self._width = first_section.view.width_px
        self._background = self._learn_background(learning_lines, settings)
        self._filters = self._background.create_filter_bank(self._buffer.dtype)
        self._lane_spans = first_section.spans
        self._spans = SpanSchedule(first_line, convert_to_cells(self._lane_spans[reader.lane]))
        for section in reader.sections:
            if section.first_line > first_line:
                self.schedule_span(section)
        if (span := convert_to_cells(first_section.spans[reader.lane])) != self._background.span:
            level = self._background.level[slice(*span)]
            self._background.change_span(self._filters, span, level)
        self._was_filled = np.zeros(-(-self._width // CHUNK_PX), bool)
        self._regions = RegionTracker(self._width // CELL_PX)
        self._residuals = ResidualReader(
            reader, self._background, self._filters, self._spans, first_line
        )
        self._extractor = DefectExtractor(self._residuals, settings, first_line)
        self._context_crops = ContextCropQueue(self._history, settings.crop_px)
        self._line_count_at_update = 0

    @property
    def completed_line(self) -> int:
        """No unreported defect begins before this scan line."""
        offset = CELL_PX * (self._filters.row_count - MAX_LAG_ROWS)
        if (top := self._regions.top_line) is not None:
            offset = min(offset, top)
        line = self._first_line + max(offset - WINDOW_MARGIN_PX, 0)
        return line if (top := self._context_crops.top_line) is None else min(line, top)

    def schedule_span(self, section: Section) -> None:
        """Follow the lane's edges in `section`, which has not been inspected yet."""
        if section.spans is not self._lane_spans:
            self._lane_spans = section.spans
            span = convert_to_cells(section.spans[self._reader.lane])
            self._spans.add_span(section.first_line, span)

    def inspect_until(self, end_line: int) -> list[Defect]:
        """Inspect the whole cell rows before `end_line`, and return the completed defects."""
        defects: list[Defect] = []
        while self.flood_line is None and (available := (end_line - self._next_line) // CELL_PX):
            start = self._next_line
            self._change_span_if_due()
            row_count = min(available, BLOCK_ROWS - self._filters.row_count % BLOCK_ROWS)
            end = min(start + row_count * CELL_PX, self._spans.next_line or end_line)
            end = self._history.find_read_end(start, end, CELL_PX, start)
            if self._reader.needs_correction(start, end):
                regions = self._find_regions(self._read_corrected(start, end))
            else:
                pixels = self._history.read_lines(start, end)
                regions = self._find_regions(pixels, self._history.get_columns(start))
            defects += self._extract_defects(regions, end)
            self._update_background_if_due()
            if self.flood_line is not None:
                defects += self._context_crops.release_defects(self.flood_line, flush=True)
            self._extractor.discard_before(line := self.completed_line)
            self._spans.discard_before(line)
        return defects

    def flush_defects(self) -> list[Defect]:
        """Return the open regions' defects when the web stops. Later parts may extend them."""
        regions = self._regions.split_regions(self._filters.row_count)
        defects = self._extract_defects(regions, self._next_line)
        return defects + self._context_crops.release_defects(self._next_line, flush=True)

    def finish(self, end_line: int) -> list[Defect]:
        """Drain the filters with scan lines of plain background, and close all open regions."""
        fill = self._residuals.compute_levels(self._next_line, 0, self._width)
        padding = np.empty((CELL_PX * (MAX_LAG_ROWS + 2), self._width), self._buffer.dtype)
        padding[:] = np.rint(fill).clip(0, np.iinfo(padding.dtype).max)
        if remainder := end_line - self._next_line:
            self._reader.read_corrected(
                Box(0, self._next_line, self._width, remainder), fill, padding
            )
        regions = self._find_regions(padding)
        if self.flood_line is None:
            regions += self._regions.close_regions()
        return self._extract_defects(regions, end_line, is_final=True)

    @property
    def _next_line(self) -> int:
        return self._first_line + CELL_PX * self._filters.row_count

    def _learn_background(self, lines: Ints, settings: DetectorSettings) -> Background:
        """Learn the cells that are inspected on all of `lines`, and allocate `_buffer`."""
        box = Box.from_edges(0, int(lines[0]), self._width, int(lines[-1]) + 1)
        pixels = self._history.read_window(box)
        self._buffer = np.zeros((BLOCK_LINES, self._width), pixels.dtype)
        gray_step = estimate_gray_step(pixels)
        if self._reader.needs_correction(box.y, box.bottom):
            pixels = np.empty(pixels.shape, pixels.dtype)
            levels = self._reader.compute_levels(self._reader.get_section(box.y), 0, self._width)
            self._reader.read_corrected(box, levels, pixels)
        sections = self._reader.iter_sections(self._first_line, box.bottom)
        span = intersect_spans([convert_to_cells(s.spans[self._reader.lane]) for s in sections])
        pixels = pixels if len(lines) == box.height else pixels[lines - box.y]
        # A change within `lines` inflates their noise, which must not silently blind the scan.
        section = self._reader.get_section(self._first_line)
        _, noise, texture, grain = section.profiles
        columns = slice(CELL_PX * span[0], CELL_PX * span[1], CELL_PX)
        max_noise = float(compute_median(noise[columns] + (texture + grain)[columns]))
        if not section.is_new_layout or section.first_line < self._first_line:
            max_noise = np.inf  # after a flood, the web may be rougher than its profiles
        return Background(select_stable_lines(pixels), span, gray_step, max_noise, settings)

    def _change_span_if_due(self) -> None:
        if span := self._spans.take_due_span(line := self._next_line):
            left, right = CELL_PX * span[0], CELL_PX * span[1]
            measured = self._reader.compute_levels(self._reader.get_section(line - 1), left, right)
            offsets = self._filters.get_row_offsets(self._filters.row_count - 1)[slice(*span)]
            level = measured.reshape(-1, CELL_PX).mean(axis=1) - offsets
            self._background.change_span(self._filters, span, level)

    def _read_corrected(self, first_line: int, end_line: int) -> Pixels:
        """Return scan lines in view columns. Only those that the span can reach are valid."""
        first, end = self._background.span
        left = max(CELL_PX * first - 2 * MAX_STEP_PX, 0)
        right = min(CELL_PX * end + 2 * MAX_STEP_PX, self._width)
        box = Box.from_edges(left, first_line, right, end_line)
        fill = self._residuals.compute_fill(first_line, left, right)
        self._reader.read_corrected(box, fill, self._buffer, left)
        for section in self._reader.iter_sections(first_line, end_line):
            if section.is_faulty is not None:
                start = max(first_line - section.first_line, 0)
                rows = section.is_faulty[start : end_line - section.first_line]
                self._was_filled |= rows.any(axis=0)
        return self._buffer[: box.height]

    def _find_regions(self, pixels: Pixels, columns: ColumnMap | None = None) -> list[Region]:
        """Filter the next cell rows, and return the regions that are ready for segmentation.

        Without `columns`, `pixels` are in view columns.
        """
        first_row, (first_cell, end_cell) = self._filters.row_count, self._background.span
        hits = self._filters.apply_filters(pixels, columns or ColumnMap.from_layout(self._width))
        regions, flood_row = self._regions.add_hits(
            hits, first_row, self._filters.row_count, end_cell - first_cell
        )
        if flood_row is not None:
            self._filters.row_count = flood_row
            self.flood_line = self._next_line
        return regions

    def _extract_defects(
        self, regions: list[Region], end_line: int, is_final: bool = False
    ) -> list[Defect]:
        """Return the defects whose crops are complete. `is_final` ends the scan at `end_line`."""
        if not regions and self._context_crops.top_line is None:
            return []
        readable = Box.from_edges(0, self._first_line, self._width, end_line)
        defects = [
            defect
            for region in regions
            for defect in self._extractor.extract_defects(region, readable, is_final)
        ]
        if not self._context_crops.min_side_px:
            return defects
        left, right = self._reader.get_section(end_line - 1).lanes[self._reader.lane].edges
        self._context_crops.add_defects(defects, Box.from_edges(left, readable.y, right, end_line))
        return self._context_crops.release_defects(
            min(end_line, self.flood_line or end_line), flush=is_final
        )

    def _update_background_if_due(self) -> None:
        """Update whenever the scan line count doubles, later every `_UPDATE_INTERVAL_LINES`."""
        line_count = self._next_line - self._first_line
        if line_count % BLOCK_LINES or self.flood_line is not None:
            return
        self._background.apply_global_change(self._filters)
        interval = min(max(self._line_count_at_update, 2 * BLOCK_LINES), _UPDATE_INTERVAL_LINES)
        if line_count == self._line_count_at_update + interval:
            weight = interval / min(line_count, _TIME_CONSTANT_LINES)
            was_filled = self._was_filled.repeat(CHUNK_PX // CELL_PX)[: self._width // CELL_PX]
            self._background.update_model(self._filters, weight, was_filled)
            self._was_filled[:], self._line_count_at_update = False, line_count
