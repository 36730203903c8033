"""Owns the filter kernel's fixed-point state and thresholds, behind an interface in gray levels."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from linesim.detection.columns import ColumnMap
from linesim.detection.frame_history import view_read_only
from linesim.detection.matched_filter.filter_kernel import (
    MAX_BAND_CELLS,
    SIGNED_SUM,
    TILE_FLAG_WIDTH,
    FilterState,
    Hits,
    filter_bands,
)
from linesim.detection.matched_filter.filter_thresholds import CLIP_SIGMA, create_thresholds
from linesim.detection.matched_filter.filters import (
    ALONG,
    CELL_ROWS,
    FILTER_COUNT,
    FINE,
    FIXED_POINT_SCALE,
    GAIN,
    PAIR_ROWS,
    TILE_PAIRS,
)
from linesim.detection.matched_filter.illumination import BRIGHTNESS, OFFSET, TREND
from linesim.detection.matched_filter.screening import Band
from linesim.detection.matched_filter.tiles import (
    BLOCK_ROWS,
    CELL_PX,
    TILE_CELLS,
    TILE_SCRATCH_PX,
    TilePlan,
    count_tiles,
    plan_tiles,
)
from linesim.domain.records import Floats, Ints, Pixels
from linesim.kernels.jit import CACHE_LINE_BYTES, allocate_aligned_zeros, kernel
from linesim.kernels.threads import run_in_parts

_CLIPPED_MEAN = 0.7971  # the mean of min(|x|, 3) for a standard normal x
_SAMPLE_GAIN = np.vstack([_CLIPPED_MEAN * GAIN, GAIN[ALONG]])
_OFFSET_HISTORY_ROWS = 1024  # more than the height of any window
_MAX_ADDITIVE_TREND = 0.035
"""Beyond this relative change, one offset for all columns ignores too much of their profile."""
_MIN_NOISE_RATIO_CELLS = 80
_RATIO_SCALE = 2**12
_MIN_THREAD_PX = 2**20  # less work takes no longer than waking a thread


class Statistics(NamedTuple):
    """Estimates for each column of cells, from samples that are clipped to suppress defects."""

    offset: Floats
    """The mean deviation from the background level."""
    noise: Floats
    """The standard deviation of each filter, of shape (filters, cells)."""


class FilterBank:
    """Applies the matched filters to one contiguous range of web."""

    def __init__(self, level: Floats, pixel_dtype: DTypeLike, thread_count: int = 1) -> None:
        """`level`, the background of each cell, replaces the scan lines before the first."""
        self._thread_count = thread_count
        self._cell_count = cell_count = len(level)
        tile_count = count_tiles(cell_count)
        band_tiles = -(-(tile_count - 2) // _count_bands(cell_count))
        band_count, self._band_cells = -(-(tile_count - 2) // band_tiles), TILE_CELLS * band_tiles
        self._sum_dtype = np.int16 if pixel_dtype == np.uint8 else np.int32
        bands = _allocate_bands(band_count, band_tiles + 2, pixel_dtype, self._sum_dtype)
        band_starts = self._band_cells * np.arange(band_count) - TILE_CELLS
        cells = band_starts[:, None, None] + np.arange(bands.pairs.shape[2]) // 2
        bands.pairs[:] = np.round(4 * level.take(cells, mode="clip"))
        self._state = FilterState(
            band_tiles=band_tiles,
            bands=bands,
            sample_sums=allocate_aligned_zeros(
                (SIGNED_SUM + 1, TILE_CELLS * tile_count), np.float32
            ),
            # A cache line for each band, which threads must not share.
            illumination=allocate_aligned_zeros((band_count, CACHE_LINE_BYTES // 4), np.float32),
            offsets=np.zeros((band_count, _OFFSET_HISTORY_ROWS), np.float32),
        )
        self._scratch = np.zeros(0, pixel_dtype)
        self._hits = Hits(
            np.zeros((BLOCK_ROWS, TILE_CELLS * tile_count), np.uint8),
            np.zeros((BLOCK_ROWS, tile_count + -tile_count % TILE_FLAG_WIDTH), np.uint8),
        )
        self._sample_count = self._previous_sample_count = 0
        self._previous_sums = np.zeros(5)  # "previous" is as of the last `take_noise_ratio`
        self.row_count = 0
        """The number of cell rows filtered so far."""

    def set_thresholds(
        self, level: Floats, noise: Floats, threshold_sigma: float, span: tuple[int, int]
    ) -> None:
        """Flag responses above `threshold_sigma` × `noise` in the cells of `span`."""
        band_starts = np.arange(0, len(level), self._band_cells)
        band_means = np.add.reduceat(level, band_starts) / np.diff(band_starts, append=len(level))
        self._state.illumination[: len(band_means), BRIGHTNESS] = band_means * FIXED_POINT_SCALE
        self._thresholds = create_thresholds(level, noise, threshold_sigma, span, self._sum_dtype)

    def apply_filters(self, pixels: Pixels, columns: ColumnMap, sample_interval: int = 16) -> Hits:
        """Filter up to `BLOCK_ROWS` whole cell rows, sampling every `sample_interval`-th."""
        band_count, plan = len(self._state.illumination), _get_tile_plan(columns)
        if len(self._scratch) < (scratch_px := plan.scratch_px + 2 * TILE_SCRATCH_PX * band_count):
            self._scratch = allocate_aligned_zeros((scratch_px,), pixels.dtype)
        first_row, self.row_count = self.row_count, self.row_count + len(pixels) // CELL_PX
        rows = view_read_only(pixels).ravel(), pixels.shape[1], plan, self._scratch, first_row
        arguments = *rows, sample_interval, self._thresholds, self._state, self._hits
        thread_count = min(self._thread_count, pixels.size // _MIN_THREAD_PX)
        run_in_parts(
            lambda first, end: filter_bands(first, end, *arguments), band_count, thread_count
        )
        self._sample_count += self.row_count // sample_interval - first_row // sample_interval
        return self._hits

    def get_offsets(self, first_line: int, line_count: int, cell: int) -> Floats:
        """Return the gray levels subtracted from these recent scan lines in the band of `cell`."""
        offsets, band = np.empty(line_count, np.float32), cell // self._band_cells
        _read_offsets(self._state.offsets[band], first_line, self.row_count - 1, offsets)
        return offsets

    def get_row_offsets(self, row: int) -> Floats:
        """Return the gray level subtracted from each cell of a recent cell row, or 0 before any."""
        offsets = self._state.offsets[:, row % _OFFSET_HISTORY_ROWS] / FIXED_POINT_SCALE
        return np.repeat(offsets, self._band_cells)[: self._cell_count]

    def take_illumination_gain(self) -> float:
        """Remove a large illumination trend, and return it as a gain for the caller to apply.

        The gain is 1 while the trend is small.
        """
        illumination = self._state.illumination
        if all(
            abs(band[TREND]) < _MAX_ADDITIVE_TREND * max(band[BRIGHTNESS], 1)
            for band in illumination.tolist()  # several times faster than NumPy on so few values
        ):
            return 1
        trends = self._compute_relative_trends()
        trend = float(np.median(trends[trends != 0]))
        self._state.offsets[:] -= trend * illumination[:, [BRIGHTNESS]]
        illumination[:, [OFFSET, TREND]] -= trend * illumination[:, [BRIGHTNESS]]
        return 1 + trend

    def take_band_imbalance(self, weight: float) -> Floats:
        """Remove `weight` × the differences between the bands' trends, for the caller to add.

        The result is in gray levels per cell. The filters observe only the sum of illumination and
        background, so the two would otherwise drift apart until the step in the background between
        two bands was detected as a defect.
        """
        illumination, trends = self._state.illumination, self._compute_relative_trends()
        imbalance = weight * (trends - trends.mean()) * illumination[:, BRIGHTNESS] * (trends != 0)
        self._state.offsets[:] -= imbalance[:, None]
        illumination[:, [OFFSET, TREND]] -= imbalance[:, None]
        return np.repeat(imbalance / FIXED_POINT_SCALE, self._band_cells)[: self._cell_count]

    def take_noise_ratio(self) -> float:
        """Return the noise in most of the web since the last call, over the configured noise."""
        first, end = self._thresholds.span
        increase = _measure_sum_increase(
            self._state.sample_sums, self._thresholds.clip_limits, first, end, self._previous_sums
        )
        count = self._sample_count - self._previous_sample_count
        self._previous_sample_count = self._sample_count
        return (
            increase * CLIP_SIGMA / _CLIPPED_MEAN / count
            if end - first >= _MIN_NOISE_RATIO_CELLS
            else 1
        )

    def take_statistics(self) -> Statistics:
        """Return and reset the statistics accumulated since the last call."""
        sums = self._state.sample_sums
        view = slice(TILE_CELLS, TILE_CELLS + self._cell_count)
        means = sums[:, view] / (self._sample_count * _SAMPLE_GAIN)
        sums.fill(0)
        self._previous_sums[:] = self._sample_count = self._previous_sample_count = 0
        return Statistics(means[SIGNED_SUM], means[:FILTER_COUNT])

    def _compute_relative_trends(self) -> Floats:
        """Return each band's illumination trend as a fraction of its brightness."""
        illumination = self._state.illumination
        return np.asarray(illumination[:, TREND] / np.maximum(illumination[:, BRIGHTNESS], 1))


