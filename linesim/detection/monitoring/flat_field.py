"""Flattens a column profile that is too steep or uneven for a smooth background.

The profile is the illumination, the sensor's fixed pattern and any streak that was present while it
was learned. A streak has sharp sides and is rare, so it is left out, and stays visible.
"""

from typing import NamedTuple

import cv2
import numpy as np

from linesim.detection.medians import MAD_TO_SIGMA, compute_median, compute_running_median
from linesim.detection.monitoring.profiles import Profiles, find_runs
from linesim.detection.monitoring.segments import WIDE_PX
from linesim.domain.records import Floats

_SIDE_RADIUS_PX = 3  # a streak's side is measured between the columns at this distance
_SLOPE_WINDOW_PX = 33
_MIN_SIDE_CONTRAST = 0.02
_SIDE_SIGMA = 6
_MAX_STREAK_FRACTION = 0.3  # of the columns; more streaks are a pattern
_BIN_PX, _BROAD_WINDOW_BINS, _SLOPE_BINS = 12, 41, 5
# A profile is uneven if it exceeds one of these, in relative gray level:
_MAX_PATTERN = 0.012  # the scatter of single columns
_MAX_SLOPE = 0.0015  # per column, on the broad scale
_MAX_BUMP, _MAX_DIP = 0.35, 0.7  # an isolated dip is more likely a streak
_MAX_WAVE, _MAX_WAVE_FRACTION = 0.03, 0.15  # the deviation of that fraction of the columns
_MIN_TRANSIENT_CONTRAST = 0.1
_STRIPE_SIGMAS_PX = 1, 4  # the band of widths that is neither fixed pattern nor illumination
_STRONG_STRIPE_CONTRAST, _STRIPED_MIN_CONTRAST = 0.03, 0.3  # as on a worn rail head
_NOISE_WINDOW_PX = 9
_MAX_NOISE_RATIO = 1.2
_MIN_NOISE_SCALE = 0.5


class FlatField(NamedTuple):
    """Maps a pixel to `target` + (pixel - `levels`) × `scales`, by column."""

    target: float
    levels: Floats
    scales: Floats
    min_contrast: float
    """Stripes shift and fade along the web, which leaves variations of up to this contrast."""

    def extend(self, measured: Floats, left: int, right: int, neighbor: int) -> FlatField:
        """Return a copy with `measured` levels in `left:right`, and the noise of `neighbor`."""
        levels, scales = self.levels.copy(), self.scales.copy()
        levels[left:right] = np.maximum(measured[left:right], 1)
        scales[left:right] = scales[neighbor] * levels[neighbor] / levels[left:right]
        return self._replace(levels=levels, scales=scales)


def learn_flat_field(profiles: Profiles, left: int, right: int, is_web: bool) -> FlatField | None:
    """Return the flat field for the columns `left:right`, or None if they do not need one."""
    if right - left < 2 * _BIN_PX:
        return None
    log_level = np.log(np.maximum(profiles.level[left:right], 1))
    relative_noise = compute_median(profiles.noise[left:right:8]) / np.exp(log_level.mean())
    if not _is_uneven(log_level, float(relative_noise)):
        return None
    if is_web and not _is_uneven(log_level := _remove_streaks(log_level), float(relative_noise)):
        return None
    levels = np.maximum(profiles.level, 1)
    levels[left:right] = np.exp(log_level)
    target = float(compute_median(levels[left:right]))
    # Where a dark column has more noise for its level, its contrast is amplified less.
    noise = cv2.blur(profiles.noise[None], (_NOISE_WINDOW_PX, 1))[0] * target / levels + 0.5
    max_noise = _MAX_NOISE_RATIO * compute_median(noise[left:right])
    scales = target / levels * np.clip(max_noise / noise, _MIN_NOISE_SCALE, 1)
    fine, coarse = (cv2.GaussianBlur(log_level[None], (0, 0), sigma) for sigma in _STRIPE_SIGMAS_PX)
    stripe_ratio = min(float(compute_median(np.abs(fine - coarse)[0])) / _STRONG_STRIPE_CONTRAST, 1)
    min_contrast = _STRIPED_MIN_CONTRAST * stripe_ratio**2
    scales = np.minimum(scales, 1 / max(stripe_ratio**2, 0.1))  # or dark stripes would exceed that
    return FlatField(target, levels, scales.astype(np.float32), min_contrast)


