"""Clusters the filter hits into regions, row by row, so that frame boundaries have no effect.

A region is the bounding box of hits that are close together. It closes once no later hit can be
within its merge distance. A long region is split at fixed rows and reported in parts.

The merge distance grows with the region, so in a storm of small defects one region would absorb
them all. To prevent that, a leaky bucket counts the small regions in excess of one per
`_CELLS_PER_SMALL_REGION`, and the merge distance is capped while the count is high.
"""

from typing import NamedTuple

import numpy as np

from linesim.detection.matched_filter.filter_kernel import TILE_FLAG_WIDTH, Hits
from linesim.detection.matched_filter.filters import ACROSS, ALONG, FILTER_COUNT, FINE, PIXEL
from linesim.detection.matched_filter.tiles import (
    BLOCK_ROWS,
    CELL_PX,
    TILE_CELLS,
)
from linesim.domain.records import Box, Ints
from linesim.kernels.jit import inline, kernel
from linesim.kernels.simd import is_any_above, load_vector

_LAG_ROWS = np.array([0, 0, 1, 2, 4, 4, 0])
"""The number of rows between each filter's center and the row at which it responds."""
MAX_LAG_ROWS = int(_LAG_ROWS.max())

_STRONG_FLAGS = 1 << PIXEL | 1 << ALONG | 1 << ACROSS
_FROZEN_FLAG = 1 << FILTER_COUNT
_HIT_SPREAD_CELLS = 16  # the extent of the hits of a small, strong defect
_MIN_MERGE_CELLS = 4
_FAINT_MERGE_CELLS = 32
_MAX_MERGE_CELLS = 64
_STORM_MERGE_CELLS = 8
_SMALL_REGION_CELLS = 24
_CELLS_PER_SMALL_REGION = 32_000
_STORM_EXCESS = 24 * _CELLS_PER_SMALL_REGION
_FLOOD_HIT_FRACTION = 0.5
_FLOOD_CELLS_PER_REGION = 400
_FLOOD_MIN_CELLS = 128  # in a much narrower view, an ordinary defect could be mistaken for a flood
_PART_ROWS = 256
_LEFT, _TOP, _RIGHT, _BOTTOM, _FLAGS = range(5)  # the columns of a region table
_OPEN, _BLOCK_HITS, _BLOCK_REGIONS, _EXCESS = range(4)  # the counters


class Region(NamedTuple):
    box: Box
    """In pixels, with scan lines counted from the filter bank's first."""
    is_partial: bool
    """The region was split, and continues below `box`."""


