"""Masks and their boundaries."""

import cv2
import numpy as np
from numpy.typing import NDArray

from linesim.domain.records import Mask, Pixels


def trace_boundary(mask: Mask) -> NDArray[np.int32]:
    """Return the largest component's outer boundary as (x, y) pixels, clockwise with y down.

    A single pixel yields one point, an empty mask none, and a thin line is traced on both sides.

    >>> trace_boundary(np.ones((2, 2), bool)).tolist()
    [[0, 0], [1, 0], [1, 1], [0, 1]]
    """
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    if not contours:
        return np.empty((0, 2), np.int32)
    largest = contours[0]
    if len(contours) > 1:  # by Pick's theorem, area + boundary / 2 measures the pixel count
        largest = max(contours, key=lambda contour: cv2.contourArea(contour) + len(contour) / 2)
    return np.asarray(np.concatenate([largest[:1, 0], largest[:0:-1, 0]]), np.int32)


def trace_outlines(mask: Mask) -> list[list[list[int]]]:
    """Return the [x, y] vertices of the outer boundary of every component."""
    contours, _ = cv2.findContours(
        mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    return [contour[:, 0].tolist() for contour in contours]


def mask_to_image(mask: Mask) -> Pixels:
    return mask * np.uint8(255)


def extract_silhouette(pixels: Pixels) -> Mask | None:
    """Return the foreground of a two-level image of either polarity, or None for other images.

    The background is the level that dominates the border and corners. If both levels share the
    border, the foreground is the connected one, because it splits the background.
    """
    low, high, *_ = cv2.minMaxLoc(pixels)
    full_scale = np.iinfo(pixels.dtype).max
    # Lossy compression perturbs pure black and white. Any other two levels must be exact.
    margin = full_scale // 8 if high - low > 0.9 * full_scale else 0
    extreme_px = np.count_nonzero(pixels >= high - margin) + np.count_nonzero(
        pixels <= low + margin
    )
    if low == high or extreme_px < pixels.size * (0.99 if margin else 1):
        return None
    bright: Mask = pixels > (low + high) / 2
    border_fraction = np.concatenate([bright[0], bright[-1], bright[:, 0], bright[:, -1]]).mean()
    corner_fraction = bright[[0, 0, -1, -1], [0, -1, 0, -1]].mean()
    if 0.1 < border_fraction < 0.9 and (connected := _is_connected(bright)) != _is_connected(
        ~bright
    ):
        return bright if connected else ~bright
    return ~bright if corner_fraction + border_fraction > 1 else bright


def _is_connected(mask: Mask) -> bool:
    """Use OpenCV, because `count_components` would load Numba wherever masks are read."""
    return cv2.connectedComponents(mask.view(np.uint8))[0] == 2  # the background is counted too
