"""Locates a tracked edge on one scan line."""

import numpy as np

from linesim.domain.records import Ints, Pixels
from linesim.kernels.jit import unmanaged_kernel

_MAX_SEARCH_PX = 256
_EVIDENCE_PX = 6

EDGE_DTYPE = np.dtype(
    [
        ("column", np.int64),
        ("inward", np.int64),  # 1 if the lane lies to the right, else -1
        ("tolerance_px", np.int64),
        ("ignored_until", np.int64),
        ("moved_line", np.int64),
        ("level", np.float64),
        ("contrast", np.float64),  # the level outside, less the level inside
    ]
)


@unmanaged_kernel
def locate_edge(
    pixels: Pixels, frame_columns: Ints, edge: np.void, column: int, gain: float
) -> int:
    """Return the column of `edge` on a scan line, by walking from `column` in each direction.

    A pixel is outside if it is over halfway from the lane's level to the level beyond the edge.
    """
    best_score, best_column = 0, column
    for step in (edge["inward"], -edge["inward"]):
        score = peak = 0
        x = column if step > 0 else column - 1
        while 0 <= x < len(frame_columns) and score > peak - _EVIDENCE_PX:
            distance = (pixels[frame_columns[x]] - gain * edge["level"]) / edge["contrast"]
            if step == edge["inward"]:
                score += 1 if distance > 0.5 * min(gain, 1) else -1
            else:
                score += 1 if abs(distance) < 0.5 * min(gain, 1) else -1
            peak = max(peak, score)
            if score > best_score:
                best_score, best_column = score, x + (step > 0)
            x += step
            if abs(x - column) > _MAX_SEARCH_PX:
                break
    return best_column