class RegionTracker:
    def __init__(self, cell_count: int) -> None:
        self._max_regions = max(cell_count * BLOCK_ROWS // _FLOOD_CELLS_PER_REGION, 256)
        capacity = self._max_regions * (2 * _PART_ROWS // BLOCK_ROWS) + cell_count
        self._open, self._closed = np.zeros((2, capacity, 5), np.int64)
        self._counters = np.zeros(4, np.int64)

    @property
    def top_line(self) -> int | None:
        """The first scan line of any open region, or None if there is none."""
        count = self._counters[_OPEN]
        return CELL_PX * int(self._open[:count, _TOP].min()) if count else None

    def add_hits(
        self, hits: Hits, first_row: int, end_row: int, inspected_cells: int
    ) -> tuple[list[Region], int | None]:
        """Consume the hits of rows within one block.

        Return the regions that were closed or split, and the row of a flood or None.
        """
        closed_count, flood_row = _cluster_hits(
            hits,
            first_row,
            end_row,
            inspected_cells,
            self._open,
            self._closed,
            self._counters,
            int(_FLOOD_HIT_FRACTION * BLOCK_ROWS * max(inspected_cells, _FLOOD_MIN_CELLS)),
            self._max_regions,
        )
        regions = [_create_region(entry) for entry in self._closed[:closed_count].tolist()]
        if flood_row >= 0:
            return regions, flood_row
        if end_row % _PART_ROWS == 0:
            split_row = end_row - _MIN_MERGE_CELLS - MAX_LAG_ROWS
            regions += self.split_regions(split_row, _PART_ROWS - 16, freeze=True)
        return regions, None

    def split_regions(self, row: int, min_rows: int = 1, freeze: bool = False) -> list[Region]:
        """Remove and return the part above `row` of each region that has `min_rows` or more there.

        With `freeze`, the remainder accepts no more hits, so it does not keep its maximum width.
        """
        parts = []
        for region in self._open[: self._counters[_OPEN]]:
            if (bottom := min(row, region[_BOTTOM])) - region[_TOP] >= min_rows:
                edges = [*region[:_BOTTOM].tolist(), int(bottom)]
                parts.append(_create_region(edges, is_partial=True))
                region[_TOP] = bottom
                region[_FLAGS] |= _FROZEN_FLAG * freeze
        return parts

    def close_regions(self) -> list[Region]:
        count, self._counters[_OPEN] = self._counters[_OPEN], 0
        return [_create_region(entry) for entry in self._open[:count].tolist()]


def _create_region(entry: list[int], is_partial: bool = False) -> Region:
    return Region(Box.from_edges(*(CELL_PX * edge for edge in entry[:_FLAGS])), is_partial)


@kernel
def _cluster_hits(
    hits: Hits,
    first_row: int,
    end_row: int,
    inspected_cells: int,
    regions: Ints,
    closed: Ints,
    counters: Ints,
    max_hits: int,
    max_regions: int,
) -> tuple[int, int]:
    """Return the number of regions moved to `closed`, and the end row of a flood or -1."""
    closed_count = 0
    for row in range(first_row, end_row):
        if row % BLOCK_ROWS == 0:
            counters[_BLOCK_HITS] = counters[_BLOCK_REGIONS] = 0
        flags, tiles = hits.filters[row - first_row], hits.tiles[row - first_row]
        for first in range(0, len(tiles), TILE_FLAG_WIDTH):
            if is_any_above(load_vector(tiles, first, TILE_FLAG_WIDTH), 0):
                for tile in range(first, first + TILE_FLAG_WIDTH):
                    if tiles[tile]:
                        tiles[tile] = 0
                        _consume_runs(flags, TILE_CELLS * tile, row, regions, counters)
        if counters[_BLOCK_HITS] > max_hits or counters[_BLOCK_REGIONS] > max_regions:
            return closed_count, row + 1
        counters[_EXCESS] = min(max(counters[_EXCESS] - inspected_cells, 0), 3 * _STORM_EXCESS)
        for index in range(counters[_OPEN] - 1, -1, -1):
            if (
                regions[index, _BOTTOM]
                + _compute_merge_distance(regions[index], counters)
                + MAX_LAG_ROWS
                <= row
            ):
                counters[_EXCESS] += _CELLS_PER_SMALL_REGION * (
                    _compute_extent(regions[index]) <= _SMALL_REGION_CELLS
                )
                _copy_region(regions[index], closed[closed_count])
                closed_count += 1
                _remove_region(regions, index, counters)
    return closed_count, -1


@inline
def _consume_runs(flags: Ints, left: int, row: int, regions: Ints, counters: Ints) -> None:
    """Add and clear each run of hits that begins in the tile at `left`, at its filters' centers."""
    cell = left
    while cell < left + TILE_CELLS:
        start, run_flags = cell, 0
        while cell < len(flags) and flags[cell]:
            run_flags |= flags[cell]
            flags[cell] = 0
            cell += 1
        if run_flags:
            top, bottom = row, 0
            for bit in range(FILTER_COUNT):
                if run_flags >> bit & 1:
                    top, bottom = min(top, row - _LAG_ROWS[bit]), max(bottom, row - _LAG_ROWS[bit])
            counters[_BLOCK_HITS] += cell - start
            _add_region(
                regions,
                counters,
                start - TILE_CELLS,
                max(top, 0),
                cell - TILE_CELLS,
                bottom + 1,
                run_flags,
            )
        cell += 1


@inline
def _add_region(
    regions: Ints, counters: Ints, left: int, top: int, right: int, bottom: int, flags: int
) -> None:
    """Open a region, and merge into it each open region whose merge distance reaches it."""
    index, initial_count = 0, counters[_OPEN]
    while index < counters[_OPEN]:
        other = regions[index]
        distance = _compute_merge_distance(other, counters)
        is_near = other[_LEFT] - distance <= right and left <= other[_RIGHT] + distance
        if is_near and not other[_FLAGS] & _FROZEN_FLAG:
            left, top = min(left, other[_LEFT]), min(top, other[_TOP])
            right, bottom = max(right, other[_RIGHT]), max(bottom, other[_BOTTOM])
            flags |= other[_FLAGS]
            _remove_region(regions, index, counters)
        else:
            index += 1
    if counters[_OPEN] == initial_count:
        counters[_BLOCK_REGIONS] += 1
    new = regions[counters[_OPEN]]
    new[_LEFT], new[_TOP], new[_RIGHT], new[_BOTTOM], new[_FLAGS] = left, top, right, bottom, flags
    counters[_OPEN] += 1


@inline
def _compute_merge_distance(region: Ints, counters: Ints) -> int:
    """Return the maximum distance in cells from `region` to a hit that belongs to it.

    It is larger for a faint or large defect, which has hits in only some of its area.
    """
    if region[_FLAGS] & _FROZEN_FLAG:
        return _MIN_MERGE_CELLS
    minimum = (
        _MIN_MERGE_CELLS if region[_FLAGS] & _STRONG_FLAGS == _STRONG_FLAGS else _FAINT_MERGE_CELLS
    )
    if not region[_FLAGS] & (1 << PIXEL | 1 << FINE):
        minimum = _MAX_MERGE_CELLS
    maximum = _STORM_MERGE_CELLS if counters[_EXCESS] > _STORM_EXCESS else _MAX_MERGE_CELLS
    return int(min(max(2 * (_compute_extent(region) - _HIT_SPREAD_CELLS), minimum), maximum))


@inline
def _compute_extent(region: Ints) -> int:
    return int(max(region[_RIGHT] - region[_LEFT], region[_BOTTOM] - region[_TOP]))


@inline
def _remove_region(regions: Ints, index: int, counters: Ints) -> None:
    counters[_OPEN] -= 1
    _copy_region(regions[counters[_OPEN]], regions[index])


@inline
def _copy_region(source: Ints, target: Ints) -> None:
    for column in range(len(source)):  # slice assignment takes seconds longer to compile
        target[column] = source[column]
