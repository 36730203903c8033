"""Maps view columns to frame columns, which joins the cameras and replaces dead pixels.

Frames are not rewritten. Readers copy pixels in runs of consecutive columns, so all later steps
use one coordinate system across the web, and a defect in a camera overlap is detected once.
"""

import bisect
import functools

import cv2
import numpy as np
from scipy import ndimage

from linesim.domain.records import Frame, Pixels

_DEAD_PIXEL_RATIO = 0.4  # a dead pixel never reaches this fraction of its neighbors' median
_SAMPLE_LINE_COUNT = 16


def locate_seams(view_px: int, camera_count: int, overlap_px: int) -> list[int]:
    """Return the view columns at which one camera takes over from another.

    >>> locate_seams(1000, 2, 64)
    [500]
    """
    pitch_px = max((view_px - overlap_px) // camera_count, 1)
    return [overlap_px // 2 + index * pitch_px for index in range(1, camera_count)]


class ColumnMap:
    """An immutable map from each view column to its frame column."""

    def __init__(self, frame_columns: np.ndarray) -> None:
        self.frame_columns = frame_columns
        starts = np.flatnonzero(np.diff(frame_columns, prepend=-2) != 1)
        ends = [*starts[1:], len(frame_columns)]
        self._runs = np.stack([starts, ends, frame_columns[starts] - starts], axis=1).tolist()
        """For each run: its start and end in the view, and the offset from view to frame."""
        self._run_starts = starts.tolist()

    @staticmethod
    @functools.lru_cache(maxsize=8)
    def from_layout(view_px: int, camera_count: int = 1, overlap_px: int = 0) -> ColumnMap:
        """Each camera omits the outer half of each overlap, where its lens performs worst."""
        view = np.arange(view_px)
        cameras = np.searchsorted(locate_seams(view_px, camera_count, overlap_px), view, "right")
        return ColumnMap(view + overlap_px * cameras)

    @staticmethod
    def from_frame(frame: Frame) -> ColumnMap:
        return ColumnMap.from_layout(
            frame.view_px, frame.exposure.cameras, frame.exposure.overlap_px
        )

    def replace_dead_columns(self, block: Pixels) -> ColumnMap:
        """Return a map in which each dead column of `block` reads the nearest working column.

        `block` holds whole scan lines, in view columns.
        """
        samples = np.ascontiguousarray(block[:: -(-len(block) // _SAMPLE_LINE_COUNT)])
        means = cv2.reduce(samples, 0, cv2.REDUCE_AVG, dtype=cv2.CV_32F)
        padded = cv2.copyMakeBorder(means, 0, 0, 2, 2, cv2.BORDER_REFLECT_101)
        dead = samples.max(axis=0) < _DEAD_PIXEL_RATIO * cv2.medianBlur(padded, 5)[0, 2:-2]
        if not dead.any():
            return self
        nearest = ndimage.distance_transform_edt(dead, return_distances=False, return_indices=True)
        return ColumnMap(self.frame_columns[nearest[0]])

    def read_columns(self, pixels: Pixels, left: int, right: int) -> Pixels:
        """Return the view columns `left:right` of the frame rows `pixels`.

        The result shares memory with `pixels` if the columns lie in one run.
        """
        first_run = bisect.bisect(self._run_starts, left) - 1
        runs = self._runs[first_run : bisect.bisect_left(self._run_starts, right, first_run + 1)]
        if len(runs) == 1:
            _, end, offset = runs[0]
            return pixels[:, left + offset : min(end, right) + offset]
        parts = [
            pixels[:, max(start, left) + offset : min(end, right) + offset]
            for start, end, offset in runs
        ]
        return np.concatenate(parts, axis=1)
