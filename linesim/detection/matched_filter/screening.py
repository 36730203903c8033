"""The two loops that see every pixel: they reduce a row to cells, and *screen* each tile.

A weighted mean can exceed a threshold only if one of its terms does. So the screens test terms that
need few horizontal shuffles, such as the column sums of a box, and lose no hit. Clean web passes
them almost everywhere, and the exact filters run only at the tiles that fail.
"""

from typing import NamedTuple

import numpy as np

from linesim.detection.matched_filter.filter_thresholds import Thresholds
from linesim.detection.matched_filter.filters import (
    ACROSS,
    ALONG,
    CELL_ROWS,
    FINE,
    FIXED_POINT_SCALE,
    LARGE,
    PAIR_ROWS,
    SMALL,
    TILE_PAIRS,
    XLARGE,
    sum_cell_rows,
)
from linesim.detection.matched_filter.tiles import (
    TILE_CELLS,
    TILE_PX,
    CellRow,
    load_lines,
    locate_tile,
)
from linesim.domain.records import Ints
from linesim.kernels.jit import to_unsigned, unmanaged_inline
from linesim.kernels.simd import (
    SimdVector,
    cast_vector,
    is_any_above,
    load_vector,
    prefetch_elements,
    shift_lanes,
    store_vector,
    sum_lane_pairs,
)
from linesim.kernels.target import REGISTER_BYTES

PIXEL_SCREEN, FINE_SCREEN, BOX_SCREEN = 1, 2, 4
_VECTOR_PX, _VECTOR_PAIRS = REGISTER_BYTES, REGISTER_BYTES // 2


class Band(NamedTuple):
    """The buffers of a column band, from the tile before its first on."""

    pairs: Ints  # a ring of `PAIR_ROWS`
    column_sums: Ints  # [1 3 3 1] over that ring, after a tile of padding
    cells: Ints  # a ring of `CELL_ROWS` residuals at a quarter of the fixed-point scale; their sum
    gray_ranges: Ints  # by tile: the lowest, then the highest gray level that passes the screen
    failures: Ints  # by tile: a bit for each screen that it failed


@unmanaged_inline
def screen_pixels(row: CellRow, thresholds: Thresholds, band: Band) -> None:
    """Add `row` to the band's pairs, and screen `PIXEL` and `FINE`.

    The terms of `FINE` are the pairs after vertical smoothing.
    """
    _compute_gray_ranges(row, thresholds.pixel_screens, band.gray_ranges)
    screens = thresholds.screens[row.origin :]
    pair_level = thresholds.pair_level[TILE_PAIRS * row.origin :]
    ring_rows = _get_pair_rows(band.pairs, row.number)
    for index in row.tiles:
        tile = to_unsigned(index)
        pixels, start, stride = locate_tile(row, tile)
        _prefetch_lines(pixels, start + 4 * stride, stride)
        lowest, highest = band.gray_ranges[0, tile], band.gray_ranges[1, tile]
        band.failures[tile] = PIXEL_SCREEN * _is_outside(pixels, start, stride, lowest, highest)
        peak = load_vector(pair_level, 0, _VECTOR_PAIRS) & 0
        for step in range(0, TILE_PAIRS, _VECTOR_PAIRS):
            x = TILE_PAIRS * tile + step
            a, b, c, d = load_lines(pixels, start + 2 * step, stride, _VECTOR_PX)
            first, second = (
                load_vector(ring_rows[0], x, _VECTOR_PAIRS),
                load_vector(ring_rows[1], x, _VECTOR_PAIRS),
            )
            third = sum_lane_pairs(a, 1, 1) + sum_lane_pairs(b, 1, 1)
            fourth = sum_lane_pairs(c, 1, 1) + sum_lane_pairs(d, 1, 1)
            store_vector(ring_rows[2], x, third)
            store_vector(ring_rows[3], x, fourth)
            middle = second + third
            upper, lower = first + second + middle, middle + third + fourth
            store_vector(band.column_sums, TILE_PAIRS + x, upper + lower)
            level = load_vector(pair_level, x, _VECTOR_PAIRS) + (row.offset >> 2)
            peak = max(peak, max(max(upper, lower) - level, level - min(upper, lower)))
        band.failures[tile] |= FINE_SCREEN * is_any_above(peak, screens[tile, FINE])


