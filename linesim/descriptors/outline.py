"""A mask's boundary and its convex hull. For a small mask, OpenCV's setup would dominate."""

import numpy as np
from numpy.typing import NDArray

from linesim.domain.records import Mask
from linesim.images.components import count_components
from linesim.images.masks import trace_boundary
from linesim.kernels.jit import kernel

Points = NDArray[np.int32]

_MAX_KERNEL_PX = 8192
_STEPS = np.array([(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)])
"""The (x, y) offsets of a pixel's neighbors, clockwise from the right one."""


def find_boundary_points(mask: Mask) -> Points:
    """Return `trace_boundary(mask)`, faster if `mask` is small and connected."""
    if mask.size > _MAX_KERNEL_PX or count_components(mask := np.array(mask, order="C")) != 1:
        return trace_boundary(mask)
    points = np.empty((2 * mask.size, 2), np.int32)
    return points[: _trace_component(mask, points)]


@kernel
def _trace_component(mask: Mask, points: Points) -> int:
    """Write the boundary of the only component to `points` by Moore tracing; return its length."""
    height, width = mask.shape
    start = 0
    while not mask.flat[start]:
        start += 1
    y, x = divmod(start, width)
    count, direction = 0, 0
    while True:
        points[count, 0], points[count, 1] = x, y
        for turn in range(5, 13):  # clockwise from the neighbor after the previous point
            step = (direction + turn) & 7
            next_x, next_y = x + _STEPS[step, 0], y + _STEPS[step, 1]
            if 0 <= next_x < width and 0 <= next_y < height and mask[next_y, next_x]:
                break
        else:
            return 1
        if count and y * width + x == start and next_x == points[1, 0] and next_y == points[1, 1]:
            return count
        x, y, count, direction = next_x, next_y, count + 1, step


@kernel
def compute_hull_length(points: Points) -> float:
    """Return the perimeter of the convex hull of a boundary's `points`.

    Each side of the hull is a monotone chain over the outermost point of each row. The lengths of
    the edges have the precision of float32, as in `cv2.arcLength`.
    """
    top = bottom = points[0, 1]
    for k in range(len(points)):
        top, bottom = min(top, points[k, 1]), max(bottom, points[k, 1])
    row_count, length = bottom - top + 1, 0.0
    outermost, chain = np.empty(row_count, np.int64), np.empty(row_count, np.int64)
    for sign in (-1, 1):
        for row in range(row_count):
            outermost[row] = -(2**31)
        for k in range(len(points)):
            outermost[points[k, 1] - top] = max(outermost[points[k, 1] - top], sign * points[k, 0])
        size = 0
        for row in range(row_count):
            while size > 1:
                a, b = chain[size - 2], chain[size - 1]
                if (outermost[b] - outermost[a]) * (row - a) > (outermost[row] - outermost[a]) * (
                    b - a
                ):
                    break
                size -= 1
            chain[size] = row
            size += 1
        length += outermost[0] + outermost[-1]  # both sides sum to the top and bottom edges
        for k in range(1, size):
            dx, dy = outermost[chain[k]] - outermost[chain[k - 1]], chain[k] - chain[k - 1]
            length += np.sqrt(np.float32(dx * dx + dy * dy))
    return length
