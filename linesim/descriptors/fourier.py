"""Fourier descriptors of the boundary, after Kunttu's thesis on surface defects.

z(k) is the boundary about the mean of its N pixels, which approximates the centroid, and F is its
DFT. Pick(F) is |F(n)| / |F(1)| for n = −(L/2−1)…−1 and 2…L/2. A boundary too short to have a term
yields 0 for it, and a divisor near zero yields 0 for all terms.
"""

import functools
import math
from typing import Annotated, Literal

import numpy as np
import pywt
from numpy.typing import NDArray
from pydantic import Field

from linesim.descriptors.sample_cache import ComplexArray, SampleCache, compute_harmonics
from linesim.descriptors.scale_space import count_smoothing_passes
from linesim.descriptors.shape_curves import compute_modulus
from linesim.domain.records import Floats
from linesim.kernels.jit import kernel

Length = Annotated[int, Field(ge=4, le=256, multiple_of=2)]
Scale = Annotated[float, Field(ge=0.5, le=10_000)]
Scales = Annotated[tuple[Scale, ...], Field(min_length=1, max_length=16)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Fractions = Annotated[tuple[Fraction, ...], Field(min_length=1, max_length=16)]
PointCount = Annotated[int, Field(ge=4, le=2**16)]
Wavelet = Literal["cgau1", "cgau2", "cgau3", "cgau4", "cgau5", "cgau6", "cgau7", "cgau8"]

_MIN_DIVISOR = 1e-12
_WAVELET_STEPS = 2048  # entries of a wavelet's spectrum for each cycle per unit
_WAVELET_CYCLES = 3  # every wavelet's spectrum is negligible above this frequency
_MAX_TRIANGLE_SAMPLES = 64


def compute_contour_fourier(cache: SampleCache, length: Length = 16) -> Floats:
    """Return Pick(F), with L = `length`."""
    return _pick_terms(cache.get_harmonics(length // 2), length)


def compute_radius_fourier(cache: SampleCache, length: Length = 16) -> Floats:
    """Return |F(1…L)| / |F(0)| of the distance |z| from the centroid, with L = `length`."""
    return _compute_radius_terms(cache.z, length)


def compute_area_fourier(cache: SampleCache, length: Length = 16) -> Floats:
    """Return |F(1…L)| / |F(0)| of a(k), the signed area of the triangle (0, z(k), z(k + 1))."""
    return _compute_normalized_harmonics(
        _compute_triangle_areas(cache.z).astype(np.complex128), length
    )[:length]


def compute_multiscale_fourier(
    cache: SampleCache,
    length: Length = 16,
    scales: Scales = (10, 15, 20),
    wavelet: Wavelet = "cgau2",
) -> Floats:
    """Return Pick of the DFT of z's continuous wavelet transform, for each a in `scales`.

    Scales are in boundary pixels. The boundary is treated as periodic, so the transform only
    weights F(n) by |ψ̂(a·n/N)|.
    """
    terms, orders = cache.get_harmonics(length // 2), _get_orders(length)
    gains = _compute_wavelet_gains(
        _get_wavelet_spectrum(wavelet), np.array(scales, float), orders, len(cache.z)
    )
    return _normalize_terms(terms, orders, gains)


def compute_wavelet_fourier(
    cache: SampleCache, length: Length = 8, scale: Scale = 16, wavelet: Wavelet = "cgau1"
) -> Floats:
    """Return `compute_multiscale_fourier` at a single `scale`."""
    return compute_multiscale_fourier(cache, length, (scale,), wavelet)


def compute_boundary_scale_fourier(
    cache: SampleCache, length: Length = 16, shares: Fractions = (1, 0.05)
) -> Floats:
    """Return Pick(F) of the smoothed boundary, once for each fraction in `shares`.

    Smoothing continues until that fraction of the curvature's zero crossings remains. A pass of
    [¼, ½, ¼] weights F(n) by cos²(πn/N), so only the number of passes is needed.
    """
    orders, passes = _get_orders(length), np.array(count_smoothing_passes(cache.z, shares))
    gains = (np.cos(orders * (np.pi / len(cache.z))) ** 2) ** passes[:, None]
    return _normalize_terms(cache.get_harmonics(length // 2), orders, gains)


def compute_padded_fourier(
    cache: SampleCache, length: Length = 16, size: PointCount = 1024, under: PointCount = 100
) -> Floats:
    """Return Pick(F), with a boundary of fewer than `under` points first zero-padded to `size`.

    With padding, the result depends on the start point. The thesis specifies none; here it is the
    point farthest from the centroid.
    """
    if len(cache.z) >= min(under, size):
        return compute_contour_fourier(cache, length)
    return _pick_terms(compute_harmonics(cache.z_from_farthest, size, length // 2), length)


def compute_color_area_fourier(cache: SampleCache, length: Length = 16) -> Floats:
    """Return |F(n)| / |F(0)| of a(k) + jC(k), for n = 1…L/2 and −L/2…−1.

    a(k) is the triangle's area and C(k) its mean gray level. The thesis specifies no units; here
    areas are in pixels, and gray levels are scaled to 0…255 at every bit depth.
    """
    z = cache.z
    gray = _compute_triangle_means(
        cache.get_quantized_crop(256), z, complex(*cache.boundary_points[0]) - z[0]
    )
    return _compute_normalized_harmonics(
        np.asarray(_compute_triangle_areas(z) + 1j * gray, np.complex128), length // 2
    )


@functools.cache
def _get_orders(length: int) -> NDArray[np.int64]:
    """Return the order n of Pick's divisor, followed by the orders of its terms."""
    return np.array([1, *range(1 - length // 2, 0), *range(2, length // 2 + 1)], np.int64)


def _pick_terms(terms: Floats, length: int) -> Floats:
    return _normalize_terms(terms, _get_orders(length), _get_unit_gains(length - 1))


@functools.cache
def _get_unit_gains(count: int) -> Floats:
    return np.ones((1, count))


@kernel
def _compute_radius_terms(z: ComplexArray, length: int) -> Floats:
    radii = np.empty_like(z)
    for k in range(len(z)):
        radii[k] = compute_modulus(z[k])
    return _compute_normalized_harmonics(radii, length)[:length]


@kernel
def _compute_normalized_harmonics(signal: ComplexArray, max_order: int) -> Floats:
    """Return |F(n)| / |F(0)| of `signal`, for n = 1…max_order, then −max_order…−1."""
    terms = compute_harmonics(signal, len(signal), max_order)
    for n in range(1, len(terms)):
        terms[n] = terms[n] / terms[0] if terms[0] > _MIN_DIVISOR else 0
    return terms[1:]


def _compute_triangle_areas(z: ComplexArray) -> Floats:
    return np.asarray((z.conj() * np.concatenate((z[1:], z[:1]))).imag / 2)


@functools.cache
def _get_wavelet_spectrum(wavelet: str) -> Floats:
    """Return |ψ̂| at equally spaced frequencies, centered on frequency 0."""
    psi, x = pywt.ContinuousWavelet(wavelet).wavefun(length=161)
    max_index = _WAVELET_CYCLES * _WAVELET_STEPS
    spectrum = np.fft.fft(psi, round(_WAVELET_STEPS / (x[1] - x[0])))
    return np.abs(spectrum[np.arange(-max_index, max_index + 1)])


@kernel
def _compute_wavelet_gains(
    spectrum: Floats, scales: Floats, orders: NDArray[np.int64], point_count: int
) -> Floats:
    """Interpolate `spectrum` at each scale and order. `point_count` varies too much to cache."""
    gains = np.zeros((len(scales), len(orders)))
    for row in range(len(scales)):
        for column in range(len(orders)):
            position = (
                scales[row] * orders[column] / point_count * _WAVELET_STEPS + len(spectrum) // 2
            )
            if 0 <= position < len(spectrum) - 1:
                index = int(position)
                slope = spectrum[index + 1] - spectrum[index]
                gains[row, column] = spectrum[index] + (position - index) * slope
    return gains


@kernel
def _normalize_terms(terms: Floats, orders: NDArray[np.int64], gains: Floats) -> Floats:
    """For each row of `gains`, divide the weighted `terms` at `orders[1:]` by the first."""
    term_count = len(orders) - 1
    normalized = np.zeros(len(gains) * term_count)
    for row in range(len(gains)):
        divisor = terms[orders[0]] * gains[row, 0]
        if divisor > _MIN_DIVISOR:
            for k in range(term_count):
                normalized[row * term_count + k] = (
                    terms[orders[k + 1]] * gains[row, k + 1] / divisor
                )
    return normalized


@kernel
def _compute_triangle_means(gray: NDArray[np.uint8], z: ComplexArray, center: complex) -> Floats:
    """Return each triangle's mean gray level.

    A triangle is about one pixel wide, so it is sampled along its median, weighted by its width.
    """
    means = np.empty(len(z))
    for k in range(len(z)):
        median = (z[k] + z[k + 1 - len(z)]) / 2
        sample_count = min(int(abs(median)) + 1, _MAX_TRIANGLE_SAMPLES)
        total = 0.0
        for sample in range(sample_count):
            fraction = (sample + 0.5) / sample_count
            position = center + fraction * median
            total += (
                fraction * gray[math.floor(position.imag + 0.5), math.floor(position.real + 0.5)]
            )
        means[k] = 2 * total / sample_count
    return means
