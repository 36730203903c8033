"""Reads the view in *tiles*: 32 cells of 4×4 px, so four scan lines high.

Most tiles are read directly from the frame. A tile that contains a dead pixel, a seam between two
cameras or an end of the view is first assembled from runs of columns in a scratch buffer. Beyond
each end of the view, the last pair of pixels is repeated.
"""

from typing import Any, NamedTuple

import numpy as np

from linesim.domain.records import Ints
from linesim.kernels.jit import to_unsigned, unmanaged_inline
from linesim.kernels.simd import load_vector, store_vector

CELL_PX = 4
TILE_CELLS = 32
TILE_PX = CELL_PX * TILE_CELLS
BLOCK_ROWS = 64
"""The cell rows in a block: the unit of flood checks, and the limit for one filter call."""
BLOCK_LINES = BLOCK_ROWS * CELL_PX
_FRAME_COLUMN, _SCRATCH_OFFSET, _FIRST_RUN = range(3)
_SCRATCH_STRIDE = 2 * TILE_PX  # so that a run can be copied as a whole vector
TILE_SCRATCH_PX = CELL_PX * _SCRATCH_STRIDE


class TilePlan(NamedTuple):
    """Where each tile's pixels are read from."""

    tiles: Ints
    """Triples of frame column, scratch offset (or -1) and first run, for each tile plus one."""
    runs: Ints
    """The frame column and scratch offset of each run."""
    scratch_px: int


class CellRow(NamedTuple):
    """Four scan lines of one column band."""

    number: int
    origin: int  # the tile of the view that is the band's tile 0
    tiles: range  # of the band, that are processed
    offset: Any  # the illumination to subtract, in fixed point
    pixels: Ints  # flat, with scan lines of `width` pixels
    start: int
    width: int
    plan: TilePlan
    scratch: Ints


def count_tiles(cell_count: int) -> int:
    """The first tile lies before the view, and the last one after it."""
    return 2 + -(-cell_count // TILE_CELLS)


def plan_tiles(frame_columns: Ints) -> TilePlan:
    """Return the plan for a view whose column `x` is the frame's column `frame_columns[x]`."""
    cell_count = len(frame_columns) // CELL_PX
    width, x = CELL_PX * cell_count, np.arange(TILE_PX * count_tiles(cell_count)) - TILE_PX
    columns = frame_columns[np.clip(x, x % 2, width - 2 + x % 2)].reshape(-1, TILE_PX)
    is_run_start = np.diff(columns, prepend=-2) != 1
    is_fragmented = is_run_start[:, 1:].any(axis=1)
    is_needed = ((x >= -2) & (x < width + 2)).reshape(columns.shape)
    tile, offset = np.nonzero(is_run_start & is_needed & is_fragmented[:, None])
    scratch_offsets = np.where(is_fragmented, TILE_SCRATCH_PX * (np.cumsum(is_fragmented) - 1), -1)
    first_runs = np.searchsorted(tile, np.arange(len(columns) + 1))
    return TilePlan(
        np.stack(
            [np.append(columns[:, 0], 0), np.append(scratch_offsets, -1), first_runs], axis=1
        ).ravel(),
        np.stack([columns[tile, offset], scratch_offsets[tile] + offset], axis=1),
        TILE_SCRATCH_PX * int(is_fragmented.sum()),
    )


@unmanaged_inline
def assemble_tiles(row: CellRow) -> None:
    """Copy the fragmented tiles of `row` to its scratch buffer."""
    pixels, plan, scratch = row.pixels, row.plan, row.scratch
    first_runs = plan.tiles[3 * row.origin + _FIRST_RUN :: 3]
    for run in range(first_runs[row.tiles.start], first_runs[row.tiles.stop]):
        for line in range(CELL_PX):
            source = row.start + line * row.width + plan.runs[run, _FRAME_COLUMN]
            target = line * _SCRATCH_STRIDE + plan.runs[run, _SCRATCH_OFFSET]
            if source + TILE_PX <= len(pixels):  # the next run overwrites the excess
                store_vector(scratch, target, load_vector(pixels, source, TILE_PX))
            else:
                for i in range(len(pixels) - source):
                    scratch[target + i] = pixels[source + i]


@unmanaged_inline
def locate_tile(row: CellRow, tile: int) -> tuple[Ints, int, int]:
    """Return the array that holds `tile`, its first index, and the stride of its scan lines."""
    entry = 3 * (row.origin + tile)
    offset = row.plan.tiles[to_unsigned(entry + _SCRATCH_OFFSET)]
    if offset >= 0:
        return row.scratch, offset, _SCRATCH_STRIDE
    return row.pixels, row.start + row.plan.tiles[to_unsigned(entry + _FRAME_COLUMN)], row.width


@unmanaged_inline
def load_lines(pixels: Ints, start: int, stride: int, count: int) -> Any:
    """Return a constant `count` of pixels from each of four scan lines."""
    return (
        load_vector(pixels, start, count),
        load_vector(pixels, start + stride, count),
        load_vector(pixels, start + 2 * stride, count),
        load_vector(pixels, start + 3 * stride, count),
    )
