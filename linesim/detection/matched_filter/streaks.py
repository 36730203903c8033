"""Separates a streak, which may have irregular sides, from the defects that lie on it."""

from collections.abc import Iterator, Sequence
from itertools import compress

import cv2
import numpy as np

from linesim.detection.blobs import Blob, merge_blobs
from linesim.detection.matched_filter.segmentation import group_components
from linesim.domain.records import Box, Floats

MIN_STREAK_LINES = 900
STREAK_ASPECT = 12
# A streak's core columns are set in more than this number and this fraction of its scan lines.
_MIN_CORE_LINES = 200
_MIN_CORE_FRACTION = 0.5
_CORE_DILATION = np.ones((1, 7), np.uint8)
_LATERAL_TOLERANCE_PX = 14
_MAX_CONTRAST_RATIO = 1.3


def split_streaks(
    blobs: list[Blob], contrast: Floats, window: Box, continuations: Sequence[Box], is_partial: bool
) -> tuple[list[Blob], list[Blob]]:
    """Return the streaks among `blobs`, without the defects on them, and all other blobs.

    `contrast` covers `window`. `continuations` are the boxes where known streaks enter it, and
    `is_partial` means that its region continues below it.
    """
    streak_boxes, fragments = list(continuations), []
    for blob in blobs:
        is_long = is_partial and np.count_nonzero(blob.mask.any(axis=1)) >= MIN_STREAK_LINES
        touched = [box for box in continuations if blob.has_pixel_in(box)]
        if is_long or touched:
            core, *protrusions = _split_core(blob, touched)
            fragments += [core, *protrusions]
            if is_long and core.box.width < window.height / STREAK_ASPECT:
                streak_boxes.append(core.box)
        else:
            fragments.append(blob)

    streaks = []
    for streak_box in streak_boxes:
        is_member = _select_members(fragments, streak_box, contrast, window)
        if any(is_member):
            streaks.append(merge_blobs(list(compress(fragments, is_member))))
            fragments = list(compress(fragments, np.logical_not(is_member)))
    return streaks, fragments


def _split_core(blob: Blob, continuations: Sequence[Box]) -> Iterator[Blob]:
    """Yield the part of `blob` in its core columns, then each protrusion from them."""
    box, mask = blob
    line_count = np.count_nonzero(mask.any(axis=1))
    is_core = np.count_nonzero(mask, axis=0) > max(_MIN_CORE_FRACTION * line_count, _MIN_CORE_LINES)
    if is_short := line_count < 2 * _MIN_CORE_LINES:  # use the columns of the previous part
        is_core[:] = False
        for continuation in continuations:
            is_core[max(continuation.x - box.x, 0) : continuation.right - box.x] = True
    columns = cv2.dilate(is_core[None].view(np.uint8), _CORE_DILATION).view(bool)
    outside = mask & ~columns
    is_slanted = not is_short and np.count_nonzero(outside.any(axis=1)) > 0.8 * line_count
    if is_slanted or not outside.any() or not (mask & columns).any():
        yield blob
        return
    yield Blob.from_mask(mask & columns, box)
    # A protrusion includes the streak's pixels on its scan lines, which connect its two sides.
    for protrusion in group_components(mask & outside.any(axis=1, keepdims=True), box):
        if np.count_nonzero(protrusion.select_values(outside, box)) > 2 * _CORE_DILATION.size:
            # A defect's id is its first pixel, so it must not share that pixel with the streak.
            protrusion.mask[0] &= ~columns[0, protrusion.box.to_slices(box)[1]]
            yield Blob.from_mask(protrusion.mask, protrusion.box)


def _select_members(
    fragments: list[Blob], streak_box: Box, contrast: Floats, window: Box
) -> list[bool]:
    """Return for each fragment whether it is part of the streak.

    A member lies in the streak's columns, and has at most `_MAX_CONTRAST_RATIO` times the mean
    contrast of the streak's elongated fragments.
    """
    left, right = streak_box.x - _LATERAL_TOLERANCE_PX, streak_box.right + _LATERAL_TOLERANCE_PX
    candidates = {
        index: float(fragment.select_values(contrast, window).mean())
        for index, fragment in enumerate(fragments)
        if left <= fragment.box.x and fragment.box.right <= right
    }
    references = [i for i in candidates if fragments[i].box.height >= 3 * fragments[i].box.width]
    if not references:  # the window may contain only a few more scan lines of the streak
        max_width = streak_box.width + _CORE_DILATION.size
        references = [i for i in candidates if fragments[i].box.width <= max_width]
    limit = _MAX_CONTRAST_RATIO * max((candidates[i] for i in references), default=0)
    return [i in candidates and candidates[i] <= limit for i in range(len(fragments))]
