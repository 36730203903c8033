"""Synthetic masks and crops, and reference curve operations, for the descriptor tests."""

import cv2
import numpy as np
from hypothesis import strategies

from linesim.descriptors.sample_cache import SampleCache
from tests.helpers.builders import create_sample

seeds = strategies.integers(0, 2**32 - 1)


def create_cache(mask, crop=None):
    return SampleCache(create_sample(mask, crop))


def create_polar_mask(radius_function, radius):
    """Return a mask whose outline is `radius * radius_function(angle)` from its center."""
    y, x = np.ogrid[-2 * radius : 2 * radius + 1, -2 * radius : 2 * radius + 1]
    return np.hypot(x, y) <= radius * radius_function(np.arctan2(y, x))


def create_blob_mask(seed, radius=25):
    """Return a smooth, asymmetric mask with concavities."""
    phases = dict(zip((2, 3, 4, 5), np.random.default_rng(seed).uniform(0, 7, 4), strict=True))
    return create_polar_mask(
        lambda t: 1 + sum(0.4 / n * np.cos(n * t + p) for n, p in phases.items()), radius
    )


def create_lobed_mask(lobe_count, depth=0.3, radius=60):
    return create_polar_mask(lambda t: 1 + depth * np.cos(lobe_count * t), radius)


def rotate_mask(mask, degrees, scale=1.0):
    center = (len(mask) - 1) / 2
    matrix = cv2.getRotationMatrix2D((center, center), degrees, scale)
    return cv2.warpAffine(mask.astype(np.float32), matrix, mask.shape) > 0.5


def create_random_crop(seed, shape, level_count=256):
    return (
        np.random.default_rng(seed)
        .integers(0, level_count, shape)
        .astype(np.min_scalar_type(level_count - 1))
    )


def smooth_curve(z):
    return (np.roll(z, 1) + 2 * z + np.roll(z, -1)) / 4


def count_zero_crossings(z):
    """Count the sign changes of x′y″ − y′x″, by central differences."""
    z_next, z_previous = np.roll(z, -1), np.roll(z, 1)
    cross_products = (((z_next - z_previous) / 2).conj() * (z_next - 2 * z + z_previous)).imag
    signs = np.sign(cross_products[np.abs(cross_products) > 1e-9])
    return np.count_nonzero(signs != np.roll(signs, 1))
