"""linesim's own outline descriptor, to be compared by the cityblock distance.

Spectra capture how often a feature recurs around the boundary, but not which features coincide;
joint histograms capture that. The boundary itself preserves fine detail, a copy compressed along
its major axis is robust to stretching, and that copy's envelope is robust to cracks, which would
shift all subsequent points along the curve.
"""

import cmath

import numpy as np

from linesim.descriptors.sample_cache import ComplexArray, SampleCache
from linesim.descriptors.shape_curves import (
    compress_major_axis,
    compute_envelope,
    compute_modulus,
    compute_perimeter,
    resample_and_standardize,
)
from linesim.domain.records import Floats
from linesim.kernels.jit import inline, kernel

_POINT_COUNT = 128
_SPANS = (2, 4, 8, 16, 32)
_HARMONIC_COUNT = 10
_TURN_BINS = 5  # one radian apart, about 0
_TURN_WEIGHT = 1.5
_RING_COUNT = 4
_RING_STEP = 0.4  # of the RMS radius
_SECTOR_COUNT = 64

_PIXEL_OUTLINE = np.array([1, 1j, -1, -1j])
_PHASE_BIAS = 1e-9j  # a thin line turns by ±π at its tip; this fixes the sign despite rounding


def compute_shape(cache: SampleCache) -> Floats:
    """Return 380 values that are invariant to position, rotation, size, start point and mirroring.

    Each curve is resampled to 128 points. At each point, and for spans of 2, 4…32 steps, u is the
    incoming chord and v the outgoing chord, both divided by the span's arc length.

    - 100 values of the boundary: joint histograms of the turn angle arg(v / u) at adjacent spans.
    - 140 of the compressed boundary: |F(0…9)| along the curve of the signed area u × v and of the
      bend |v − u| at each span, then |F(0…9)| around the center of the points in each of 4 rings.
    - The same 140 of the compressed boundary's envelope.

    All are square roots, so that the few large values do not dominate the distance, and the
    histograms are then weighted by 1.5. Only the outer boundary of the mask's largest connected
    component is used; a mask of one pixel, or none, is treated as a square. Resampling starts at
    the point farthest from the center, so with a tie the values depend slightly on the point order.
    """
    z = cache.z if len(cache.z) > 1 else _PIXEL_OUTLINE
    compressed = compress_major_axis(z)
    envelope_curve = compute_envelope(
        resample_and_standardize(compressed, 8 * _SECTOR_COUNT), _SECTOR_COUNT
    )
    blocks = [_TURN_WEIGHT**2 * _compute_turn_histograms(resample_and_standardize(z, _POINT_COUNT))]
    for curve in (
        resample_and_standardize(compressed, _POINT_COUNT),
        resample_and_standardize(envelope_curve, _POINT_COUNT),
    ):
        bend_spectra = np.fft.rfft(_compute_bends(curve), norm="forward")[..., :_HARMONIC_COUNT]
        blocks += [np.abs(bend_spectra), np.abs(_compute_ring_spectra(curve))]
    return np.asarray(np.sqrt(np.concatenate(blocks, axis=None)))


@kernel
def _compute_turn_histograms(z: ComplexArray) -> Floats:
    """Return the joint histograms. Linear binning keeps them continuous at the bin edges."""
    histograms = np.zeros((len(_SPANS) - 1, _TURN_BINS, _TURN_BINS))
    weights = np.empty((len(_SPANS), _TURN_BINS))
    step, max_turn = compute_perimeter(z) / _POINT_COUNT, _TURN_BINS // 2
    for k in range(_POINT_COUNT):
        for scale, span in enumerate(_SPANS):
            u, v = _compute_chords(z, k, span, step)
            turn = min(max(cmath.phase(v * u.conjugate() + _PHASE_BIAS), -max_turn), max_turn)
            for i in range(_TURN_BINS):
                weights[scale, i] = _compute_bin_weight(turn + max_turn - i)
        for scale in range(len(histograms)):
            for i in range(_TURN_BINS):
                for j in range(_TURN_BINS):
                    histograms[scale, i, j] += (
                        weights[scale, i] * weights[scale + 1, j] / _POINT_COUNT
                    )
    return histograms


@kernel
def _compute_bends(z: ComplexArray) -> Floats:
    """Return u × v and |v − u|, indexed by span and point."""
    bends, step = np.empty((2, len(_SPANS), _POINT_COUNT)), compute_perimeter(z) / _POINT_COUNT
    for scale, span in enumerate(_SPANS):
        for k in range(_POINT_COUNT):
            u, v = _compute_chords(z, k, span, step)
            bends[0, scale, k] = (v * u.conjugate()).imag
            bends[1, scale, k] = compute_modulus(v - u)
    return bends


@kernel
def _compute_ring_spectra(z: ComplexArray) -> ComplexArray:
    """Return the mean of exp(jn arg z) per ring, splitting each point between its two nearest."""
    spectra = np.zeros((_RING_COUNT, _HARMONIC_COUNT), np.complex128)
    for point in z:
        radius = compute_modulus(point)
        for ring in range(_RING_COUNT):
            weight = _compute_bin_weight(radius / _RING_STEP - (ring + 1))
            if weight > 0:
                phasor, direction = complex(weight / _POINT_COUNT, 0), point / radius
                for order in range(_HARMONIC_COUNT):
                    spectra[ring, order] += phasor
                    phasor *= direction
    return spectra


@inline
def _compute_chords(z: ComplexArray, k: int, span: int, step: float) -> tuple[complex, complex]:
    factor = 1 / (span * step)
    return (z[k] - z[k - span]) * factor, (z[(k + span) % _POINT_COUNT] - z[k]) * factor


@inline
def _compute_bin_weight(offset: float) -> float:
    return max(1 - abs(offset), 0.0)
