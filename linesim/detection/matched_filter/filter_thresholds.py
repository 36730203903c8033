"""Converts the background's level and noise to the fixed-point tables of the filter kernel."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from linesim.detection.matched_filter.filters import (
    ACROSS,
    FILTER_COUNT,
    FINE,
    FIXED_POINT_SCALE,
    GAIN,
    LARGE,
    PIXEL,
    SMALL,
    XLARGE,
)
from linesim.detection.matched_filter.tiles import TILE_CELLS, count_tiles
from linesim.domain.records import Floats, Ints
from linesim.kernels.jit import allocate_aligned_zeros, unmanaged_inline, unmanaged_kernel
from linesim.kernels.simd import SimdVector, cast_vector, load_vector, max_lane, min_lane

CLIP_SIGMA = 3.0
_MAX_LIMIT = 2**30
_BOX_RADIUS_CELLS = 4
_FINE_ROUNDING = 6  # of a level and an offset that are both divided by 4


class Thresholds(NamedTuple):
    """The cells begin with the tile before the view."""

    span: tuple[int, int]  # the first and end inspected cell
    is_inspected: Ints  # by cell: -1 or 0
    level: Ints
    pair_level: Ints  # a quarter of the level, for each of a cell's two columns of pairs
    limits: Ints  # by filter and cell: the highest magnitude that is not a hit
    clip_limits: Floats  # likewise: the most that one sample adds to the statistics
    pixel_screens: Ints  # by tile: the lowest, then the highest pixel that is never a hit
    screens: Ints  # by tile and filter: the highest term that never leads to a hit


def create_thresholds(
    level: Floats, noise: Floats, threshold_sigma: float, span: tuple[int, int], dtype: DTypeLike
) -> Thresholds:
    """Return limits at `threshold_sigma` × `noise`. Nothing exceeds those outside `span`."""
    tile_count = count_tiles(len(level))
    cell_count = TILE_CELLS * tile_count
    thresholds = Thresholds(
        span=(TILE_CELLS + span[0], TILE_CELLS + span[1]),
        is_inspected=allocate_aligned_zeros((cell_count,), dtype),
        level=allocate_aligned_zeros((cell_count,), dtype),
        pair_level=allocate_aligned_zeros((2 * cell_count,), dtype),
        limits=np.empty((FILTER_COUNT, cell_count), dtype),
        clip_limits=np.zeros((FILTER_COUNT, cell_count), np.float32),
        pixel_screens=np.empty((2, tile_count), np.int32),
        screens=np.empty((tile_count, FILTER_COUNT), dtype),
    )
    _fill_thresholds(level, noise, threshold_sigma, thresholds)
    return thresholds


@unmanaged_kernel
def _fill_thresholds(level: Floats, noise: Floats, threshold_sigma: float, out: Thresholds) -> None:
    maximum, (first, end) = np.float32(min(np.iinfo(out.level.dtype).max, _MAX_LIMIT)), out.span
    view = out.level[TILE_CELLS:]
    for x in range(len(level)):
        view[x] = min(max(level[x] * FIXED_POINT_SCALE + np.float32(0.5), np.float32(0)), maximum)
    out.level[:TILE_CELLS], view[len(level) :] = view[0], view[len(level) - 1]
    for x in range(len(out.level)):
        out.pair_level[2 * x] = out.pair_level[2 * x + 1] = out.level[x] >> 2
    out.is_inspected[first:end] = -1
    for index in range(FILTER_COUNT):
        profile, gain, clips = noise[index], GAIN[index, 0], out.clip_limits[index, TILE_CELLS:]
        for x in range(len(profile)):
            clips[x] = np.float32(CLIP_SIGMA) * gain * profile[x]
        out.limits[index] = maximum
        inspected, limits = (
            profile[first - TILE_CELLS : end - TILE_CELLS],
            out.limits[index, first:],
        )
        for x in range(len(inspected)):
            limits[x] = min(np.float32(threshold_sigma) * gain * inspected[x], maximum)
    for tile in range(len(out.screens)):
        _fill_screens(tile, out)


@unmanaged_inline
def _fill_screens(tile: int, out: Thresholds) -> None:
    """Divide each limit by the weight of its filter's terms, which `screening` defines."""
    x, screens = TILE_CELLS * tile, out.screens[tile]
    level, limit = _load_tile(out.level, x), _load_tile(out.limits[PIXEL], x)
    out.pixel_screens[0, tile] = max_lane(level - limit)
    out.pixel_screens[1, tile] = min_lane(level + limit)
    for index in range(FILTER_COUNT):  # a term also contributes to the cells beside its tile
        left = _load_tile(out.limits[index], x - _BOX_RADIUS_CELLS)
        screens[index] = min_lane(min(left, _load_tile(out.limits[index], x + _BOX_RADIUS_CELLS)))
    # A quarter of a `FINE` response is from the next cell, which is screened at its own level.
    step = max(abs(_load_tile(out.level, x - 1) - level), abs(_load_tile(out.level, x + 1) - level))
    screens[FINE] = max((screens[FINE] - max_lane(step) // 4 - _FINE_ROUNDING) // 4, -1)
    screens[SMALL] //= 2
    screens[LARGE] = screens[LARGE] // 4 * 2
    screens[XLARGE] //= 4
    screens[ACROSS] //= 4


@unmanaged_inline
def _load_tile(row: Ints, x: int) -> SimdVector:
    """Return the cells from `x` as int32, shifted to lie within `row`."""
    start = min(max(x, 0), len(row) - TILE_CELLS)
    return cast_vector(load_vector(row, start, TILE_CELLS), np.int32)
