"""Applies the matched filters to a window at full resolution, and thresholds their responses.

The filters run from finest to coarsest. The pixels that one filter adds to the mask are zeroed
before the next filter runs. So a sharp defect keeps its sharp outline, and a faint one is outlined
by the finest filter that detects it.

The kernels use *padded buffers*: a flattened window with a margin between its scan lines and at
both ends. A filter then processes many scan lines in one loop, without bounds checks.
"""

from typing import NamedTuple

import numpy as np

from linesim.detection.matched_filter.filters import BOX_CELLS, FILTER_COUNT, FINE, PIXEL
from linesim.detection.matched_filter.tiles import CELL_PX
from linesim.domain.records import Box, Floats, Ints, Mask
from linesim.kernels.correlation import UNROLLED_WIDTH, correlate_taps
from linesim.kernels.jit import kernel, unmanaged_inline, unmanaged_kernel
from linesim.kernels.simd import is_any_above, load_vector, store_vector

_FILTER_CELLS = np.array([BOX_CELLS.get(index, (1, 1)) for index in range(FILTER_COUNT)], np.int64)
_MAX_BOX_CELLS = int(_FILTER_CELLS.max())
_MARGIN_PX = CELL_PX * _MAX_BOX_CELLS // 2
_SCORE_MARGIN_PX = 4  # pixels farther from a defect add mostly noise to its score, and cost time
_FINE_TAPS = np.array([1, 1, 2, 2, 1, 1], np.float32) / 8
_MEAN_TAPS = np.ones((_MAX_BOX_CELLS + 1, _MAX_BOX_CELLS), np.float32)
_MEAN_TAPS[1:] /= np.arange(1, _MAX_BOX_CELLS + 1)[:, None]
"""The first n values of row n are the taps of a mean over n values."""
_SIMD_WIDTH = 16
_CHUNK_PX = 2048  # both passes of a filter run on this many pixels, which stay in the L1 cache
_SEED_RATIO = 0.9  # to the filter bank's threshold, so that each of its hits is detected again
_OUTLINE_SIGMA = 3.5
_WEAK_SIGMA = 3.0
_NO_MASK = np.zeros((0, 0), bool)


class _Layout(NamedTuple):
    """The position of a window in a padded buffer."""

    height: int
    width: int
    stride: int
    origin: int  # the index of the first pixel; equally long padding follows the last scan line


def threshold_filter_responses(
    residual: Floats,
    noise: Floats,
    threshold_sigma: float,
    flagged: Box,
    weak_mask: Mask | None = None,
) -> Mask:
    """Return the defect mask. Also set `weak_mask` where a smoothing filter exceeds `_WEAK_SIGMA`.

    `noise` has one value per filter. A filter contributes only if it responds within `flagged`,
    which is in the coordinates of `residual`. Without `weak_mask`, fewer filters run in full.
    """
    mask, (x, y, width, height) = np.zeros(residual.shape, bool), flagged
    _threshold_responses(
        _to_float32(residual),
        _to_float32(noise),
        _SEED_RATIO * threshold_sigma,
        (y, y + height, x, x + width),
        mask,
        _NO_MASK if weak_mask is None else weak_mask,
    )
    return mask


def measure_peak_sigma(residual: Floats, noise: Floats, box: Box) -> float:
    """Return the highest response of any filter within `box`, in units of that filter's `noise`.

    `box` is in the coordinates of `residual`. Unlike in the segmentation, no pixel is zeroed
    between the filters, so the result does not depend on a threshold.
    """
    x, y, width, height = box
    top, left = min(y, _SCORE_MARGIN_PX), min(x, _SCORE_MARGIN_PX)
    bottom, right = y + height + _SCORE_MARGIN_PX, x + width + _SCORE_MARGIN_PX
    support = residual[y - top : bottom, x - left : right]
    bounds = top, top + height, left, left + width
    return _measure_peak_sigma(_to_float32(support), _to_float32(noise), bounds)


def compute_fine_response(residual: Floats) -> Floats:
    out = np.empty(residual.shape, np.float32)
    _compute_fine_response(_to_float32(residual), out)
    return out


