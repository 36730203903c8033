"""Describes each *cell* of 8 × 8 px by its contrast in four directions at four resolutions.

The features are fixed, because a few dozen annotated images cannot teach a network's first layers,
and because they need only 16-bit additions and comparisons. Trained files depend on them.

Level `n` of the image pyramid holds the sums of 2ⁿ × 2ⁿ pixels at 10 bits, so the sum over a cell
fits in 16 bits at every level. For a sample `m` with the neighbors `a` and `b` in one direction:

- edge: |m − a|
- ridge: max(m − max(a, b), 0), which responds to a bright line across that direction
- valley: max(min(a, b) − m, 0), the same for a dark line

Each is summed over the cell. For small spots, the three finest levels add how far the cell's
maximum and minimum are from the *surround*, the smoothed level of the 3 × 3 cells. The coarser two
are smoothed first, so that a spot's position within the cell has little effect.

A feature is the logarithm of such a value relative to the surround, so it does not depend on the
illumination. The last feature is the logarithm of the surround.
"""

from typing import NamedTuple, Self

import numpy as np

from linesim.detection.frame_history import view_read_only
from linesim.domain.records import Floats, Ints, Pixels
from linesim.kernels.jit import allocate_aligned_zeros, unmanaged_inline, unmanaged_kernel
from linesim.kernels.simd import (
    SimdVector,
    cast_vector,
    load_vector,
    reinterpret_vector,
    store_vector,
)

CELL_PX = 8
_LEVEL_COUNT, _EXTREMA_LEVEL_COUNT = 4, 3
_DIRECTIONS = (0, 1), (1, 0), (1, 1), (1, -1)  # as steps in rows and columns
_SUM_COUNT = 3 * len(_DIRECTIONS)
_FIRST_EXTREMUM = _LEVEL_COUNT * _SUM_COUNT
FEATURE_COUNT = _FIRST_EXTREMUM + 2 * _EXTREMA_LEVEL_COUNT + 1

BIT_DEPTH = 10
_MAX_SAMPLE = 2**BIT_DEPTH - 1
_DARK_OFFSET = 48 * CELL_PX**2  # keeps the noise of a black margin from counting as contrast
_MIN_CONTRAST = 0.004
_LANE_COUNT = 32
_PADDING_CELLS = 16  # only the last is used; so many align the vectors of every level
_RING_ROWS = 4  # in cells


class FeatureBuffers(NamedTuple):
    pyramid: Ints
    """By level, row in a ring, and column. Each row extends a cell beyond each side."""
    sums: Ints
    totals: Ints
    """By feature and cell, before the logarithm."""

    @classmethod
    def allocate(cls, cell_count: int) -> Self:
        pitch = cell_count + -cell_count % _LANE_COUNT
        # Rows that are an odd number of cache lines apart do not evict each other.
        row_shape = _RING_ROWS * CELL_PX, CELL_PX * (pitch + 2 * _LANE_COUNT) + _LANE_COUNT
        return cls(
            allocate_aligned_zeros((_LEVEL_COUNT, *row_shape), np.uint16),
            allocate_aligned_zeros((_SUM_COUNT * CELL_PX * pitch,), np.uint16),
            allocate_aligned_zeros((FEATURE_COUNT, pitch), np.uint16),
        )


