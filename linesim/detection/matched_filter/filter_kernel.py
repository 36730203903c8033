"""The filter bank's kernel: finds where the filters exceed their limits, one cell row at a time.

Everything that depends on earlier scan lines is in `FilterState`, so the result cannot depend on
the frame boundaries. The view is divided into column *bands*, narrow enough for their state to stay
in cache. A band also reads the tile on each side of it, so bands are independent of each other.
"""

from typing import NamedTuple

import numpy as np

from linesim.detection.matched_filter.filter_thresholds import Thresholds
from linesim.detection.matched_filter.filters import (
    ALONG,
    CELL_ROWS,
    FILTER_COUNT,
    FINE,
    PIXEL,
    SMALL,
    compute_boxes,
    compute_fine,
    compute_pixel_mean,
    compute_pixel_peak,
)
from linesim.detection.matched_filter.illumination import OFFSET, track_illumination
from linesim.detection.matched_filter.screening import (
    BOX_SCREEN,
    FINE_SCREEN,
    PIXEL_SCREEN,
    Band,
    screen_cells,
    screen_pixels,
)
from linesim.detection.matched_filter.tiles import (
    CELL_PX,
    TILE_CELLS,
    TILE_SCRATCH_PX,
    CellRow,
    TilePlan,
    assemble_tiles,
    locate_tile,
)
from linesim.domain.records import Floats, Ints
from linesim.kernels.jit import unmanaged_inline, unmanaged_kernel
from linesim.kernels.simd import SimdVector, cast_vector, is_any_above, load_vector, store_vector

MAX_BAND_CELLS = 2048
TILE_FLAG_WIDTH = 16
"""`Hits.tiles` is read in vectors of this width, and its rows are padded to a multiple of it."""
SIGNED_SUM = FILTER_COUNT
"""After the sum of each filter's sampled magnitudes: the sum of the signed `ALONG` responses."""


class FilterState(NamedTuple):
    band_tiles: int
    bands: Band  # each array has a first axis for the band
    sample_sums: Floats
    illumination: Floats  # by band
    offsets: Floats  # the subtracted illumination, by band and row (a ring buffer)


class Hits(NamedTuple):
    """Where filter responses exceeded their thresholds. The reader clears each hit."""

    filters: Ints  # uint8 by row and cell, from the tile before the view on: one bit per filter
    tiles: Ints  # uint8 by row and tile: 1 if the tile has any bit set


