"""Subtracts the background from a window, as the filters did when they passed over it."""

import numpy as np

from linesim.detection.matched_filter.background import Background
from linesim.detection.matched_filter.filter_bank import FilterBank
from linesim.detection.matched_filter.spans import SpanSchedule
from linesim.detection.matched_filter.tiles import BLOCK_LINES, CELL_PX
from linesim.detection.monitoring.correction import LaneReader
from linesim.domain.records import Box, Floats, Pixels
from linesim.kernels.jit import kernel, unmanaged_kernel


class ResidualReader:
    """Reads one scan, which begins at `first_line`."""

    def __init__(
        self,
        reader: LaneReader,
        background: Background,
        filters: FilterBank,
        spans: SpanSchedule,
        first_line: int,
    ) -> None:
        self.reader, self.background = reader, background
        self._filters, self._spans, self._first_line = filters, spans, first_line

    def clip_window(self, window: Box) -> Box:
        """Return `window` without the columns that were inspected on none of its scan lines."""
        x, y, width, height = window
        (_, (first, end)), *later_spans = self._spans.list_spans(y, y + height)
        for _, span in later_spans:
            first, end = min(first, span[0]), max(end, span[1])
        if CELL_PX * first <= x and x + width <= CELL_PX * end:
            return window
        return window.intersect(Box.from_edges(CELL_PX * first, y, CELL_PX * end, y + height))

    def compute_min_noise(self, box: Box) -> Floats:
        """Return the lowest noise of each filter in the columns of `box`."""
        noise = np.empty(len(self.background.noise), np.float32)
        _find_row_minima(self.background.noise, box.x // CELL_PX, -(-box.right // CELL_PX), noise)
        return noise

    def compute_residual(self, pixels: Pixels, window: Box) -> Floats:
        """Return `pixels` less the background. It is 0 where they were faulty or not inspected."""
        cell, bottom = window.x // CELL_PX, window.bottom
        if self.reader.needs_correction(window.y, bottom):
            fill = self.compute_fill(window.y, window.x, window.right)
            self.reader.read_corrected(window, fill, pixels := np.empty(pixels.shape, pixels.dtype))
        offsets = self._filters.get_offsets(window.y - self._first_line, window.height, cell)
        residual = pixels.astype(np.float32, order="C")
        _subtract_background(residual, self.background.level[cell:], offsets)
        if len(spans := self._spans.list_spans(window.y, bottom)) > 1:
            ends = [line for line, _ in spans[1:]] + [bottom]
            for (line, (first, end)), end_line in zip(spans, ends, strict=True):
                rows = residual[max(line - window.y, 0) : end_line - window.y]
                rows[:, : max(CELL_PX * first - window.x, 0)] = 0
                rows[:, max(CELL_PX * end - window.x, 0) :] = 0
        return residual

    def compute_fill(self, line: int, left: int, right: int) -> Floats:
        """Return the gray levels in the columns `left:right` that give no response near `line`.

        They are those of the start of its block, so that frame boundaries have no effect.
        """
        return self.compute_levels(line - (line - self._first_line) % BLOCK_LINES, left, right)

    def compute_levels(self, line: int, left: int, right: int) -> Floats:
        """Return the background of the columns `left:right`, as it was just before `line`."""
        offsets = self._filters.get_row_offsets((line - self._first_line) // CELL_PX - 1)
        levels = (self.background.level + offsets).repeat(CELL_PX)[left:right]
        return np.append(levels, levels[-1:].repeat(right - left - len(levels)))


@unmanaged_kernel
def _find_row_minima(values: Floats, first: int, end: int, minima: Floats) -> None:
    """Compute `values[:, first:end].min(axis=1)`, without NumPy's much longer setup."""
    for row in range(len(values)):
        minima[row] = np.inf
        for value in values[row, first:end]:
            minima[row] = min(minima[row], value)


@kernel
def _subtract_background(pixels: Floats, level: Floats, offsets: Floats) -> None:
    """Subtract in place. `level` has a value per column of cells, `offsets` one per scan line."""
    levels = np.empty(CELL_PX * min(pixels.shape[1] // CELL_PX, len(level)), level.dtype)
    for x in range(len(levels)):
        levels[x] = level[x // CELL_PX]
    for y in range(len(pixels)):
        line, offset = pixels[y], offsets[y]
        for x in range(len(levels)):
            line[x] = line[x] - levels[x] - offset
