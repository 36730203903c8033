"""Closed curves as x + jy about the origin, and the transforms that the `shape` descriptor uses.

A curve must have at least two distinct points. The functions are compiled loops because, on a few
hundred points, NumPy's call overhead exceeds the arithmetic.
"""

import cmath
import math

import numpy as np

from linesim.descriptors.sample_cache import ComplexArray
from linesim.kernels.jit import inline, kernel

_VARIANCE_FLOOR = 0.01


@inline
def compute_modulus(z: complex) -> float:
    """Return |z|, without the overflow protection that makes `abs` several times slower."""
    return math.sqrt(z.real * z.real + z.imag * z.imag)


@kernel
def compute_perimeter(z: ComplexArray) -> float:
    total = 0.0
    for k in range(len(z)):
        total += compute_modulus(z[k] - z[k - 1])
    return total


@kernel
def resample_and_standardize(z: ComplexArray, point_count: int) -> ComplexArray:
    """Resample `z` at equal steps from its farthest point; center it and scale to RMS radius 1."""
    vertex = _find_farthest_index(z) - len(z)  # negative, so that a traversal needs no wraparound
    resampled, step = np.empty(point_count, np.complex128), compute_perimeter(z) / point_count
    edge, length, offset = 0j, 0.0, 0.0
    for k in range(point_count):
        while offset >= length:
            offset -= length
            edge = z[vertex + 1] - z[vertex]
            length = compute_modulus(edge)
            vertex += 1
        resampled[k] = z[vertex - 1] + edge * (offset / length)
        offset += step
    _standardize_curve(resampled)
    return resampled


@kernel
def compress_major_axis(z: ComplexArray) -> ComplexArray:
    """Return `z` compressed along its major axis, so that an axis ratio of r becomes √r.

    A ratio of 1 would discard the elongation. 1% of the mean variance is added to each axis, which
    keeps the factor finite for a straight line.
    """
    complex_square_sum, power = 0j, 0.0
    for point in z:
        complex_square_sum += point * point
        power += compute_modulus(point) ** 2
    elongation, twice_axis_angle = cmath.polar(complex_square_sum / (power * (1 + _VARIANCE_FLOOR)))
    factor = ((1 - elongation) / (1 + elongation)) ** 0.25
    conjugate_factor = cmath.rect((1 - factor) / (1 + factor), twice_axis_angle)
    compressed = np.empty_like(z)
    for k in range(len(z)):
        compressed[k] = z[k] - conjugate_factor * z[k].conjugate()
    return compressed


@kernel
def compute_envelope(z: ComplexArray, sector_count: int) -> ComplexArray:
    """Return the maximum radius of `z` in each equal sector, which closes cracks and concavities.

    Sector 0 is centered on z[0], so the sectors rotate with the curve. An empty sector yields 0.
    """
    max_radii, angle = np.zeros(sector_count), 2 * math.pi / sector_count
    for point in z:
        sector = round(cmath.phase(point * z[0].conjugate()) / angle)
        max_radii[sector] = max(max_radii[sector], compute_modulus(point))
    outline = np.empty(sector_count, np.complex128)
    for sector in range(sector_count):
        outline[sector] = cmath.rect(max_radii[sector], sector * angle)
    return outline


@inline
def _find_farthest_index(z: ComplexArray) -> int:
    farthest = 0
    for k in range(len(z)):
        if compute_modulus(z[k]) > compute_modulus(z[farthest]):
            farthest = k
    return farthest


@inline
def _standardize_curve(z: ComplexArray) -> None:
    mean, power = z.sum() / len(z), 0.0
    for k in range(len(z)):
        z[k] -= mean
        power += compute_modulus(z[k]) ** 2
    for k in range(len(z)):
        z[k] *= math.sqrt(len(z) / power)
