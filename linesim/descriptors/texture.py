"""Multiscale texture of an image, invariant to brightness, gain and bit depth."""

import math
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from linesim.descriptors.sample_cache import Float32Array, SampleCache, UInt8Array
from linesim.domain.records import Floats
from linesim.kernels.jit import allow_reassociation, inline, kernel

_MAX_PX = 2**16  # a larger level is subsampled by rows, which preserves the texture scale
_MIN_DIFFERENCE = 1e-3  # gray levels; smaller values are the pyramid's rounding error
_RATIO_FLOOR = 0.02  # keeps the logarithm of a ratio finite
_POWER_ORDERS = (1, 2, 4, 1, 2, 4, 2, 4)


def _build_pattern_classes() -> UInt8Array:
    """Map each circular 8-bit pattern to its number of ones if they are contiguous, else to 9."""
    bits = np.arange(256)[:, None] >> np.arange(8) & 1
    is_uniform = (bits != np.roll(bits, 1, axis=1)).sum(axis=1) <= 2
    return np.where(is_uniform, bits.sum(axis=1), 9).astype(np.uint8)


_CLASS_TABLE = _build_pattern_classes()


def compute_texture(cache: SampleCache, octaves: Annotated[int, Field(ge=1, le=8)] = 4) -> Floats:
    """Return 32 × `octaves` − 1 values, from that many levels of a Gaussian pyramid.

    The mask is ignored. The unit of a level is s, the mean absolute difference between neighboring
    pixels. Each level contributes:

    - 20 square roots of the frequencies of local ternary patterns (Tan and Triggs): the neighbors
      brighter by more than s, and those darker, in Ojala's ten rotation-invariant classes.
    - 8 logarithms of power means over s: orders 1, 2 and 4 of the gradient and of the Laplacian's
      positive part, and orders 2 and 4 of its negative part. High orders respond to sparse marks.
    - 3 logarithms of ratios of the mean difference: along to across the web, one diagonal to the
      other (unsigned, for mirror invariance), and diagonal to axis-aligned.
    - except for the first level, the logarithm of s over the s of the previous level.
    """
    values = np.empty(32 * octaves - 1)
    _describe_pyramid(cache.sample.crop.astype(np.float32, order="C"), octaves, values)
    return values


@kernel
def _describe_pyramid(level: Float32Array, octaves: int, values: Floats) -> None:
    """Fill `values` from the pyramid whose first level is `level`, which is overwritten."""
    pixels, origin, unit = level.reshape(-1), level[0, 0], 0.0
    for k in range(len(pixels)):
        pixels[k] -= origin
    for octave in range(octaves):
        if octave:
            level = _halve_level(level)
        if min(level.shape) < 3:
            level = _replicate_border(level)
        unit = _describe_level(level, octave, octaves, unit, values)