@unmanaged_inline
def screen_cells(row: CellRow, thresholds: Thresholds, band: Band) -> None:
    """Add `row` to the band's cells, and screen the box filters.

    The terms of a box are its columns, or pairs of them if it has eight.
    """
    sums, cells, screens = band.column_sums, band.cells, thresholds.screens[row.origin :]
    left, right = TILE_PAIRS * (row.tiles.start + 1), TILE_PAIRS * (row.tiles.stop + 1)
    sums[left - 1], sums[right] = sums[left], sums[right - 1]
    level = thresholds.level[TILE_CELLS * row.origin :]
    is_inspected = thresholds.is_inspected[TILE_CELLS * row.origin :]
    last_residual = last_mean = load_vector(level, 0, TILE_CELLS) & 0
    for index in row.tiles:
        tile = to_unsigned(index)
        pixels, start, stride = locate_tile(row, tile)
        _prefetch_lines(pixels, start + 6 * stride, stride)
        x = TILE_CELLS * tile
        deviation = _compute_cell_means(sums, TILE_PAIRS + 2 * x) - load_vector(
            level, x, TILE_CELLS
        )
        residual = deviation + (2 - row.offset) >> 2 & load_vector(is_inspected, x, TILE_CELLS)
        sum_2_rows = residual + sum_cell_rows(cells, row.number - 1, 1, x)
        sum_4_rows = sum_2_rows + sum_cell_rows(cells, row.number - 2, 2, x)
        oldest = sum_cell_rows(cells, row.number - CELL_ROWS, 1, x)
        sum_8_rows = load_vector(cells, (CELL_ROWS, x), TILE_CELLS) + residual - oldest
        store_vector(cells, (row.number % CELL_ROWS, x), residual)
        store_vector(cells, (CELL_ROWS, x), sum_8_rows)
        mean, screen = sum_8_rows >> 3, screens[tile]
        excess = max(abs(sum_2_rows) - screen[SMALL], abs(sum_4_rows) - screen[LARGE])
        excess = max(excess, abs(sum_8_rows) - screen[ALONG])
        excess = max(excess, abs(mean + shift_lanes(mean, last_mean, 1)) - screen[XLARGE])
        excess = max(
            excess, abs(residual + shift_lanes(residual, last_residual, 1)) - screen[ACROSS]
        )
        band.failures[tile] |= BOX_SCREEN * is_any_above(excess, 0)
        last_residual, last_mean = residual, mean


@unmanaged_inline
def _get_pair_rows(pairs: Ints, row: int) -> tuple[Ints, Ints, Ints, Ints]:
    """Return the two rows of the ring that precede cell row `row`, then its own two."""
    old, new = (2 * row - 2) % PAIR_ROWS, 2 * row % PAIR_ROWS
    return pairs[old], pairs[old + 1], pairs[new], pairs[new + 1]


@unmanaged_inline
def _prefetch_lines(pixels: Ints, start: int, stride: int) -> None:
    """Each loop prefetches two scan lines of the next row, which keeps the memory busy."""
    prefetch_elements(pixels, start, TILE_PX)
    prefetch_elements(pixels, start + stride, TILE_PX)


@unmanaged_inline
def _compute_gray_ranges(row: CellRow, pixel_screens: Ints, out: Ints) -> None:
    lows, highs = pixel_screens[0, row.origin :], pixel_screens[1, row.origin :]
    int32, scale = np.int32, FIXED_POINT_SCALE  # wider integers would halve the vectors
    maximum = int32(np.iinfo(out.dtype).max)
    for tile in range(row.tiles.stop):
        lowest = int32(int32(lows[tile] + row.offset + scale - 1) // scale)
        highest = int32(int32(highs[tile] + row.offset) // scale)
        is_empty = (lowest > maximum) | (highest < 0)
        out[0, tile] = maximum if is_empty else max(lowest, int32(0))
        out[1, tile] = int32(0) if is_empty else min(highest, maximum)


@unmanaged_inline
def _is_outside(pixels: Ints, start: int, stride: int, lowest: int, highest: int) -> bool:
    low = high = load_vector(pixels, start, _VECTOR_PX)
    for x in range(0, TILE_PX, _VECTOR_PX):
        a, b, c, d = load_lines(pixels, start + x, stride, _VECTOR_PX)
        low, high = min(low, min(min(a, b), min(c, d))), max(high, max(max(a, b), max(c, d)))
    return bool(is_any_above(max(low, lowest) - low | max(high, highest) - highest, 0))


@unmanaged_inline
def _compute_cell_means(column_sums: Ints, x: int) -> SimdVector:
    """Return the mean `FINE` value of each cell, which is [1 3 3 1] over `column_sums`."""
    left = sum_lane_pairs(load_vector(column_sums, x - 1, TILE_PAIRS), 1, 3)
    right = sum_lane_pairs(load_vector(column_sums, x + 1, TILE_PAIRS), 3, 1)
    return cast_vector(left + right >> 2, column_sums.dtype.type)