def compute_features(pixels: Pixels, bit_depth: int) -> Floats:
    """Return the features by cell row, feature and cell. The image is mirrored at its borders."""
    row_count, cell_count = (-(-side // CELL_PX) for side in pixels.shape)
    buffers = FeatureBuffers.allocate(cell_count)
    features = np.empty((row_count, *buffers.totals.shape), np.float32)
    _compute_rows(view_read_only(pixels), bit_depth, cell_count, buffers, features)
    return features[:, :, :cell_count]


def locate_cells(left: int, right: int) -> slice:
    """Return the cells whose centers are in these columns.

    >>> locate_cells(5, 21)
    slice(1, 3, None)
    """
    return slice(*((max(column, 0) + CELL_PX // 2 - 1) // CELL_PX for column in (left, right)))


@unmanaged_kernel
def _compute_rows(
    pixels: Pixels, bit_depth: int, cell_count: int, buffers: FeatureBuffers, features: Floats
) -> None:
    for row in range(-1, len(features) + 1):
        load_cell_row(
            pixels, (0, pixels.shape[1]), CELL_PX * row, bit_depth, row, cell_count, buffers.pyramid
        )
        if row > 0:
            describe_cell_row(row - 1, cell_count, buffers, features[row - 1])


@unmanaged_kernel
def load_cell_row(
    pixels: Pixels,
    columns: tuple[int, int],
    first_line: int,
    bit_depth: int,
    row: int,
    cell_count: int,
    pyramid: Ints,
) -> None:
    """Put `columns` of 8 scan lines into `pyramid`. `first_line` may be outside `pixels`."""
    height, width = len(pixels), columns[1] - columns[0]
    factor, shift = 1 << max(BIT_DEPTH - bit_depth, 0), max(bit_depth - BIT_DEPTH, 0)
    first_column = CELL_PX * (_PADDING_CELLS - 1)
    vector_end = width - width % _LANE_COUNT
    for y in range(CELL_PX):
        line = pixels[_mirror_index(first_line + y, height)][columns[0] :]
        target = pyramid[0, _compute_ring_index(0, CELL_PX * row + y), first_column:]
        for x in range(0, vector_end, _LANE_COUNT):
            samples = cast_vector(load_vector(line, x, _LANE_COUNT), np.uint16)
            store_vector(target, CELL_PX + x, min((samples >> shift) * factor, _MAX_SAMPLE))
        for x in range(vector_end, CELL_PX * (cell_count + 1)):
            value = line[_mirror_index(x, width)]
            target[CELL_PX + x] = min((value >> shift) * factor, _MAX_SAMPLE)
        for x in range(CELL_PX):
            target[CELL_PX - 1 - x] = target[CELL_PX + x]
    for level in range(1, _LEVEL_COUNT):
        side = CELL_PX >> level
        first_x = side * (_PADDING_CELLS - 1) // _LANE_COUNT * _LANE_COUNT
        for y in range(side * row, side * (row + 1)):
            upper = pyramid[level - 1, _compute_ring_index(level - 1, 2 * y)]
            lower = pyramid[level - 1, _compute_ring_index(level - 1, 2 * y + 1)]
            target = pyramid[level, _compute_ring_index(level, y)]
            for x in range(first_x, side * (_PADDING_CELLS + cell_count + 1), _LANE_COUNT):
                pairs = load_vector(upper, 2 * x, 64) + load_vector(lower, 2 * x, 64)
                store_vector(target, x, _reduce_pairs(pairs, False))


@unmanaged_kernel
def describe_cell_row(row: int, cell_count: int, buffers: FeatureBuffers, features: Floats) -> None:
    """Write `features` by feature and cell. The rows `row - 1` to `row + 1` must be loaded."""
    pyramid, _, totals = buffers
    surround = totals[FEATURE_COUNT - 1]
    for cell in range(0, cell_count, _LANE_COUNT):
        store_vector(
            surround, cell, _load_smoothed(pyramid, _LEVEL_COUNT - 1, row, _PADDING_CELLS + cell)
        )
    # With a constant level, LLVM unrolls the loops over a cell's rows.
    _describe_level(0, row, cell_count, buffers)
    _describe_level(1, row, cell_count, buffers)
    _describe_level(2, row, cell_count, buffers)
    _describe_level(3, row, cell_count, buffers)
    for cell in range(0, cell_count, 16):
        reference = _load_floats(surround, cell) + _DARK_OFFSET
        floor, log_reference = reference * _MIN_CONTRAST, _approximate_log(reference)
        for index in range(FEATURE_COUNT - 1):
            log_total = _approximate_log(_load_floats(totals[index], cell) + floor)
            store_vector(features, (index, cell), log_total - log_reference)
        store_vector(features, (FEATURE_COUNT - 1, cell), log_reference)


@unmanaged_inline
def _describe_level(level: int, row: int, cell_count: int, buffers: FeatureBuffers) -> None:
    pyramid, sums, totals = buffers
    side, pitch = CELL_PX >> level, cell_count + -cell_count % _LANE_COUNT
    _sum_contrasts(pyramid, level, row, cell_count, side * pitch, sums)
    _pool_columns(sums, _SUM_COUNT * pitch, side, False)
    for index in range(_SUM_COUNT):
        for cell in range(0, cell_count, _LANE_COUNT):
            total = load_vector(sums, index * pitch + cell, _LANE_COUNT)
            store_vector(totals, (level * _SUM_COUNT + index, cell), total)
    if level < _EXTREMA_LEVEL_COUNT:
        _find_extrema(pyramid, level, row, cell_count, side * pitch, sums)
        _pool_columns(sums, 2 * pitch, side, True)
        index = _FIRST_EXTREMUM + 2 * level
        for cell in range(0, cell_count, _LANE_COUNT):
            surround = load_vector(totals, (FEATURE_COUNT - 1, cell), _LANE_COUNT)
            maximum = load_vector(sums, cell, _LANE_COUNT)
            minimum = load_vector(sums, pitch + cell, _LANE_COUNT) ^ 0xFFFF
            store_vector(totals, (index, cell), _subtract_saturating(maximum, surround))
            store_vector(totals, (index + 1, cell), _subtract_saturating(surround, minimum))


@unmanaged_inline
def _sum_contrasts(
    pyramid: Ints, level: int, row: int, cell_count: int, pitch: int, sums: Ints
) -> None:
    """Sum each direction's edge, ridge and valley over the cell's rows, `pitch` apart in `sums`."""
    side = CELL_PX >> level
    for x in range(0, side * cell_count, _LANE_COUNT):
        for direction in range(len(_DIRECTIONS)):
            row_step, column_step = _DIRECTIONS[direction]
            edge = ridge = valley = load_vector(sums, 0, _LANE_COUNT) & 0
            for offset in range(side):
                y = side * row + offset
                middle = _load_samples(pyramid, level, y, _PADDING_CELLS * side + x)
                before = _load_samples(
                    pyramid, level, y - row_step, _PADDING_CELLS * side + x - column_step
                )
                after = _load_samples(
                    pyramid, level, y + row_step, _PADDING_CELLS * side + x + column_step
                )
                if level < _LEVEL_COUNT - 1:  # the difference fits in a signed lane
                    difference = reinterpret_vector(middle - before, np.int16)
                    edge += reinterpret_vector(abs(difference), np.uint16)
                else:
                    edge += max(middle, before) - min(middle, before)
                ridge += _subtract_saturating(middle, max(before, after))
                valley += _subtract_saturating(min(before, after), middle)
            store_vector(sums, 3 * direction * pitch + x, edge)
            store_vector(sums, (3 * direction + 1) * pitch + x, ridge)
            store_vector(sums, (3 * direction + 2) * pitch + x, valley)


@unmanaged_inline
def _find_extrema(
    pyramid: Ints, level: int, row: int, cell_count: int, pitch: int, extrema: Ints
) -> None:
    """Write each column's maximum, and `pitch` later the complement of its minimum."""
    side = CELL_PX >> level
    for x in range(0, side * cell_count, _LANE_COUNT):
        maximum = load_vector(extrema, 0, _LANE_COUNT) & 0
        minimum = maximum ^ 0xFFFF
        for offset in range(side):
            y = side * row + offset
            if level:
                samples = _load_smoothed(pyramid, level, y, _PADDING_CELLS * side + x)
            else:
                samples = _load_samples(pyramid, level, y, _PADDING_CELLS * side + x) * CELL_PX**2
            maximum, minimum = max(maximum, samples), min(minimum, samples)
        store_vector(extrema, x, maximum)
        store_vector(extrema, pitch + x, minimum ^ 0xFFFF)


@unmanaged_inline
def _pool_columns(values: Ints, result_count: int, side: int, use_maximum: bool) -> None:
    """Reduce each `side` adjacent values to their sum or maximum, in place."""
    while side > 1:
        side //= 2
        for x in range(0, side * result_count, _LANE_COUNT):
            pairs = load_vector(values, 2 * x, 64)
            store_vector(values, x, _reduce_pairs(pairs, use_maximum))


@unmanaged_inline
def _reduce_pairs(pairs: SimdVector, use_maximum: bool) -> SimdVector:
    """Treating a pair as one 32-bit lane takes fewer instructions than deinterleaving."""
    odd = reinterpret_vector(reinterpret_vector(pairs, np.uint32) >> 16, np.uint16)
    reduced = max(pairs, odd) if use_maximum else pairs + odd
    return cast_vector(reinterpret_vector(reduced, np.uint32), np.uint16)


@unmanaged_inline
def _load_samples(pyramid: Ints, level: int, y: int, x: int) -> SimdVector:
    return load_vector(pyramid, (level, _compute_ring_index(level, y), x), _LANE_COUNT)


@unmanaged_inline
def _load_smoothed(pyramid: Ints, level: int, y: int, x: int) -> SimdVector:
    """Return the samples after a 3 × 3 binomial filter, at the scale of a cell's sum."""
    shift = 2 * (level - 1)
    total = _sum_binomial(pyramid, level, y, x, shift) * 2
    return (
        total
        + _sum_binomial(pyramid, level, y - 1, x, shift)
        + _sum_binomial(pyramid, level, y + 1, x, shift)
    )


@unmanaged_inline
def _sum_binomial(pyramid: Ints, level: int, y: int, x: int, shift: int) -> SimdVector:
    left = _load_samples(pyramid, level, y, x - 1) >> shift
    right = _load_samples(pyramid, level, y, x + 1) >> shift
    return left + (_load_samples(pyramid, level, y, x) >> shift) * 2 + right


@unmanaged_inline
def _compute_ring_index(level: int, y: int) -> int:
    return y & (_RING_ROWS * CELL_PX >> level) - 1


@unmanaged_inline
def _mirror_index(index: int, size: int) -> int:
    return min(max(min(max(index, -1 - index), 2 * size - 1 - index), 0), size - 1)


@unmanaged_inline
def _subtract_saturating(left: SimdVector, right: SimdVector) -> SimdVector:
    """LLVM compiles this form to one instruction."""
    return max(left, right) - right


@unmanaged_inline
def _load_floats(values: Ints, index: int) -> SimdVector:
    return cast_vector(load_vector(values, index, 16), np.float32)


@unmanaged_inline
def _approximate_log(values: SimdVector) -> SimdVector:
    """Return log₂ + 127, interpolated linearly between powers of two."""
    return cast_vector(reinterpret_vector(values, np.int32), np.float32) * 2.0**-23