def _count_bands(cell_count: int) -> int:
    """Return 1 or an even number, which threads can share equally."""
    count = -(-cell_count // MAX_BAND_CELLS)
    return count + count % 2 if count > 1 else 1


@functools.lru_cache(maxsize=16)
def _get_tile_plan(columns: ColumnMap) -> TilePlan:
    return plan_tiles(columns.frame_columns)


def _allocate_bands(
    band_count: int, tile_count: int, pixel_dtype: DTypeLike, sum_dtype: DTypeLike
) -> Band:
    def allocate_rows(*shape: int, dtype: DTypeLike = sum_dtype) -> Ints:
        return allocate_aligned_zeros((band_count, *shape), dtype)

    flag_count = tile_count + -tile_count % CACHE_LINE_BYTES  # threads share no cache line
    return Band(
        pairs=allocate_rows(PAIR_ROWS, TILE_PAIRS * tile_count),
        column_sums=allocate_rows(TILE_PAIRS * (tile_count + 2)),
        cells=allocate_rows(CELL_ROWS + 1, TILE_CELLS * tile_count),
        gray_ranges=allocate_rows(2, flag_count, dtype=pixel_dtype),
        failures=allocate_rows(flag_count, dtype=np.uint8),
    )


@kernel
def _measure_sum_increase(
    sums: Floats, clip_limits: Floats, first: int, end: int, previous: Floats
) -> float:
    """Return the increase of the `FINE` sums since `previous`, which is updated, in clip limits.

    The result is the median over the fifths of the cells `first:end`.
    """
    fifth, increases = (end - first) // 5, np.zeros(5)
    for part in range(5):
        start, integer_total = first + part * fifth, np.int64(0)  # a float sum would not vectorize
        values, limits = sums[FINE, start:], clip_limits[FINE, start:]
        for x in range(fifth):
            integer_total += np.int32(np.float32(_RATIO_SCALE) * values[x] / limits[x])
        total = integer_total / (_RATIO_SCALE * fifth)
        increases[part], previous[part] = total - previous[part], total
    a, b, c, d, e = increases
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return float(max(min(low, high), min(max(low, high), e)))


@kernel
def _read_offsets(ring: Floats, first_line: int, last_row: int, out: Floats) -> None:
    """Convert `ring` to gray levels per scan line. Scan lines after `last_row` repeat its value."""
    for y in range(len(out)):
        out[y] = (
            ring[min((first_line + y) // CELL_PX, last_row) % _OFFSET_HISTORY_ROWS]
            / FIXED_POINT_SCALE
        )
