"""Splits the view into *segments*: ranges of columns with no step in gray level or grain."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linesim.detection.medians import compute_median
from linesim.detection.monitoring.chunks import SATURATION_RATIO
from linesim.detection.monitoring.profiles import Profiles, find_runs, find_steps
from linesim.domain.records import GapCause, Mask

MIN_LANE_PX = 48
"""Only a strip at the side of a sheet can be a narrower lane, down to `MIN_STRIP_PX`."""
MIN_STRIP_PX = 24
WIDE_PX = 256
"""A narrower band with the same web on both sides is a streak, and a narrower view is a crop."""
DARK_RATIO = 0.08
"""Of the web's highest gray level so far, or of full scale if the web shows no texture."""
DARK_GAIN = 0.2
"""Of the same level, if the web shows no texture or has dimmed at once."""
MIN_LEVEL = 8
"""In gray levels. Below it, quantization and read noise hide defects."""
_MIN_BLANK_PX = 16
_SHARP_STEP, _BLURRED_STEP, _GRAIN_STEP = (4, 0.08), (16, 0.3), (16, 0.8)
"""The radius in px, and the least logarithmic height."""
_END_PX = 24  # a segment's level at each end is measured over this many columns
_ROUGHNESS_END_PX = 128
_MIN_TEXTURE_RATIO = 1.5  # to the noise


class Segment(NamedTuple):
    left: int
    right: int
    level: float
    end_levels: tuple[float, float]
    end_roughness: tuple[list[float], list[float]]
    """`texture` and `grain` at each end. A lens makes them vary across the view."""
    noise: float
    texture: float
    grain: float
    fault: GapCause | None
    """Why it cannot be inspected, if it is web."""
    is_continuation: bool
    """Whether it begins with a blurred step, which may be a slope of the illumination."""
    is_dead_camera: bool
    """Whether it is black and ends at a seam between two cameras, as a margin would not."""

    @property
    def width(self) -> int:
        return self.right - self.left


def split_view(
    profiles: Profiles, is_frozen: Mask, full_scale: int, peak_level: float, seams: Sequence[int]
) -> list[Segment]:
    """Return segments that cover the view. `is_frozen` has a value for each column.

    `peak_level` is the highest level that the web has had, and `seams` are between the cameras.
    """
    level, width = profiles.level, len(profiles.level)
    dark_level = max(MIN_LEVEL, DARK_RATIO * peak_level)
    columns: dict[int, bool] = {0: False, width: False}  # whether each boundary is blurred

    def add_boundaries(candidates: list[int], min_distance_px: int, is_blurred: bool) -> None:
        for column in candidates:
            if all(abs(column - other) >= min_distance_px for other in columns):
                columns[column] = is_blurred

    if width >= WIDE_PX:
        log_level = np.log(level + (0.05 * level.mean() + 1))
        log_grain = np.log(profiles.grain + (0.2 * profiles.grain.mean() + 0.004 * level + 0.3))
        add_boundaries(find_steps(log_level, *_SHARP_STEP), 2, is_blurred=False)
        add_boundaries(find_steps(log_level, *_BLURRED_STEP), 32, is_blurred=True)
        add_boundaries(find_steps(log_grain, *_GRAIN_STEP), 32, is_blurred=False)
    for is_blank in (level > SATURATION_RATIO * full_scale, level < dark_level, is_frozen):
        for run in find_runs(is_blank):
            if run[1] - run[0] >= (_MIN_BLANK_PX if width >= WIDE_PX else MIN_LANE_PX):
                add_boundaries(run, _MIN_BLANK_PX, is_blurred=True)

    segments, stacked = [], np.stack([*profiles, is_frozen])
    for left, right in itertools.pairwise(sorted(columns)):
        part = stacked[:, left : right : (right - left) // 128 + 1]
        median, noise, texture, grain, frozen = compute_median(part).tolist()
        ends = np.stack([level[left:right][:_END_PX], level[left:right][-_END_PX:]])
        fault = None
        if part[0].min() > SATURATION_RATIO * full_scale or (
            median > SATURATION_RATIO * full_scale and width >= WIDE_PX
        ):
            fault = GapCause.SATURATED
        elif median == 0:
            fault = GapCause.NO_SIGNAL
        elif frozen:
            fault = GapCause.FROZEN
        elif median < dark_level or (
            median < max(DARK_RATIO * full_scale, DARK_GAIN * peak_level)
            and texture <= _MIN_TEXTURE_RATIO * noise
        ):
            fault = GapCause.DARK
        first, last = compute_median(ends).tolist()
        roughness = stacked[2:4, left:right]
        end_roughness = (
            compute_median(roughness[:, :_ROUGHNESS_END_PX]).tolist(),
            compute_median(roughness[:, -_ROUGHNESS_END_PX:]).tolist(),
        )
        is_dead_camera = fault is GapCause.NO_SIGNAL and any(
            abs(x - seam) <= 2 for x in (left, right) for seam in seams
        )
        segments.append(
            Segment(
                left,
                right,
                median,
                (first, last),
                end_roughness,
                noise,
                texture,
                grain,
                fault,
                columns[left],
                is_dead_camera,
            )
        )
    return segments