@unmanaged_kernel
def filter_bands(
    first_band: int,
    end_band: int,
    pixels: Ints,
    width: int,
    plan: TilePlan,
    scratch: Ints,
    first_row: int,
    sample_interval: int,
    thresholds: Thresholds,
    state: FilterState,
    hits: Hits,
) -> None:
    """Filter `pixels`, a flat array of whole cell rows with scan lines of `width` pixels."""
    for index in range(first_band, end_band):
        origin, band = index * state.band_tiles, _select_band(state.bands, index)
        first, end = (
            thresholds.span[0] - TILE_CELLS * origin,
            thresholds.span[1] - TILE_CELLS * origin,
        )
        # Spare tiles beside the span keep their history current, in case the span widens.
        tile_count = min(state.band_tiles + 2, len(thresholds.screens) - origin)
        tiles = range(max(first // TILE_CELLS - 2, 0), min((end - 1) // TILE_CELLS + 3, tile_count))
        if tiles.stop <= tiles.start:
            continue
        inspected = slice(max(first, TILE_CELLS), max(min(end, TILE_CELLS * (tile_count - 1)), 0))
        own_scratch = scratch[2 * TILE_SCRATCH_PX * index :]  # adjacent bands share two tiles
        for row_index in range(len(pixels) // (CELL_PX * width)):
            number, start = first_row + row_index, CELL_PX * width * row_index
            offset = band.cells.dtype.type(state.illumination[index, OFFSET])
            state.offsets[index, number % state.offsets.shape[1]] = offset
            row = CellRow(number, origin, tiles, offset, pixels, start, width, plan, own_scratch)
            assemble_tiles(row)
            screen_pixels(row, thresholds, band)
            screen_cells(row, thresholds, band)
            _record_hits(row, thresholds, band, hits.filters[row_index], hits.tiles[row_index])
            if (number + 1) % sample_interval == 0:
                for tile in range(tiles.start + 1, tiles.stop - 1):
                    _add_samples(row, tile, thresholds, band, state.sample_sums)
            track_illumination(band.cells[number % CELL_ROWS][inspected], state.illumination[index])


@unmanaged_inline
def _select_band(bands: Band, index: int) -> Band:
    pairs, column_sums, cells, gray_ranges, failures = bands
    return Band(pairs[index], column_sums[index], cells[index], gray_ranges[index], failures[index])


@unmanaged_inline
def _record_hits(
    row: CellRow, thresholds: Thresholds, band: Band, cell_flags: Ints, tile_flags: Ints
) -> None:
    """Apply the exact filters wherever a tile has failed their screen, or a neighbor has."""
    failures, limits = band.failures[row.tiles.start :], thresholds.limits
    for i in range(row.tiles.stop - row.tiles.start - 2):
        failed = failures[i + 1] | (failures[i] | failures[i + 2]) & ~PIXEL_SCREEN
        if not failed:
            continue
        tile = row.tiles.start + i + 1
        x, cell = TILE_CELLS * tile, TILE_CELLS * (row.origin + tile)
        level = load_vector(thresholds.level, cell, TILE_CELLS) + row.offset
        flags = level & 0
        if failed & PIXEL_SCREEN:
            pixels, start, stride = locate_tile(row, tile)
            peak = compute_pixel_peak(pixels, start, stride, level)
            flags += _flag_hits(peak, PIXEL, limits, cell)
        if failed & FINE_SCREEN:
            peak = level & 0
            for pair_row in range(2 * row.number - 1, 2 * row.number + 1):
                left, right = compute_fine(band.pairs, pair_row, x, level)
                peak = max(peak, max(left, right))
            flags += _flag_hits(peak, FINE, limits, cell)
        if failed & BOX_SCREEN:
            boxes = compute_boxes(band.cells, row.number, x)
            for index in range(len(boxes)):
                flags += _flag_hits(abs(boxes[index]), SMALL + index, limits, cell)
        if is_any_above(flags, 0):
            tile_flags[row.origin + tile] = 1
            store_vector(cell_flags, cell, cast_vector(flags, np.uint8))


@unmanaged_inline
def _flag_hits(magnitude: SimdVector, index: int, limits: Ints, cell: int) -> SimdVector:
    """Return the bit of filter `index` in each lane that exceeds its limit."""
    return min(max(magnitude - load_vector(limits, (index, cell), TILE_CELLS), 0), 1) * (1 << index)


@unmanaged_inline
def _add_samples(row: CellRow, tile: int, thresholds: Thresholds, band: Band, sums: Floats) -> None:
    """Add each filter's clipped magnitudes to `sums`."""
    x, cell, limits = TILE_CELLS * tile, TILE_CELLS * (row.origin + tile), thresholds.clip_limits
    level = load_vector(thresholds.level, cell, TILE_CELLS) + row.offset
    pixels, start, _ = locate_tile(row, tile)
    left, right = compute_fine(band.pairs, 2 * row.number - 1, x, level)
    boxes = compute_boxes(band.cells, row.number, x)
    responses = compute_pixel_mean(pixels, start, level), left + right >> 1, *boxes
    for index in range(FILTER_COUNT):
        magnitude = cast_vector(abs(responses[index]), np.float32)
        limit = load_vector(limits, (index, cell), TILE_CELLS)
        _accumulate_vector(sums, index, cell, min(magnitude, limit))
    limit = load_vector(limits, (ALONG, cell), TILE_CELLS)
    signed = max(min(cast_vector(responses[ALONG], np.float32), limit), limit * -1)
    _accumulate_vector(sums, SIGNED_SUM, cell, signed)


@unmanaged_inline
def _accumulate_vector(sums: Floats, index: int, cell: int, values: SimdVector) -> None:
    store_vector(sums, (index, cell), load_vector(sums, (index, cell), TILE_CELLS) + values)