def apply_hysteresis(magnitude: Floats, low: float, high: float) -> Mask:
    """Return the 8-connected components above `low` that contain a value above `high`."""
    mask = np.zeros(magnitude.shape, bool)
    _apply_hysteresis(_to_float32(magnitude), float(low), float(high), mask)
    return mask


def _to_float32(values: Floats) -> Floats:
    return np.ascontiguousarray(values, np.float32)


@kernel
def _threshold_responses(
    residual: Floats,
    noise: Floats,
    seed_sigma: float,
    flagged: tuple[int, ...],
    mask: Mask,
    weak_mask: Mask,
) -> None:
    """This is one kernel, because on a small window the calls would cost more than the filters."""
    remainder, layout = _create_padded_buffer(residual)
    fine, cells, response, scratch = _allocate_buffers(len(remainder), layout)
    top, bottom, is_stale = flagged[0], flagged[1], True
    for index in range(FILTER_COUNT):
        if index != PIXEL and is_stale:
            _apply_fine_filter(remainder, layout, scratch, fine)
            _average_cells(fine, layout, scratch, cells)
            is_stale = False
        signed = remainder if index == PIXEL else fine if index == FINE else response
        seed, weak = seed_sigma * noise[index], np.float32(_WEAK_SIGMA * noise[index])
        # Most filters have no response in the flagged box, and skip the rest of the window.
        _apply_box_filter(index, cells, layout, top, bottom, scratch, response)
        peak = _find_peak(signed, layout, flagged, scratch)
        is_weak = index != PIXEL and peak > weak and weak_mask.size > 0
        if peak <= seed and not is_weak:
            continue
        for start, stop in ((0, top), (bottom, layout.height)):
            _apply_box_filter(index, cells, layout, start, stop, scratch, response)
        _compute_magnitude(signed, layout, response)
        if is_weak:
            _mark_above(response, layout, weak, weak_mask)
        if peak > seed:
            # Smoothing widens a defect. Its original edge is at half of the peak.
            outline = max(_OUTLINE_SIGMA * noise[index], 0.0 if index == PIXEL else peak / 2)
            _fill_from_seeds(response, layout, min(outline, seed), seed, mask, remainder)
            is_stale = True


@kernel
def _measure_peak_sigma(residual: Floats, noise: Floats, bounds: tuple[int, ...]) -> float:
    pixels, layout = _create_padded_buffer(residual)
    fine, cells, response, scratch = _allocate_buffers(len(pixels), layout)
    _apply_fine_filter(pixels, layout, scratch, fine)
    _average_cells(fine, layout, scratch, cells)
    peak_sigma = 0.0
    for index in range(FILTER_COUNT):
        signed = pixels if index == PIXEL else fine if index == FINE else response
        _apply_box_filter(index, cells, layout, bounds[0], bounds[1], scratch, response)
        peak_sigma = max(peak_sigma, _find_peak(signed, layout, bounds, scratch) / noise[index])
    return peak_sigma


@kernel
def _compute_fine_response(residual: Floats, out: Floats) -> None:
    pixels, layout = _create_padded_buffer(residual)
    fine, _, _, scratch = _allocate_buffers(len(pixels), layout)
    _apply_fine_filter(pixels, layout, scratch, fine)
    for y in range(layout.height):
        _copy_values(fine[_locate_line(layout, y) :], out[y], layout.width)


@kernel
def _apply_hysteresis(magnitude: Floats, low: float, high: float, mask: Mask) -> None:
    buffer, layout = _create_padded_buffer(magnitude)
    _fill_from_seeds(buffer, layout, low, high, mask, np.empty(len(buffer), np.float32))


@kernel
def _create_padded_buffer(window: Floats) -> tuple[Floats, _Layout]:
    height, width = window.shape
    stride = width + -width % _SIMD_WIDTH + _MARGIN_PX
    padding = (_MARGIN_PX + 2 * CELL_PX) * stride + 2 * UNROLLED_WIDTH
    layout = _Layout(height, width, stride, padding)
    buffer = np.empty(2 * padding + height * stride, np.float32)
    _copy_window(window, layout, buffer)
    return buffer, layout


