"""Medians of profiles across the web, several times faster than NumPy's and SciPy's."""

import cv2
import numpy as np

from linesim.domain.records import Floats
from linesim.kernels.jit import unmanaged_kernel
from linesim.kernels.simd import load_vector, store_vector

MAD_TO_SIGMA = 1.48
"""The standard deviation of a normal distribution, in median absolute deviations."""
_SIMD_WIDTH = 32


def compute_median(values: np.ndarray) -> Floats:
    """Reduce the last axis. On small arrays, sorting is much faster than `np.median`."""
    ordered, count = np.sort(values), values.shape[-1]
    return np.asarray((ordered[..., count // 2] + ordered[..., (count - 1) // 2]) / 2, np.float32)


def compute_running_median(profiles: Floats, size: int, border_type: int) -> Floats:
    """Filter along the last axis. `size` is odd, and `border_type` is a `cv2.BORDER_*` value."""
    length, rows = profiles.shape[-1], np.atleast_2d(profiles).astype(np.float32, copy=False)
    padded = np.asarray(
        cv2.copyMakeBorder(rows, 0, 0, size // 2, size // 2 + _SIMD_WIDTH, border_type), np.float32
    )
    lower_half = np.empty((size // 2 + 1, _SIMD_WIDTH), np.float32)
    _select_medians(padded, length, size, 1, lower_half)
    return padded[:, :length].reshape(profiles.shape)


def compute_column_medians(rows: Floats) -> Floats:
    """Reduce the first axis of a few rows. Of an even number, the upper median is returned."""
    count, length = rows.shape
    padded = np.zeros((count, length + _SIMD_WIDTH), np.float32)
    padded[:, :length] = rows
    lower_half = np.empty((count // 2 + 1, _SIMD_WIDTH), np.float32)
    _select_medians(padded.reshape(1, -1), length, count, padded.shape[1], lower_half)
    return padded[0, :length]


@unmanaged_kernel
def _select_medians(rows: Floats, length: int, size: int, stride: int, lower_half: Floats) -> None:
    """Overwrite the first `length` elements of each row with the median of a window from there.

    A window has `size` elements, `stride` apart. This is an insertion sort of `_SIMD_WIDTH` windows
    at once that keeps only their `lower_half`.
    """
    for index in range(len(rows)):
        row = rows[index]
        for start in range(0, length, _SIMD_WIDTH):
            for offset in range(size):
                new = load_vector(row, start + offset * stride, _SIMD_WIDTH)
                for rank in range(min(offset, len(lower_half))):
                    old = load_vector(lower_half, (rank, 0), _SIMD_WIDTH)
                    store_vector(lower_half, (rank, 0), min(old, new))
                    new = max(old, new)
                if offset < len(lower_half):
                    store_vector(lower_half, (offset, 0), new)
            store_vector(row, start, load_vector(lower_half, (len(lower_half) - 1, 0), _SIMD_WIDTH))
