"""Evaluates the trained network row by row, so that it streams and its data stay in the cache.

The network gives a logit for each cell:

1. `cell_layer` reduces a cell's features to a few channels.
2. `tile_layer` combines the 2 × 2 cells of a *tile*.
3. Each residual block adds context: a depthwise 3 × 3 filter over tiles, then a dense layer.
4. `output_layer` gives the logits of the tile's four cells.

Activations outside the image are 0. `training.detector.network` has the differentiable form.
"""

from typing import NamedTuple, Self

import numpy as np

from linesim.detection.frame_history import view_read_only
from linesim.detection.trained.features import (
    CELL_PX,
    FEATURE_COUNT,
    FeatureBuffers,
    describe_cell_row,
    load_cell_row,
)
from linesim.domain.records import Floats, Pixels
from linesim.kernels.jit import allocate_aligned_zeros, unmanaged_inline, unmanaged_kernel
from linesim.kernels.simd import load_vector, multiply_add, store_vector
from linesim.kernels.threads import run_in_parts, split_range

TILE_PX = 2 * CELL_PX
DILATIONS = 1, 2, 1
"""The distance in tiles between the taps of each block's filter."""
LAG_TILES = sum(DILATIONS)
CONTEXT_PX = TILE_PX * LAG_TILES + CELL_PX
"""How far beyond its tile a logit depends on the pixels."""
_CONTEXT_TILES = -(-CONTEXT_PX // TILE_PX)
_MIN_STRIP_TILES = 8 * _CONTEXT_TILES
_MIN_THREAD_TILES = 128  # less work takes no longer than waking a thread
_CELL_CHANNELS, _TILE_CHANNELS = 16, 32
_LANE_COUNT = 16
_BATCH_TILES = 6  # their sums fill 12 of the 16 vector registers of AVX2
_PADDING_TILES = max(DILATIONS)
_RING_ROWS = 8
_RING_MASKS = 3, 7, 3, 0
"""For the input of each block and of the output layer. Short rings stay in the cache."""


class Weights[Array](NamedTuple):
    """A dense layer has a row for each input, and a last row of biases."""

    cell_layer: Array
    tile_layer: Array
    block_filters: Array
    block_layers: Array
    output_layer: Array


WEIGHT_SHAPES = Weights[tuple[int, ...]](
    cell_layer=(FEATURE_COUNT + 1, _CELL_CHANNELS),
    tile_layer=(4 * _CELL_CHANNELS + 1, _TILE_CHANNELS),
    block_filters=(len(DILATIONS), 3, 3, _TILE_CHANNELS),
    block_layers=(len(DILATIONS), _TILE_CHANNELS + 1, _TILE_CHANNELS),
    output_layer=(_TILE_CHANNELS + 1, 4),
)


class _Activations(NamedTuple):
    features: Floats  # by feature and cell
    cells: Floats  # by tile, and the channels of its four cells
    tiles: Floats  # by block, row in a ring, padded tile and channel
    filtered: Floats
    outputs: Floats


class _Strip(NamedTuple):
    """The columns of one thread. It also evaluates the context on each side, and discards that."""

    tiles: range
    buffers: FeatureBuffers
    activations: _Activations

    @classmethod
    def allocate(cls, tiles: range) -> Self:
        tile_count = len(tiles) + 2 * _CONTEXT_TILES
        pitch = tile_count + _BATCH_TILES
        shapes = (
            (FEATURE_COUNT, 2 * pitch + -2 * pitch % _LANE_COUNT + _LANE_COUNT),
            (pitch, 4 * _CELL_CHANNELS),
            (len(DILATIONS) + 1, _RING_ROWS, pitch + 2 * _PADDING_TILES, _TILE_CHANNELS),
            (pitch, _TILE_CHANNELS),
            (pitch, _LANE_COUNT),
        )
        activations = _Activations(*(allocate_aligned_zeros(s, np.float32) for s in shapes))
        return cls(tiles, FeatureBuffers.allocate(2 * tile_count), activations)


class NetworkStream:
    """Converts scan lines of up to `width` px to logits, `LAG_TILES` rows of tiles later."""

    def __init__(self, weights: Weights[Floats], width: int, thread_count: int = 1) -> None:
        self.width, tile_count = width, -(-width // TILE_PX)
        self.tile_row = 0
        """The next row of tiles to add."""
        padded_output = np.pad(weights.output_layer, ((0, 0), (0, _LANE_COUNT - 4)))
        self._weights = weights._replace(output_layer=padded_output)
        strip_count = max(min(thread_count, tile_count // _MIN_STRIP_TILES), 1)
        self._strips = [_Strip.allocate(tiles) for tiles in split_range(tile_count, strip_count)]

    def evaluate_image(self, pixels: Pixels, bit_depth: int) -> Floats:
        """Return the logits of a whole image."""
        height, width = pixels.shape
        logits = self.add_lines(pixels, bit_depth, 0, -(-height // TILE_PX), is_final=True)
        return logits[: -(-height // CELL_PX), : -(-width // CELL_PX)]

    def add_lines(
        self, pixels: Pixels, bit_depth: int, first_line: int, row_count: int, is_final: bool
    ) -> Floats:
        """Add `row_count` rows of tiles from `pixels[first_line]`. Return the new rows of logits.

        `pixels` must extend one cell beyond those rows, except where the web begins or ends.
        With `is_final`, all remaining logits are returned, and the stream starts again at row 0.
        """
        first_row, end_row = self.tile_row, self.tile_row + row_count
        output_count = max(end_row - LAG_TILES * (not is_final), 0) - max(first_row - LAG_TILES, 0)
        assert pixels.shape[1] <= self.width  # the kernels do not check their indices
        tile_count = -(-pixels.shape[1] // TILE_PX)
        logits = np.empty((2 * output_count, 2 * tile_count), np.float32)
        strips = [strip for strip in self._strips if strip.tiles.start < tile_count]
        pixels, rows = view_read_only(pixels), (first_line, first_row, end_row, is_final)

        def evaluate_strips(start: int, stop: int) -> None:
            for tiles, buffers, activations in strips[start:stop]:
                left, right = tiles.start - _CONTEXT_TILES, tiles.stop + _CONTEXT_TILES
                columns = max(TILE_PX * left, 0), min(TILE_PX * right, pixels.shape[1])
                own_tiles = tiles.start, min(tiles.stop, tile_count)
                _evaluate_rows(
                    pixels,
                    columns,
                    bit_depth,
                    *rows,
                    self._weights,
                    buffers,
                    activations,
                    own_tiles,
                    logits,
                )

        run_in_parts(evaluate_strips, len(strips), row_count * tile_count // _MIN_THREAD_TILES)
        self.tile_row = 0 if is_final else end_row
        return logits


@unmanaged_kernel
def _evaluate_rows(
    pixels: Pixels,
    columns: tuple[int, int],
    bit_depth: int,
    first_line: int,
    first_row: int,
    end_row: int,
    is_final: bool,
    weights: Weights[Floats],
    buffers: FeatureBuffers,
    activations: _Activations,
    own_tiles: tuple[int, int],
    logits: Floats,
) -> None:
    """Evaluate `columns`, which begin at a tile, and write the `logits` of `own_tiles`."""
    features, cells, tiles, filtered, outputs = activations
    first_tile, tile_count = columns[0] // TILE_PX, -((columns[0] - columns[1]) // TILE_PX)
    cell_count = 2 * tile_count
    origin = first_line - TILE_PX * first_row
    for cell_row in range(2 * first_row - 1, 2 * first_row + 1):
        line = origin + CELL_PX * cell_row
        load_cell_row(pixels, columns, line, bit_depth, cell_row, cell_count, buffers.pyramid)
    # The rows before the web clear the rings, and those after it drain them.
    for row in range(first_row if first_row else -_PADDING_TILES, end_row + is_final * LAG_TILES):
        target = tiles[0, row & _RING_MASKS[0], _PADDING_TILES:]
        if 0 <= row < end_row:
            for cell_row in range(2 * row, 2 * row + 2):
                line = origin + CELL_PX * (cell_row + 1)
                load_cell_row(
                    pixels, columns, line, bit_depth, cell_row + 1, cell_count, buffers.pyramid
                )
                describe_cell_row(cell_row, cell_count, buffers, features)
                for column in range(2):
                    channel = _CELL_CHANNELS * (2 * (cell_row % 2) + column)
                    inputs = features.T[column::2]
                    _apply_layer(inputs, weights.cell_layer, tile_count, 0.0, cells, channel)
            _apply_layer(cells, weights.tile_layer, tile_count, 0.0, target, 0)
        _clear_tiles(target, tile_count if 0 <= row < end_row else 0, tile_count)
        for block in range(len(DILATIONS)):
            row -= DILATIONS[block]
            target = tiles[block + 1, row & _RING_MASKS[block + 1], _PADDING_TILES:]
            if 0 <= row < end_row:
                _filter_tiles(tiles, block, row, weights.block_filters, tile_count, filtered)
                _apply_layer(filtered, weights.block_layers[block], tile_count, 0.0, target, 0)
                _add_tiles(
                    tiles[block, row & _RING_MASKS[block], _PADDING_TILES:], tile_count, target
                )
            _clear_tiles(target, tile_count if 0 <= row < end_row else 0, tile_count)
        if row >= 0:
            _apply_layer(target, weights.output_layer, tile_count, -np.inf, outputs, 0)
            output_row = 2 * (row - max(first_row - LAG_TILES, 0))
            for tile in range(own_tiles[0], own_tiles[1]):
                for y in range(2):
                    pair = load_vector(outputs, (tile - first_tile, 2 * y), 2)
                    store_vector(logits, (output_row + y, 2 * tile), pair)


@unmanaged_inline
def _apply_layer(
    inputs: Floats, layer: Floats, count: int, floor: float, outputs: Floats, first_channel: int
) -> None:
    """Write max(inputs × weights + biases, `floor`) for `count` rows, rounded up to a batch."""
    input_count = len(layer) - 1
    for row in range(0, count, _BATCH_TILES):
        batch = inputs[row:]
        for channel in range(0, layer.shape[1], _LANE_COUNT):
            a = b = c = d = e = f = load_vector(layer, (input_count, channel), _LANE_COUNT)
            for index in range(input_count):
                factors = load_vector(layer, (index, channel), _LANE_COUNT)
                a = multiply_add(factors, batch[0, index], a)
                b = multiply_add(factors, batch[1, index], b)
                c = multiply_add(factors, batch[2, index], c)
                d = multiply_add(factors, batch[3, index], d)
                e = multiply_add(factors, batch[4, index], e)
                f = multiply_add(factors, batch[5, index], f)
            column = first_channel + channel
            store_vector(outputs, (row, column), max(a, floor))
            store_vector(outputs, (row + 1, column), max(b, floor))
            store_vector(outputs, (row + 2, column), max(c, floor))
            store_vector(outputs, (row + 3, column), max(d, floor))
            store_vector(outputs, (row + 4, column), max(e, floor))
            store_vector(outputs, (row + 5, column), max(f, floor))


@unmanaged_inline
def _filter_tiles(
    tiles: Floats, block: int, row: int, filters: Floats, tile_count: int, filtered: Floats
) -> None:
    dilation = DILATIONS[block]
    for tile in range(tile_count):
        total = load_vector(filters, (block, 1, 1, 0), _TILE_CHANNELS) * 0
        for y in range(3):
            ring_row = row + dilation * (y - 1) & _RING_MASKS[block]
            for x in range(3):
                column = _PADDING_TILES + tile + dilation * (x - 1)
                total = multiply_add(
                    load_vector(filters, (block, y, x, 0), _TILE_CHANNELS),
                    load_vector(tiles, (block, ring_row, column, 0), _TILE_CHANNELS),
                    total,
                )
        store_vector(filtered, (tile, 0), total)


@unmanaged_inline
def _add_tiles(source: Floats, tile_count: int, target: Floats) -> None:
    for tile in range(tile_count):
        addend = load_vector(source, (tile, 0), _TILE_CHANNELS)
        store_vector(target, (tile, 0), load_vector(target, (tile, 0), _TILE_CHANNELS) + addend)


@unmanaged_inline
def _clear_tiles(tiles: Floats, first_tile: int, tile_count: int) -> None:
    """Clear up to the end of the padding after `tile_count` tiles."""
    for tile in range(first_tile, tile_count + _PADDING_TILES):
        for channel in range(_TILE_CHANNELS):
            tiles[tile, channel] = 0