@kernel
def _allocate_buffers(size: int, layout: _Layout) -> tuple[Floats, Floats, Floats, Floats]:
    """Return three padded buffers, and a scratch buffer for a chunk or a scan line.

    They are separate allocations, because malloc reuses memory only below a size limit.
    """
    return (
        np.empty(size, np.float32),
        np.empty(size, np.float32),
        np.empty(size, np.float32),
        np.empty(max(_CHUNK_PX + UNROLLED_WIDTH, layout.stride), np.float32),
    )


@unmanaged_inline
def _locate_line(layout: _Layout, y: int) -> int:
    """Return the buffer index at which scan line `y` begins."""
    return layout.origin + y * layout.stride


@unmanaged_inline
def _copy_values(source: Floats, target: Floats, count: int) -> None:
    for x in range(count):
        target[x] = source[x]


@unmanaged_kernel
def _copy_window(window: Floats, layout: _Layout, buffer: Floats) -> None:
    for y in range(layout.height):
        _copy_values(window[y], buffer[_locate_line(layout, y) :], layout.width)
    _fill_margins(buffer, layout, 0.0, _MARGIN_PX)


@unmanaged_kernel
def _fill_margins(buffer: Floats, layout: _Layout, value: float, line_count: int) -> None:
    """Write `value` between the window's scan lines, and to `line_count` lines above and below."""
    buffer[_locate_line(layout, -line_count - 1) : layout.origin] = value
    buffer[
        _locate_line(layout, layout.height) : _locate_line(layout, layout.height + line_count + 1)
    ] = value
    padding = load_vector(buffer, _locate_line(layout, -1), _SIMD_WIDTH)
    for y in range(layout.height):
        store_vector(buffer, _locate_line(layout, y) + layout.width, padding)
        store_vector(buffer, _locate_line(layout, y + 1) - _SIMD_WIDTH, padding)


@unmanaged_kernel
def _apply_separable_filter(
    source: Floats,
    first: int,
    end: int,
    stride: int,
    origin: tuple[int, ...],
    spacing_px: int,
    y_taps: Floats,
    x_taps: Floats,
    scratch: Floats,
    out: Floats,
) -> None:
    """Filter `source` to `out[first:end]`. The first tap is `origin` pixels up and to the left.

    Callers convert `spacing_px` to `int64`, because Numba would compile this for each literal.
    """
    offset = -origin[0] * stride - origin[1]
    for start in range(first, end, _CHUNK_PX):
        count = min(end - start, _CHUNK_PX)
        chunk = source[start + offset :]
        correlate_taps(chunk, spacing_px * stride, y_taps, count + UNROLLED_WIDTH, scratch)
        correlate_taps(scratch, spacing_px, x_taps, count, out[start:])


