"""Finds images that show the same piece of material, such as several exposures of one part.

Split between folds, such images inflate the accuracy. They share the fine structure of the material
around the defect, which different defects of one class do not.
"""

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from linesim.domain.records import Ints, Sample

_THUMBNAIL_SIZE = 32, 32
_MIN_CORRELATION = 0.6
_MIN_BACKGROUND_CELLS = 200
_CHUNK_ROWS = 1024


def compute_fingerprint(sample: Sample) -> Ints:
    """Return the signs of a thumbnail's mixed derivative, with zeros at the defect.

    Signs are invariant to exposure, and the mixed derivative to patterns that follow rows or
    columns, such as a sensor's column gains or the edge of the web.
    """
    thumbnail, coverage = (
        cv2.resize(plane.astype(np.float32), _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
        for plane in (sample.crop, sample.mask)
    )
    derivative = cv2.Sobel(thumbnail, -1, 1, 1)
    is_background = cv2.dilate(coverage, np.ones((3, 3), np.uint8)) == 0
    is_textured = np.abs(derivative) > 1e-5 * thumbnail.max()  # above the rounding error
    return np.where(is_background & is_textured, np.sign(derivative), 0).astype(np.int8).ravel()


def find_repeated_views(fingerprints: Ints, classes: Ints) -> Ints:
    """Return (n, 2) index pairs of the examples of one class whose `fingerprints` correlate."""
    cell_counts = np.count_nonzero(fingerprints, axis=1)
    pairs = [np.empty((0, 2), int)]
    for class_index in np.unique(classes):
        rows = np.flatnonzero((classes == class_index) & (cell_counts >= _MIN_BACKGROUND_CELLS))
        vectors = (fingerprints[rows] / np.sqrt(cell_counts[rows, None])).astype(np.float32)
        for start in range(0, len(rows), _CHUNK_ROWS):
            is_match = vectors[start : start + _CHUNK_ROWS] @ vectors[start:].T > _MIN_CORRELATION
            pairs.append(rows[np.argwhere(np.triu(is_match, 1)) + start])
    return np.concatenate(pairs)


def merge_groups(groups: Ints, pairs: Ints) -> Ints:
    """Return a group index per example, after joining the `groups` of each pair of examples."""
    group_count = int(groups.max()) + 1
    links = coo_array((np.ones(len(pairs)), tuple(groups[pairs].T)), (group_count, group_count))
    return np.asarray(connected_components(links, directed=False)[1][groups])
