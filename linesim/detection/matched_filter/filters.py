"""Seven matched filters in narrow integers, on one tile of a row of 4×4 px *cells*.

- `PIXEL` is each pixel on its own, for pinholes and specks.
- `FINE` is [1 2 1]² over *pairs*, which are 2×2 sums: close to a Gaussian of σ 1.5 px, at every
  second pixel. It keeps weave and grain from aliasing into the coarser filters, as 4×4 sums would.
- The other five are box filters over cells, where a cell is the mean of its four `FINE` values.

Sums of 8-bit pixels fit int16, and deeper pixels run the same code on int32.
"""

from typing import Any

import numpy as np

from linesim.detection.matched_filter.tiles import TILE_CELLS, TILE_PX, load_lines
from linesim.domain.records import Ints
from linesim.kernels.jit import unmanaged_inline
from linesim.kernels.simd import SimdVector, deinterleave_and_widen, deinterleave_lanes, load_vector

FILTER_COUNT = 7
PIXEL, FINE, SMALL, LARGE, XLARGE, ALONG, ACROSS = range(FILTER_COUNT)
BOX_CELLS = {SMALL: (2, 2), LARGE: (4, 4), XLARGE: (8, 8), ALONG: (8, 1), ACROSS: (1, 8)}
"""The rows and columns of cells under each box filter."""
FIXED_POINT_SCALE = 64
"""The integer that represents one gray level: the sum of the weights of `FINE`."""
GAIN = FIXED_POINT_SCALE * np.array([1, 1, 1, 2, 2, 2, 2], np.float32)[:, None]
"""Each filter's integer response to one gray level."""
PAIR_ROWS, CELL_ROWS = 4, 8
"""The lengths of the rings of pairs and of cell residuals. The latter is followed by its sum."""
TILE_PAIRS = 2 * TILE_CELLS


@unmanaged_inline
def compute_pixel_peak(pixels: Ints, start: int, stride: int, level: SimdVector) -> SimdVector:
    """Return the maximum `PIXEL` magnitude in each cell."""
    a, b, c, d = load_lines(pixels, start, stride, TILE_PX)
    high = deinterleave_lanes(max(max(a, b), max(c, d)))
    low = deinterleave_lanes(min(min(a, b), min(c, d)))
    high = deinterleave_and_widen(max(high[0], high[1]))
    low = deinterleave_and_widen(min(low[0], low[1]))
    return max(
        max(high[0], high[1]) * FIXED_POINT_SCALE - level,
        level - min(low[0], low[1]) * FIXED_POINT_SCALE,
    )


@unmanaged_inline
def compute_pixel_mean(pixels: Ints, start: int, level: SimdVector) -> SimdVector:
    """Return each cell's mean `PIXEL` magnitude on one scan line."""
    even, odd = deinterleave_lanes(load_vector(pixels, start, TILE_PX))
    (a, c), (b, d) = deinterleave_and_widen(even), deinterleave_and_widen(odd)
    scale = FIXED_POINT_SCALE
    left = abs(a * scale - level) + abs(b * scale - level) >> 1
    right = abs(c * scale - level) + abs(d * scale - level) >> 1
    return left + right >> 1


@unmanaged_inline
def compute_fine(pairs: Ints, pair_row: int, x: int, level: SimdVector) -> Any:
    """Return the left and right `FINE` magnitude in the cells from `x`, centered on `pair_row`."""
    center = _smooth_vertically(pairs, pair_row, 2 * x)
    left = _smooth_vertically(pairs, pair_row, 2 * x - 1)
    right = _smooth_vertically(pairs, pair_row, 2 * x + 1)
    even, odd = deinterleave_lanes(left + center + center + right)
    return abs(even - level), abs(odd - level)


@unmanaged_inline
def compute_boxes(cells: Ints, row: int, x: int) -> Any:
    """Return the responses from `SMALL` to `ACROSS`, for the boxes that end in cell row `row`."""
    along = load_vector(cells, (CELL_ROWS, x), TILE_CELLS)
    small = sum_cell_rows(cells, row, 2, x - 1) + sum_cell_rows(cells, row, 2, x)
    large = xlarge = across = along & 0
    for column in range(x - 2, x + 2):
        large += sum_cell_rows(cells, row, 4, column) >> 1
    for column in range(x - 4, x + 4):
        xlarge += load_vector(cells, (CELL_ROWS, column), TILE_CELLS) >> 3
        across += sum_cell_rows(cells, row, 1, column)
    return small, large, xlarge, along, across


@unmanaged_inline
def sum_cell_rows(cells: Ints, last_row: int, row_count: int, x: int) -> SimdVector:
    total = load_vector(cells, (last_row % CELL_ROWS, x), TILE_CELLS)
    for age in range(1, row_count):
        total += load_vector(cells, ((last_row - age) % CELL_ROWS, x), TILE_CELLS)
    return total


@unmanaged_inline
def _smooth_vertically(pairs: Ints, pair_row: int, x: int) -> SimdVector:
    above = load_vector(pairs, ((pair_row - 1) % PAIR_ROWS, x), TILE_PAIRS)
    center = load_vector(pairs, (pair_row % PAIR_ROWS, x), TILE_PAIRS)
    below = load_vector(pairs, ((pair_row + 1) % PAIR_ROWS, x), TILE_PAIRS)
    return above + center + center + below
