"""Counting of connected components, optimized for the small masks of typical defects."""

import cv2
import numpy as np
from numpy.typing import NDArray

from linesim.domain.records import Mask
from linesim.kernels.jit import kernel, unmanaged_inline

_MAX_KERNEL_PX = 8192  # up to this size, OpenCV's setup dominates its run time


def count_components(mask: Mask) -> int:
    """Return the number of 8-connected components in `mask`.

    >>> count_components(np.array([[1, 0, 0, 1], [0, 1, 0, 1]], bool))
    2
    """
    if mask.size > _MAX_KERNEL_PX:
        return int(cv2.connectedComponents(mask.view(np.uint8))[0]) - 1
    return count_components_within(np.ascontiguousarray(mask), 0, 0, mask.shape[1], len(mask))


@kernel
def count_components_within(mask: Mask, left: int, top: int, right: int, bottom: int) -> int:
    """Count the components of `mask[top:bottom, left:right]`, by union-find on horizontal runs."""
    runs = np.empty((3, (bottom - top) * (right - left + 1) // 2 + 1), np.int32)
    starts, ends, parents = runs[0], runs[1], runs[2]
    run_count = component_count = above = 0
    for y in range(top, bottom):
        line, above_end, x = mask[y], run_count, left
        while True:
            while x < right and not line[np.uintp(x)]:
                x += 1
            if (start := x) == right:
                break
            while x < right and line[np.uintp(x)]:
                x += 1
            starts[run_count], ends[run_count], parents[run_count] = start, x, run_count
            while above < above_end and ends[above] < start:
                above += 1
            for run in range(above, above_end):
                if starts[run] > x:
                    break
                component_count -= _merge_sets(parents, run, run_count)
            run_count, component_count = run_count + 1, component_count + 1
        above = above_end
    return component_count


@unmanaged_inline
def _merge_sets(parents: NDArray[np.int32], node: int, root: int) -> bool:
    """Point `node` and its ancestors at `root`, and return whether they were a separate set."""
    while node != root:
        parent, parents[node] = parents[node], root
        if parent == node:
            return True
        node = parent
    return False
