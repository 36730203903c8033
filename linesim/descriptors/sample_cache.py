"""A cache of the intermediate results that several descriptors of one sample share."""

import functools
import math

import cv2
import numpy as np
from numpy.typing import NDArray

from linesim.descriptors.outline import find_boundary_points
from linesim.domain.records import Floats, Sample
from linesim.kernels.jit import allow_reassociation, kernel

ComplexArray = NDArray[np.complex128]
Float32Array = NDArray[np.float32]
UInt8Array = NDArray[np.uint8]


class SampleCache:
    """All descriptors of `sample` receive the same arrays, so none may modify them."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self._harmonics: dict[int, Floats] = {}
        self._quantized_crops: dict[int, UInt8Array] = {}
        self._cooccurrences: dict[tuple[int, int], Floats] = {}

    @functools.cached_property
    def boundary_points(self) -> NDArray[np.int32]:
        """The outer boundary as (x, y) rows. An empty mask is treated as one pixel."""
        points = find_boundary_points(self.sample.mask)
        return points if len(points) else np.zeros((1, 2), np.int32)

    @functools.cached_property
    def z(self) -> ComplexArray:
        """The boundary as x + jy about its mean, oriented so that F(1) is the dominant term."""
        return _center_points(self.boundary_points)

    @functools.cached_property
    def z_from_farthest(self) -> ComplexArray:
        """`z` starting at the point farthest from the mean, a rotation-invariant start."""
        start = np.abs(self.z).argmax()
        return np.concatenate((self.z[start:], self.z[:start]))

    def get_harmonics(self, max_order: int) -> Floats:
        """Return |F(n)| of `z` for n = −max_order…max_order, to be indexed by n."""
        if max_order not in self._harmonics:
            self._harmonics[max_order] = compute_harmonics(self.z, len(self.z), max_order)
        return self._harmonics[max_order]

    def get_quantized_crop(self, level_count: int) -> UInt8Array:
        """Return the crop with its bit depth's range quantized to `level_count` ≤ 256 levels."""
        if level_count not in self._quantized_crops:
            crop = self.sample.crop
            table = _get_quantization_table(level_count, self.sample.bit_depth, crop.itemsize)
            quantized = cv2.LUT(crop, table) if crop.itemsize == 1 else table.take(crop)
            self._quantized_crops[level_count] = np.ascontiguousarray(quantized, np.uint8)
        return self._quantized_crops[level_count]

    def get_cooccurrences(self, level_count: int, distance: int) -> Floats:
        """Return how often level j lies `distance` pixels above, below, left or right of i."""
        if (level_count, distance) not in self._cooccurrences:
            self._cooccurrences[level_count, distance] = _count_cooccurrences(
                self.get_quantized_crop(level_count), level_count, distance
            )
        return self._cooccurrences[level_count, distance]


@kernel
def compute_harmonics(signal: ComplexArray, period: int, max_order: int) -> Floats:
    """Return |F(n)| for n = 0…max_order, then −max_order…−1, of `signal` zero-padded to `period`.

    Orders above `period` / 2 are 0. Summing these few terms costs less than planning an FFT, which
    each new boundary length would need.
    """
    magnitudes, buffers = np.zeros(2 * max_order + 1), np.empty((6, len(signal)))
    angle = 2 * math.pi / period
    step, phasor = complex(math.cos(angle), math.sin(angle)), 1 + 0j
    for k, value in enumerate(signal):
        buffers[0, k], buffers[1, k] = value.real, value.imag
        buffers[2, k], buffers[3, k], buffers[4, k], buffers[5, k] = phasor.real, phasor.imag, 1, 0
        phasor *= step
    for order in range(min(max_order, period // 2) + 1):
        forward, backward = _compute_next_terms(
            buffers[0], buffers[1], buffers[2], buffers[3], buffers[4], buffers[5]
        )
        magnitudes[order], magnitudes[-order] = forward / period, backward / period
    return magnitudes


@allow_reassociation
def _compute_next_terms(
    x: Floats, y: Floats, step_cos: Floats, step_sin: Floats, cos: Floats, sin: Floats
) -> tuple[float, float]:
    """Return |Σ (x + jy)·(cos ∓ j sin)|, and rotate `cos` and `sin` in place to the next order."""
    x_cos = x_sin = y_cos = y_sin = 0.0
    for k in range(len(x)):
        c, s = cos[k], sin[k]
        x_cos, x_sin = x_cos + x[k] * c, x_sin + x[k] * s
        y_cos, y_sin = y_cos + y[k] * c, y_sin + y[k] * s
        cos[k], sin[k] = c * step_cos[k] - s * step_sin[k], c * step_sin[k] + s * step_cos[k]
    return (
        math.sqrt((x_cos + y_sin) ** 2 + (y_cos - x_sin) ** 2),
        math.sqrt((x_cos - y_sin) ** 2 + (y_cos + x_sin) ** 2),
    )


@kernel
def _center_points(points: NDArray[np.int32]) -> ComplexArray:
    """Return `points` as x + jy minus their mean. A kernel avoids five NumPy calls' overhead."""
    z, total = np.empty(len(points), np.complex128), 0j
    for k in range(len(z)):
        z[k] = complex(points[k, 0], points[k, 1])
        total += z[k]
    mean = total / len(z)
    for k in range(len(z)):
        z[k] -= mean
    return z


@functools.cache
def _get_quantization_table(level_count: int, bit_depth: int, bytes_per_pixel: int) -> UInt8Array:
    levels = np.arange(256**bytes_per_pixel) * level_count >> bit_depth
    return np.asarray(levels.clip(max=level_count - 1), np.uint8)


@kernel
def _count_cooccurrences(quantized: UInt8Array, size: int, distance: int) -> Floats:
    """Count each direction separately: on uniform web, one shared counter would be a bottleneck."""
    height, width = quantized.shape
    across, along = np.zeros((size, size), np.int32), np.zeros((size, size), np.int32)
    for y in range(height):
        for x in range(width):
            level = quantized[y, x]
            if x + distance < width:
                across[level, quantized[y, x + distance]] += 1
            if y + distance < height:
                along[level, quantized[y + distance, x]] += 1
    cooccurrences = np.empty((size, size))
    for i in range(size):
        for j in range(size):
            cooccurrences[i, j] = across[i, j] + across[j, i] + along[i, j] + along[j, i]
    return cooccurrences