@unmanaged_kernel
def _apply_fine_filter(buffer: Floats, layout: _Layout, scratch: Floats, out: Floats) -> None:
    """Write the `FINE` response at every pixel to `out`, and 0 to its margins."""
    first, end, taps = layout.origin, _locate_line(layout, layout.height), _FINE_TAPS
    origin, spacing_px = (len(taps) // 2, len(taps) // 2), int(np.int64(1))
    _apply_separable_filter(
        buffer, first, end, layout.stride, origin, spacing_px, taps, taps, scratch, out
    )
    _fill_margins(out, layout, 0.0, _MARGIN_PX)


@unmanaged_kernel
def _average_cells(fine: Floats, layout: _Layout, scratch: Floats, out: Floats) -> None:
    """Write the mean of the cell that begins at each pixel, also in the margins that boxes read."""
    first = _locate_line(layout, -_MARGIN_PX) - _SIMD_WIDTH
    end = _locate_line(layout, layout.height + _MARGIN_PX - CELL_PX + 1)
    taps, origin, spacing_px = _MEAN_TAPS[CELL_PX][:CELL_PX], (0, 0), int(np.int64(1))
    _apply_separable_filter(
        fine, first, end, layout.stride, origin, spacing_px, taps, taps, scratch, out
    )


@unmanaged_kernel
def _apply_box_filter(
    index: int, cells: Floats, layout: _Layout, top: int, bottom: int, scratch: Floats, out: Floats
) -> None:
    """Write the response of filter `index` on scan lines `top:bottom`, if it is a box filter."""
    if index <= FINE:
        return
    rows, columns = _FILTER_CELLS[index, 0], _FILTER_CELLS[index, 1]
    _apply_separable_filter(
        cells,
        _locate_line(layout, top),
        _locate_line(layout, bottom),
        layout.stride,
        # A box of even size extends further down and right, which cancels FINE's half-pixel shift.
        ((CELL_PX * rows - 1) // 2, (CELL_PX * columns - 1) // 2),
        int(np.int64(CELL_PX)),
        _MEAN_TAPS[rows][:rows],
        _MEAN_TAPS[columns][:columns],
        scratch,
        out,
    )


@unmanaged_inline
def _compute_magnitude(signed: Floats, layout: _Layout, out: Floats) -> None:
    for i in range(layout.origin, _locate_line(layout, layout.height), UNROLLED_WIDTH):
        values = load_vector(signed, i, UNROLLED_WIDTH)
        store_vector(out, i, max(values, values * -1))


@unmanaged_inline
def _mark_above(magnitude: Floats, layout: _Layout, threshold: np.float32, mask: Mask) -> None:
    for y in range(layout.height):
        line, mask_line = magnitude[_locate_line(layout, y) :], mask[y]
        for x in range(layout.width):
            mask_line[x] |= line[x] > threshold


@unmanaged_kernel
def _find_peak(
    response: Floats, layout: _Layout, bounds: tuple[int, ...], column_peaks: Floats
) -> float:
    """Return the maximum magnitude within `bounds`. `column_peaks` is overwritten."""
    top, bottom, left, right = bounds
    column_peaks[: right - left] = 0
    for y in range(top, bottom):
        for x in range(0, right - left, _SIMD_WIDTH):
            values = load_vector(response, _locate_line(layout, y) + left + x, _SIMD_WIDTH)
            peaks = load_vector(column_peaks, x, _SIMD_WIDTH)
            store_vector(column_peaks, x, max(peaks, max(values, values * -1)))
    peak = 0.0
    for x in range(right - left):
        peak = max(peak, column_peaks[x])
    return peak


@kernel
def _fill_from_seeds(
    magnitude: Floats, layout: _Layout, low: float, high: float, mask: Mask, cleared: Floats
) -> None:
    """Add the hysteresis result to `mask` by a scan-line flood fill, and zero it in `cleared`.

    `magnitude` is overwritten.
    """
    _fill_margins(magnitude, layout, -np.inf, 1)
    seed_level, stride = max(low, high), layout.stride
    stack: Ints = np.empty(mask.size + 2 * layout.height + 2, np.int64)
    for vector in range(layout.origin, _locate_line(layout, layout.height), _SIMD_WIDTH):
        if not is_any_above(load_vector(magnitude, vector, _SIMD_WIDTH), seed_level):
            continue
        for seed in range(vector, vector + _SIMD_WIDTH):
            stack[0], depth = seed, int(magnitude[seed] > seed_level)
            while depth:
                depth -= 1
                first = end = stack[depth]
                if not magnitude[first] > low:
                    continue
                while magnitude[first - 1] > low:
                    first -= 1
                while magnitude[end] > low:
                    end += 1
                y, x = divmod(first - layout.origin, stride)
                magnitude[first:end], cleared[first:end] = -np.inf, 0
                mask[y, x : x + end - first] = True
                for start in (first - 1 - stride, first - 1 + stride):
                    depth = _push_runs(magnitude[start:], end - first + 2, low, start, stack, depth)


@unmanaged_inline
def _push_runs(line: Floats, length: int, low: float, start: int, stack: Ints, depth: int) -> int:
    """Push the buffer index of each run above `low` in `line[:length]`, and return the depth."""
    was_above = False
    for x in range(length):
        is_above = line[x] > low
        if is_above and not was_above:
            stack[depth] = start + x
            depth += 1
        was_above = is_above
    return depth
