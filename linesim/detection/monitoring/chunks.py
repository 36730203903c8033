"""Divides a scan line into *chunks* of 32 px, the unit in which its signal is measured."""

import numpy as np

from linesim.domain.records import Floats, GapCause, Ints, Pixels
from linesim.kernels.jit import unmanaged_inline, unmanaged_kernel
from linesim.kernels.simd import cast_vector, is_any_above, load_vector, sum_lanes

CHUNK_PX = 32
GROUP_LINES = 16
"""The last scan line of each group is its *sample*, on which every chunk is measured."""

HEALTHY, BLACK, FLAT, SATURATED, FROZEN, DARK, MISSING = range(STATE_COUNT := 7)
"""The states of a chunk. `FLAT` is one gray level, and `MISSING` is the level of the margin."""
GAP_CAUSES = {
    BLACK: GapCause.NO_SIGNAL,
    FLAT: GapCause.NO_SIGNAL,
    SATURATED: GapCause.SATURATED,
    FROZEN: GapCause.FROZEN,
    DARK: GapCause.DARK,
    MISSING: GapCause.FLOOD,
}
SATURATION_RATIO = 0.99  # of full scale, which some cameras do not quite reach
_MIN_SATURATED_PX = CHUNK_PX - 2  # allows for dead pixels


def locate_chunks(view_px: int) -> Ints:
    """Return the first column of each chunk. The last chunk may overlap the previous one.

    >>> locate_chunks(100).tolist()
    [0, 32, 64, 68]
    """
    return np.minimum(np.arange(0, view_px, CHUNK_PX), max(view_px - CHUNK_PX, 0))


@unmanaged_inline
def sum_chunk(pixels: Pixels, start: int) -> int:
    return int(sum_lanes(cast_vector(load_vector(pixels, start, CHUNK_PX), np.int32)))


@unmanaged_inline
def measure_chunk(pixels: Pixels, start: int, saturation_level: int) -> tuple[int, int]:
    """Return the sum of the chunk at `pixels[start]`, and the state that its pixels alone show."""
    values = load_vector(pixels, start, CHUNK_PX)
    total = sum_chunk(pixels, start)
    if total > _MIN_SATURATED_PX * saturation_level:
        excess = max(values, saturation_level) - saturation_level
        if sum_lanes(cast_vector(min(excess, 1), np.int32)) >= _MIN_SATURATED_PX:
            return total, SATURATED
    if total == CHUNK_PX * pixels[start] and not is_any_above(values, pixels[start]):
        return total, FLAT if total else BLACK
    return total, HEALTHY


def measure_chunks(pixels: Pixels, starts: Ints, saturation_level: int) -> tuple[Floats, Ints]:
    """Return the sum and the state of the chunks at `starts` on each scan line."""
    sums = np.empty((len(pixels), len(starts)), np.float32)
    states = np.empty(sums.shape, np.uint8)
    _measure_rows(pixels, starts, saturation_level, sums, states)
    return sums, states


@unmanaged_kernel
def _measure_rows(
    pixels: Pixels, starts: Ints, saturation_level: int, sums: Floats, states: Ints
) -> None:
    for row in range(len(pixels)):
        line = pixels[row]
        for chunk in range(len(starts)):
            sums[row, chunk], states[row, chunk] = measure_chunk(
                line, starts[chunk], saturation_level
            )
