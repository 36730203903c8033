"""The model of defect-free web: the gray level and each filter's noise, per column of cells."""

import cv2
import numpy as np
from numpy.typing import DTypeLike

from linesim.config.inspection import DetectorSettings
from linesim.detection.columns import ColumnMap
from linesim.detection.matched_filter.filter_bank import FilterBank, Statistics
from linesim.detection.matched_filter.filters import ALONG, FILTER_COUNT
from linesim.detection.matched_filter.spans import Span, intersect_spans
from linesim.detection.matched_filter.tiles import CELL_PX
from linesim.detection.medians import (
    MAD_TO_SIGMA,
    compute_column_medians,
    compute_median,
    compute_running_median,
)
from linesim.domain.records import Floats, Mask, Pixels
from linesim.kernels.threads import resolve_thread_count

_BIN_CELLS = 8  # profiles across the web are averaged in bins of this width before smoothing
_LEVEL_WINDOW_BINS, _NOISE_WINDOW_BINS = 15, 9
_PERSISTENT_STREAK_SIGMA = 2.4  # samples are clipped at 3
_BROAD_STREAK_CONTRAST = 0.1
_NARROW_WINDOW_CELLS = 21
_NARROW_STREAK_SIGMA = 5.0
_NARROW_STREAK_CONTRAST = 0.02
_QUANTIZATION_NOISE = np.array([0.5] + [0.25] * (FILTER_COUNT - 1), np.float32)[:, None]
"""Each filter's noise floor in quantization steps, which applies even to a noise-free image."""
_CONTRAST_FACTOR = np.array([4, 2] + [1] * (FILTER_COUNT - 2), np.float32)[:, None]
"""The finest filters need more contrast, or compression artifacts would be detected as specks."""
_MAX_NOISE_RATIO = 2.5  # to the web's median noise; a higher estimate is caused by a defect
_NOISE_STEP_RATIO = 1.12  # a larger rise in noise across the web is applied without averaging
_GROUP_LINES = 16  # consecutive scan lines that are averaged together
_INITIAL_NOISE_LINES = 96
_MAX_PADDING_ERROR = 0.02  # a smaller one is within the error of a measured level


