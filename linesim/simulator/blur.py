"""The Gaussian blur of a defect's image. For a small one, OpenCV's setup would dominate."""

import functools

import cv2
import numpy as np
from numpy.typing import NDArray

from linesim.kernels.correlation import UNROLLED_WIDTH, correlate_taps
from linesim.kernels.jit import kernel, unmanaged_inline

Float32Array = NDArray[np.float32]


def blur_image(image: np.ndarray, cd_sigma_px: float, md_sigma_px: float) -> Float32Array:
    """Return `image` blurred across and along the web. It is mirrored about its outer pixels."""
    blurred = np.empty(image.shape, np.float32)
    _apply_separable_filter(
        np.ascontiguousarray(image, np.float32),
        _get_gaussian_taps(cd_sigma_px),
        _get_gaussian_taps(md_sigma_px),
        blurred,
    )
    return blurred


@functools.lru_cache
def _get_gaussian_taps(sigma_px: float) -> Float32Array:
    taps = cv2.getGaussianKernel(round(8 * sigma_px + 1) | 1, sigma_px, cv2.CV_32F)
    return np.array(taps.ravel(), np.float32)


@kernel
def _apply_separable_filter(
    image: Float32Array, x_taps: Float32Array, y_taps: Float32Array, out: Float32Array
) -> None:
    """Pad and flatten `image`, because its rows may be too short to vectorize."""
    height, width = image.shape
    x_radius, y_radius = len(x_taps) // 2, len(y_taps) // 2
    stride, row_count = width + 2 * x_radius, height + 2 * y_radius
    padded = np.zeros(row_count * stride + UNROLLED_WIDTH + len(x_taps), np.float32)
    for y in range(row_count):
        source, start = image[_mirror_index(y - y_radius, height)], y * stride + x_radius
        for x in range(width):
            padded[np.uintp(start + x)] = source[x]
        for x in range(1, x_radius + 1):
            padded[start - x] = source[_mirror_index(-x, width)]
            padded[start + width - 1 + x] = source[_mirror_index(width - 1 + x, width)]
    # Both passes are in place, because an output depends on no earlier input.
    spacing = int(np.int64(1))  # a literal would compile `correlate_taps` a second time
    correlate_taps(padded, spacing, x_taps, row_count * stride, padded)
    correlate_taps(padded, stride, y_taps, height * stride, padded)
    for y in range(height):
        for x in range(width):
            out[y, x] = padded[np.uintp(y * stride + x)]


@unmanaged_inline
def _mirror_index(index: int, size: int) -> int:
    while size > 1 and not 0 <= index < size:
        index = -index if index < 0 else 2 * (size - 1) - index
    return index if size > 1 else 0