@inline
def _halve_level(level: Float32Array) -> Float32Array:
    """Return `cv2.pyrDown(level)`, whose setup would dominate. Each side must be 3 or more."""
    height, width = level.shape
    halved = np.empty(((height + 1) // 2, (width + 1) // 2), np.float32)
    sums = np.empty(width + 4, np.float32)  # of one row, with two mirrored values at each end
    for y in range(len(halved)):
        y0, y1, y2 = abs(2 * y - 2), abs(2 * y - 1), 2 * y
        y3, y4 = height - 1 - abs(height - 2 - y2), height - 1 - abs(height - 3 - y2)
        for x in range(width):
            sums[x + 2] = _sum_binomial(
                level[y0, x], level[y1, x], level[y2, x], level[y3, x], level[y4, x]
            )
        sums[0], sums[1], sums[-2], sums[-1] = sums[4], sums[3], sums[-4], sums[-5]
        for x in range(halved.shape[1]):
            k = 2 * x
            total = _sum_binomial(sums[k], sums[k + 1], sums[k + 2], sums[k + 3], sums[k + 4])
            halved[y, x] = total * np.float32(1 / 256)
    return halved


@inline
def _sum_binomial(
    a: np.float32, b: np.float32, c: np.float32, d: np.float32, e: np.float32
) -> np.float32:
    return np.float32(6) * c + np.float32(4) * (b + d) + (a + e)


@inline
def _replicate_border(level: Float32Array) -> Float32Array:
    height, width = level.shape
    padded = np.empty((height + 2, width + 2), np.float32)
    for y in range(height + 2):
        for x in range(width + 2):
            padded[y, x] = level[min(max(y - 1, 0), height - 1), min(max(x - 1, 0), width - 1)]
    return padded


@kernel
def _describe_level(
    level: Float32Array, octave: int, octaves: int, previous_unit: float, values: Floats
) -> float:
    """Write the entries of `values` for the pyramid `level` number `octave`; return its unit s.

    A small crop's rows are too short to vectorize, so all rows form one run of 3 × 3 windows.
    Windows that wrap from one row to the next are 0 in `is_valid`, and have no weight.
    """
    height, width = level.shape
    pixels, stride = level.reshape(-1), -(-level.size // _MAX_PX)
    rows_per_run = height - 2 if stride == 1 else 1
    starts = range(0, (height - 2) * width, rows_per_run * stride * width)
    window_count = len(starts) * rows_per_run * (width - 2)
    is_valid = np.empty(rows_per_run * width - 2, np.uint8)
    for x in range(len(is_valid)):
        is_valid[x] = 1
    for x in range(width, len(is_valid), width):
        is_valid[x - 2] = is_valid[x - 1] = 0

    diffs, powers, counts = np.zeros(4), np.zeros(len(_POWER_ORDERS)), np.zeros(2 * 10)
    for start in starts:
        _accumulate_differences(pixels[start:], pixels[start + width :], is_valid, diffs)
    for direction in range(4):
        diffs[direction] = max(diffs[direction] / window_count, _MIN_DIFFERENCE)
    diagonal, along, antidiagonal, across = (diffs[0], diffs[1], diffs[2], diffs[3])
    unit = (diagonal + along + antidiagonal + across) / 4
    patterns = np.empty(len(is_valid), np.uint16)
    for start in starts:
        top, mid, bot = pixels[start:], pixels[start + width :], pixels[start + 2 * width :]
        _accumulate_powers(top, mid, bot, is_valid, powers)
        _accumulate_patterns(top, mid, bot, is_valid, unit, patterns, counts)

    for index in range(len(counts)):
        values[20 * octave + index] = math.sqrt(counts[index] / window_count)
    for index in range(len(powers)):
        mean = (powers[index] / window_count) ** (1 / _POWER_ORDERS[index])
        values[20 * octaves + 8 * octave + index] = math.log(mean / unit + _RATIO_FLOOR)
    floor, ratio_index = _RATIO_FLOOR * (along + across), 28 * octaves + 3 * octave
    values[ratio_index] = math.log((along + floor) / (across + floor))
    values[ratio_index + 1] = abs(math.log((diagonal + floor) / (antidiagonal + floor)))
    values[ratio_index + 2] = math.log((diagonal + antidiagonal) / (along + across))
    if octave:
        values[31 * octaves + octave - 1] = math.log(unit / previous_unit)
    return float(unit)


@allow_reassociation
def _accumulate_differences(
    top: Float32Array, mid: Float32Array, is_valid: UInt8Array, diffs: Floats
) -> None:
    """Add to `diffs` the absolute differences up-left, up, up-right and right of `mid`."""
    diagonal = along = antidiagonal = across = np.float32(0)
    for x in range(len(is_valid)):
        center, weight = mid[x + 1], np.float32(is_valid[x])
        diagonal += weight * abs(top[x] - center)
        along += weight * abs(top[x + 1] - center)
        antidiagonal += weight * abs(top[x + 2] - center)
        across += weight * abs(mid[x + 2] - center)
    for direction, total in enumerate((diagonal, along, antidiagonal, across)):
        diffs[direction] += total


@allow_reassociation
def _accumulate_powers(
    top: Float32Array,
    mid: Float32Array,
    bot: Float32Array,
    is_valid: UInt8Array,
    powers: Floats,
) -> None:
    """Add to `powers` those of the gradient and of the Laplacian's positive and negative parts."""
    g1 = g2 = g4 = p1 = p2 = p4 = n2 = n4 = zero = np.float32(0)
    for x in range(len(is_valid)):
        weight = np.float32(is_valid[x])
        across, along = mid[x + 2] - mid[x], bot[x + 1] - top[x + 1]
        squared = weight * (across * across + along * along)
        g1, g2, g4 = g1 + np.sqrt(squared), g2 + squared, g4 + squared * squared
        neighbor_sum = (
            top[x]
            + top[x + 1]
            + top[x + 2]
            + mid[x]
            + mid[x + 2]
            + bot[x]
            + bot[x + 1]
            + bot[x + 2]
        )
        laplacian = weight * (neighbor_sum * np.float32(1 / 8) - mid[x + 1])
        positive = laplacian if laplacian > zero else zero
        negative = positive - laplacian
        p, n = positive * positive, negative * negative
        p1, p2, p4, n2, n4 = p1 + positive, p2 + p, p4 + p * p, n2 + n, n4 + n * n
    for index, total in enumerate((g1, g2, g4, p1, p2, p4, n2, n4)):
        powers[index] += total


@kernel
def _accumulate_patterns(
    top: Float32Array,
    mid: Float32Array,
    bot: Float32Array,
    is_valid: UInt8Array,
    unit: float,
    patterns: NDArray[np.uint16],
    counts: Floats,
) -> None:
    """Add the 2 × 10 classes to `counts`. Computing `patterns` has its own loop, to vectorize."""
    for x in range(len(is_valid)):
        ring = (top[x], top[x + 1], top[x + 2], mid[x + 2], bot[x + 2], bot[x + 1], bot[x], mid[x])
        bits, high, low = 0, mid[x + 1] + unit, mid[x + 1] - unit
        for bit in range(8):
            bits |= (ring[bit] > high) << bit | (ring[bit] < low) << (bit + 8)
        patterns[x] = bits
    joint = np.zeros((10, 16), np.int32)
    for x in range(len(is_valid)):
        joint[_CLASS_TABLE[np.uint8(patterns[x])], _CLASS_TABLE[np.uint8(patterns[x] >> 8)]] += (
            is_valid[x]
        )
    for brighter in range(10):
        for darker in range(10):
            counts[brighter] += joint[brighter, darker]
            counts[10 + darker] += joint[brighter, darker]
