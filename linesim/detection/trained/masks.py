"""Outlines a defect at the resolution of the pixels, although the network sees only cells."""

import math

import cv2
import numpy as np

from linesim.detection.blobs import Blob
from linesim.detection.frame_history import view_read_only
from linesim.domain.records import Box, Floats, Mask, Pixels
from linesim.kernels.jit import unmanaged_kernel

_MAX_REFINED_PX = 128**2
_MIN_CONTRAST_SIGMA = 8
_OUTLINE_CONTRAST = 0.4  # of the highest contrast
_MIN_OUTLINE_SIGMA = 4
_MIN_SPREAD = 0.5  # gray levels


def upsample_region(logits: Floats, box: Box, visible: Box, floor: float) -> Blob:
    """Return the pixels of `visible` at which `logits`, which cover `box`, exceed `floor`."""
    mask: Mask = cv2.resize(logits, (box.width, box.height))[visible.to_slices(box)] > floor
    return Blob.from_mask(mask, visible)


def refine_blob(blob: Blob, pixels: Pixels, window: Box) -> Blob:
    """Return the part of a small `blob` that is clearly lighter or darker than the web around it.

    If there is none, as in a defect of the texture, return `blob`. `pixels` cover `window`.
    """
    if blob.box.area > _MAX_REFINED_PX:
        return blob
    rows, columns = blob.box.to_slices(window)
    level, threshold = _compute_outline(
        view_read_only(pixels), blob.mask.copy(), rows.start, columns.start
    )
    if not threshold:
        return blob
    is_defect = np.abs(pixels[rows, columns] - np.float32(level)) > threshold
    return Blob.from_mask(is_defect & blob.mask, blob.box)


@unmanaged_kernel
def _compute_outline(pixels: Pixels, mask: Mask, top: int, left: int) -> tuple[float, float]:
    """Return the level outside `mask`, and the contrast of the outline in it, or 0 for none."""
    total = square_sum = 0
    for y in range(pixels.shape[0]):
        for x in range(pixels.shape[1]):
            value = int(np.int64(pixels[y, x]))
            total, square_sum = total + value, square_sum + value * value
    count, low, high = pixels.size, 2**16, 0
    for y in range(mask.shape[0]):
        line = pixels[top + y, left:]
        for x in range(mask.shape[1]):
            if mask[y, x]:
                value = int(np.int64(line[x]))
                total, square_sum, count = total - value, square_sum - value * value, count - 1
                low, high = min(low, value), max(high, value)
    if not count:
        return 0.0, 0.0
    level = total / count
    spread = max(math.sqrt(max(square_sum / count - level * level, 0.0)), _MIN_SPREAD)
    peak = max(high - level, level - low)
    if peak < _MIN_CONTRAST_SIGMA * spread:
        return level, 0.0
    return level, max(_OUTLINE_CONTRAST * peak, _MIN_OUTLINE_SIGMA * spread)
