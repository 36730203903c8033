"""A defect's gray levels relative to the surrounding web, in zones from the web to its core.

A small crop's rows are too short to vectorize, so the loops iterate over the flattened crop.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from linesim.descriptors.sample_cache import Float32Array, SampleCache, UInt8Array
from linesim.domain.records import Floats
from linesim.kernels.jit import allow_reassociation, inline, kernel

UInt16Array = NDArray[np.uint16]
Histogram = NDArray[np.int32]

_MAX_PX = 2**16
_QUANTILES = (0.0, 0.05, 0.25, 0.5, 0.75, 0.95, 1.0)
_LINEAR_CONTRAST_LIMIT = 0.1  # of the web's level; the scale is logarithmic above this
_SATURATION_FRACTION = 0.98
_ZONE_COUNT = 7
_EDGE_ZONE = 3


def compute_contrast(cache: SampleCache) -> Floats:
    """Return 32 values of c = gray / web − 1, where web is the median gray level outside the mask.

    With f(c) = asinh(c / 0.1):

    - f of 7 quantiles of c inside the mask, from the minimum to the maximum.
    - f of the mean, the standard deviation and the mean gradient of c in each of 7 zones: the web
      beyond 3 px, within 3 px and adjacent to the mask; the mask's edge; and its interior in thirds
      of its depth. They distinguish a core from a border, and a sharp edge from a blurred one. An
      empty zone repeats the values of the previous zone.
    - the square roots of the fractions of the mask that are saturated and brighter than the web.
    - asinh of the edge's gradient divided by the maximum |c|.
    - the logarithm of the mask's depth over the square root of its area, which scales the zones.

    Gain and bit depth affect only the saturated fraction. An empty mask is treated as a full one,
    and for a full mask, web is the median inside it.
    """
    sample = cache.sample
    stride = math.ceil(math.sqrt(sample.crop.size / _MAX_PX))
    gray = sample.crop[::stride, ::stride].astype(np.uint16, order="C")
    mask = sample.mask[::stride, ::stride].astype(np.uint8, order="C")
    if not cv2.hasNonZero(mask):
        mask += 1
    depth: Float32Array = np.asarray(cv2.distanceTransform(mask, cv2.DIST_L2, 3))
    return _compute_contrast_values(
        gray, mask, depth, _SATURATION_FRACTION * (2**sample.bit_depth - 1)
    )


@kernel
def _compute_contrast_values(
    gray: UInt16Array, mask: UInt8Array, depth: Float32Array, saturation_level: float
) -> Floats:
    """Compute all values in one kernel: on a small crop, NumPy's call overhead dominates."""
    values = np.empty(len(_QUANTILES) + 3 * _ZONE_COUNT + 4)
    levels = gray.reshape(-1)
    outside, inside = _compute_histograms(levels, mask.reshape(-1))
    inside_count = _count_above(inside, -1.0)
    outside_count = len(levels) - inside_count
    web_level = max(
        _find_level_at_rank(outside, outside_count // 2)
        if outside_count
        else _find_level_at_rank(inside, inside_count // 2),
        1,
    )
    for index, quantile in enumerate(_QUANTILES):
        values[index] = (
            _find_level_at_rank(inside, int(quantile * (inside_count - 1) + 0.5)) / web_level - 1
        )
    max_contrast = max(-values[0], values[len(_QUANTILES) - 1])

    relative = np.empty(len(levels), np.float32)
    for k in range(len(levels)):
        relative[k] = np.float32(levels[k]) / np.float32(web_level) - np.float32(1)
    zone_statistics = values[len(_QUANTILES) :]
    max_depth = _measure_zones(relative.reshape(gray.shape), mask, depth, zone_statistics)
    edge_gradient = zone_statistics[3 * _EDGE_ZONE + 2]
    for index in range(len(values) - 4):
        values[index] = math.asinh(values[index] / _LINEAR_CONTRAST_LIMIT)
    values[-4] = math.sqrt(_count_above(inside, saturation_level) / inside_count)
    values[-3] = math.sqrt(_count_above(inside, float(web_level)) / inside_count)
    values[-2] = math.asinh(edge_gradient / (max_contrast + _LINEAR_CONTRAST_LIMIT / 10))
    values[-1] = math.log(max_depth / math.sqrt(inside_count))
    return values


@inline
def _compute_histograms(levels: UInt16Array, mask: UInt8Array) -> tuple[Histogram, Histogram]:
    """Return the histograms outside and inside `mask`. Counting is much faster than sorting."""
    max_level = np.uint16(0)
    for k in range(len(levels)):
        max_level = max(max_level, levels[k])
    counts = np.zeros((2, int(max_level) + 1), np.int32)
    for k in range(len(levels)):
        counts[mask[k], levels[k]] += 1
    return counts[0], counts[1]


@inline
def _find_level_at_rank(counts: Histogram, rank: int) -> int:
    """Return the gray level at zero-based `rank`, in ascending order, of the histogram `counts`."""
    for level in range(len(counts)):
        rank -= counts[level]
        if rank < 0:
            return level
    return 0


@inline
def _count_above(counts: Histogram, threshold: float) -> int:
    count = 0
    for level in range(len(counts)):
        count += counts[level] * (level > threshold)
    return count


@inline
def _measure_zones(
    image: Float32Array, mask: UInt8Array, depth: Float32Array, stats: Floats
) -> float:
    """Write each zone's mean, standard deviation and mean gradient of `image` to `stats`.

    `depth` is the distance transform of `mask`. Return its maximum; for a mask that fills the crop,
    that is the length of the shorter side.
    """
    depths, max_depth = depth.reshape(-1), 0.0
    for k in range(len(depths)):
        if depths[k] > max_depth:
            max_depth = depths[k]
    max_depth = min(max_depth, float(min(mask.shape)))
    zones, gradients = _assign_zones(mask, depths, max_depth), _compute_gradients(image)
    mean = deviation = gradient = 0.0
    for zone in range(_ZONE_COUNT):
        pixel_count, total, square_sum, gradient_sum = _sum_zone(
            zones, zone, image.reshape(-1), gradients
        )
        if pixel_count:
            mean, gradient = total / pixel_count, gradient_sum / pixel_count
            deviation = math.sqrt(max(square_sum / pixel_count - mean**2, 0.0))
        stats[3 * zone], stats[3 * zone + 1], stats[3 * zone + 2] = (mean, deviation, gradient)
    return max_depth


@inline
def _assign_zones(mask: UInt8Array, depths: Float32Array, max_depth: float) -> UInt8Array:
    """Return each pixel's zone index, flattened.

    In the distance transform's metric, a dilation by the 8 neighbors covers 1.5 px around the mask.
    Two further dilations by the 4 neighbors cover 3.5 px.
    """
    height, width = mask.shape
    row_stride = width + 3  # so that dilation does not wrap from one row to the next
    padded = np.zeros(height * row_stride, np.uint8)
    for y in range(height):
        row = padded[y * row_stride :]
        for x in range(width):
            row[x] = mask[y, x]
    one = int(np.int64(1))  # for a literal, Numba would compile `_dilate_mask` again
    near = _dilate_mask(_dilate_mask(padded, one, one), row_stride, row_stride)
    far = _dilate_mask(_dilate_mask(near, one, row_stride), one, row_stride)

    zones = np.empty(mask.size, np.uint8)
    for y in range(height):
        row, near_row, far_row = zones[y * width :], near[y * row_stride :], far[y * row_stride :]
        for x in range(width):
            row[x] = mask[y, x] + near_row[x] + far_row[x]
    core_depth = max_depth - 1.5
    for k in range(len(zones)):
        interior_depth = min(float(np.float64(depths[k])), max_depth) - 1.5
        zones[k] += (interior_depth > 0) * (
            1 + (3 * interior_depth >= core_depth) + (3 * interior_depth >= 2 * core_depth)
        )
    return zones


@kernel
def _dilate_mask(mask: UInt8Array, short_offset: int, long_offset: int) -> UInt8Array:
    """Return the flattened `mask` dilated by both offsets, in both directions."""
    dilated = np.zeros(len(mask), np.uint8)
    for offset in (0, short_offset, long_offset):
        shifted, dilated_shifted = mask[offset:], dilated[offset:]
        for k in range(len(shifted)):
            dilated[k] |= shifted[k]
        for k in range(len(shifted)):
            dilated_shifted[k] |= mask[k]
    return dilated


@inline
def _compute_gradients(image: Float32Array) -> Float32Array:
    """Return the flattened gradient magnitudes by central differences, with replicated borders."""
    height, width = image.shape
    levels, gradients = image.reshape(-1), np.empty(image.size, np.float32)
    left_levels, right_levels, inner = levels[width - 1 :], levels[width + 1 :], gradients[width:]
    below = levels[2 * width :]
    for k in range(len(below)):
        inner[k] = _compute_gradient_magnitude(left_levels[k], right_levels[k], levels[k], below[k])
    for y in range(height):
        up, down = max(y - 1, 0), min(y + 1, height - 1)
        for x in range(0, width, max(width - 1, 1) if up < y < down else 1):
            left, right = image[y, max(x - 1, 0)], image[y, min(x + 1, width - 1)]
            gradients[y * width + x] = _compute_gradient_magnitude(
                left, right, image[up, x], image[down, x]
            )
    return gradients


@inline
def _compute_gradient_magnitude(
    left: np.float32, right: np.float32, above: np.float32, below: np.float32
) -> np.float32:
    across, along = right - left, below - above
    return np.float32(np.sqrt(across * across + along * along) * np.float32(0.5))


@allow_reassociation
def _sum_zone(
    zones: UInt8Array, zone: int, values: Float32Array, gradients: Float32Array
) -> tuple[float, float, float, float]:
    """Return the pixel count of `zone` and its sums of `values`, their squares and `gradients`.

    One pass per zone is faster than a single pass with scattered writes.
    """
    pixel_count = total = square_sum = gradient_sum = 0.0
    for k in range(len(zones)):
        weight = np.float32(zones[k] == zone)
        value = weight * values[k]
        pixel_count += float(weight)
        total += float(value)
        square_sum += float(value * value)
        gradient_sum += weight * gradients[k]
    return pixel_count, total, square_sum, gradient_sum
