"""Scalar measures of a defect's outline and size."""

import math

import cv2
import numpy as np

from linesim.descriptors.outline import compute_hull_length
from linesim.descriptors.sample_cache import ComplexArray, SampleCache
from linesim.descriptors.shape_curves import compute_perimeter
from linesim.domain.records import Floats
from linesim.errors import InputError
from linesim.kernels.jit import inline, kernel

MISSING_PITCH_MESSAGE = "the descriptor `size` needs the pixel pitch; specify pixel_mm"

_PIXEL_VARIANCE = 1 / 12  # a point represents a whole pixel, which keeps thin shapes finite
_FREEMAN_ORDER = np.array([5, 2, 1, 0, 3, 6, 7, 8])  # a pixel's neighbors, in row-major numbering


def compute_simple_shape(cache: SampleCache) -> Floats:
    """Return compactness, convexity, principal-axis ratio, circular and elliptic variance.

    These are the perimeters of the circle of equal area and of the convex hull over the boundary's
    perimeter, the smaller principal variance of its points over the larger, and variance / mean² of
    their Euclidean and Mahalanobis distances from the centroid. One pixel is treated as a circle.
    """
    return _compute_shape_ratios(cache.z, compute_hull_length(cache.boundary_points))


def compute_chain_code_histogram(cache: SampleCache) -> Floats:
    """Return the fraction of the boundary's steps in each Freeman direction: right, up-right, up…

    The boundary runs clockwise, with y down. One pixel has no steps, so all its values are zero.
    """
    points = cache.boundary_points
    x, y = (np.concatenate((points[1:], points[:1])) - points).T
    return np.asarray(np.bincount(3 * y + x + 4, minlength=9)[_FREEMAN_ORDER] / len(points))


def compute_size(cache: SampleCache) -> Floats:
    """Return the logarithms of area, length along the web and width across it, in millimeters."""
    sample = cache.sample
    if sample.pixel_mm is None:
        raise InputError(MISSING_PITCH_MESSAGE)
    mask, pixel_mm = sample.mask.view(np.uint8), sample.pixel_mm
    _, _, width, height = cv2.boundingRect(mask)
    area = int(np.count_nonzero(sample.mask))
    sizes = (area or 1) * pixel_mm**2, (height or 1) * pixel_mm, (width or 1) * pixel_mm
    return np.array([math.log(size) for size in sizes])


@kernel
def _compute_shape_ratios(z: ComplexArray, hull_length: float) -> Floats:
    """Compute the values of `compute_simple_shape` in one kernel instead of twenty NumPy calls."""
    values, length, twice_area = np.zeros(5), compute_perimeter(z), 0.0
    if not length:
        values[0] = values[1] = values[2] = 1
        return values
    for k in range(len(z)):
        twice_area += (z[k - 1].conjugate() * z[k]).imag
    # twice_area is an integer on the pixel grid; rounding makes it exactly 0 for a thin line.
    values[0] = math.sqrt(2 * math.pi * abs(round(twice_area))) / length
    values[1] = hull_length / length
    values[2], values[3], values[4] = _compute_moments(z)
    return values


@inline
def _compute_moments(z: ComplexArray) -> tuple[float, float, float]:
    """Return the principal-axis ratio, the circular variance and the elliptic variance."""
    count, squared_radius_sum, complex_square_sum = len(z), 0.0, 0j
    for point in z:
        squared_radius_sum += point.real**2 + point.imag**2
        complex_square_sum += point * point
    # The principal variances are mean_variance ± |anisotropy|; arg(anisotropy) is twice the angle
    # of the major axis.
    mean_variance = squared_radius_sum / (2 * count) + _PIXEL_VARIANCE
    anisotropy = complex_square_sum / (2 * count)
    radius_sum = elliptic_sum = elliptic_square_sum = 0.0
    for point in z:
        squared_radius = point.real**2 + point.imag**2
        elliptic_square = (
            mean_variance * squared_radius - (anisotropy.conjugate() * point * point).real
        )
        radius_sum += math.sqrt(squared_radius)
        elliptic_sum += math.sqrt(elliptic_square)
        elliptic_square_sum += elliptic_square
    return (
        (mean_variance - abs(anisotropy)) / (mean_variance + abs(anisotropy)),
        count * squared_radius_sum / radius_sum**2 - 1,
        count * elliptic_square_sum / elliptic_sum**2 - 1,
    )
