"""Descriptors of a crop's gray levels, after Kunttu's thesis on surface defects.

They read the whole crop, quantized to `levels` gray levels, and ignore the mask. The thesis does
not specify directions; here two pixels form a pair if they are `distance` pixels apart along or
across the web, in either order.
"""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from linesim.descriptors.sample_cache import SampleCache
from linesim.domain.records import Floats
from linesim.kernels.jit import kernel

LevelCount = Annotated[int, Field(ge=2, le=256)]
Offset = Annotated[int, Field(ge=1, le=256)]
Offsets = Annotated[tuple[Offset, ...], Field(min_length=1, max_length=16)]


def compute_binary_cooccurrence(
    cache: SampleCache, levels: LevelCount = 16, distance: Offset = 1
) -> Floats:
    """Return 1 for each pair of levels that occurs at `distance`, and 0 for the others."""
    return np.sign(cache.get_cooccurrences(levels, distance).ravel())


def compute_correlogram(
    cache: SampleCache, levels: LevelCount = 16, distances: Offsets = (1, 3, 5, 7)
) -> Floats:
    """Return P(level j | level i) at each of `distances`, or 0 if level i does not occur."""
    counts = np.array([cache.get_cooccurrences(levels, distance) for distance in distances])
    return np.asarray(counts / np.maximum(counts.sum(axis=2, keepdims=True), 1)).ravel()


def compute_autocorrelogram(
    cache: SampleCache, levels: LevelCount = 16, distances: Offsets = (1, 3, 5, 7)
) -> Floats:
    """Return the entries of the correlogram where i = j."""
    return (
        compute_correlogram(cache, levels, distances)
        .reshape(-1, levels**2)[:, :: levels + 1]
        .ravel()
    )


def compute_histogram(cache: SampleCache, levels: LevelCount = 32) -> Floats:
    """Return the fraction of the pixels at each of `levels` gray levels."""
    quantized = cache.get_quantized_crop(levels)
    return np.bincount(quantized.ravel(), minlength=levels) / quantized.size


def compute_haralick(cache: SampleCache, levels: LevelCount = 32, distance: Offset = 1) -> Floats:
    """Return contrast, entropy, energy, correlation and homogeneity of the co-occurrences p(i, j).

    These are Σ p·(i−j)², −Σ p·ln p, Σ p², the correlation of i with j, and Σ p / (1 + (i−j)²).
    A uniform crop has correlation 1, and one too small to hold a pair is treated as uniform.
    """
    return _compute_haralick_features(cache.get_cooccurrences(levels, distance))


@kernel
def _compute_haralick_features(cooccurrences: Floats) -> Floats:
    """Compute the five features in one pass that skips the zeros of the sparse matrix."""
    total = cooccurrences.sum()
    if not total:
        return np.array([0.0, 0.0, 1.0, 1.0, 1.0])
    contrast = entropy = energy = homogeneity = mean = mean_square = 0.0
    for i in range(len(cooccurrences)):
        for j in range(len(cooccurrences)):
            if cooccurrences[i, j]:
                p = cooccurrences[i, j] / total
                contrast += p * (i - j) ** 2
                entropy -= p * math.log(p)
                energy += p * p
                homogeneity += p / (1 + (i - j) ** 2)
                mean += p * i
                mean_square += p * i * i
    # The matrix is symmetric, so contrast = 2 · (variance − covariance).
    correlation = 1 - contrast / (2 * (mean_square - mean**2)) if contrast else 1.0
    return np.array([contrast, entropy, energy, correlation, homogeneity])
