"""Segments a window: groups the thresholded pixels into one blob per defect."""

import cv2
import numpy as np

from linesim.detection.blobs import Blob
from linesim.detection.matched_filter.thresholding import threshold_filter_responses
from linesim.domain.records import Box, Floats, Ints, Mask
from linesim.images.components import count_components, count_components_within
from linesim.kernels.jit import inline, kernel, unmanaged_inline

_GROUPING_FOOTPRINT = np.ones((9, 9), np.uint8)
_SMALL_WINDOW_PX = 2**14


def segment_window(
    residual: Floats, window: Box, noise: Floats, threshold_sigma: float, flagged: Box
) -> list[Blob]:
    """Return the defects that have a pixel in `flagged`.

    `residual` is the pixels of `window` minus the background. `noise` has one value per filter.
    """
    inner = flagged.translate(-window.x, -window.y)
    # Only several groups need the weak mask. In a small window they are rare, so it is deferred.
    weak_mask = np.zeros(residual.shape, bool) if residual.size > _SMALL_WINDOW_PX else None
    mask = threshold_filter_responses(residual, noise, threshold_sigma, inner, weak_mask)
    left, top, right, bottom, component_count = _close_and_measure(mask)
    if not component_count:
        return []
    box = Box.from_edges(window.x + left, window.y + top, window.x + right, window.y + bottom)
    union = Blob(box, mask[top:bottom, left:right])
    if component_count == 1 or count_components(_dilate_for_grouping(union.mask)) == 1:
        return [union] if union.has_pixel_in(flagged) else []
    if weak_mask is None:
        weak_mask = np.zeros(residual.shape, bool)
        threshold_filter_responses(residual, noise, threshold_sigma, inner, weak_mask)
    blobs = group_components(mask, window, weak_mask)
    return [blob for blob in blobs if blob.has_pixel_in(flagged)]


def group_components(mask: Mask, mask_box: Box, weak_mask: Mask | bool = False) -> list[Blob]:
    """Return a blob for each group of components that are close or connected by `weak_mask`.

    Both masks cover `mask_box`.
    """
    mask = np.ascontiguousarray(mask)
    connected = _dilate_for_grouping(mask) | weak_mask
    label_count, labels = cv2.connectedComponents(connected.view(np.uint8))
    blobs = []
    for label, (left, top, right, bottom) in enumerate(
        _compute_bounds(labels, mask, label_count).tolist()
    ):
        if left < right:
            part = slice(top, bottom), slice(left, right)
            box = Box.from_edges(left, top, right, bottom).translate(mask_box.x, mask_box.y)
            blobs.append(Blob(box, mask[part] & (labels[part] == label)))
    return blobs


def _dilate_for_grouping(mask: Mask) -> Mask:
    return cv2.dilate(mask.view(np.uint8), _GROUPING_FOOTPRINT).view(bool)


@kernel
def _close_and_measure(mask: Mask) -> tuple[int, int, int, int, int]:
    """Close the gaps of `mask`. Return its left, top, right and bottom, and its component count."""
    height, width = mask.shape
    is_column_set = np.zeros(width, np.bool_)
    left, top, right, bottom = 0, height, width, 0
    for y in range(height):
        is_row_set = False
        for x in range(width):
            is_row_set |= mask[y, x]
            is_column_set[x] |= mask[y, x]
        if is_row_set:
            top, bottom = min(top, y), y + 1
    if not bottom:
        return 0, 0, 0, 0, 0
    while not is_column_set[left]:
        left += 1
    while not is_column_set[right - 1]:
        right -= 1
    _close_gaps(mask, left, top, right - left, bottom - top)
    return left, top, right, bottom, count_components_within(mask, left, top, right, bottom)


@inline
def _close_gaps(mask: Mask, left: int, top: int, width: int, height: int) -> None:
    """Close `mask` by a 3 × 3 square, except on its border. The other arguments are its box.

    A defect has no contrast where it changes from bright to dark, which leaves such a gap.
    """
    stride = width + 4
    image = np.zeros((height + 4) * stride, np.bool_)
    scratch = np.zeros(len(image), np.bool_)
    for y in range(height):
        source, target = mask[top + y][left:], image[(y + 2) * stride + 2 :]
        for x in range(width):
            target[x] = source[x]
    for _ in range(2):  # the erosion is a dilation of the complement
        for offset, invert in ((1, False), (stride, True)):
            _dilate_flattened(image, offset, invert, scratch)
            image, scratch = scratch, image
    first, end = max(left, 1), min(left + width, mask.shape[1] - 1)
    for y in range(max(top, 1), min(top + height, len(mask) - 1)):
        source, target = image[(y - top + 2) * stride + 2 + first - left :], mask[y][first:]
        for x in range(end - first):
            target[x] = source[x]


@unmanaged_inline
def _dilate_flattened(source: Mask, offset: int, invert: bool, target: Mask) -> None:
    """Write to `target` whether an element or one `offset` before or after it is set."""
    center, after, inner = source[offset:], source[2 * offset :], target[offset:]
    for i in range(len(after)):
        inner[i] = (source[i] | center[i] | after[i]) ^ invert


@kernel
def _compute_bounds(labels: Ints, mask: Mask, label_count: int) -> Ints:
    """Return the left, top, right and bottom of each label's pixels in `mask`."""
    height, width = labels.shape
    bounds = np.zeros((label_count, 4), np.int64)
    bounds[:, 0], bounds[:, 1] = width, height
    for y in range(height):
        line, end = mask[y], 0
        while end < width:
            start = end
            while end < width and line[end]:
                end += 1
            if end > start:
                box = bounds[labels[y, start]]
                box[0], box[1], box[2], box[3] = (
                    min(box[0], start),
                    min(box[1], y),
                    max(box[2], end),
                    y + 1,
                )
            end += 1
    return bounds
