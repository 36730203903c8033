"""Measures each column of a block of scan lines, and finds the steps between columns."""

from typing import NamedTuple

import cv2
import numpy as np

from linesim.detection.medians import compute_column_medians, compute_median, compute_running_median
from linesim.detection.monitoring.chunks import GROUP_LINES
from linesim.domain.records import Floats, Pixels
from linesim.kernels.jit import unmanaged_kernel

_STEP_RADIUS_BINS = 4
_TEXTURE_LAG_PX = 8
_MEAN_TO_SIGMA = 0.627  # for the mean magnitude of a double difference of normal values


class Profiles(NamedTuple):
    """One value for each column, in gray levels."""

    level: Floats
    noise: Floats
    """The standard deviation of a pixel against its neighbors."""
    texture: Floats
    """The same for the means of groups of scan lines, scaled to equal `noise` if that is white."""
    grain: Floats
    """The mean difference between adjacent columns, which includes a pattern along the web."""


def measure_profiles(block: Pixels) -> Profiles:
    """Return profiles that neither flicker nor a defect in a minority of the scan lines affects."""
    group_count = max(len(block) // GROUP_LINES, 1)
    means = np.zeros((group_count, block.shape[1]), np.float32)
    noise, texture, grain = np.zeros((3, block.shape[1]), np.float32)
    _measure_groups(np.require(block, requirements=["C", "W"]), means, noise, texture, grain)
    sparse = means[:, :: block.shape[1] // 64 + 1] + 1
    gains = compute_median(sparse / compute_median(sparse.T))
    level = compute_column_medians(means / gains[:, None])
    # A margin at full scale does not follow the gains.
    lowest, highest = means.min(axis=0), means.max(axis=0)
    texture = texture if group_count > 1 else noise
    return Profiles(np.clip(level, lowest, highest), noise, texture, grain)


@unmanaged_kernel
def _measure_groups(
    block: Pixels, means: Floats, noise: Floats, texture: Floats, grain: Floats
) -> None:
    """Differences along and then across the web remove the column profile and flicker."""
    line_count = min(len(block), GROUP_LINES)
    for group in range(len(means)):
        mean, top = means[group], group * line_count
        for row in range(top, top + line_count):
            line = block[row]
            for x in range(len(mean)):
                mean[x] += np.float32(line[x]) * np.float32(1 / line_count)
        line, right, weight = block[top], block[top, 1:], np.float32(1 / len(means))
        for x in range(len(right)):
            grain[x] += weight * abs(np.float32(line[x]) - np.float32(right[x]))
        if line_count > 1:
            _add_differences(block[top], block[top + 1], 1, 1 / len(means), noise)
        if group:
            scale = np.sqrt(line_count) / (len(means) - 1)
            _add_differences(means[group - 1], mean, _TEXTURE_LAG_PX, scale, texture)


@unmanaged_kernel
def _add_differences(upper: Floats, lower: Floats, lag: int, weight: float, out: Floats) -> None:
    scale = np.float32(_MEAN_TO_SIGMA * weight)
    upper_right, lower_right = upper[lag:], lower[lag:]
    for x in range(len(upper_right)):
        left = np.float32(upper[x]) - np.float32(lower[x])
        out[x] += scale * abs(left - np.float32(upper_right[x]) + np.float32(lower_right[x]))


def find_steps(profile: Floats, radius_px: int, min_step: float) -> list[int]:
    """Return the columns at which `profile` changes by `min_step` within `radius_px` on each side.

    A slope is not a step: on at least one side, the profile must level off.
    """
    bin_px, radius = radius_px // _STEP_RADIUS_BINS, _STEP_RADIUS_BINS
    bins = (
        profile[None]
        if bin_px == 1
        else cv2.blur(profile[None], (bin_px, 1))[:, bin_px // 2 :: bin_px]
    )
    smooth = compute_running_median(np.asarray(bins), 2 * radius + 1, cv2.BORDER_REPLICATE)
    padded = cv2.copyMakeBorder(smooth, 0, 0, 3 * radius, 3 * radius, cv2.BORDER_REPLICATE)[0]
    changes = np.abs(padded[2 * radius :] - padded[: -2 * radius])
    before, change, after = (
        changes[start : start + smooth.size] for start in range(0, 6 * radius, 2 * radius)
    )
    is_step = change > np.maximum(min_step, 4 * np.minimum(before, after))
    is_step &= change > 1.5 * np.maximum(before, after)
    columns = []
    for left, right in find_runs(is_step):
        values = smooth[0, (first := max(left - radius, 0)) : right + radius]
        is_first_level = np.abs(values - values[0]) < np.abs(values - values[-1])
        columns.append(bin_px * (first + int(np.count_nonzero(is_first_level))))
    return columns


def find_runs(flags: np.ndarray) -> list[list[int]]:
    """Return the start and end of each run of true values.

    >>> find_runs(np.array([True, False, True, True]))
    [[0, 1], [2, 4]]
    """
    padded = np.zeros(len(flags) + 2, bool)
    padded[1:-1] = flags
    runs: list[list[int]] = np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2).tolist()
    return runs
