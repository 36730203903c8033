"""Converts RGB images to the gray levels that the stages process."""

import logging
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from linesim.domain.records import Floats, Pixels

if TYPE_CHECKING:
    from linesim.config.camera import Channel

log = logging.getLogger(__name__)

_CHANNEL_INDICES = {"red": 0, "green": 1, "blue": 2}
_BLOCK_PX = 2**18
_MIN_COLOR_FRACTION = 0.03  # of the brightest level; less is rounding or a compression artifact
_REFERENCE_ROW_COUNT = 256
_REFERENCE_WINDOW_PX = 129  # a streak of up to half this width does not affect the reference
_NOISE_FACTOR = 6  # times the median color deviation
_COLOR_GAIN = 0.5  # gray levels of contrast per level of color deviation

_warning_logged = threading.Event()


def convert_to_gray(pixels: Pixels, channel: Channel = "luminance") -> Pixels:
    """Return gray `pixels` unchanged, and `channel` of RGB `pixels`, whose rows are scan lines."""
    if pixels.ndim == 2:
        return pixels
    if channel in _CHANNEL_INDICES:
        return np.ascontiguousarray(pixels[..., _CHANNEL_INDICES[channel]])
    luminance: Pixels = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), pixels.dtype)
    if channel == "auto" and has_color(pixels):
        _darken_color_deviations(pixels, luminance)
    return luminance


def has_color(pixels: Pixels) -> bool:
    """Whether the channels differ significantly anywhere, unlike those of gray stored as RGB."""
    if pixels.ndim == 2:
        return False
    max_difference = 0.0
    for rows in _iter_row_blocks(pixels):
        red, green, blue = cv2.split(pixels[rows])
        differences = (cv2.norm(green, other, cv2.NORM_INF) for other in (red, blue))
        max_difference = max(max_difference, *differences)
    return bool(max_difference and max_difference > _MIN_COLOR_FRACTION * pixels.max())


def warn_of_color(path: Path, pixels: Pixels, channel: Channel) -> None:
    """Warn once per process that the default conversion discards the color in a file."""
    if channel == "auto" and not _warning_logged.is_set() and has_color(pixels):
        _warning_logged.set()
        log.warning(
            "%s has color, which is converted to gray, so a faint difference in color is lost; "
            "set source.channel to red, green, blue or luminance to select the conversion",
            path,
        )


def _iter_row_blocks(pixels: Pixels) -> Iterator[slice]:
    row_count = _BLOCK_PX // pixels.shape[1] + 1
    return (slice(row, row + row_count) for row in range(0, len(pixels), row_count))


def _darken_color_deviations(pixels: Pixels, luminance: Pixels) -> None:
    """Darken the pixels of `luminance` that differ from the web in color but not in brightness.

    All other pixels keep their luminance, so other defects look as they do to a gray camera. The
    web's color is estimated per column, because lanes and margins differ in color.
    """
    rows = _select_reference_rows(luminance)
    level = _estimate_column_profile(luminance[rows]).clip(min=1)
    ratios = [_estimate_column_profile(pixels[rows, :, index]) / level for index in range(3)]
    noise = _estimate_column_profile(_measure_deviation(pixels[rows], luminance[rows], ratios))
    threshold = _NOISE_FACTOR * noise + _MIN_COLOR_FRACTION * level
    lit_columns = np.flatnonzero(level >= level.max() / 2)
    lit_columns = lit_columns[:: len(lit_columns) // 256 + 1]
    for block in _iter_row_blocks(pixels):
        gray = luminance[block]
        contrast = _COLOR_GAIN * (_measure_deviation(pixels[block], gray, ratios) - threshold)
        if contrast.max() > 0:
            lamp_gain = np.median(gray[:, lit_columns] / level[lit_columns], axis=1, keepdims=True)
            background = lamp_gain * level
            is_hidden = np.abs(gray - background) < contrast
            gray[is_hidden] = np.maximum(background - contrast, background / 2)[is_hidden].round()


def _select_reference_rows(luminance: Pixels) -> Pixels:
    """Return evenly spaced row indices, without rows that are too dark to show the web's color."""
    row_means = luminance[:, :: luminance.shape[1] // 64 + 1].mean(axis=1)
    rows = np.flatnonzero(row_means >= np.quantile(row_means, 0.9) / 2)
    return rows[:: len(rows) // _REFERENCE_ROW_COUNT + 1].astype(np.uintp)


def _estimate_column_profile(values: Pixels | Floats) -> Floats:
    """Return each column's median, filtered across columns in a way that preserves edges."""
    from scipy.ndimage import median_filter  # a slow import, which only color files need

    medians = np.median(values, axis=0).astype(np.float32)
    return median_filter(medians, _REFERENCE_WINDOW_PX, mode="mirror")


def _measure_deviation(pixels: Pixels, luminance: Pixels, ratios: list[Floats]) -> Floats:
    """Return the largest difference of a channel from the web's color at the pixel's luminance."""
    gray = luminance.astype(np.float32)
    deviation = np.zeros_like(gray)
    for index, ratio in enumerate(ratios):
        np.maximum(deviation, np.abs(pixels[..., index] - gray * ratio), out=deviation)
    return deviation