def select_stable_lines(block: Pixels) -> Pixels:
    """Return `block` without the groups of scan lines whose mean is an outlier.

    If there is no such group, the result is `block` itself.
    """
    if (group_count := len(block) // _GROUP_LINES) < 4:
        return block
    groups = block[: group_count * _GROUP_LINES].reshape(group_count, _GROUP_LINES, -1)
    levels = groups[:, :, :: block.shape[1] // 256 + 1].mean(axis=(1, 2))
    median = np.sort(levels)[group_count // 2]
    is_stable = np.abs(levels - median) <= 5 * np.median(np.abs(np.diff(levels))) + 0.02 * median
    return block if is_stable.all() else groups[is_stable].reshape(-1, block.shape[1])


class Background:
    """Estimated from a first `block` of scan lines, then updated from the filters' statistics.

    Columns outside `span` repeat the nearest inspected column, in case the web drifts there.
    """

    def __init__(
        self,
        block: Pixels,
        span: Span,
        gray_step: int,
        max_noise: float,
        settings: DetectorSettings,
    ) -> None:
        self._settings, self._thread_count = settings, resolve_thread_count(settings.threads)
        self._width = block.shape[1]
        self._gray_step = gray_step
        self.span = span
        """The first and end inspected cell."""
        self._sampled_span = span  # the cells that were inspected throughout since the last update
        self.level = self._remove_streaks(_estimate_level(block))
        self.noise: Floats = np.full((FILTER_COUNT, len(self.level)), 2**16, np.float32)

        # Each pass clips defects more tightly, at three times the previous pass's noise estimate.
        filters = FilterBank(self.level, block.dtype, self._thread_count)

        def measure_statistics(pixels: Pixels) -> Statistics:
            filters.set_thresholds(self.level, self.noise, np.inf, self.span)
            filters.apply_filters(pixels, ColumnMap.from_layout(self._width), sample_interval=1)
            return filters.take_statistics()

        initial = measure_statistics(block[:_INITIAL_NOISE_LINES]).noise[:, slice(*self.span)]
        self.noise[:] = 1.5 * _estimate_median_noise(initial) + self._gray_step
        offset, noise = measure_statistics(block)
        self.noise = self._smooth_noise(noise)
        # Correct single columns and the mean only. An offset of intermediate width may be a defect.
        detail = offset - compute_running_median(offset, _NARROW_WINDOW_CELLS, cv2.BORDER_REFLECT)
        self.level = self._remove_streaks(self.level + detail + offset.mean())
        self.noise = self._smooth_noise(np.minimum(measure_statistics(block).noise, max_noise))

    def create_filter_bank(self, pixel_dtype: DTypeLike) -> FilterBank:
        filters = FilterBank(self.level, pixel_dtype, self._thread_count)
        self._configure_filters(filters)
        return filters

    def apply_global_change(self, filters: FilterBank) -> None:
        """Between updates, apply a web-wide change in level or noise, as at a grade change."""
        gain, noise_ratio = filters.take_illumination_gain(), filters.take_noise_ratio()
        if gain != 1 or noise_ratio > _NOISE_STEP_RATIO:
            self.level = self.level * gain
            self.noise = self.noise * (noise_ratio if noise_ratio > _NOISE_STEP_RATIO else gain)
            self._configure_filters(filters)

    def change_span(self, filters: FilterBank, span: Span, level: Floats) -> None:
        """Inspect `span` from now on. `level` is the measured background of its cells."""
        cells = np.arange(*span)
        is_new = (cells < self.span[0]) | (cells >= self.span[1])
        is_new &= np.abs(level - self.level[cells]) > _MAX_PADDING_ERROR * level
        self.span, self._sampled_span = span, intersect_spans([span, self._sampled_span])
        if is_new.any():
            self.level = self._pad_to_view(np.where(is_new, level, self.level[cells]))
        self._configure_filters(filters)

    def update_model(self, filters: FilterBank, weight: float, was_filled: Mask) -> None:
        """Blend in the statistics of `filters` by `weight`.

        `was_filled` is true for each cell in which a fault was replaced by noiseless background.
        """
        offset, noise = filters.take_statistics()
        for cells in (slice(self._sampled_span[0]), slice(self._sampled_span[1], None)):
            offset[cells], noise[:, cells] = 0, self.noise[:, cells]
        if was_filled.any():
            noise = np.maximum(noise, was_filled * self.noise)
        self._sampled_span = self.span
        self.level = self.level + filters.take_band_imbalance(weight)
        self.level = self._remove_streaks(self._compute_updated_level(offset, weight))
        noise = self._smooth_noise(noise)
        # Without the cap, a large overestimate of the noise would hide defects until it decayed.
        self.noise = np.minimum(self.noise + weight * (noise - self.noise), 1.5 * noise)
        self._configure_filters(filters)

    def _configure_filters(self, filters: FilterBank) -> None:
        filters.set_thresholds(self.level, self.noise, self._settings.threshold_sigma, self.span)

    def _smooth_noise(self, noise: Floats) -> Floats:
        """Return `noise` smoothed across the web, capped, and raised to the noise floor."""
        noise = _smooth_profiles(
            noise[:, slice(*self.span)], _NOISE_WINDOW_BINS, cv2.BORDER_REFLECT
        )
        noise = np.minimum(noise, _MAX_NOISE_RATIO * _estimate_median_noise(noise))
        contrast_floor = self._settings.min_contrast / self._settings.threshold_sigma * self.level
        floor = np.maximum(self._gray_step * _QUANTIZATION_NOISE, _CONTRAST_FACTOR * contrast_floor)
        return np.maximum(self._pad_to_view(noise), floor)

    def _compute_updated_level(self, offset: Floats, weight: float) -> Floats:
        """Return the level plus all of the smooth part of `offset` and `weight` times the rest.

        A column with a persistent offset from its neighbors is a streak, and gets their level.
        """
        span = slice(*self.span)
        smooth_offset, smooth_level = _smooth_profiles(
            np.stack([offset[span], self.level[span]]), _LEVEL_WINDOW_BINS, cv2.BORDER_REPLICATE
        )
        detail = offset[span] - smooth_offset
        is_streak = np.abs(detail) > _PERSISTENT_STREAK_SIGMA * self.noise[ALONG, span]
        return self._pad_to_view(
            smooth_offset + np.where(is_streak, smooth_level, self.level[span] + weight * detail)
        )

    def _remove_streaks(self, level: Floats) -> Floats:
        """Return `level` with the lamp's profile and the sensor's fixed pattern, but no outliers.

        A narrow streak need only exceed the fixed pattern. A broad one must have a high contrast,
        because it resembles the vignetting at the seam of two cameras.
        """
        level = level[slice(*self.span)]
        broad = _smooth_profiles(level[None], _LEVEL_WINDOW_BINS, cv2.BORDER_REPLICATE)[0]
        level = np.where(np.abs(level - broad) > _BROAD_STREAK_CONTRAST * broad, broad, level)
        narrow = compute_running_median(level, _NARROW_WINDOW_CELLS, cv2.BORDER_REPLICATE)
        deviation = np.abs(level - narrow)
        sigma = MAD_TO_SIGMA * compute_median(deviation[:: len(deviation) // 1024 + 1])
        limit = np.maximum(_NARROW_STREAK_SIGMA * sigma, _NARROW_STREAK_CONTRAST * narrow)
        return self._pad_to_view(np.where(deviation > limit, narrow, level))

    def _pad_to_view(self, profiles: Floats) -> Floats:
        """Extend `profiles`, which cover `span`, to the whole view by repeating their ends."""
        left = profiles[..., :1].repeat(self.span[0], -1)
        right = profiles[..., -1:].repeat(self._width // CELL_PX - self.span[1], -1)
        return np.concatenate([left, profiles, right], axis=-1)


def _estimate_level(block: Pixels) -> Floats:
    """Return, for each column of cells, the median over groups of scan lines of their mean."""
    cell_count = block.shape[1] // CELL_PX
    reduced = block[:, : cell_count * CELL_PX]
    for factor in (2, 4):  # halving is several times faster than any other ratio
        size = cell_count * CELL_PX // factor, len(block) // factor
        reduced = np.asarray(cv2.resize(reduced, size, interpolation=cv2.INTER_AREA))
    size = cell_count, max(len(block) // _GROUP_LINES, 1)
    groups = cv2.resize(reduced.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    return compute_column_medians(np.asarray(groups))


def estimate_gray_step(block: Pixels) -> int:
    """Return the quantization step, which exceeds 1 for pixels scaled up from fewer bits."""
    if block.dtype == np.uint8:
        return 1
    divisor = np.gcd.reduce(block[-1, :: block.shape[1] // 256 + 1])
    return next(step for step in (257, 256, 64, 16, 4, 1) if divisor % step == 0)


def _estimate_median_noise(noise: Floats) -> Floats:
    """Return each filter's median over at most 64 columns of `noise`, with shape (filters, 1)."""
    return compute_median(noise[:, :: noise.shape[1] // 64 + 1])[:, None]


def _smooth_profiles(profiles: Floats, window_bins: int, border_type: int) -> Floats:
    """Apply a running median across the web, which preserves slopes and steps but not defects."""
    row_count, cell_count = profiles.shape
    size = max(cell_count // _BIN_CELLS, 1), row_count
    means = cv2.resize(profiles, size, interpolation=cv2.INTER_AREA)
    medians = compute_running_median(np.asarray(means), window_bins, border_type)
    return np.asarray(cv2.resize(cv2.blur(medians, (3, 1)), (cell_count, row_count)), np.float32)