def remove_transients(level: Floats, later_level: Floats) -> Floats:
    """Return `level` without the large defects that are gone in `later_level`, a later profile."""
    first, later = np.log(np.maximum([level, later_level], 1), dtype=np.float32)
    later += compute_median(first - later)
    broad = _smooth_profile(later)[1].take(np.arange(len(first)) // _BIN_PX, mode="clip")
    changes = np.abs(first - later) * (np.abs(later - broad) < 2 * _MAX_WAVE)
    changes *= np.abs(later - (median := compute_median(first))) < np.abs(first - median)
    for start, end in find_runs(changes > _MAX_WAVE):
        if changes[start:end].max() > _MIN_TRANSIENT_CONTRAST:
            first[start:end] = later[start:end]
    return np.asarray(np.exp(first))


def _remove_streaks(log_level: Floats) -> Floats:
    """Return `log_level` with a straight line between each pair of sharp, opposite steps."""
    padded = np.pad(log_level, _SIDE_RADIUS_PX, "edge")
    steps = padded[2 * _SIDE_RADIUS_PX :] - padded[: -2 * _SIDE_RADIUS_PX]
    steps -= compute_running_median(steps, _SLOPE_WINDOW_PX, cv2.BORDER_REFLECT)
    sigma = MAD_TO_SIGMA * compute_median(np.abs(steps[:: len(steps) // 512 + 1]))
    limit = max(_SIDE_SIGMA * float(sigma), _MIN_SIDE_CONTRAST)
    sides = sorted(find_runs(steps > limit) + find_runs(steps < -limit))
    heights = [float(steps[start:end].sum()) for start, end in sides]
    bridged, streak_px, reach = log_level.copy(), 0, 0
    for index, (start, _) in enumerate(sides):
        for (_, end), height in zip(sides[index + 1 :], heights[index + 1 :], strict=True):
            if start < reach or end - start >= WIDE_PX + 4 * _SIDE_RADIUS_PX:
                break
            if abs(heights[index] + height) < 0.4 * abs(height):
                left, reach = max(start - 1, 0), min(end, len(log_level) - 1)
                bridged[left : reach + 1] = np.linspace(
                    log_level[left], log_level[reach], reach + 1 - left
                )
                streak_px += reach - left
    return bridged if streak_px < _MAX_STREAK_FRACTION * len(log_level) else log_level


def _is_uneven(log_level: Floats, relative_noise: float) -> bool:
    pattern = MAD_TO_SIGMA * compute_median(np.abs(np.diff(log_level[:2048]))) / np.sqrt(2)
    bins, broad = _smooth_profile(log_level)
    deviations = np.abs(bins - broad)
    lag = min(_SLOPE_BINS, len(broad) - 1)
    slopes = np.abs(broad[lag:] - broad[:-lag]) / (lag * _BIN_PX)
    return bool(
        pattern > max(_MAX_PATTERN, 0.5 * relative_noise)
        or slopes.max() > _MAX_SLOPE
        or (bins - broad).max() > _MAX_BUMP
        or (broad - bins).max() > _MAX_DIP
        or np.mean(deviations > _MAX_WAVE) > _MAX_WAVE_FRACTION
    )


def _smooth_profile(log_level: Floats) -> tuple[Floats, Floats]:
    """Return the mean of each bin of columns, and the broad running median of those."""
    bins = log_level[: len(log_level) // _BIN_PX * _BIN_PX].reshape(-1, _BIN_PX).mean(axis=1)
    return bins, compute_running_median(bins, _BROAD_WINDOW_BINS, cv2.BORDER_REPLICATE)
