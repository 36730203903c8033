"""Merges the fragments of a defect that is only partly visible.

Defects are rare, so a faint or thin fragment near a large, long or faint one is much more likely
part of it than a separate defect. Each fragment gets a merge distance from its shape and contrast.
A compact, high-contrast fragment merges only with one whose rectangle it intersects, or with a much
larger one nearby, so such defects stay separate even in a storm.
"""

import itertools
import math
from collections.abc import Sequence

import cv2
import numpy as np

from linesim.detection.blobs import Blob, merge_blobs
from linesim.domain.records import Box, Floats, Mask

_LARGE_DISTANCE_RATIO = 0.3
_LARGE_MIN_LENGTH_PX = 32
_LARGE_MAX_DISTANCE_PX = 50
_ELONGATED_ASPECT = 3
_ELONGATED_MAX_DISTANCE_PX = 200
_DIFFUSE_MIN_AREA_PX = 100
_DIFFUSE_DISTANCE_PX = 80
_DEFAULT_DISTANCE_PX = 8
_SATELLITE_MAX_DISTANCE_PX = 24
_MAX_FRAGMENTS = 200  # more are not a single defect, and comparing all pairs would take too long


class _Fragment:
    """A blob's minimum-area rectangle and shape class."""

    def __init__(self, blob: Blob, is_strong: Mask) -> None:
        """`is_strong` is true for each pixel of `blob` that has a high contrast."""
        contours, _ = cv2.findContours(
            blob.mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
        )
        (x, y), sides, self._angle = cv2.minAreaRect(np.concatenate(contours))
        self._center = blob.box.x + x, blob.box.y + y
        self._is_length_first = sides[0] >= sides[1]
        self._length, self._width = max(sides) + 1, min(sides) + 1
        is_faint = np.count_nonzero(is_strong) < len(is_strong) / 10
        self._is_elongated = self._length >= _ELONGATED_ASPECT * self._width
        self._is_diffuse = is_faint and len(is_strong) >= _DIFFUSE_MIN_AREA_PX
        self._is_distinct = not is_faint and not self._is_elongated
        self._rectangle = self._expand_rectangle(0, 0)
        self._radius = math.hypot(self._length, self._width) / 2

    def is_near(self, other: _Fragment) -> bool:
        """Return whether `other` is within this fragment's merge distance. It is not symmetric."""
        distances = self._compute_merge_distances(other)
        if math.dist(self._center, other._center) > self._radius + other._radius + sum(distances):
            return False
        expanded = self._expand_rectangle(*distances)
        return bool(cv2.rotatedRectangleIntersection(expanded, other._rectangle)[0])

    def _compute_merge_distances(self, other: _Fragment) -> tuple[float, float]:
        """Return the maximum distance to `other` along and across this fragment, in pixels."""
        if self._is_distinct or other._is_distinct:
            distance = 0.0 if other._is_distinct else _DEFAULT_DISTANCE_PX
            if other._length < self._length / 4:  # a small satellite of a large defect
                distance = min(self._length / 5, _SATELLITE_MAX_DISTANCE_PX)
            return distance, distance
        along = across = min(
            _LARGE_DISTANCE_RATIO * max(self._length - _LARGE_MIN_LENGTH_PX, 0),
            _LARGE_MAX_DISTANCE_PX,
        )
        if self._is_elongated:
            along = min(4 * self._length, _ELONGATED_MAX_DISTANCE_PX)
            across = max(across, along / 8)
        if self._is_diffuse:
            return max(along, _DIFFUSE_DISTANCE_PX), max(across, _DIFFUSE_DISTANCE_PX)
        return along, across

    def _expand_rectangle(
        self, along: float, across: float
    ) -> tuple[Sequence[float], Sequence[float], float]:
        """Return the rectangle with these margins, as OpenCV's center, size and angle."""
        size = self._length + 2 * along, self._width + 2 * across
        return self._center, size if self._is_length_first else size[::-1], self._angle


def merge_fragments(
    blobs: list[Blob], contrast: Floats, window: Box, strong_contrast: float
) -> list[Blob]:
    """Return `blobs` with the fragments of each defect merged.

    `contrast` covers `window`. A pixel above `strong_contrast` is clearly visible.
    """
    if not 2 <= len(blobs) <= _MAX_FRAGMENTS:
        return blobs
    fragments = [  # in window coordinates, because OpenCV's float32 is too coarse for a long web
        _Fragment(
            Blob(blob.box.translate(-window.x, -window.y), blob.mask),
            blob.select_values(contrast, window) > strong_contrast,
        )
        for blob in blobs
    ]
    # Quick-find, not SciPy's DisjointSet: this runs per defect, and looks up every pair.
    roots = list(range(len(blobs)))
    for (i, a), (j, b) in itertools.combinations(enumerate(fragments), 2):
        if roots[i] != roots[j] and (a.is_near(b) or b.is_near(a)):
            first, second = sorted((roots[i], roots[j]))
            roots = [first if root == second else root for root in roots]
    groups: dict[int, list[Blob]] = {}
    for root, blob in zip(roots, blobs, strict=True):
        groups.setdefault(root, []).append(blob)
    return [merge_blobs(group) for group in groups.values()]
